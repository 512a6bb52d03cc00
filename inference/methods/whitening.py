"""From the Gaussian around a pooled model's mode, to the coordinates that `bkt/pooled/coordinates.py` describes."""

import numpy as np
from scipy import sparse

from knowtrace.inference.methods.laplace import Gaussian
from knowtrace.inference.methods.ridges import find_ridges
from knowtrace.models.bkt.pooled.coordinates import Coordinates, place
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.runtime.compilation import Floats, read_only
from knowtrace.models.runtime.sparse_rows import SparseRows

#: An influence of less than so many sds hardly helps a sampler, and takes time at every step.
_NEGLIGIBLE = 0.02
_MOST_SATURATION = 0.99
_TINY = 1e-12


def coordinates_of(likelihood: PooledLikelihood, gaussian: Gaussian) -> Coordinates:
    predictor = likelihood.predictor
    n_means = len(predictor.centred)
    deviations = np.arange(n_means, predictor.size)
    sds = gaussian.factor.diagonal()
    variances = gaussian.factor.power(2).sum(axis=1)
    precision = predictor.prior_sds(gaussian.log_spreads) ** -2
    own_share = np.append(np.zeros(n_means), (sds**2 * precision)[deviations].clip(max=1))

    def by_spread(values: Floats) -> Floats:
        return np.asarray(np.bincount(predictor.spread_of, values[deviations]), float)

    # How each deviation depends on earlier coordinates, and so what its prior does to them.
    inherited = gaussian.factor - sparse.diags_array(sds)
    inherited_squares = inherited.power(2)
    inherited_variance = inherited_squares.sum(axis=1) + _TINY
    saturation = (by_spread(inherited_variance * own_share) / by_spread(inherited_variance)).clip(max=_MOST_SATURATION)
    priors = sparse.csr_array((precision[deviations], (predictor.spread_of, deviations)))
    narrowing = priors @ inherited_squares
    # No spreads, however large, may take more from a precision than it has.
    most_taken = (1 / (1 - saturation)) @ narrowing / (1 - own_share + _TINY)
    passed_on = sparse.hstack([narrowing, -(priors * gaussian.centre) @ inherited])
    passed_on = sparse.csr_array(passed_on * np.tile(1 / most_taken.clip(1), 2))

    regression = sparse.eye_array(predictor.size) - gaussian.inverse * sds[:, None]
    influence = regression * np.sqrt(variances) / sds[:, None]
    # Fisher's information on a log-spread grows with the share of each deviation's precision that the answers give.
    spread_sds = (2 * by_spread((1 - variances * precision) ** 2) + predictor.doubts**-2) ** -0.5
    directions, ridge_sds = find_ridges(likelihood, gaussian)
    is_wide = np.array([term.wide for term in predictor.varying])[predictor.spread_of]
    return Coordinates(
        centre=read_only(np.append(gaussian.centre, gaussian.log_spreads)),
        sds=read_only(np.append(sds, spread_sds)),
        own_share=read_only(own_share),
        saturation=read_only(saturation),
        order=read_only(np.concatenate([range(n_means), deviations[~is_wide], deviations[is_wide]], dtype=np.int32)),
        spread_of=read_only(np.append(np.zeros(n_means), predictor.spread_of).astype(np.int32)),
        regression=SparseRows.of(regression * (abs(influence) > _NEGLIGIBLE)),
        passed_on=SparseRows.of(passed_on * (abs(passed_on) > _NEGLIGIBLE / 4)),
        ridges=SparseRows.of(sparse.csr_array((directions * np.sqrt(ridge_sds - 1)).T)),
    )


def values_at(positions: Floats, coordinates: Coordinates) -> Floats:
    """(..., coordinates) positions to coefficients and log-spreads."""
    return np.apply_along_axis(lambda position: place(position.copy(), coordinates).values, -1, positions)


def positions_of(values: Floats, coordinates: Coordinates) -> Floats:
    """The inverse of `values_at`, for (draws, coordinates)."""
    centre, sds = coordinates.centre, coordinates.sds
    n_coefficients = len(coordinates.order)
    regression = coordinates.regression.in_scipy(n_coefficients)
    ridges = coordinates.ridges.in_scipy(n_coefficients).toarray()
    # The log-spreads' positions are right at once, and they alone decide the widths, shrinkage and forces.
    positions = (values - centre) / sds
    for position, coefficients in zip(positions, values[:, :n_coefficients], strict=True):
        placed = place(position, coordinates)
        expected = centre[:n_coefficients] + regression @ (coefficients - centre[:n_coefficients])
        surprise = coefficients - (1 - placed.shrinkage) * expected
        noise = surprise / (sds[:n_coefficients] * placed.widths) - placed.widths * placed.forces
        position[:n_coefficients] = noise - (ridges @ noise / (1 + (ridges**2).sum(axis=1))) @ ridges
    return positions
