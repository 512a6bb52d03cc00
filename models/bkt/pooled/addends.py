"""A table of classes, as the cells and patterns of `kernel.py`, and the matrix from coefficients to their addends."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from knowtrace.models.bkt.pooled.kernel import Parts, rates_of_pairs
from knowtrace.models.bkt.pooled.linear_predictor import LinearPredictor
from knowtrace.models.hmm.likelihood import INITIAL, LEARN, RATES
from knowtrace.models.runtime.compilation import Bools, Floats, Ints, read_only

_NONE = -1


class Kinds(NamedTuple):
    """Distinct cells, or patterns.

    Attributes:
        of_answer, of_start: Each class's number in an answer, and at the start of a sequence.
        example, is_start: For each number, a class that has it, and where.
    """

    of_answer: Ints
    of_start: Ints
    example: Ints
    is_start: Bools


@dataclass(frozen=True, eq=False)
class Addends:
    """`classes` may be any of the predictor's skills and levels. `can_start` says which of them begin a sequence."""

    predictor: LinearPredictor
    classes: pd.DataFrame
    can_start: Bools

    def at(self, coefficients: Floats) -> Floats:
        """(rows, 4), as the kernel takes them."""
        return np.asarray(self.matrix @ coefficients).reshape(-1, 4)

    def rates(self, coefficients: Floats) -> Floats:
        """(classes, 4): learn, forget, guess and slip."""
        return rates_of_pairs(self.at(coefficients), self.parts, self.cells.of_answer, self.patterns.of_answer)

    @cached_property
    def cells(self) -> Kinds:
        """They differ in their levels, or in the condition, which has limits of its own."""
        return self._kinds("by", ["skill", *self.classes.columns.intersection(["condition"])])

    @cached_property
    def patterns(self) -> Kinds:
        return self._kinds("column", ["skill"])

    @cached_property
    def parts(self) -> Parts:
        cells = self.cells
        limits_by_rate = self.predictor.limits_of(self.classes.iloc[cells.example]).swapaxes(1, 2)
        limits = limits_by_rate[..., LEARN:].copy()
        limits[cells.is_start] = limits_by_rate[cells.is_start, :, INITIAL, None] * [1, 0, 0, 0]
        covariates = np.array(self.classes[self._covariates].iloc[self.patterns.example], float, order="C")
        slope_set = 2 * self._skill[self.patterns.example] + self.patterns.is_start
        first_slope = len(cells.example) + slope_set * len(self._covariates)
        return Parts(read_only(limits), read_only(covariates), read_only(first_slope.astype(np.int32)))

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """From coefficients to the flattened addends. A skill has one set of slopes for answers, and one for starts."""
        predictor = self.predictor
        constants = [term for term in predictor.terms if not term.column]
        slopes = [term for term in predictor.terms if term.column]
        of_cells = predictor.matrix(self.classes.iloc[self.cells.example], only=constants)
        skill, is_start, covariate = self._slope_rows
        unit_steps = pd.DataFrame(np.eye(len(self._covariates))[covariate], columns=self._covariates)
        of_slopes = predictor.matrix(unit_steps.assign(skill=skill), only=slopes)
        parts = [_in_fours(of_cells, self.cells.is_start), _in_fours(of_slopes, is_start == 1)]
        return sparse.csr_array(sparse.vstack(parts))

    @cached_property
    def skill_of_row(self) -> Ints:
        """For each row of `matrix`."""
        return np.append(self._skill[self.cells.example], self._slope_rows[0]).repeat(4)

    @cached_property
    def _skill(self) -> Ints:
        return self.classes["skill"].to_numpy(np.int64)

    @cached_property
    def _covariates(self) -> list[str]:
        return list(dict.fromkeys(term.column for term in self.predictor.terms if term.column))

    @cached_property
    def _slope_rows(self) -> Ints:
        """(3, slopes): each one's skill, 1 if it is for starts, and its covariate."""
        return np.indices((self._skill.max() + 1, 2, len(self._covariates))).reshape(3, -1)

    def _kinds(self, field: Literal["by", "column"], always: list[str]) -> Kinds:
        """Tell classes apart by the columns that one field of the terms names, and by those of `always`."""

        def numbered(is_start: bool, is_used: Bools) -> Ints:
            named = [getattr(term, field) for term in self.predictor.terms if (term.rate == "initial") == is_start]
            columns = list(dict.fromkeys([*always, *filter(None, named)]))
            number = np.full(len(self.classes), _NONE)
            number[is_used] = self.classes[columns][is_used].groupby(columns, sort=False).ngroup()
            return number

        of_answer = numbered(False, np.ones(len(self.classes), bool))
        n_of_answers = of_answer.max() + 1
        of_start = np.where(self.can_start, n_of_answers + numbered(True, self.can_start), _NONE)
        numbers, first = np.unique(np.append(of_answer, of_start), return_index=True)
        example = first[numbers != _NONE] % len(self.classes)
        return Kinds(of_answer, of_start, example, np.arange(len(example)) >= n_of_answers)


def _in_fours(matrix: sparse.csr_array, is_start: Bools) -> sparse.csr_array:
    """From a row for each of five rates, to the kernel's four."""
    rows = np.arange(matrix.shape[0]).reshape(-1, len(RATES))
    empty_row = matrix.shape[0]
    chosen = rows[:, LEARN:].copy()
    chosen[is_start] = empty_row
    chosen[is_start, 0] = rows[is_start, INITIAL]
    return sparse.csr_array(sparse.vstack([matrix, sparse.csr_array((1, matrix.shape[1]))]))[chosen.ravel()]
