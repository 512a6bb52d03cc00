"""The directions in which a pooled posterior is much wider than the Gaussian of `curvature.py`.

That Gaussian takes skills to be independent. Effects that they share tie them together: raise every student's effect
and lower every skill's rate, and no answer becomes less likely. Samplers crawl along such a ridge unless it is scaled.
"""

import warnings

import numpy as np
from scipy.sparse.linalg import lobpcg

from knowtrace.inference.methods.laplace import Gaussian
from knowtrace.inference.parallel.threads import check_stop
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.runtime.compilation import Floats

_RIDGES_PER_TERM = 3
_MOST_STEPS = 40
_NUDGE = 1e-4
#: A direction is a ridge if the posterior's sd along it is so many of the Gaussian's.
_LEAST_SD = 1.3


def find_ridges(likelihood: PooledLikelihood, mode: Gaussian) -> tuple[Floats, Floats]:
    """(coefficients, ridges) unit vectors in the Gaussian's standard coordinates, and the posterior's sd along each.

    They are the eigenvectors of least curvature at the mode.
    """
    predictor = likelihood.predictor
    n_sought = min(_RIDGES_PER_TERM * sum(term.shared for term in predictor.terms), predictor.size)
    if not n_sought:
        return np.zeros((predictor.size, 0)), np.zeros(0)
    _, gradient_at_mode = likelihood.evaluate(mode.centre)
    prior_precision = predictor.prior_sds(mode.log_spreads) ** -2

    def curvature_along(direction: Floats) -> Floats:
        check_stop()
        step = mode.factor @ direction
        _, nudged_gradient = likelihood.evaluate(mode.centre + _NUDGE * step)
        return np.asarray(((gradient_at_mode - nudged_gradient) / _NUDGE + prior_precision * step) @ mode.factor)

    def curvature_times(directions: Floats) -> Floats:
        return np.apply_along_axis(curvature_along, 0, directions)

    starts = np.random.default_rng(0).normal(size=(predictor.size, n_sought))
    # Rough directions serve, so it does not matter that the search warns of stopping early.
    with warnings.catch_warnings(action="ignore"):
        curvatures, directions = lobpcg(curvature_times, starts, tol=1e-3, maxiter=_MOST_STEPS, largest=False)
    # No posterior is much wider than its prior, whatever the curvature at its mode.
    prior_curvatures = prior_precision @ np.square(mode.factor @ np.asarray(directions, np.float64))
    sds = np.maximum(curvatures, prior_curvatures) ** -0.5
    is_ridge = sds > _LEAST_SD
    return np.linalg.qr(directions[:, is_ridge]).Q, sds[is_ridge]
