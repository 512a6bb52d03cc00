"""Partial pooling: every rate is a sum of terms on the logit scale, and skills share each term's distribution.

The logit for guess is that of its share of 1 - slip, so any coefficients obey guess + slip < 1.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from knowtrace.models.hmm.likelihood import GUESS, RATES, linked
from knowtrace.models.runtime.compilation import Floats, Ints

#: The sd of the log of a spread, under its log-normal prior.
SPREAD_DOUBT = 0.75
#: The prior medians of the spread between skills: of a rate itself, and of an effect on it.
RATE_SPREAD = 0.6
EFFECT_SPREAD = 0.25
#: The same sd for a spread that is not learned.
_NO_DOUBT = 0.01
#: More than any term's number of levels.
_LEVELS = 1 << 32
#: The skill of a deviation that all skills share.
EVERY_SKILL = -1
#: The most (draw, class) cells that are worked on at once.
_CELLS = 1 << 19


class Term(NamedTuple):
    """One addend of a rate's logit: a population mean, plus a deviation for each skill, or each level within a skill.

    Attributes:
        column: The column of the class table that multiplies it. None is a constant 1.
        mean: The mean and sd of the population mean's Normal prior. With None, that mean is 0.
        by: `"skill"`, or a column of levels' numbers. With None, all skills have the same value.
        spread: The prior median of the deviations' sd. Unless it is `learned`, the sd stays there.
        against_guess: It is also subtracted from the logit of guess.
        wide: It has too many levels for the mode search to follow their correlations with each other.
        shared: Each level has one deviation, which all skills share. Such a term must be `wide`.
    """

    rate: str
    column: str | None = None
    mean: tuple[float, float] | None = (0.0, 1.0)
    by: str | None = "skill"
    spread: float = EFFECT_SPREAD
    name: str | None = None
    against_guess: bool = False
    learned: bool = True
    wide: bool = False
    shared: bool = False

    @property
    def label(self) -> str:
        varies_with = self.column or (self.by if self.by != "skill" else None)
        return self.name or (f"{self.rate}[{varies_with}]" if varies_with else self.rate)


class _Entry(NamedTuple):
    """For every class, a coefficient that enters one of its logits, and its weight there."""

    rate: int
    coefficient: Any
    weight: Any


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """Terms, and the classes of attempt that they apply to.

    The coefficients are the population means, then the deviations that all skills share, and then each skill's own.

    Attributes:
        classes: A row per class, in order of `skill`, a number from 0. Levels are numbers too.
        limits: (skills, conditions, 5, 2), where a class has a `condition` too. By default rates have none.
    """

    terms: Sequence[Term]
    classes: pd.DataFrame
    limits: Floats | None = None

    @cached_property
    def centred(self) -> list[Term]:
        """The terms with a population mean."""
        return [term for term in self.terms if term.mean]

    @cached_property
    def varying(self) -> list[Term]:
        """The terms with a spread."""
        return [term for term in self.terms if term.by]

    @cached_property
    def deviations(self) -> Ints:
        """Each deviation's skill, position in `varying` and level, as one ascending number."""
        by_term = [pd.unique(self._keys(self.classes, position)) for position in range(len(self.varying))]
        return np.sort(np.concatenate(by_term))

    @cached_property
    def skill_of(self) -> Ints:
        """Each deviation's skill, or `EVERY_SKILL`."""
        return self.deviations // _LEVELS // len(self.varying)

    @cached_property
    def spread_of(self) -> Ints:
        """Each deviation's position in `varying`."""
        return self.deviations // _LEVELS % len(self.varying)

    @property
    def size(self) -> int:
        return len(self.centred) + len(self.deviations)

    def deviations_of(self, term: Term) -> Ints:
        """The positions of one term's deviations among the coefficients."""
        return len(self.centred) + np.flatnonzero(self.spread_of == self.varying.index(term))

    @cached_property
    def log_spread_medians(self) -> Floats:
        return np.log([term.spread for term in self.varying])

    @cached_property
    def doubts(self) -> Floats:
        """The prior sd of each log-spread."""
        return np.array([SPREAD_DOUBT if term.learned else _NO_DOUBT for term in self.varying])

    @cached_property
    def mean_priors(self) -> Floats:
        """(2, centred terms): the mean and sd of each population mean's Normal prior."""
        return np.transpose([term.mean for term in self.terms if term.mean])

    @property
    def spread_priors(self) -> Floats:
        """(2, varying terms): the same for each log-spread."""
        return np.array([self.log_spread_medians, self.doubts])

    @cached_property
    def prior_means(self) -> Floats:
        return np.append(self.mean_priors[0], np.zeros(len(self.deviations)))

    def prior_sds(self, log_spreads: Floats) -> Floats:
        return np.append(self.mean_priors[1], np.exp(log_spreads)[self.spread_of])

    def limits_of(self, classes: pd.DataFrame) -> Floats:
        """(classes, 5, 2). A rate with no term is 0."""
        if self.limits is not None:
            return np.asarray(self.limits[classes["skill"], classes["condition"]])
        has_term = np.isin(RATES, [term.rate for term in self.terms])
        return np.tile(np.outer(has_term, [0.0, 1.0]), (len(classes), 1, 1))

    def matrix(self, classes: pd.DataFrame, only: Collection[Term] | None = None) -> sparse.csr_array:
        """From coefficients to the flattened (classes, 5) logits, for any classes of these skills and levels."""
        entries = sorted(self._entries(classes, self.terms if only is None else only), key=lambda entry: entry.rate)
        coefficients = np.empty((len(classes), len(entries)), np.int32)
        weights = np.empty((len(classes), len(entries)))
        for position, entry in enumerate(entries):
            coefficients[:, position] = entry.coefficient
            weights[:, position] = entry.weight
        row_lengths = np.tile(np.bincount([entry.rate for entry in entries], minlength=len(RATES)), len(classes))
        row_starts = np.append(0, row_lengths.cumsum())
        matrix = sparse.csr_array((weights.ravel(), coefficients.ravel(), row_starts), (len(row_lengths), self.size))
        matrix.eliminate_zeros()
        return matrix

    def rates(self, coefficients: Floats, classes: pd.DataFrame | None = None) -> Floats:
        """(..., coefficients) to the likelihood's (..., classes, 5)."""
        classes = self.classes if classes is None else classes
        logits = np.ascontiguousarray(coefficients.reshape(-1, self.size) @ self.matrix(classes).T)
        rates = linked(logits.reshape(-1, len(RATES)), self.limits_of(classes))
        return rates.reshape(*coefficients.shape[:-1], len(classes), len(RATES))

    def _entries(self, classes: pd.DataFrame, terms: Collection[Term]) -> list[_Entry]:
        coefficients: list[tuple[Term, Any]] = [(term, k) for k, term in enumerate(self.centred) if term in terms]
        coefficients += [
            (term, len(self.centred) + np.searchsorted(self.deviations, self._keys(classes, position)))
            for position, term in enumerate(self.varying)
            if term in terms
        ]
        entries = []
        for term, coefficient in coefficients:
            weight = classes[term.column].to_numpy(float) if term.column else 1.0
            entries.append(_Entry(RATES.index(term.rate), coefficient, weight))
            if term.against_guess:
                entries.append(_Entry(GUESS, coefficient, -weight))
        return entries

    def _keys(self, classes: pd.DataFrame, position: int) -> Ints:
        """Each class's deviation in one of the varying terms, as in `deviations`."""
        term = self.varying[position]
        skill = EVERY_SKILL if term.shared else classes["skill"].to_numpy(np.int64)
        level = classes[term.by].to_numpy(np.int64)
        return np.asarray((skill * len(self.varying) + position) * _LEVELS + level)


def draw_batches(n_draws: int, n_classes: int) -> list[Ints]:
    """The draws' positions, in batches whose `LinearPredictor.rates` take little memory."""
    return np.array_split(np.arange(n_draws), min(n_draws, 1 + n_draws * n_classes // _CELLS))
