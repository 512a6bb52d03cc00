"""NUTS for any back end: where chains start, and how a posterior that fails its checks is sampled again."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from knowtrace.inference.methods.convergence import Checks, check, fails
from knowtrace.inference.methods.estimate import Estimate
from knowtrace.inference.methods.mode_search import sampler_modes
from knowtrace.inference.methods.sampler_runs import STATISTICS, Run, Sampler, sampler_of
from knowtrace.inference.parallel.checkpoints import Arrays
from knowtrace.inference.settings import Nuts, Request
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.program import program_of
from knowtrace.models.bkt.unpooled.batches import SkillBatch
from knowtrace.models.runtime.compilation import Bools, Floats, Ints

#: A mode this far below the best one, in log-probability, holds too little mass to deserve a chain.
_NEGLIGIBLE = 6.0
#: Each retry runs this many times as long as the last, and is thinned to the same number of draws.
_GROWTH = 3


class Posteriors(NamedTuple):
    """Independent posteriors. `values` is (posteriors, chains, draws, parameters), and all else begins alike."""

    values: Floats
    failed: Bools
    checks: Checks
    statistics: dict[str, NDArray[Any]]


def sample_skills(design: Design, batch: SkillBatch, request: Request) -> Estimate:
    """The fused density has a posterior for each skill. A library's model has them all at once."""
    settings = request.settings
    rng = np.random.default_rng(request.seed)
    modes = sampler_modes(batch, request.seed, request.label)
    starts = _spread_over_modes(logit(batch.shares(modes.ends)), modes.heights, settings.chains)
    starts += rng.uniform(-0.5, 0.5, starts.shape)

    def values_at(logits: Floats, which: Ints) -> Floats:
        """A constant has no R-hat, so a fixed parameter's share stands in for it."""
        shares = expit(logits)
        return np.where(batch.is_fixed[which, None, None], shares, batch.values(shares, which))

    sample = sampler_of(request.backend)
    targets: Sequence[Any] = range(len(batch))
    if request.backend == "fused":
        targets = [batch.target(skill) for skill in targets]
    else:
        sample = partial(_sample_together, sample, design, batch)
    sampled = sample_with_retries(sample, targets, starts, values_at, settings, rng, request.label)
    checks = {name: np.where(batch.is_fixed, np.nan, sampled.checks[name]) for name in ("r_hat", "ess_bulk")}
    return Estimate(
        sampled.values, modes.binds, {"sampling": sampled.failed}, sampled.checks | checks, sampled.statistics
    )


def _sample_together(sample: Sampler, design: Design, batch: SkillBatch, run: Run, label: str | None) -> Arrays:
    """Sample some of a batch's skills as one model, whose coordinates are their free parameters end to end."""
    which = np.array(run.targets)
    is_free = ~batch.is_fixed[which]
    n_skills, n_chains, width = run.starts.shape
    # A fixed parameter's share is uniform.
    positions = np.random.default_rng(run.seeds[0]).logistic(size=(n_chains, run.steps, n_skills, width))
    statistics = {name: np.zeros((1, n_chains, run.steps), dtype) for name, dtype in STATISTICS.items()}
    if is_free.any():
        log = design.log.select(skills=[design.skills[skill] for skill in batch.skills[which]])
        program = program_of(Design.of(design.model, log)).anonymous()
        starts = run.starts.swapaxes(0, 1)[None, :, is_free]
        statistics = sample(replace(run, targets=[program], starts=starts, seeds=run.seeds[:1]), label)
        positions[:, :, is_free] = statistics.pop("positions")[0]
    # The skills have their transitions in common, and an equal part of each sum.
    statistics["lp"] = statistics["lp"] / n_skills
    statistics["energy"] = statistics["energy"] / n_skills
    by_skill = {name: np.repeat(values, n_skills, axis=0) for name, values in statistics.items()}
    return {"positions": np.moveaxis(positions, 2, 0), **by_skill}


def sample_with_retries(
    sample: Sampler,
    targets: Sequence[Any],
    starts: Floats,
    values_at: Callable[[Floats, Ints], Floats],
    settings: Nuts,
    rng: np.random.Generator,
    label: str | None,
    checked: Ints | slice = slice(None),
) -> Posteriors:
    """Sample every posterior, and then again, longer and with smaller steps, those that diverge or disagree.

    `values_at(positions, which)` gives some posteriors' values. Those at the positions `checked` must pass.
    """
    latest: dict[str, NDArray[Any]] = {}
    which = np.arange(len(starts))
    for retry in range(settings.retries + 1):
        thin = _GROWTH**retry
        run = Run(
            [targets[position] for position in which.tolist()],
            starts,
            rng.integers(2**32, size=starts.shape[:2], dtype=np.uint32),
            warmup=settings.warmup * (retry + 1),
            steps=settings.draws * thin,
            target_accept=1 - (1 - settings.target_accept) / _GROWTH ** min(retry, 2),
        )
        chains = sample(run, f"{label}, resampling" if label and retry else label)
        statistics = {name: values[:, :, thin - 1 :: thin] for name, values in chains.items()}
        positions = statistics.pop("positions")
        # Thinning must not hide a divergence.
        statistics["diverging"] = chains["diverging"].reshape(*positions.shape[:3], thin).max(axis=-1)
        values = values_at(positions, which)
        checks = check(values[..., checked], statistics["diverging"]) | {"retries": np.full(len(which), retry)}
        for name, result in {"values": values, **statistics, **checks}.items():
            latest.setdefault(name, result)[which] = result

        failed = fails(checks, settings.chains)
        which = which[failed]
        if not len(which):
            break
        starts = _rescue(positions[failed, :, -1], statistics["lp"][failed].mean(axis=-1))

    return Posteriors(
        latest["values"],
        failed=np.isin(np.arange(len(targets)), which),
        checks={name: latest[name] for name in checks},
        statistics={name: latest[name] for name in statistics},
    )


def _spread_over_modes(logits: Floats, heights: Floats, chains: int) -> Floats:
    """(skills, chains, parameters): logits at the best mode, then at rivals as far apart as can be found.

    R-hat can only notice a second mode if some chain starts in it.
    """
    skill = np.arange(len(logits))
    distance = np.where(_competitive(heights), np.inf, -1.0)
    chosen = [logits[skill, heights.argmax(axis=1)]]
    while len(chosen) < chains:
        distance = np.minimum(distance, np.linalg.norm(logits - chosen[-1][:, None], axis=-1))
        chosen.append(logits[skill, distance.argmax(axis=1)])
    return np.stack(chosen, axis=1)


def _rescue(last: Floats, heights: Floats) -> Floats:
    """Let each chain go on from its last draw, unless it is stuck in a negligible mode."""
    best = last[np.arange(len(last)), heights.argmax(axis=1)]
    return np.where(_competitive(heights)[..., None], last, best[:, None])


def _competitive(heights: Floats) -> Bools:
    return np.asarray(heights > heights.max(axis=1, keepdims=True) - _NEGLIGIBLE)
