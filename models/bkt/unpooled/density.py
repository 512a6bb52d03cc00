"""One skill's parameters as *shares*, and its posterior in their logits, where the samplers move.

A share is a parameter's fraction of the room that its limits leave, and a guess's room also ends at 1 - slip.
So any shares in (0, 1) obey the constraint. `limits` is (parameters, 2), and `rivals` is (parameters, some): the
slips that limit each guess, and -1 for other parameters. `shapes` is (parameters, 2), for the Beta priors.
"""

import math

import numpy as np

from knowtrace.models.hmm.likelihood import NEVER, log_likelihood, rates_at, value_and_gradient
from knowtrace.models.runtime.compilation import Floats, Ints, compiled, inlined


@inlined
def _room(limits: Floats, rivals: Ints, values: Floats, p: int) -> tuple[float, int]:
    """A parameter's room, and the slip that ends it, or -1."""
    upper = limits[p, 1]
    ending = -1
    for place in range(rivals.shape[1]):
        slip = rivals[p, place]
        if slip >= 0 and 1 - values[slip] < upper:
            upper = 1 - values[slip]
            ending = slip
    return max(upper - limits[p, 0], 0.0), ending


@inlined
def _place(limits: Floats, rivals: Ints, shares: Floats, values: Floats) -> None:
    """Guesses come before slips, so going backwards finds each one's rivals ready."""
    for p in range(len(shares) - 1, -1, -1):
        values[p] = limits[p, 0] + _room(limits, rivals, values, p)[0] * shares[p]


@compiled
def values_of(limits: Floats, rivals: Ints, shares: Floats) -> Floats:
    """For many skills: (skills, points, parameters) shares to values."""
    values = np.empty(shares.shape)
    for k in range(len(shares)):
        for point in range(shares.shape[1]):
            _place(limits[k], rivals[k], shares[k, point], values[k, point])
    return values


@compiled
def rooms_of(limits: Floats, rivals: Ints, values: Floats) -> Floats:
    """For many skills: the rooms at (skills, points, parameters) values."""
    rooms = np.empty(values.shape)
    for k, point, p in np.ndindex(values.shape):
        rooms[k, point, p] = _room(limits[k], rivals[k], values[k, point], p)[0]
    return rooms


@inlined
def _log_prior(limits: Floats, shapes: Floats, rivals: Ints, values: Floats) -> float:
    """The log-prior of the shares that give these values. A fixed parameter's share is uniform, and has no effect."""
    total = 0.0
    for p in range(len(values)):
        if shapes[p, 0] != 1:
            total += (shapes[p, 0] - 1) * np.log(values[p])
        if shapes[p, 1] != 1:
            total += (shapes[p, 1] - 1) * np.log1p(-values[p])
        if limits[p, 0] < limits[p, 1] and rivals[p, 0] >= 0:
            total += np.log(_room(limits, rivals, values, p)[0])
    return total


@compiled
def probit_heights(
    probits: Floats, limits: Floats, shapes: Floats, rivals: Ints, slots: Ints, pairs: Ints, roots: Ints
) -> Floats:
    """The log-posterior of the shares' probits, up to a constant, at (parameters, draws) points."""
    n_parameters, n_draws = probits.shape
    shares = np.empty(n_parameters)
    values = np.empty(n_parameters)
    heights = np.zeros(n_draws)
    for draw in range(n_draws):
        for p in range(n_parameters):
            shares[p] = min(max(math.erfc(-probits[p, draw] / np.sqrt(2)) / 2, NEVER), 1 - NEVER)
            heights[draw] -= probits[p, draw] ** 2 / 2
        _place(limits, rivals, shares, values)
        heights[draw] += log_likelihood(rates_at(values, slots), pairs, roots) + _log_prior(
            limits, shapes, rivals, values
        )
    return heights


@compiled
def skill_density(
    position: Floats, root: Floats, limits: Floats, shapes: Floats, rivals: Ints, slots: Ints, pairs: Ints, roots: Ints
) -> tuple[float, Floats]:
    """The log-posterior of a position, up to a constant, and its gradient.

    The shares' logits are `root @ position`, for a lower triangular root. With an empty one they are the position.
    """
    work = np.empty((3, len(position)))
    shares = work[0]
    share_slopes = work[1]
    values = work[2]
    for p in range(len(position)):
        logit = 0.0 if len(root) else position[p]
        for earlier in range(p + 1 if len(root) else 0):
            logit += root[p, earlier] * position[earlier]
        odds = np.exp(-abs(logit))
        shares[p] = (1.0 if logit > 0 else odds) / (1 + odds)
        share_slopes[p] = odds / (1 + odds) ** 2
    _place(limits, rivals, shares, values)

    # The likelihood, and its gradient in the values.
    total, rate_gradient = value_and_gradient(rates_at(values, slots), pairs, roots)
    gradient = np.zeros(len(position))
    for c in range(len(slots)):
        for rate in range(5):
            if slots[c, rate] >= 0:
                gradient[slots[c, rate]] += rate_gradient[c, rate]

    # The priors, and the change from values to logits. A guess passes some of its gradient to the slip that ends it.
    total += _log_prior(limits, shapes, rivals, values)
    for p in range(len(position)):
        room, ending = _room(limits, rivals, values, p)
        alpha = shapes[p, 0]
        beta = shapes[p, 1]
        if alpha != 1:
            gradient[p] += (alpha - 1) / values[p]
        if beta != 1:
            gradient[p] -= (beta - 1) / (1 - values[p])
        total += np.log(share_slopes[p])
        if limits[p, 0] < limits[p, 1] and ending >= 0:
            gradient[ending] -= gradient[p] * shares[p] + 1 / room
        gradient[p] = gradient[p] * room * share_slopes[p] + 1 - 2 * shares[p]

    for p in range(len(root)):
        gradient[p] *= root[p, p]
        for later in range(p + 1, len(root)):
            gradient[p] += root[later, p] * gradient[later]
    return total, gradient
