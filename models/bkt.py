"""BKT and BKT-ST, declared as data that every method and back end reads."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from knowtrace.datasets.errors import DataError, require_known
from knowtrace.datasets.log import Log, require_log
from knowtrace.models.compilation import Floats, Ints
from knowtrace.models.likelihood import GUESS, RATES, SLIP

#: A NumPy, JAX or PyTensor array.
Array = TypeVar("Array", bound=Any)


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


@dataclass(frozen=True)
class BKT:
    """Bayesian Knowledge Tracing: each skill has its own initial, learn, guess and slip.

    The prior is the product of the Beta priors, restricted to guess + slip < 1 in every condition.

    Args:
        forgetting: Also fit `forget`, the chance of losing a known skill after an attempt.
        priors: Replacements for the default priors, by rate (`"guess"`) or label (`"guess[same]"`).
        first_apart: Give first attempts a guess and slip of their own.
        pooled: Draw the skills' parameters from population distributions, whose centres have the priors.

    >>> BKT(forgetting=True, priors={"guess": Beta(2, 6)}).labels
    ('initial', 'learn', 'forget', 'guess', 'slip')
    """

    forgetting: bool = False
    priors: Mapping[str, Beta] = field(default_factory=dict, hash=False)
    first_apart: bool = False
    pooled: bool = False

    name: ClassVar[str] = "bkt"

    def __post_init__(self) -> None:
        object.__setattr__(self, "priors", dict(self.priors))
        for name, prior in self.priors.items():
            require_known(f"{self.name} parameter", name, self.names)
            if not isinstance(prior, Beta):
                raise DataError(f"The prior for {name} must be a knowtrace.Beta, not {prior!r}.")

    @property
    def conditions(self) -> tuple[str | None, ...]:
        """The kinds of attempt that have their own guess and slip."""
        return ("later", "first") if self.first_apart else (None,)

    def condition_of(self, log: Log) -> Ints:
        """Each row's position in `conditions`."""
        require_log(log)
        first = log.frame["attempt"].to_numpy() == 1
        return np.where(first & self.first_apart, len(self.conditions) - 1, 0).astype(np.int32)

    @property
    def title(self) -> str:
        """The name, with the options that change the model."""
        options = {"pooled": self.pooled, "forgetting": self.forgetting, "first apart": self.first_apart}
        return ", ".join([self.name, *(option for option, chosen in options.items() if chosen)])

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """A skill's free parameters. Arrays of values have them on their last axis, in this order."""
        return tuple(
            Parameter(rate, condition)
            for rate in RATES
            if self.forgetting or rate != "forget"
            for condition in (self.conditions if rate in ("guess", "slip") else (None,))
        )

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(parameter.label for parameter in self.parameters)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """What `priors` can name: the rates and the labels."""
        return tuple(dict.fromkeys(name for p in self.parameters for name in (p.rate, p.label)))

    @cached_property
    def prior_shapes(self) -> Floats:
        """(parameters, 2): alpha and beta."""
        priors = {**DEFAULT_PRIORS, **self.priors}
        chosen = [priors.get(p.label, priors[p.rate]) for p in self.parameters]
        return np.array([(prior.alpha, prior.beta) for prior in chosen], dtype=float)

    @cached_property
    def slots(self) -> Ints:
        """(conditions, 5): the parameter that gives each of the likelihood's rates, or -1 for zero."""
        position = {parameter: p for p, parameter in enumerate(self.parameters)}
        return np.array(
            [
                [position.get(Parameter(rate, condition), position.get(Parameter(rate), -1)) for rate in RATES]
                for condition in self.conditions
            ]
        )

    def rates(self, values: Array) -> Any:
        """(..., parameters) to the likelihood's (..., conditions, 5)."""
        return values[..., np.maximum(self.slots, 0)] * (self.slots >= 0).astype(float)

    def room(self, shares: Array) -> Any:
        """The upper limit of each parameter: 1 - slip for a guess, and 1 for the others.

        Samplers move in *shares*, the parameters as fractions of their room. Any shares in (0, 1) obey the
        constraint, and `log(room).sum()` is the log-Jacobian. Either shares or values may be passed.
        """
        partner = np.arange(len(self.parameters))
        partner[self.slots[:, GUESS]] = self.slots[:, SLIP]
        return 1 - shares[..., partner] * (partner != np.arange(len(partner))).astype(float)

    def draw_prior(self, size: int, rng: np.random.Generator) -> Floats:
        """(size, parameters): independent draws from the constrained prior."""
        alpha, beta = self.prior_shapes.T
        kept = np.empty((0, len(self.parameters)))
        for _ in range(1000):
            values = rng.beta(alpha, beta, size=(max(size, 1000), len(self.parameters)))
            kept = np.concatenate([kept, values[(values < self.room(values)).all(axis=1)]])
            if len(kept) >= size:
                return kept[:size]
        raise DataError("The priors leave almost no probability for guess + slip < 1. Lower guess or slip.")


class BKTST(BKT):
    """BKT-ST: guess and slip depend on whether the template is that of the student's last try at the skill.

    First attempts and blank templates count as different. The arguments are those of `BKT`.

    >>> BKTST().labels[2:]
    ('guess[different]', 'guess[same]', 'slip[different]', 'slip[same]')
    """

    name = "bkt-st"

    @property
    def conditions(self) -> tuple[str | None, ...]:
        return ("different", "same", "first")[: 2 + self.first_apart]

    def condition_of(self, log: Log) -> Ints:
        return super().condition_of(log) + log.same_template(self.name)
