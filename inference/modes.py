"""Point estimates: EM from many starts, for every skill. The samplers start from the same search."""

from dataclasses import dataclass

import numpy as np

from knowtrace.datasets.errors import DataError
from knowtrace.inference.em import Problem, climb
from knowtrace.inference.settings import Em, Search
from knowtrace.inference.workers import run_tasks
from knowtrace.models.bkt import BKT
from knowtrace.models.compilation import Bools, Floats, compiled
from knowtrace.models.likelihood import GUESS, SLIP
from knowtrace.models.skills import Skills

#: Hawkins and Heffernan's starting values; every other parameter starts at .1.
_PAPER_START = {"initial": 0.5, "slip[same]": 0.2}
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
        binds: (skills, conditions). Whether the data clearly favour guess + slip > 1.
    """

    ends: Floats
    heights: Floats
    converged: Bools
    binds: Bools

    @property
    def best(self) -> Floats:
        return np.asarray(self.ends[np.arange(len(self.ends)), self.heights.argmax(axis=1)])


def maximum_likelihood(skills: Skills, settings: Em, seed: int, label: str | None) -> Modes:
    flat = np.zeros_like(skills.model.prior_shapes)
    return find_modes(skills, flat, settings, seed, label, paper=settings.recipe == "paper")


def posterior_mode(skills: Skills, settings: Search, seed: int, label: str | None) -> Modes:
    """The mode on the probability scale, so that flat priors give EM's estimate."""
    if (skills.model.prior_shapes < 1).any():
        raise DataError("A Beta prior with alpha or beta below 1 has no mode for map to find. Use nuts or svi.")
    return find_modes(skills, skills.model.prior_shapes - 1, settings, seed, label)


def sampler_modes(skills: Skills, seed: int, label: str | None) -> Modes:
    """Modes on the logit scale, where samplers move. These exist under every prior."""
    return find_modes(skills, skills.model.prior_shapes, Search(), seed, label)


def find_modes(
    skills: Skills, prior: Floats, settings: Search, seed: int, label: str | None, paper: bool = False
) -> Modes:
    """Climb from the paper's start and seeded others; with `paper`, by plain unconstrained EM from the first."""
    model, plans, evidence = skills.model, skills.plans, skills.evidence
    starts = _starts(model, 1 if paper else settings.starts, np.random.default_rng(seed))

    def search(k: int, stop: Bools) -> tuple[Floats, Floats, bool, Bools]:
        problem, free = (Problem(*plans[k][0], model.slots, prior, limit) for limit in (not paper, False))
        # What no answer bears on stays where it starts. Let that be one place, whichever start wins.
        own = np.where(evidence[k] > 0, starts, starts[0])
        return _search(problem, free, own, float(settings.tolerance), settings.max_steps, stop)

    ends, heights, converged, binds = map(np.array, zip(*run_tasks(search, range(len(skills)), label), strict=True))
    return Modes(ends, heights, converged, binds)


def _starts(model: BKT, count: int, rng: np.random.Generator) -> Floats:
    """The paper's start, then a Latin hypercube that favours slow learning and forgetting."""
    shape = (count - 1, len(model.parameters))
    strata = rng.permuted(np.indices(shape)[0], axis=0) + rng.random(shape)
    shares = 0.05 + 0.9 * strata / max(count - 1, 1)
    rates = np.array([parameter.rate for parameter in model.parameters])
    shares = np.where(np.isin(rates, ("learn", "forget")), 0.7 * shares**3, shares)
    shares = np.where(rates == "slip", 0.6 * shares, shares)
    return np.vstack([[_PAPER_START.get(label, 0.1) for label in model.labels], shares * model.room(shares)])


@compiled
def _search(
    problem: Problem, free: Problem, starts: Floats, tolerance: float, max_steps: int, stop: Bools
) -> tuple[Floats, Floats, bool, Bools]:
    ends, heights = np.empty(starts.shape), np.empty(len(starts))
    accelerate = problem.constrained
    for s in range(len(starts)):
        end, heights[s], _ = climb(problem, starts[s], max(_ROUGH, tolerance), max_steps, accelerate, stop)
        for p in range(len(end)):
            ends[s, p] = end[p]
    winner = np.argmax(heights)
    best, heights[winner], converged = climb(problem, ends[winner], tolerance, max_steps, accelerate, stop)

    # Swap the roles of the two states, and see whether a climb without the constraint gets higher.
    mirrored = starts[0].copy()
    for c in range(len(problem.slots)):
        guess, slip = problem.slots[c, GUESS], problem.slots[c, SLIP]
        mirrored[guess], mirrored[slip] = 0.8, 0.7
    mirrored, height, _ = climb(free, mirrored, _ROUGH, max_steps, accelerate, stop)
    binds = np.empty(len(problem.slots), np.bool_)
    for c in range(len(problem.slots)):
        degenerate = mirrored[problem.slots[c, GUESS]] + mirrored[problem.slots[c, SLIP]] > 1
        binds[c] = problem.constrained and degenerate and height > heights[winner] + _BINDING_GAIN
    for p in range(len(best)):
        ends[winner, p] = best[p]
    return ends, heights, converged, binds
