"""A pooled model's terms for one log: the skills' rates, and then slopes and levels, all on the logit scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from knowtrace.datasets.errors import DataError, listing
from knowtrace.models.bkt.ability import MEASURES, ability_of, running_sums, usual
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.parameters import LevelTerm, Slope
from knowtrace.models.bkt.pooled.linear_predictor import EVERY_SKILL, LinearPredictor, Term
from knowtrace.models.bkt.pooled.priors import prior_ranges
from knowtrace.models.bkt.pooled.skill_rates import rate_terms, with_contrasts
from knowtrace.models.runtime.compilation import Floats, Ints

#: The prior median of the spread between a skill's levels, and the fixed sd of levels that are not pooled.
_LEVEL_SPREAD = 0.5
_UNPOOLED_SD = 1.5
#: With more levels than this in a skill, the mode search takes a term's levels to be independent.
_MOST_NARROW = 24


class LevelMeans(NamedTuple):
    """One term's levels.

    Attributes:
        average: (skills, coefficients). It gives the mean of each skill's levels, weighted by their evidence.
        rate_positions, level_positions: Where the skills' own deviations and the levels are among the coefficients.
        skill: Each level's.
    """

    average: sparse.csr_array
    rate_positions: Ints
    level_positions: Ints
    skill: Ints


@dataclass(frozen=True, eq=False)
class PooledTerms:
    """`PooledTerms.of` makes them.

    Attributes:
        skill_terms: The terms that give each skill one number: those of its rates, and then its slopes.
        levels: A row for each level's coefficient: its skill, parameter, level and evidence, its `term`'s label and its
            `position` among the coefficients. `usual` is the level's share right, which ability is measured against.
        centres, scales: These standardise each slope's covariate.
        usual: Each skill's share right, and last the whole log's.
    """

    design: Design
    predictor: LinearPredictor
    skill_terms: list[Term]
    levels: pd.DataFrame
    centres: Floats
    scales: Floats
    usual: Floats

    @classmethod
    def of(cls, design: Design) -> "PooledTerms":
        model = design.model
        scores = _Scores(design)
        classes = with_contrasts(model, design.sequences.classes)

        level_tables: list[tuple[Term, pd.DataFrame]] = []
        expected = scores.left_out(design.class_skill, scores.overall)
        for level_term in model.level_terms:
            level, names = design.levels(level_term.columns)
            classes[f"by {level_term.columns[0].label}"] = level
            owner = EVERY_SKILL if level_term.shared else design.class_skill
            cell, cells = pd.factorize(owner * len(names) + level, sort=True)
            skill, level_of_cell = np.divmod(cells, len(names))
            term = _level_term(level_term, is_wide=level_term.shared or np.bincount(skill).max() > _MOST_NARROW)
            table = {
                "skill": skill,
                "parameter": level_term.rate,
                "level": names[level_of_cell],
                "evidence": np.bincount(cell, design.sequences.occasions(level_term.rate)).astype(np.int64),
                "term": term.label,
                "usual": usual(scores.totals(cell), scores.of_skill[skill]),
            }
            level_tables.append((term, pd.DataFrame(table)))
            if level_term.rate == "difficulty":
                expected = scores.left_out(cell, scores.of_skill[design.class_skill])
        covariates, centres, scales = _standardised(design, expected)
        skill_terms = [*rate_terms(model), *map(_slope_term, model.slopes, scales)]
        terms = [*skill_terms, *(term for term, _ in level_tables)]
        _require_distinct(terms)

        limits = model.class_limits(design.skills, prior_ranges(model))
        predictor = LinearPredictor(terms, classes.assign(**covariates), limits)
        tables = [table.assign(position=predictor.deviations_of(term)) for term, table in level_tables]
        levels = pd.concat(tables).sort_values("skill", kind="stable", ignore_index=True) if tables else pd.DataFrame()
        return cls(design, predictor, skill_terms, levels, centres, scales, scores.of_skill)

    @property
    def varying_skill_terms(self) -> list[Term]:
        """Those of `skill_terms` in which skills differ. Their spreads are the predictor's first."""
        return [term for term in self.skill_terms if term.by]

    def classes_like(self, examples: Ints, covariates: pd.DataFrame, condition: str | None = None) -> pd.DataFrame:
        """Some of the predictor's classes, as they would be at other covariates, and in any other condition.

        `covariates` has a row for each, and a column for each label that changes.
        """
        model = self.design.model
        classes = self.predictor.classes.iloc[examples]
        if condition is not None:
            classes = classes.assign(condition=model.conditions.index(condition))
        columns = {name: column.to_numpy() for name, column in with_contrasts(model, classes).items()}
        for slope, centre, scale in zip(model.slopes, self.centres, self.scales, strict=True):
            if slope.on in covariates:
                columns[f"on {slope.on}"] = (covariates[slope.on].to_numpy() - centre) / scale
        return classes.assign(**columns)  # type: ignore[arg-type]

    def level_names(self) -> list[str]:
        """Such as `add: guess[item=7]`, or for a shared level `learn[student=7]`."""
        owners = [*(f"{skill}: " for skill in self.design.skills), ""]
        described = self.levels[["skill", "parameter", "level"]].itertuples(index=False)
        return [f"{owners[skill]}{rate}[{level}]" for skill, rate, level in described]

    @cached_property
    def level_means(self) -> list[LevelMeans]:
        """Those of each term whose levels are reported around their skill's rate: no difficulty, and none shared."""
        means = []
        for level_term in self.design.model.level_terms:
            if level_term.rate != "difficulty" and not level_term.shared:
                levels = self.levels[self.levels["term"] == _level_term(level_term).label]
                skill = levels["skill"].to_numpy()
                positions = levels["position"].to_numpy()
                evidence = levels["evidence"].to_numpy().clip(1)
                weights = evidence / np.bincount(skill, evidence)[skill]
                average = sparse.csr_array((weights, (skill, positions)), (skill[-1] + 1, self.predictor.size))
                rate_term = next(term for term in self.skill_terms if term.label == level_term.rate)
                means.append(LevelMeans(average, self.predictor.deviations_of(rate_term), positions, skill))
        return means

    def centre_levels(self, coefficients: Floats) -> None:
        """Move the mean of each skill's levels into its own rate, in place, for (chains, draws, coefficients).

        No fitted level's rate changes. The answers bear only on the sum of the two, so a skill's rate could otherwise
        lie outside all its levels.
        """
        for average, rate_positions, level_positions, skill in self.level_means:
            means = np.array([chain @ average.T for chain in coefficients])
            coefficients[..., level_positions] -= means[..., skill]
            coefficients[..., rate_positions] += means

    def skill_matrix(self) -> sparse.csr_array:
        """From coefficients to the flattened (skills, conditions, 5) logits of the skills' own rates, so centred."""
        model = self.design.model
        grid = with_contrasts(model, self.design.by_condition.classes)
        matrix = self.predictor.matrix(grid, only=self.skill_terms[: len(self.skill_terms) - len(model.slopes)])
        return sum((matrix[:, means.rate_positions] @ means.average for means in self.level_means), matrix)


