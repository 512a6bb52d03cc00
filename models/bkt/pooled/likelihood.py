"""The likelihood of a pooled model's coefficients, whole or a few skills at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from knowtrace.models.bkt.pooled.linear_predictor import LinearPredictor
from knowtrace.models.bkt.sequences import Sequences
from knowtrace.models.hmm.likelihood import RATES, linked_value_and_gradient, plan_answers
from knowtrace.models.hmm.product_graph import Plan
from knowtrace.models.runtime.compilation import Floats, Ints


class Block(NamedTuple):
    """Some skills: the coefficients that bear on them, and the matrix from those to their distinct logits.

    `logit_of` is (classes, 5): the row of that matrix for each rate.
    """

    columns: Ints
    logit_of: Ints
    matrix: sparse.csr_array
    transposed: sparse.csc_array
    limits: Floats
    plan: Plan

    def evaluate(self, coefficients: Floats) -> tuple[float, Floats]:
        """The log-likelihood and its gradient, in the block's own coefficients."""
        logits = self.matrix @ coefficients
        value, logit_gradient = linked_value_and_gradient(logits, self.logit_of, self.limits, *self.plan)
        return value, self.transposed @ logit_gradient


@dataclass(frozen=True, eq=False)
class PooledLikelihood:
    """A predictor, and the answers in its classes. It names no student."""

    predictor: LinearPredictor
    sequences: Sequences

    def __post_init__(self) -> None:
        object.__setattr__(self, "sequences", self.sequences.anonymous())

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return self.predictor.matrix(self.predictor.classes)

    @cached_property
    def limits(self) -> Floats:
        return self.predictor.limits_of(self.predictor.classes)

    @cached_property
    def plan(self) -> Plan:
        return self.sequences.plan(self.sequences.correct)[0]

    @cached_property
    def first_class(self) -> Ints:
        """Skill k has classes `first_class[k]:first_class[k + 1]`."""
        return np.searchsorted(self.predictor.classes["skill"], np.arange(self.sequences.n_skills + 1))

    @cached_property
    def skill_blocks(self) -> list[Block]:
        return [self.block(skill, skill + 1) for skill in range(self.sequences.n_skills)]

    def block(self, first_skill: int, end_skill: int) -> Block:
        first_class, end_class = self.first_class[[first_skill, end_skill]]
        rows = self.matrix[len(RATES) * first_class : len(RATES) * end_class]
        n_means = len(self.predictor.centred)
        end_shared, first_own, end_own = n_means + np.searchsorted(self.predictor.skill_of, [0, first_skill, end_skill])
        shared = np.unique(rows.indices[(rows.indices >= n_means) & (rows.indices < end_shared)])
        columns = np.r_[:n_means, shared, first_own:end_own]
        bounds = self.sequences.bounds_of(first_skill, end_skill)
        attempts = slice(bounds[0], bounds[-1])
        class_in_block = self.sequences.class_index[attempts] - first_class
        correct = self.sequences.correct[attempts]
        plan, _ = plan_answers(correct, class_in_block, bounds - bounds[0], end_class - first_class)
        logit_of, matrix = distinct_logits(rows)
        matrix = matrix[:, columns]
        return Block(columns, logit_of, matrix, matrix.T, self.limits[first_class:end_class], plan)


def distinct_logits(matrix: sparse.csr_array) -> tuple[Ints, sparse.csr_array]:
    """A predictor's matrix without its repeated rows, after the (classes, 5) positions of the old rows in it.

    Many classes differ only in guess and slip, so this spares most of the work on the other rates.
    """
    # Rows are equal if they give the same values for two random sets of coefficients.
    trials = np.random.default_rng(0).normal(size=(matrix.shape[1], 2))
    position, distinct = pd.factorize((matrix @ trials).view(complex).ravel())
    example = np.empty(len(distinct), np.intp)
    example[position] = np.arange(len(position))
    return position.astype(np.int32).reshape(-1, len(RATES)), matrix[example]
