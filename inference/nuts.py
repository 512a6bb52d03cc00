"""NUTS for either back end: where chains start, how they are checked, and how a failed skill is resampled."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from numpy.typing import NDArray
from scipy.special import expit, logit

from knowtrace.inference.chains import Run, Sampler
from knowtrace.inference.estimate import Estimate
from knowtrace.inference.modes import Modes, sampler_modes
from knowtrace.inference.settings import Nuts
from knowtrace.inference.workers import run_tasks
from knowtrace.models.bkt import BKT
from knowtrace.models.compilation import Bools, Floats
from knowtrace.models.skills import Skills

MAX_R_HAT = 1.01
MIN_ESS_PER_CHAIN = 100
#: A mode this far below the best one, in log-probability, holds too little mass to deserve a chain.
_NEGLIGIBLE = 6.0
#: Each retry runs this many times as long as the last, and is thinned to the same number of draws.
_GROWTH = 3


class Posteriors(NamedTuple):
    """Independent posteriors. `values` is (posteriors, chains, draws, parameters), and all else begins alike."""

    values: Floats
    failed: Bools
    checks: dict[str, NDArray[Any]]
    statistics: dict[str, NDArray[Any]]


def back_end(name: str) -> Any:
    """The module with that library's `sample_skills` and `sample_pooled`."""
    return import_module(f"knowtrace.inference.{name}_nuts")


def sample_posterior(skills: Skills, settings: Nuts, backend: str, seed: int, label: str | None) -> Estimate:
    """Each skill by itself."""
    model, rng = skills.model, np.random.default_rng(seed)
    modes = sampler_modes(skills, seed, label)
    starts = _spread_over_modes(model, modes, settings.chains)
    starts += rng.uniform(-0.5, 0.5, starts.shape)

    def values_at(logits: Floats) -> Floats:
        return np.asarray(expit(logits) * model.room(expit(logits)))

    found = sample_with_retries(
        partial(back_end(backend).sample_skills, skills), starts, values_at, settings, rng, label
    )
    return Estimate(found.values, modes.binds, {"sampling": found.failed}, found.checks, found.statistics)


def sample_with_retries(
    sampler: Sampler,
    starts: Floats,
    values_at: Callable[[Floats], Floats],
    settings: Nuts,
    rng: np.random.Generator,
    label: str | None,
    checked: int | None = None,
) -> Posteriors:
    """Sample every posterior, and then again, longer and with smaller steps, those that diverge or disagree.

    Only the first `checked` values, by default all, decide that.
    """
    results: dict[str, NDArray[Any]] = {}
    which = everything = np.arange(len(starts))
    for retry in range(settings.retries + 1):
        thin = _GROWTH**retry
        run = Run(
            which,
            starts,
            rng.integers(2**32, size=starts.shape[:2], dtype=np.uint32),
            warmup=settings.warmup * (retry + 1),
            steps=settings.draws * thin,
            target_accept=1 - (1 - settings.target_accept) / _GROWTH ** min(retry, 2),
        )
        chains = sampler(run, f"{label}, resampling" if label and retry else label)
        positions = chains.positions[:, :, thin - 1 :: thin]
        statistics = {name: values[:, :, thin - 1 :: thin] for name, values in chains.statistics.items()}
        # Thinning must not hide a divergence.
        statistics["diverging"] = chains.statistics["diverging"].reshape(*positions.shape[:3], thin).max(axis=-1)
        values = values_at(positions)
        checks = check(values[..., :checked], statistics["diverging"]) | {"retries": np.full(len(which), retry)}
        for name, found in {"values": values, **statistics, **checks}.items():
            results.setdefault(name, found)[which] = found

        failed = fails(checks, settings.chains)
        which = which[failed]
        if not len(which):
            break
        starts = _rescue(positions[failed, :, -1], statistics["lp"][failed].mean(axis=-1))

    checks, statistics = ({name: results[name] for name in own} for own in (checks, statistics))
    return Posteriors(results["values"], np.isin(everything, which), checks, statistics)


def _spread_over_modes(model: BKT, modes: Modes, chains: int) -> Floats:
    """(skills, chains, parameters): logits at the best mode, then at rivals as far apart as can be found.

    R-hat can only notice a second mode if some chain starts in it.
    """
    logits = logit(modes.ends / model.room(modes.ends))
    skill = np.arange(len(logits))
    distance = np.where(_competitive(modes.heights), np.inf, -1.0)
    chosen = [logits[skill, modes.heights.argmax(axis=1)]]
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


def check(values: Floats, diverging: NDArray[Any]) -> dict[str, NDArray[Any]]:
    def one_skill(draws: Floats, stop: Bools) -> Floats:
        axes = {"chain_axis": 0, "draw_axis": 1}
        with np.errstate(invalid="ignore", divide="ignore"):  # A chain that never moved gives NaN, and fails.
            return np.array([array_stats.rhat(draws, **axes), array_stats.ess(draws, method="bulk", **axes)])

    r_hat, ess_bulk = np.stack(run_tasks(one_skill, list(values), None), axis=1)
    return {"r_hat": r_hat, "ess_bulk": ess_bulk, "divergences": diverging.sum(axis=(1, 2))}


def fails(checks: dict[str, NDArray[Any]], chains: int) -> Bools:
    sound = (checks["r_hat"] <= MAX_R_HAT) & (checks["ess_bulk"] >= MIN_ESS_PER_CHAIN * chains)
    return np.asarray(~sound.all(axis=1) | (checks["divergences"] > 0))
