"""The coordinates in which a pooled model is sampled. They change the ease of sampling, and not the posterior.

A position has a number for each coefficient and then one for each log-spread, and each is nearly standard Normal.
The coefficients are placed one after another. Each has the mean and sd that a Gaussian approximation gives it, given
those before it.

That Gaussian holds only at its own spreads. A smaller spread *tightens* its term's prior: the tightening is the prior's
precision over that in the Gaussian, less 1. This narrows each of the term's deviations, and pulls it towards zero by as
much as the answers allow. It also narrows and pulls the earlier coefficients that the deviation depends on, such as its
population's mean. Following both leaves no funnel, whether the answers pin a skill down or say nothing of it.
"""

from typing import NamedTuple

import numpy as np

from knowtrace.models.runtime.compilation import Floats, Ints, compiled
from knowtrace.models.runtime.sparse_rows import SparseRows, add_row, row_times, times, transposed_times

#: A running product is moved into a sum of logarithms once it is this far from 1.
_LARGE = 1e100


class Coordinates(NamedTuple):
    """Precisions and forces are in units of `sds`.

    Attributes:
        centre, sds: Each coefficient's mean, and its sd given those before it. The log-spreads' follow.
        own_share: The share of each coefficient's precision that comes from its spread.
        saturation: For each spread, the usual `own_share` of its deviations. A deviation that is already held near zero
            passes no more tightening on to earlier coefficients.
        order: The coefficients, in the order in which they are placed.
        spread_of: Each coefficient's position among the spreads. A population mean has any.
        regression: How each coefficient's mean follows the earlier ones.
        passed_on: (spreads, 2 x coefficients). What a unit of tightening adds to earlier coefficients' precisions, and
            then to the forces on them.
        ridges: Directions along which the Gaussian is much too narrow. Each has the length that widens it enough.
    """

    centre: Floats
    sds: Floats
    own_share: Floats
    saturation: Floats
    order: Ints
    spread_of: Ints
    regression: SparseRows
    passed_on: SparseRows
    ridges: SparseRows


class Placement(NamedTuple):
    """The coefficients and log-spreads at a position, and what was worked out on the way to them.

    Attributes:
        noise: The position, widened along the ridges.
        expected: Each coefficient's mean in the Gaussian, given those before it.
        widths: Each one's sd, as a multiple of that in the Gaussian.
        shrinkage: The share of `expected` that tightening takes away.
        forces: Those that were passed on to it.
    """

    values: Floats
    log_jacobian: float
    tightening: Floats
    noise: Floats
    expected: Floats
    widths: Floats
    shrinkage: Floats
    forces: Floats


@compiled
def place(position: Floats, coordinates: Coordinates) -> Placement:
    centre, sds, own_share, saturation, order, spread_of, regression, passed_on, ridges = coordinates
    n_coefficients = len(order)
    values = np.empty(len(position))
    tightening = np.empty(len(saturation))
    passed = np.zeros(2 * n_coefficients)
    log_jacobian = 0.0
    for spread in range(len(saturation)):
        i = n_coefficients + spread
        values[i] = centre[i] + sds[i] * position[i]
        log_jacobian += np.log(sds[i])
        tightening[spread] = np.exp(-2 * sds[i] * position[i]) - 1
        add_row(passed_on, spread, tightening[spread] / (1 + saturation[spread] * tightening[spread]), passed)
    forces = passed[n_coefficients:]

    noise = _widened(position, ridges)
    widths = np.empty(n_coefficients)
    shrinkage = np.empty(n_coefficients)
    for i in range(n_coefficients):
        shrinkage[i] = own_share[i] * tightening[np.uint32(spread_of[i])]
    for i in range(n_coefficients):
        widths[i] = 1 / np.sqrt(1 + shrinkage[i] + passed[i])
        shrinkage[i] *= widths[i] ** 2

    expected = np.empty(n_coefficients)
    offsets = np.empty(n_coefficients)
    jacobian = 1.0
    for step in range(n_coefficients):
        k = np.uint32(order[step])
        expected[k] = centre[k] + row_times(regression, k, offsets)
        values[k] = (1 - shrinkage[k]) * expected[k] + sds[k] * widths[k] * (widths[k] * forces[k] + noise[k])
        offsets[k] = values[k] - centre[k]
        jacobian *= sds[k] * widths[k]
        if not 1 / _LARGE < jacobian < _LARGE:
            log_jacobian += np.log(jacobian)
            jacobian = 1.0
    return Placement(values, log_jacobian + np.log(jacobian), tightening, noise, expected, widths, shrinkage, forces)


@compiled
def pull_back(by_value: Floats, by_log_jacobian: float, placed: Placement, coordinates: Coordinates) -> Floats:
    """From a gradient in the values, which is used up, and in the log-Jacobian, to one in the position."""
    _, sds, own_share, saturation, order, spread_of, regression, passed_on, ridges = coordinates
    _, _, tightening, noise, expected, widths, shrinkage, forces = placed
    n_coefficients = len(order)
    for step in range(n_coefficients):
        k = np.uint32(order[n_coefficients - 1 - step])
        add_row(regression, k, (1 - shrinkage[k]) * by_value[k], by_value)

    gradient = np.empty(len(by_value))
    by_passed = np.empty(2 * n_coefficients)
    by_tightening = np.zeros(len(saturation))
    for i in range(n_coefficients):
        variance = widths[i] ** 2
        gradient[i] = by_value[i] * sds[i] * widths[i]
        by_passed[n_coefficients + i] = gradient[i] * widths[i]
        through_mean = gradient[i] * widths[i] * forces[i] - by_value[i] * shrinkage[i] * expected[i]
        by_passed[i] = -variance * (through_mean + (gradient[i] * noise[i] + by_log_jacobian) / 2)
        by_own_precision = by_passed[i] - variance * by_value[i] * expected[i]
        by_tightening[np.uint32(spread_of[i])] += own_share[i] * by_own_precision
    for spread in range(len(saturation)):
        i = n_coefficients + spread
        by_tightening[spread] += (
            row_times(passed_on, spread, by_passed) / (1 + saturation[spread] * tightening[spread]) ** 2
        )
        gradient[i] = sds[i] * (by_value[i] - 2 * (1 + tightening[spread]) * by_tightening[spread])
    return _widened(gradient, ridges)


@compiled
def _widened(vector: Floats, ridges: SparseRows) -> Floats:
    widened = transposed_times(ridges, times(ridges, vector), len(vector))
    for i in range(len(vector)):
        widened[i] += vector[i]
    return widened
