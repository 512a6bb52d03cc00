"""Point estimates: EM from many starts, for every skill. The samplers start from the same search."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from knowtrace.datasets.errors import DataError
from knowtrace.inference.methods.em import Problem, climb, excess, inside
from knowtrace.inference.parallel.checkpoints import Arrays
from knowtrace.inference.parallel.tasks import joined, run_parts
from knowtrace.inference.parallel.threads import batches, stop_flag
from knowtrace.inference.settings import Em, Search
from knowtrace.models.bkt.model import BKT
from knowtrace.models.bkt.unpooled.batches import SkillBatch
from knowtrace.models.runtime.compilation import Bools, Floats, compiled

#: Hawkins and Heffernan's starting values; every other parameter starts at .1.
_PAPER_START = {"initial": 0.5, "slip[same]": 0.2}
#: A start at which the two states have swapped roles.
_MIRROR_START = {"initial": 0.5, "guess": 0.8, "slip": 0.7}
#: A part has about so many nodes of its skills' plans, where a skill's other work counts as `_OVERHEAD`.
_PART = 3000
_OVERHEAD = 20
_FEWEST_PARTS = 8
#: Every start is climbed to this tolerance, and only the best one further.
_ROUGH = 1e-2
#: The constraint binds if lifting it gains this much log-probability.
_BINDING_GAIN = 2.0


@dataclass(frozen=True)
class Modes:
    """What the search found. The first axis is the skill.

    Attributes:
        ends, heights: (skills, starts, ...). Where each start ended, and the objective there.
        converged: Whether the best one met the tolerance.
        binds: (skills, parameters). Whether the data clearly favour guess + slip > 1.
    """

    ends: Floats
    heights: Floats
    converged: Bools
    binds: Bools

    @property
    def best(self) -> Floats:
        return np.asarray(self.ends[np.arange(len(self.ends)), self.heights.argmax(axis=1)])

    def rivals(self, count: int, within: float) -> Floats:
        """(skills, count, parameters): the best end, and then those furthest apart that are `within` of its height."""
        logits = np.log(self.ends / (1 - self.ends))
        skill = np.arange(len(logits))
        distance = np.where(self.heights > self.heights.max(axis=1, keepdims=True) - within, np.inf, -1.0)
        chosen = [self.heights.argmax(axis=1)]
        while len(chosen) < count:
            distance = np.minimum(distance, np.linalg.norm(logits - logits[skill, chosen[-1], None], axis=-1))
            chosen.append(distance.argmax(axis=1))
        return np.asarray(self.ends[skill[:, None], np.transpose(chosen)])


class _Rules(NamedTuple):
    """Whether a climb keeps guess + slip below 1, and when it stops."""

    constrained: bool
    tolerance: float
    max_steps: int


def maximum_likelihood(batch: SkillBatch, settings: Em, seed: int, label: str | None) -> Modes:
    return find_modes(batch, np.zeros_like(batch.prior_shapes), settings, seed, label, settings.recipe == "paper")


def posterior_mode(batch: SkillBatch, settings: Search, seed: int, label: str | None) -> Modes:
    """The mode on the probability scale, so that flat priors give EM's estimate."""
    if (batch.prior_shapes < 1).any():
        raise DataError("A Beta prior with alpha or beta below 1 has no mode for map to find. Use nuts or svi.")
    return find_modes(batch, batch.prior_shapes - 1, settings, seed, label)


def sampler_modes(batch: SkillBatch, seed: int, label: str | None) -> Modes:
    """Modes on the logit scale, where samplers move. These exist under every prior."""
    return find_modes(batch, np.where(batch.is_fixed[..., None], 0.0, batch.prior_shapes), Search(), seed, label)


def find_modes(
    batch: SkillBatch, prior: Floats, settings: Search, seed: int, label: str | None, paper: bool = False
) -> Modes:
    """Climb from the paper's start and seeded others; with `paper`, by plain unconstrained EM from the first.

    `prior` is (skills, parameters, 2): the pseudo-counts that `em.py` describes.
    """
    starts = _starts(batch, 1 if paper else settings.starts, seed)
    rules = _Rules(not paper, float(settings.tolerance), settings.max_steps)
    costs = np.array([len(plan.pairs) + len(plan.roots) + _OVERHEAD for plan in batch.plans])
    large_skills = np.flatnonzero(costs > max(_PART, costs.sum() / _FEWEST_PARTS))
    if len(large_skills) and not paper:
        climbs = list(product(large_skills, range(starts.shape[1])))
        parts = [(batch[k : k + 1], prior[k : k + 1], starts[k, start], rules) for k, start in climbs]
        for skill_and_start, result in zip(climbs, run_parts(_head_start, parts, label, "start"), strict=True):
            starts[skill_and_start] = result["end"]
    runs = batches(costs, _PART)
    parts = [(batch[skills], prior[skills], starts[skills], rules) for skills in runs]
    return Modes(**joined(run_parts(_modes, parts, label, "skill", [len(part[0]) for part in parts])))


