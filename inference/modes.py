"""Point estimates: EM from many starts, for every skill. The samplers start from the same search."""

from dataclasses import dataclass

import numpy as np

from knowtrace.datasets.errors import DataError
from knowtrace.inference.em import Problem, climb, excess
from knowtrace.inference.settings import Em, Search
from knowtrace.inference.workers import run_tasks
from knowtrace.models.bkt import BKT
from knowtrace.models.compilation import Bools, Floats, compiled
from knowtrace.models.problems import Problems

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
        binds: (skills, parameters). Whether the data clearly favour guess + slip > 1.
    """

    ends: Floats
    heights: Floats
    converged: Bools
    binds: Bools

    @property
    def best(self) -> Floats:
        return np.asarray(self.ends[np.arange(len(self.ends)), self.heights.argmax(axis=1)])


def maximum_likelihood(problems: Problems, settings: Em, seed: int, label: str | None) -> Modes:
    return find_modes(problems, np.zeros_like(problems.shapes), settings, seed, label, settings.recipe == "paper")


def posterior_mode(problems: Problems, settings: Search, seed: int, label: str | None) -> Modes:
    """The mode on the probability scale, so that flat priors give EM's estimate."""
    if (problems.shapes < 1).any():
        raise DataError("A Beta prior with alpha or beta below 1 has no mode for map to find. Use nuts or svi.")
    return find_modes(problems, problems.shapes - 1, settings, seed, label)


def sampler_modes(problems: Problems, seed: int, label: str | None) -> Modes:
    """Modes on the logit scale, where samplers move. These exist under every prior."""
    return find_modes(problems, problems.shapes * ~problems.fixed[..., None], Search(), seed, label)


def find_modes(
    problems: Problems, prior: Floats, settings: Search, seed: int, label: str | None, paper: bool = False
) -> Modes:
    """Climb from the paper's start and seeded others; with `paper`, by plain unconstrained EM from the first."""
    model = problems.model
    shares = _seeded_shares(model, 0 if paper else settings.starts - 1, np.random.default_rng(seed))
    papers, spaces = np.array([_PAPER_START.get(label, 0.1) for label in model.labels]), problems.spaces

    def search(k: int, stop: Bools) -> tuple[Floats, Floats, bool, Bools]:
        problem, parent = Problem.of(problems, k, prior[k], not paper), problems.parent[k]
        first = papers[parent].clip(spaces.lower[k], spaces.upper[k])
        # What no answer bears on stays where it starts. Let that be one place, whichever start wins.
        seeded = np.where(problems.evidence[k] > 0, problems.space(k).values(shares[:, parent])[0], first)
        ends, binds, size = np.vstack([first, seeded]), np.zeros(len(parent), dtype=bool), len(problem.limits)
        starts, free = ends[:, :size].clip(*problem.limits.T).copy(), problem._replace(constrained=False)
        ends[:, :size], heights, converged, binds[:size] = _search(
            problem, free, starts, float(settings.tolerance), settings.max_steps, stop
        )
        return ends, heights, converged, binds

    return Modes(*map(np.array, zip(*run_tasks(search, range(len(problems)), label), strict=True)))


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
    for p in problem.members[problem.groups[0] :]:
        mirrored[p] = min(max(0.8 if problem.is_guess[p] else 0.7, problem.limits[p, 0]), problem.limits[p, 1])
    mirrored, height, _ = climb(free, mirrored, _ROUGH, max_steps, accelerate, stop)
    binds = np.zeros(len(best), np.bool_)
    for group in range(len(problem.groups) - 1):
        if problem.constrained and excess(problem, mirrored, group) > 0 and height > heights[winner] + _BINDING_GAIN:
            for member in range(problem.groups[group], problem.groups[group + 1]):
                binds[problem.members[member]] = True
    for p in range(len(best)):
        ends[winner, p] = best[p]
    return ends, heights, converged, binds
