"""NUTS for either back end: where chains start, how they are checked, and how a failed skill is resampled."""

from importlib import import_module
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from numpy.typing import NDArray
from scipy.special import logit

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


def sample_posterior(skills: Skills, settings: Nuts, backend: str, seed: int, label: str | None) -> Estimate:
    """Sample every skill, and then again, longer and with smaller steps, those that diverge or disagree."""
    sampler: Sampler = import_module(f"knowtrace.inference.{backend}_nuts").sample
    model, rng = skills.model, np.random.default_rng(seed)
    modes = sampler_modes(skills, seed, label)
    starts = _spread_over_modes(model, modes, settings.chains)
    starts += rng.uniform(-0.5, 0.5, starts.shape)

    results: dict[str, NDArray[Any]] = {}
    which = np.arange(len(skills))
    for retry in range(settings.retries + 1):
        thin = _GROWTH**retry
        run = Run(
            which,
            starts,
            rng.integers(2**32, size=starts.shape[:2], dtype=np.uint32),
            warmup=settings.warmup * (retry + 1),
            steps=settings.draws * thin,
            target_accept=1 - (1 - settings.target_accept) / _GROWTH**retry,
        )
        chains = sampler(skills, run, f"{label}, resampling" if label and retry else label)
        shares = chains.shares[:, :, thin - 1 :: thin]
        statistics = {name: values[:, :, thin - 1 :: thin] for name, values in chains.statistics.items()}
        # Thinning must not hide a divergence.
        statistics["diverging"] = chains.statistics["diverging"].reshape(*shares.shape[:3], thin).max(axis=-1)
        values = shares * model.room(shares)
        checks = _check(values, statistics["diverging"]) | {"retries": np.full(len(which), retry)}
        for name, found in {"values": values, **statistics, **checks}.items():
            results.setdefault(name, found)[which] = found

        failed = _failed(checks, settings.chains)
        which = which[failed]
        if not len(which):
            break
        starts = _rescue(logit(shares[failed, :, -1]), statistics["lp"][failed].mean(axis=-1))

    return Estimate(
        results["values"],
        modes.binds,
        failures={"sampling": np.isin(np.arange(len(skills)), which)},
        checks={name: results[name] for name in checks},
        statistics={name: results[name] for name in statistics},
    )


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


def _check(values: Floats, diverging: NDArray[Any]) -> dict[str, NDArray[Any]]:
    def one_skill(draws: Floats, stop: Bools) -> Floats:
        axes = {"chain_axis": 0, "draw_axis": 1}
        with np.errstate(invalid="ignore", divide="ignore"):  # A chain that never moved gives NaN, and fails.
            return np.array([array_stats.rhat(draws, **axes), array_stats.ess(draws, method="bulk", **axes)])

    r_hat, ess_bulk = np.stack(run_tasks(one_skill, list(values), None), axis=1)
    return {"r_hat": r_hat, "ess_bulk": ess_bulk, "divergences": diverging.sum(axis=(1, 2))}


def _failed(checks: dict[str, NDArray[Any]], chains: int) -> Bools:
    sound = (checks["r_hat"] <= MAX_R_HAT) & (checks["ess_bulk"] >= MIN_ESS_PER_CHAIN * chains)
    return np.asarray(~sound.all(axis=1) | (checks["divergences"] > 0))
