"""A pooled model's posterior, in the coordinates where the samplers move.

A position is a vector: first the coefficients, whitened by the Gaussian at the mode, then the log-spreads.
A deviation that the data hardly inform is stretched along with its spread, and one that they pin down is not
(partial non-centring: Gorinova et al., 2020). None of this changes the posterior, only the ease of sampling it.

A *ridge* is a direction along which that Gaussian is much too narrow. `factor` has a further column for each, which
it multiplies by the position's component along that ridge.

`table` has a row for each coordinate, and the columns below. `spread` is the position of its log-spread. A sparse
matrix is a CSR triple: its values, their columns, and where each row starts.
"""

import numpy as np

from knowtrace.models.hmm.likelihood import linked_value_and_gradient
from knowtrace.models.runtime.compilation import Floats, Ints, compiled

#: The mode; the Normal prior's mean and log-sd; 1 if a spread multiplies that sd; and the power of the stretch.
CENTRE, PRIOR_MEAN, LOG_PRIOR_SD, VARIES, STRETCH = range(5)

Sparse = tuple[Floats, Ints, Ints]


@compiled
def unwhiten(position: Floats, table: Floats, spread: Ints, ridges: Sparse, factor: Sparse) -> tuple[Floats, Floats]:
    """The coefficients and log-spreads at a position, and how far each was stretched."""
    values = _times(factor, np.concatenate((position, _times(ridges, position))))
    stretches = np.ones(len(position))
    for i in range(len(values)):
        values[i] += table[i, CENTRE]
    for i in range(len(values)):
        if table[i, STRETCH]:
            stretches[i] = np.exp(table[i, STRETCH] * (values[spread[i]] - table[spread[i], CENTRE]))
            values[i] *= stretches[i]
    return values, stretches


@compiled
def pooled_density(
    position: Floats,
    table: Floats,
    spread: Ints,
    ridges: Sparse,
    factor: Sparse,
    predictor: Sparse,
    logit_of: Ints,
    limits: Floats,
    pairs: Ints,
    roots: Ints,
) -> tuple[float, Floats]:
    """The log-posterior of a position, up to a constant, and its gradient. `predictor` gives the distinct logits."""
    values, stretches = unwhiten(position, table, spread, ridges, factor)
    total, logit_gradient = linked_value_and_gradient(_times(predictor, values), logit_of, limits, pairs, roots)
    gradient = _transposed_times(predictor, logit_gradient, len(values))
    for i in range(len(values)):
        log_sd = table[i, LOG_PRIOR_SD] + table[i, VARIES] * values[spread[i]]
        scale = np.exp(-log_sd)
        score = (values[i] - table[i, PRIOR_MEAN]) * scale
        total += table[i, STRETCH] * (values[spread[i]] - table[spread[i], CENTRE]) - log_sd - score**2 / 2
        gradient[i] -= score * scale
        gradient[spread[i]] += table[i, STRETCH] * (1 + gradient[i] * values[i]) + table[i, VARIES] * (score**2 - 1)
        gradient[i] *= stretches[i]
    size = len(position)
    n_ridges = len(ridges[2]) - 1
    by_column = _transposed_times(factor, gradient, size + n_ridges)
    return total, by_column[:size] + _transposed_times(ridges, by_column[size:], size)


@compiled
def _times(matrix: Sparse, vector: Floats) -> Floats:
    entries, columns, starts = matrix
    result = np.empty(len(starts) - 1)
    for row in range(len(result)):
        total = 0.0
        for entry in range(np.uint32(starts[row]), np.uint32(starts[row + 1])):
            total += entries[entry] * vector[np.uint32(columns[entry])]
        result[row] = total
    return result


@compiled
def _transposed_times(matrix: Sparse, vector: Floats, size: int) -> Floats:
    entries, columns, starts = matrix
    result = np.zeros(size)
    for row in range(len(vector)):
        weight = vector[row]
        for entry in range(np.uint32(starts[row]), np.uint32(starts[row + 1])):
            result[np.uint32(columns[entry])] += entries[entry] * weight
    return result
