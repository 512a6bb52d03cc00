"""What a NUTS back end is asked for, what it returns, and how its chains are checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace.inference.workers import run_tasks
from knowtrace.models.compilation import Bools, Floats, Ints

MAX_R_HAT = 1.01
MIN_ESS_PER_CHAIN = 100

#: The statistics of each transition, under ArviZ's names, and the type in which they are kept.
STATISTICS: dict[str, type[Any]] = {
    "diverging": np.bool_,
    "lp": np.float64,
    "energy": np.float64,
    "step_size": np.float32,
    "n_steps": np.int16,
    "acceptance_rate": np.float32,
}


@dataclass(frozen=True)
class Run:
    """One round of sampling.

    Attributes:
        which: The numbers of the independent posteriors to sample: skills, or the one 0 of a pooled model.
        starts: (which, chains, parameters). Where the chains start, in unconstrained coordinates.
        seeds: (which, chains).
        steps: The number of transitions after the warm-up.
    """

    which: Ints
    starts: Floats
    seeds: NDArray[np.uint32]
    warmup: int
    steps: int
    target_accept: float


@dataclass(frozen=True)
class Chains:
    """`positions` is (which, chains, steps, coordinates), and each statistic is (which, chains, steps)."""

    positions: Floats
    statistics: dict[str, NDArray[Any]]


Sampler = Callable[[Run, str | None], Chains]


def check(values: Floats, diverging: NDArray[Any]) -> dict[str, NDArray[Any]]:
    from arviz_stats.base import array_stats

    def one_skill(draws: Floats, stop: Bools) -> Floats:
        axes = {"chain_axis": 0, "draw_axis": 1}
        with np.errstate(invalid="ignore", divide="ignore"):  # A chain that never moved gives NaN, and fails.
            return np.array([array_stats.rhat(draws, **axes), array_stats.ess(draws, method="bulk", **axes)])

    r_hat, ess_bulk = np.stack(run_tasks(one_skill, list(values), None), axis=1)
    return {"r_hat": r_hat, "ess_bulk": ess_bulk, "divergences": diverging.sum(axis=(1, 2))}


def fails(checks: dict[str, NDArray[Any]], chains: int, fixed: Bools | bool = False) -> Bools:
    sound = (checks["r_hat"] <= MAX_R_HAT) & (checks["ess_bulk"] >= MIN_ESS_PER_CHAIN * chains)
    return np.asarray(~(sound | fixed).all(axis=1) | (checks["divergences"] > 0))
