"""Expectation-maximisation for one skill, under the constraint, with optional Beta pseudo-counts.

`prior` is (parameters, 2): the events and non-events added to the expected counts. Zeros give maximum
likelihood, and a Beta prior's shapes less one give its posterior mode on the probability scale.
"""

from typing import NamedTuple

import numpy as np

from knowtrace.models.compilation import Bools, Floats, Ints, compiled
from knowtrace.models.likelihood import GUESS, SLIP, expected_events

#: Estimates stay this far inside (0, 1), and guess + slip this far below 1.
MARGIN = 1e-6


class Problem(NamedTuple):
    """A skill's plan, the model's `slots`, the pseudo-counts, and whether guess + slip < 1 is enforced."""

    pairs: Ints
    roots: Ints
    slots: Ints
    prior: Floats
    constrained: bool


@compiled
def em_step(problem: Problem, values: Floats) -> tuple[float, Floats]:
    """The objective at `values` (the log-likelihood plus the log-prior), and the values after one step."""
    slots = problem.slots
    rates = np.zeros(slots.shape)
    for c, r in np.ndindex(slots.shape):
        if slots[c, r] >= 0:
            rates[c, r] = values[slots[c, r]]
    objective, events = expected_events(rates, problem.pairs, problem.roots)

    counts = problem.prior.copy()
    for c, r in np.ndindex(slots.shape):
        if slots[c, r] >= 0:
            counts[slots[c, r], 0] += events[c, r, 0]
            counts[slots[c, r], 1] += events[c, r, 1]
    updated = values.copy()
    for p in range(len(values)):
        objective += problem.prior[p, 0] * np.log(values[p]) + problem.prior[p, 1] * np.log1p(-values[p])
        if counts[p, 0] + counts[p, 1] > 0:
            updated[p] = _inside(counts[p, 0] / (counts[p, 0] + counts[p, 1]))

    for c in range(len(slots)):
        guess, slip = slots[c, GUESS], slots[c, SLIP]
        if problem.constrained and updated[guess] + updated[slip] > 1 - MARGIN:
            # The best allowed point is then on the edge, where both states answer right equally often.
            right, wrong = counts[guess, 0] + counts[slip, 1], counts[guess, 1] + counts[slip, 0]
            share = _inside(right / (right + wrong))
            updated[guess], updated[slip] = share * (1 - MARGIN), (1 - share) * (1 - MARGIN)
    return objective, updated


@compiled
def climb(
    problem: Problem, start: Floats, tolerance: float, max_steps: int, accelerate: bool, stop: Bools
) -> tuple[Floats, float, bool]:
    """Step until a round gains less than `tolerance`. Returns the values, their objective and convergence.

    A round is two EM steps. With `accelerate`, it then tries a jump along the path of those two (SQUAREM:
    Varadhan and Roland, 2008), and keeps it only if the objective is no lower for it.
    """
    values, reach = start.copy(), 4.0
    objective, once = em_step(problem, values)
    for _ in range((max_steps + 1) // 2):
        before = objective
        middle, twice = em_step(problem, once)
        stride, jump = _jump(problem, values, once, twice, reach if accelerate else 1.0)
        objective, after = em_step(problem, jump)
        if stride > 1 and not objective >= middle:
            jump, reach = twice, max(stride / 4, 2.0)
            objective, after = em_step(problem, jump)
        elif stride == reach:
            reach *= 4
        values, once = jump, after
        if objective - before < tolerance or stop[0]:
            return values, objective, True
    return values, objective, False


@compiled
def _jump(problem: Problem, values: Floats, once: Floats, twice: Floats, reach: float) -> tuple[float, Floats]:
    """A stride of at most `reach` along two steps' path, and where it leads. A stride of 1 leads to `twice`."""
    speed, bend = 0.0, 1e-300
    for p in range(len(values)):
        speed += (once[p] - values[p]) ** 2
        bend += (twice[p] - 2 * once[p] + values[p]) ** 2
    stride = min(np.sqrt(speed / bend), reach)
    if stride <= 1:
        return 1.0, twice
    jump = np.empty(len(values))
    for p in range(len(values)):
        step, turn = once[p] - values[p], twice[p] - 2 * once[p] + values[p]
        target = values[p] + 2 * stride * step + stride**2 * turn
        # EM leaves a bound very slowly, so a jump goes only part of the way to one.
        jump[p] = _inside(min(max(target, twice[p] / 4), 1 - (1 - twice[p]) / 4))
    for c in range(len(problem.slots)):
        if problem.constrained and jump[problem.slots[c, GUESS]] + jump[problem.slots[c, SLIP]] > 1 - MARGIN:
            return 1.0, twice
    return stride, jump


@compiled
def _inside(probability: float) -> float:
    return min(max(probability, MARGIN), 1 - MARGIN)
