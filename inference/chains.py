"""What a NUTS back end is asked for, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace.models.compilation import Floats, Ints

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
