"""A pooled model's mode, and the Gaussian around it. This is `map`, and it gives NUTS its coordinates.

The joint mode of a hierarchical model has spreads of zero. So the spreads are taken to the mode of their
marginal posterior, under Laplace's approximation, and the coefficients to their mode given those spreads.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse
from threadpoolctl import threadpool_limits

from knowtrace.inference.methods.curvature import Curvature, Effects
from knowtrace.inference.methods.sampler_runs import spaced
from knowtrace.inference.parallel.checkpoints import Arrays
from knowtrace.inference.parallel.tasks import run_whole
from knowtrace.inference.parallel.threads import check_stop, progress_bar
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.bkt.pooled.linear_predictor import LinearPredictor
from knowtrace.models.runtime.compilation import Floats

_MOST_ROUNDS = 60
_STEPS_IN_A_ROUND = 25
#: The search ends when no log-spread, and no coefficient in units of its sd, moves further than this.
_SETTLED = 0.02
#: The likelihood's curvature is most of the work. It is measured again once the coefficients have drifted so many
#: sds, as a root mean square: first while searching, then at the end.
_STALE = 0.4
_FRESH = 0.1
#: A population mean that moves by one logit counts as so many sds.
_MEAN_IN_SDS = 3
#: A search that takes more rounds than this may be circling after stale curvature, and measures it in every round.
_USUAL_ROUNDS = 15
#: Where the answers say little of each deviation, a spread's steps are far too short. So while they keep their
#: direction they are multiplied by a gain, which doubles each time, up to these limits.
_MOST_GAIN = 8
_LONGEST_STEP = 0.3
#: An entry of the factor is negligible at this share of its row's own.
_NEGLIGIBLE = 0.02
_DRAWS_FOR_CURVATURE = 16

Evaluate = Callable[[Floats], tuple[float, Floats]]


class Gaussian(NamedTuple):
    """Coefficients are about `centre + factor @ z` for standard normal z. `inverse` is that of the factor."""

    centre: Floats
    factor: sparse.csr_array
    inverse: sparse.csr_array
    log_spreads: Floats
    converged: bool


def find_mode(likelihood: PooledLikelihood, label: str | None) -> Gaussian:
    mode = run_whole(_mode, likelihood, label=label)
    size = likelihood.predictor.size
    roots = sparse.csr_array((mode["entries"], mode["columns"], mode["starts"]), (2 * size, size))
    return Gaussian(mode["centre"], roots[:size], roots[size:], mode["log_spreads"], bool(mode["converged"]))


def gaussian_of_draws(likelihood: PooledLikelihood, draws: Floats) -> Gaussian:
    """From (draws, coefficients and log-spreads), the Gaussian at their mean, with their mean curvature."""
    predictor = likelihood.predictor
    centre, log_spreads = np.split(draws.mean(axis=0), [predictor.size])
    effects = Effects(likelihood)
    spaced_draws = draws[spaced(len(draws), _DRAWS_FOR_CURVATURE), : predictor.size]
    curvatures = zip(*map(effects.curvature, spaced_draws), strict=True)
    curvature = Curvature(*(np.mean(arrays, axis=0) for arrays in curvatures))
    root = effects.covariance_root(curvature, predictor.prior_sds(log_spreads) ** -2)
    return Gaussian(centre, root.factor(), root.inverse(), log_spreads, converged=True)


def _mode(likelihood: PooledLikelihood, label: str | None = None) -> Arrays:
    predictor = likelihood.predictor
    effects = Effects(likelihood)
    centre = predictor.prior_means
    log_spreads = predictor.log_spread_medians
    factor = sparse.diags_array(0.2 * predictor.prior_sds(log_spreads)).tocsr()
    gain = np.ones_like(log_spreads)
    last_step = np.zeros_like(log_spreads)
    drift = np.inf
    converged = False
    # On blocks this small, BLAS's threads cost more than they gain.
    with threadpool_limits(1, "blas"), progress_bar(label, None, "round") as bar:
        for round_number in range(_MOST_ROUNDS):
            precision = predictor.prior_sds(log_spreads) ** -2
            rough_factor = _pruned(factor)
            stride = climb(likelihood.evaluate, predictor.prior_means, precision, centre, rough_factor)
            change = rough_factor @ stride
            centre = centre + change
            # A population mean is one coefficient among thousands, but it moves every skill.
            drift += max(np.sqrt(np.mean(stride**2)), _MEAN_IN_SDS * np.abs(change[: len(predictor.centred)]).max())
            if drift > _STALE or round_number >= _USUAL_ROUNDS:
                curvature = effects.curvature(centre)
                drift = 0.0
            root = effects.covariance_root(curvature, precision)
            factor = root.factor()
            step = _spread_step(predictor, log_spreads, centre, factor, precision)
            bar.update()
            if max(np.abs(step).max(), np.abs(stride).max() / 10) < _SETTLED:
                converged = bool(drift < _FRESH)
                if converged:
                    break
                drift = np.inf
            gain = np.where(step * last_step > 0, 2 * gain, gain / 4).clip(1, _MOST_GAIN)
            longest = np.maximum(np.abs(step), _LONGEST_STEP)
            log_spreads = log_spreads + (gain * step).clip(-longest, longest)
            last_step = step
    mode = {"centre": centre, "log_spreads": log_spreads, "converged": np.array(converged)}
    roots = sparse.csr_array(sparse.vstack([factor, root.inverse()]))
    return mode | {"entries": roots.data, "columns": roots.indices, "starts": roots.indptr}


def _pruned(factor: sparse.csr_array) -> sparse.csr_array:
    """Without the entries that hardly help a climb, which are most of them. It is triangular, and stays invertible."""
    pruned = factor.copy()
    pruned.data *= np.abs(factor.data) > _NEGLIGIBLE * factor.diagonal().repeat(np.diff(factor.indptr))
    pruned.eliminate_zeros()
    return pruned


def _spread_step(
    predictor: LinearPredictor, log_spreads: Floats, centre: Floats, factor: sparse.csr_array, precision: Floats
) -> Floats:
    """A damped Newton step on the log marginal posterior of each log-spread (MacKay, 1992)."""
    deviations = slice(len(predictor.centred), None)
    variance = factor.power(2).sum(axis=1)
    n_informed = np.bincount(predictor.spread_of, (1 - variance * precision)[deviations])
    scatter = np.bincount(predictor.spread_of, (centre**2 * precision)[deviations])
    slope = scatter - n_informed - (log_spreads - predictor.log_spread_medians) / predictor.doubts**2
    return np.asarray(slope / (2 * np.maximum(scatter, n_informed) + predictor.doubts**-2))


def climb(
    evaluate: Evaluate, prior_means: Floats, precision: Floats, centre: Floats, factor: sparse.csr_array
) -> Floats:
    """The way uphill, in the coordinates of the last Gaussian."""

    def cost(position: Floats) -> tuple[float, Floats]:
        check_stop()
        coefficients = centre + factor @ position
        value, gradient = evaluate(coefficients)
        gap = coefficients - prior_means
        return gap**2 @ precision / 2 - value, (precision * gap - gradient) @ factor

    options: Any = {"maxiter": _STEPS_IN_A_ROUND, "maxcor": 5, "gtol": 0.005}
    return np.asarray(optimize.minimize(cost, np.zeros_like(centre), jac=True, method="L-BFGS-B", options=options).x)
