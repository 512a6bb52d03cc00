"""The likelihood of a pooled model's coefficients. It lays the answers out in the pieces of `kernel.py`."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from knowtrace.models.bkt.log_density import pooled_target
from knowtrace.models.bkt.packing import Packed
from knowtrace.models.bkt.pooled.addends import Addends
from knowtrace.models.bkt.pooled.coordinates import Coordinates
from knowtrace.models.bkt.pooled.density import Priors
from knowtrace.models.bkt.pooled.kernel import Parts, Pieces, evaluate_addends
from knowtrace.models.bkt.pooled.linear_predictor import LinearPredictor
from knowtrace.models.bkt.sequences import Sequences
from knowtrace.models.hmm.likelihood import sequence_log_likelihoods
from knowtrace.models.hmm.product_graph import make_plan
from knowtrace.models.runtime.compilation import Floats, Ints, read_only
from knowtrace.models.runtime.sparse_rows import SparseRows

#: A piece has about so many classes. Only a skill with several times as many is split, since its plan then shares less.
_CLASSES_IN_A_PIECE = 256
_MOST_CLASSES = 2048


class _Layout(NamedTuple):
    """The `Pieces`, with each attempt's symbol and each sequence's root among all of theirs."""

    pieces: Pieces
    symbol_of_attempt: Ints
    root_of_sequence: Ints


@dataclass(frozen=True, eq=False)
class PooledLikelihood:
    """A predictor, and the answers in its classes. It names no student."""

    predictor: LinearPredictor
    sequences: Sequences

    def __post_init__(self) -> None:
        object.__setattr__(self, "sequences", self.sequences.anonymous())

    def evaluate(self, coefficients: Floats, pieces: Pieces | None = None) -> tuple[float, Floats]:
        """The log-likelihood and its gradient. `pieces` may be those of `resampled`."""
        value, by_addend = self.evaluate_by_addend(coefficients, pieces)
        return value, self._from_addends @ by_addend

    def evaluate_by_addend(self, coefficients: Floats, pieces: Pieces | None = None) -> tuple[float, Floats]:
        """The same, with the gradient in the rows of `addends.matrix`."""
        value, gradient = evaluate_addends(self.addends.at(coefficients), pieces or self.pieces, np.empty(0))
        return value, gradient.ravel()

    def resampled(self, times_drawn: Ints) -> Pieces:
        """The answers, with each student's counted so many times."""
        roots = self.pieces.roots.copy()
        roots[:, 1] = np.bincount(self._layout.root_of_sequence, times_drawn[self.sequences.sequence_student])
        return self.pieces._replace(roots=read_only(roots))

    def known_by_symbol(self, coefficients: Floats) -> Floats:
        """How many of each symbol's attempts are expected to have been made with the skill known."""
        known = np.empty(len(self.pieces.symbols))
        evaluate_addends(self.addends.at(coefficients), self.pieces, known)
        return known

    def by_skill(self, coefficients: Floats) -> Floats:
        """Each skill's log-likelihood."""
        plan, root_of_sequence = self.sequences.plan(self.sequences.correct)
        by_root = sequence_log_likelihoods(self.predictor.rates(coefficients), *plan)
        return np.asarray(np.bincount(self.sequences.sequence_skill, by_root[root_of_sequence]), float)

    def posterior(self, coordinates: Coordinates) -> Packed:
        """The fused posterior, in some coordinates."""
        priors = Priors(self.predictor.mean_priors, self.predictor.spread_priors)
        return pooled_target(coordinates, priors, SparseRows.of(self.addends.matrix), self.pieces)

    @cached_property
    def addends(self) -> Addends:
        return Addends(self.predictor, self.predictor.classes, self.sequences.occasions("initial") > 0)

    @cached_property
    def _from_addends(self) -> sparse.csr_array:
        return sparse.csr_array(self.addends.matrix.T)

    @property
    def pieces(self) -> Pieces:
        return self._layout.pieces

    @property
    def symbol_of_attempt(self) -> Ints:
        return self._layout.symbol_of_attempt

    @cached_property
    def _layout(self) -> _Layout:
        sequences = self.sequences
        cells = self.addends.cells
        patterns = self.addends.patterns

        # Each sequence is its start, and then its answers.
        first_attempts = sequences.bounds[:-1]
        first_classes = sequences.class_index[first_attempts]
        cell = np.insert(cells.of_answer[sequences.class_index], first_attempts, cells.of_start[first_classes])
        pattern = np.insert(patterns.of_answer[sequences.class_index], first_attempts, patterns.of_start[first_classes])
        is_right = np.insert(sequences.correct.astype(np.int64), first_attempts, 0)
        bounds = sequences.bounds + np.arange(len(sequences.bounds))
        shape = (2, len(cells.example), len(patterns.example))
        key = np.ravel_multi_index((is_right, cell, pattern), shape)

        by_piece = []
        symbol_of_step = np.empty(len(key), np.int32)
        root_of_sequence = np.empty(len(first_attempts), np.int32)
        starts: list[Ints] = [np.zeros(4, np.int32)]
        for first, end in pairwise(self._piece_bounds()):
            steps = slice(bounds[first], bounds[end])
            symbol, keys = pd.factorize(key[steps], sort=True)
            plan, roots = make_plan(symbol, bounds[first : end + 1] - bounds[first], len(keys))
            symbol_is_right, symbol_cell, symbol_pattern = np.unravel_index(keys, shape)
            used_patterns, pattern_in_piece = np.unique(symbol_pattern, return_inverse=True)
            symbols = np.column_stack([symbol_cell, pattern_in_piece, symbol_is_right])
            first_symbol, _, first_root, _ = starts[-1]
            symbol_of_step[steps] = first_symbol + symbol
            root_of_sequence[first:end] = first_root + roots
            by_piece.append((symbols, *plan, used_patterns))
            starts.append(starts[-1] + np.array([len(array) for array in by_piece[-1]]))

        symbols, pairs, roots, used_patterns = map(np.concatenate, zip(*by_piece, strict=True))
        limits, covariates, first_slope = self.addends.parts
        parts = Parts(limits, read_only(covariates[used_patterns]), read_only(first_slope[used_patterns]))
        plans = [read_only(array.astype(np.int32)) for array in (np.array(starts), symbols, pairs, roots)]
        return _Layout(Pieces._make([*plans, parts]), np.delete(symbol_of_step, bounds[:-1]), root_of_sequence)

    def _piece_bounds(self) -> list[int]:
        """The first sequence of each piece, and the end of the last."""
        sequences = self.sequences
        skill = sequences.sequence_skill
        n_classes = np.bincount(self.predictor.classes["skill"])
        first_attempt = sequences.bounds[sequences.first_sequence]
        share_of_skill_before = (sequences.bounds[:-1] - first_attempt[skill]) / np.diff(first_attempt)[skill]
        n_parts = -(-n_classes // _MOST_CLASSES)
        part_before = np.floor(share_of_skill_before * n_parts[skill]) / n_parts[skill]
        classes_before = (n_classes.cumsum() - n_classes)[skill] + part_before * n_classes[skill]
        return [*np.flatnonzero(np.diff(classes_before // _CLASSES_IN_A_PIECE, prepend=-1)).tolist(), len(skill)]
