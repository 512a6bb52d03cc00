"""Partial pooling: every rate is a sum of terms on the logit scale, and skills share each term's distribution.

The logit for guess is that of its share of 1 - slip, so any coefficients obey guess + slip < 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from knowtrace.models.bkt import BKT
from knowtrace.models.compilation import Floats, Ints
from knowtrace.models.likelihood import FORGET, GUESS, RATES, SLIP

#: The sd of the log of a spread, under its log-normal prior.
SPREAD_DOUBT = 0.75
#: The prior medians of the spread between skills: of a rate itself, and of an effect on it.
RATE_SPREAD, EFFECT_SPREAD = 0.6, 0.25


class Term(NamedTuple):
    """One addend of a rate's logit: a population mean, plus a deviation for each skill or template.

    Attributes:
        column: The column of the class table that multiplies it. None is a constant 1.
        mean: The mean and sd of the population mean's Normal prior. With None, that mean is 0.
        by: `"skill"` or `"template"`. With None, all skills have the same value.
        spread: The prior median of the deviations' sd.
    """

    rate: str
    column: str | None = None
    mean: tuple[float, float] | None = (0.0, 1.0)
    by: str | None = "skill"
    spread: float = EFFECT_SPREAD

    @property
    def label(self) -> str:
        varies = self.column or (self.by if self.by != "skill" else None)
        return f"{self.rate}[{varies}]" if varies else self.rate


@dataclass(frozen=True, eq=False)
class Design:
    """Terms, and the classes of attempt that they apply to.

    The coefficients are the population means, and then each skill's deviations in turn.

    Attributes:
        classes: A row per class, in order of `skill`, a number from 0. `template` is a number too.
    """

    terms: Sequence[Term]
    classes: pd.DataFrame

    @cached_property
    def centred(self) -> list[Term]:
        """The terms with a population mean."""
        return [term for term in self.terms if term.mean]

    @cached_property
    def varying(self) -> list[Term]:
        """The terms with a spread."""
        return [term for term in self.terms if term.by]

    @cached_property
    def deviations(self) -> pd.MultiIndex:
        """Each deviation's skill, position in `varying`, and level."""
        keys = [self._keys(self.classes, position) for position in range(len(self.varying))]
        return pd.MultiIndex.from_arrays(list(np.unique(np.hstack(keys), axis=1)), names=["skill", "term", "level"])

    @property
    def size(self) -> int:
        return len(self.centred) + len(self.deviations)

    @cached_property
    def spread_of(self) -> Ints:
        """Each deviation's position in `varying`."""
        return self.deviations.get_level_values("term").to_numpy()

    @cached_property
    def log_spread_medians(self) -> Floats:
        return np.log([term.spread for term in self.varying])

    @cached_property
    def prior_means(self) -> Floats:
        return np.append([term.mean[0] for term in self.terms if term.mean], np.zeros(len(self.deviations)))

    def prior_sds(self, log_spreads: Floats) -> Floats:
        return np.append([term.mean[1] for term in self.terms if term.mean], np.exp(log_spreads)[self.spread_of])

    @cached_property
    def open(self) -> Floats:
        """For each of the five rates, 1 if it has a term. The others are 0."""
        return np.isin(RATES, [term.rate for term in self.terms]).astype(float)

    def matrix(self, classes: pd.DataFrame) -> sparse.csr_array:
        """From coefficients to the flattened (classes, 5) logits, for any classes of these skills and templates."""
        columns = [np.full(len(classes), position) for position in range(len(self.centred))]
        for position in range(len(self.varying)):
            keys = pd.MultiIndex.from_arrays(list(self._keys(classes, position)))
            columns.append(len(self.centred) + self.deviations.get_indexer(keys))
        terms = [*self.centred, *self.varying]
        rows = [5 * np.arange(len(classes)) + RATES.index(term.rate) for term in terms]
        weights = [classes[term.column] if term.column else np.ones(len(classes)) for term in terms]
        entries = (np.concatenate(weights, dtype=float), (np.concatenate(rows), np.concatenate(columns)))
        matrix = sparse.csr_array(entries, shape=(5 * len(classes), self.size))
        matrix.eliminate_zeros()
        return matrix

    def rates(self, coefficients: Floats, classes: pd.DataFrame | None = None) -> Floats:
        """(..., coefficients) to the likelihood's (..., classes, 5)."""
        flat = coefficients.reshape(-1, self.size) @ self.matrix(self.classes if classes is None else classes).T
        return np.asarray(as_rates(special.expit(flat.reshape(*coefficients.shape[:-1], -1, 5)), self.open))

    def _keys(self, classes: pd.DataFrame, position: int) -> Ints:
        return np.array([classes["skill"], np.full(len(classes), position), classes[self.varying[position].by]])


def as_rates(shares: Any, is_open: Any) -> Any:
    """(..., 5) shares to rates, in NumPy, JAX or PyTensor."""
    return shares * is_open * (1 - shares[..., SLIP, None] * (np.arange(5) == GUESS).astype(float))


def model_terms(model: BKT) -> list[Term]:
    """A pooled model's terms. Its Beta priors are for the population's centre, by their moments on the logit scale."""
    alpha, beta = model.prior_shapes.T
    mean, variance = special.digamma(alpha) - special.digamma(beta), special.polygamma(1, [alpha, beta]).sum(axis=0)
    terms = []
    for rate, slots in zip(RATES, model.slots.T, strict=True):
        if rate == RATES[FORGET] and not model.forgetting:
            continue
        own = dict(zip(model.conditions, slots, strict=True))
        usual = [slot for name, slot in own.items() if name != "first"]
        terms.append(Term(rate, None, (mean[usual].mean(), np.sqrt(variance[usual].mean())), spread=RATE_SPREAD))
        for name in ("same", "first") if rate in ("guess", "slip") else ():
            if name in own:
                others = [slot for slot in usual if slot != own[name]]
                doubt = min(1.0, np.sqrt(variance[own[name]] + variance[others].mean()))
                terms.append(Term(rate, name, (mean[own[name]] - mean[others].mean(), doubt)))
    return terms


def model_design(model: BKT, n_skills: int) -> Design:
    """Classes in the order of `Skills.class_index`."""
    skill, condition = np.indices((n_skills, len(model.conditions))).reshape(2, -1)
    return Design(model_terms(model), pd.DataFrame({"skill": skill, **coded(np.array(model.conditions)[condition])}))


def model_values(model: BKT, design: Design, coefficients: Floats) -> Floats:
    """(..., coefficients) of `model_design` to (skills, ..., parameters)."""
    rates = design.rates(coefficients).reshape(*coefficients.shape[:-1], -1, model.slots.size)
    return np.moveaxis(rates[..., [model.slots.ravel().tolist().index(p) for p in range(len(model.labels))]], -2, 0)


def draw_prior(model: BKT, n_skills: int, draws: int, rng: np.random.Generator) -> Floats:
    """(skills, draws, parameters), from a model's prior, be it pooled or not."""
    if not model.pooled:
        return model.draw_prior(n_skills * draws, rng).reshape(n_skills, draws, -1)
    design = model_design(model, n_skills)
    log_spreads = rng.normal(design.log_spread_medians, SPREAD_DOUBT, (draws, len(design.varying)))
    return model_values(model, design, rng.normal(design.prior_means, [design.prior_sds(own) for own in log_spreads]))


def coded(conditions: Any) -> dict[str, Any]:
    """Same and different lie half a step either side of a rate, so that the priors treat them alike."""
    same, different, first = (np.asarray(conditions == name, dtype=float) for name in ("same", "different", "first"))
    return {"same": (same - different) / 2, "first": first}