class _Scores:
    """Shares right, each shrunk towards that of a wider group."""

    def __init__(self, design: Design) -> None:
        sequences = design.sequences
        n_right = np.bincount(sequences.class_index, sequences.correct, design.n_classes)
        self._by_class = np.array([n_right, sequences.class_sizes])
        by_skill = self.totals(design.class_skill)
        self.overall = usual(by_skill.sum(axis=1), 0.5)
        self.of_skill = np.append(usual(by_skill, self.overall), self.overall)

    def totals(self, group: Ints) -> Floats:
        """(2, groups): the right answers and all answers, given each class's group."""
        return np.array([np.bincount(group, counts) for counts in self._by_class])

    def left_out(self, group: Ints, wider_share: Floats) -> Floats:
        """The share right in each class's group, without the class's own answers, as it would be for a new student."""
        return np.asarray(usual(self.totals(group)[:, group] - self._by_class, wider_share))


def _slope_term(slope: Slope, scale: float) -> Term:
    """Its column is the covariate divided by `scale`."""
    prior = (0.0, 1.0 if slope.prior_sd is None else slope.prior_sd * scale)
    return Term(slope.rate, f"on {slope.on}", prior, by=None if slope.shared else "skill", name=slope.label)


def _level_term(level_term: LevelTerm, is_wide: bool = False) -> Term:
    (by,) = level_term.columns
    is_difficulty = level_term.rate == "difficulty"
    return Term(
        "slip" if is_difficulty else level_term.rate,
        mean=None,
        by=f"by {by.label}",
        spread=_LEVEL_SPREAD if by.pooled else _UNPOOLED_SD,
        name=f"{level_term.rate}[{by.label}]",
        against_guess=is_difficulty,
        learned=by.pooled,
        wide=is_wide,
        shared=by.shared,
    )


def _require_distinct(terms: list[Term]) -> None:
    labels = pd.Index([term.label for term in terms])
    if labels.has_duplicates:
        raise DataError(f"The model has two effects called {listing(labels[labels.duplicated()])}. Rename the column.")


def _mean_of_known(values: Floats, weights: Ints) -> float:
    is_known = ~np.isnan(values)
    return float(np.average(values[is_known], weights=weights[is_known])) if is_known.any() else 0.0


def _standardised(design: Design, expected: Floats) -> tuple[dict[str, Floats], Floats, Floats]:
    """The class table's columns of covariates and ability, and each slope's centre and scale.

    `expected` is each class's usual score.
    """
    model = design.model
    values = {label: design.covariate(label) for label in model.covariates}
    sizes = design.sequences.class_sizes
    centres = {label: _mean_of_known(column, sizes) for label, column in values.items()}
    if model.has_ability:
        rows = design.sequences.rows
        expected_by_row = np.empty(len(rows))
        expected_by_row[rows] = expected
        sums_before, _ = running_sums(design.log, expected_by_row)
        values |= zip(MEASURES, ability_of(sums_before[rows]).T, strict=True)
    values = {label: np.nan_to_num(column - centres.get(label, 0)) for label, column in values.items()}
    scales = {
        label: np.sqrt(np.average(column**2, weights=sizes)) if np.ptp(column) else 1.0
        for label, column in values.items()
    }
    columns = {f"on {label}": column / scales[label] for label, column in values.items()}
    slope_centres = np.array([centres.get(slope.on, 0.0) for slope in model.slopes])
    return columns, slope_centres, np.array([scales[slope.on] for slope in model.slopes])