def _starts(batch: SkillBatch, n_starts: int, seed: int) -> Floats:
    """(skills, starts, parameters): the paper's, and then seeded ones."""
    model = batch.model
    paper_values = np.array([_PAPER_START.get(label, 0.1) for label in model.labels])
    first = paper_values[batch.parent].clip(*np.moveaxis(batch.limits, -1, 0))[:, None]
    shares = _seeded_shares(model, n_starts - 1, np.random.default_rng(seed))
    seeded = batch.values(shares[:, batch.parent].swapaxes(0, 1))
    # What no answer bears on stays where it starts. Let that be one place, whichever start wins.
    return np.hstack([first, np.where(batch.evidence[:, None] > 0, seeded, first)])


def _head_start(skill: SkillBatch, prior: Floats, start: Floats, rules: _Rules) -> Arrays:
    """One rough climb. A skill that is much of the work has each of its starts made a part."""
    (problem,) = Problem.each(skill, prior, rules.constrained)
    real = slice(len(problem.limits))
    tolerance = max(_ROUGH, rules.tolerance)
    end = start.copy()
    inner_start = start[real].clip(*problem.limits.T)
    end[real], _, _ = climb(problem, inner_start, tolerance, rules.max_steps, rules.constrained, stop_flag())
    return {"end": end}


def _modes(batch: SkillBatch, prior: Floats, starts: Floats, rules: _Rules) -> Arrays:
    ends = starts.copy()
    heights = np.empty(starts.shape[:2])
    converged = np.empty(len(batch), dtype=bool)
    binds = np.zeros(batch.parent.shape, dtype=bool)
    mirrors = np.array([_MIRROR_START.get(parameter.rate, 0.1) for parameter in batch.model.parameters])[batch.parent]
    limits = (rules.tolerance, rules.max_steps, stop_flag())
    for k, problem in enumerate(Problem.each(batch, prior, rules.constrained)):
        free = problem._replace(constrained=False)
        converged[k] = _search(problem, free, mirrors[k], ends[k], heights[k], binds[k], *limits)
    return {"ends": ends, "heights": heights, "converged": converged, "binds": binds}


def _seeded_shares(model: BKT, count: int, rng: np.random.Generator) -> Floats:
    """A Latin hypercube that favours slow learning and forgetting."""
    shape = (count, len(model.parameters))
    strata = rng.permuted(np.indices(shape)[0], axis=0) + rng.random(shape)
    shares = 0.05 + 0.9 * strata / max(count, 1)
    rates = np.array([parameter.rate for parameter in model.parameters])
    shares = np.where(np.isin(rates, ("learn", "forget")), 0.7 * shares**3, shares)
    if model.forgetting:
        # Where easy and hard problems alternate, the best fit flips its state at nearly every attempt.
        shares[-1:, np.isin(rates, ("learn", "forget"))] = 0.9
    return np.asarray(np.where(rates == "slip", 0.6 * shares, shares))


@compiled
def _search(
    problem: Problem,
    free: Problem,
    mirror: Floats,
    ends: Floats,
    heights: Floats,
    binds: Bools,
    tolerance: float,
    max_steps: int,
    stop: Bools,
) -> bool:
    """`ends` holds the starts, and is filled in with `heights` and `binds`. Returns whether the best one converged."""
    accelerate = problem.constrained
    start = np.empty(len(problem.limits))
    for s in range(len(ends)):
        for p in range(len(start)):
            start[p] = inside(problem, p, ends[s, p])
        end, heights[s], _ = climb(problem, start, max(_ROUGH, tolerance), max_steps, accelerate, stop)
        for p in range(len(start)):
            ends[s, p] = end[p]
    winner = np.argmax(heights)
    best, heights[winner], converged = climb(
        problem, ends[winner][: len(start)], tolerance, max_steps, accelerate, stop
    )
    for p in range(len(start)):
        ends[winner, p] = best[p]

    # See whether a climb from the mirror image, without the constraint, gets higher.
    for p in range(len(start)):
        start[p] = inside(problem, p, mirror[p])
    mirrored, height, _ = climb(free, start, _ROUGH, max_steps, accelerate, stop)
    for group in range(len(problem.groups) - 1):
        if problem.constrained and excess(problem, mirrored, group) > 0 and height > heights[winner] + _BINDING_GAIN:
            for member in range(problem.groups[group], problem.groups[group + 1]):
                binds[problem.members[member]] = True
    return converged
