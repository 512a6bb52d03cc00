"""The parts of a BKT-family model's declaration: its parameters, their priors, and what they vary with."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knowtrace.datasets.errors import DataError
from knowtrace.models.bkt.variation import By
from knowtrace.models.hmm.likelihood import RATES
from knowtrace.models.runtime.compilation import Floats

NO_ROOM_IN_PRIORS = "The priors leave almost no probability for guess + slip < 1. Lower guess or slip."


@dataclass(frozen=True)
class Beta:
    """A Beta prior on a probability. Its mean is `alpha / (alpha + beta)`, and `Beta(1, 1)` is flat."""

    alpha: float
    beta: float

    def __post_init__(self) -> None:
        if not (0 < self.alpha < math.inf and 0 < self.beta < math.inf):
            raise DataError(f"A Beta prior needs two positive numbers, not {self.alpha} and {self.beta}.")


DEFAULT_PRIORS = {
    "initial": Beta(1.5, 1.5),
    "learn": Beta(1.5, 3),
    "forget": Beta(1.5, 12),
    "guess": Beta(1.5, 3),
    "slip": Beta(1.5, 4.5),
}


class Parameter(NamedTuple):
    """One of a skill's probabilities: a rate, in one condition or in all."""

    rate: str
    condition: str | None = None

    @property
    def label(self) -> str:
        return f"{self.rate}[{self.condition}]" if self.condition else self.rate


class LevelTerm(NamedTuple):
    """A value for each level of some columns, within a skill. `difficulty` raises slip's logit and lowers guess's."""

    rate: str
    columns: tuple[By, ...]

    @property
    def shared(self) -> bool:
        """Whether a level has one value in all skills."""
        return self.columns[0].shared

    @property
    def weights(self) -> Floats:
        """How much a level's value adds to each of the five rates."""
        weights = {"slip": 1, "guess": -1} if self.rate == "difficulty" else {self.rate: 1}
        return np.array([weights.get(rate, 0) for rate in RATES], float)


class Slope(NamedTuple):
    """Of a rate's logit, on the covariate or measure of ability with this label. A `shared` one serves all skills."""

    rate: str
    on: str
    shared: bool = False
    prior_sd: float | None = None

    @property
    def label(self) -> str:
        return f"{self.rate}[{self.on}]"
