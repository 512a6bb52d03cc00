"""Expectation-maximisation for one skill, under the constraint, with optional Beta pseudo-counts.

`prior` is (parameters, 2): the events and non-events added to the expected counts. Zeros give maximum
likelihood, and a Beta prior's shapes less one give its posterior mode on the probability scale.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knowtrace.models.bkt.unpooled.batches import SkillBatch
from knowtrace.models.hmm.likelihood import GUESS, expected_events, rates_at
from knowtrace.models.runtime.compilation import Bools, Floats, Ints, compiled

#: Estimates stay this far inside (0, 1), and guess + slip this far below 1.
MARGIN = 1e-6


class Problem(NamedTuple):
    """One skill of a `SkillBatch`, with its pseudo-counts, and whether guess + slip < 1 is enforced.

    `members` lists the guesses and slips group by group, and group g is `members[groups[g]:groups[g + 1]]`.
    """

    pairs: Ints
    roots: Ints
    slots: Ints
    prior: Floats
    limits: Floats
    is_guess: Bools
    members: Ints
    groups: Ints
    constrained: bool

    @classmethod
    def each(cls, batch: SkillBatch, prior: Floats, constrained: bool) -> Iterator["Problem"]:
        """Without the spare parameters."""
        group = np.where(batch.is_real, batch.group, batch.group.max() + 1)
        members = np.argsort(group, kind="stable")
        sorted_groups = np.sort(group)
        limits = batch.limits.clip(MARGIN, 1 - MARGIN)
        is_guess = batch.rate == GUESS
        for skill, size in enumerate(np.count_nonzero(batch.is_real, axis=1).tolist()):
            real = skill, slice(size)
            n_groups = sorted_groups[skill, size - 1] + 1
            group_starts = sorted_groups[real].searchsorted(np.arange(n_groups + 1))
            arrays = (batch.slots[skill], prior[real], limits[real], is_guess[real], members[real], group_starts)
            yield cls._make([*batch.plans[skill], *arrays, constrained])


@compiled
def em_step(problem: Problem, values: Floats) -> tuple[float, Floats]:
    """The objective at `values` (the log-likelihood plus the log-prior), and the values after one step."""
    slots = problem.slots
    objective, events = expected_events(rates_at(values, slots), problem.pairs, problem.roots)

    counts = problem.prior.copy()
    for c in range(len(slots)):
        for rate in range(5):
            if slots[c, rate] >= 0:
                parameter = np.uint32(slots[c, rate])
                counts[parameter, 0] += events[c, rate, 0]
                counts[parameter, 1] += events[c, rate, 1]
    updated = values.copy()
    for p in range(len(values)):
        if problem.prior[p, 0] or problem.prior[p, 1]:
            objective += problem.prior[p, 0] * np.log(values[p]) + problem.prior[p, 1] * np.log1p(-values[p])
        if counts[p, 0] + counts[p, 1] > 0:
            updated[p] = inside(problem, p, counts[p, 0] / (counts[p, 0] + counts[p, 1]))
    for group in range(len(problem.groups) - 1 if problem.constrained else 0):
        if excess(problem, updated, group) > -MARGIN:
            _constrain(problem, updated, counts, group)
    return objective, updated


@compiled
def excess(problem: Problem, values: Floats, group: int) -> float:
    """A group's largest guess plus its largest slip, minus 1."""
    guess = slip = 0.0
    for member in range(problem.groups[group], problem.groups[group + 1]):
        p = problem.members[member]
        if problem.is_guess[p]:
            guess = max(guess, values[p])
        else:
            slip = max(slip, values[p])
    return guess + slip - 1


@compiled
def _constrain(problem: Problem, values: Floats, counts: Floats, group: int) -> None:
    """Move a group to its best allowed point, where guesses end at some edge, and slips at 1 minus that.

    Both states answer right equally often there, so the edge is the share right among the parameters that it holds
    back. Newton's steps find it at once for one guess and slip, and bisection keeps them safe for more.
    """
    members = problem.members[problem.groups[group] : problem.groups[group + 1]]
    # The edge is sought from `low` to `high`, and the parameters' limits allow it from `lowest` to `highest`.
    low, high = 1.0, 0.0
    lowest, highest = MARGIN, 1 - MARGIN
    for p in members:
        if problem.is_guess[p]:
            high = max(high, values[p])
            lowest = max(lowest, problem.limits[p, 0])
        else:
            low = min(low, 1 - values[p])
            highest = min(highest, 1 - problem.limits[p, 0])
    edge = (low + high) / 2
    for _ in range(50):
        right = total = 0.0
        for p in members:
            if values[p] > (edge if problem.is_guess[p] else 1 - edge):
                right += counts[p, 0] if problem.is_guess[p] else counts[p, 1]
                total = total + counts[p, 0] + counts[p, 1]
        if total == 0 or abs(right / total - edge) < 1e-12:
            break
        low, high = (edge, high) if right / total > edge else (low, edge)
        edge = right / total if low <= right / total <= high else (low + high) / 2
    edge = min(max(edge, lowest), highest)
    for p in members:
        values[p] = min(values[p], (edge if problem.is_guess[p] else 1 - edge) * (1 - MARGIN))


@compiled
def climb(
    problem: Problem, start: Floats, tolerance: float, max_steps: int, accelerate: bool, stop: Bools
) -> tuple[Floats, float, bool]:
    """Step until a round gains less than `tolerance`. Returns the values, their objective and convergence.

    A round is two EM steps. With `accelerate`, it then tries a jump along the path of those two (SQUAREM:
    Varadhan and Roland, 2008), and keeps it only if the objective is no lower for it.
    """
    values = start.copy()
    reach = 4.0
    objective, once = em_step(problem, values)
    for _ in range((max_steps + 1) // 2):
        before = objective
        middle, twice = em_step(problem, once)
        stride, jump = _jump(problem, values, once, twice, reach if accelerate else 1.0)
        objective, after = em_step(problem, jump)
        if stride > 1 and not objective >= middle:
            jump = twice
            reach = max(stride / 4, 2.0)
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
    speed = 0.0
    bend = 1e-300
    for p in range(len(values)):
        speed += (once[p] - values[p]) ** 2
        bend += (twice[p] - 2 * once[p] + values[p]) ** 2
    stride = min(np.sqrt(speed / bend), reach)
    if stride <= 1:
        return 1.0, twice
    jump = np.empty(len(values))
    for p in range(len(values)):
        step = once[p] - values[p]
        turn = twice[p] - 2 * once[p] + values[p]
        target = values[p] + 2 * stride * step + stride**2 * turn
        # EM leaves a bound very slowly, so a jump goes only part of the way to one.
        jump[p] = inside(problem, p, min(max(target, twice[p] / 4), 1 - (1 - twice[p]) / 4))
    for group in range(len(problem.groups) - 1 if problem.constrained else 0):
        if excess(problem, jump, group) > -MARGIN:
            _constrain(problem, jump, np.ones((len(jump), 2)), group)
    return stride, jump


@compiled
def inside(problem: Problem, p: int, probability: float) -> float:
    return float(min(max(probability, problem.limits[p, 0]), problem.limits[p, 1]))
