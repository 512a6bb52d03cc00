"""A pooled model's posterior, in the coordinates of `coordinates.py`."""

from typing import NamedTuple

import numpy as np

from knowtrace.models.bkt.pooled.coordinates import Coordinates, place, pull_back
from knowtrace.models.bkt.pooled.kernel import Pieces, evaluate_addends
from knowtrace.models.runtime.compilation import Floats, compiled, inlined
from knowtrace.models.runtime.sparse_rows import SparseRows, times, transposed_times


class Priors(NamedTuple):
    """Each is (2, terms): the means and the sds of Normal priors."""

    of_means: Floats
    of_log_spreads: Floats


@compiled
def pooled_density(
    position: Floats, coordinates: Coordinates, priors: Priors, to_addends: SparseRows, pieces: Pieces
) -> tuple[float, Floats]:
    """The log-posterior of a position, up to a constant, and its gradient."""
    placed = place(position, coordinates)
    values = placed.values
    total, by_addend = evaluate_addends(times(to_addends, values).reshape(-1, 4), pieces, np.empty(0))
    gradient = transposed_times(to_addends, by_addend.reshape(-1), len(values))

    n_means = priors.of_means.shape[1]
    n_coefficients = len(coordinates.order)
    total += _add_normal(values, priors.of_means, gradient)
    total += _add_normal(values[n_coefficients:], priors.of_log_spreads, gradient[n_coefficients:])
    precisions = np.empty(len(values) - n_coefficients)
    for term in range(len(precisions)):
        precisions[term] = np.exp(-2 * values[n_coefficients + term])
    for i in range(np.uint32(n_means), np.uint32(n_coefficients)):
        spread = np.uint32(coordinates.spread_of[i])
        force = values[i] * precisions[spread]
        total -= values[n_coefficients + spread] + force * values[i] / 2
        gradient[i] -= force
        gradient[n_coefficients + spread] += force * values[i] - 1
    return total + placed.log_jacobian, pull_back(gradient, 1.0, placed, coordinates)


@inlined
def _add_normal(values: Floats, prior: Floats, gradient: Floats) -> float:
    """The log-prior of the first few values. Its gradient is added to `gradient`."""
    total = 0.0
    for i in range(prior.shape[1]):
        score = (values[i] - prior[0, i]) / prior[1, i]
        total -= score**2 / 2
        gradient[i] -= score / prior[1, i]
    return total
