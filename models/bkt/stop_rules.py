"""Replicated logs in which students stop as the real ones did.

A skill-builder ends at three right answers in a row, so a sequence's length depends on its answers. That does
not bias the likelihood, but replicates that kept the observed lengths would not resemble the data even under
the true model. The stop rule is therefore read off the log, which also covers fixed-length tests and quitting.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knowtrace.models.bkt.sequences import Sequences
from knowtrace.models.hmm.random_answers import practise
from knowtrace.models.runtime.compilation import Bools, Floats, Ints

_STREAK = 3


class Round(NamedTuple):
    """One attempt of each replicated sequence that is still going, and the real attempt that each is `like`."""

    copy: Ints
    sequence: Ints
    like: Ints
    correct: Bools


@dataclass(frozen=True)
class Habits:
    """What a log shows of how practice goes, in a cell for each skill and attempt number.

    Attributes:
        first_cell: Each sequence's cell for its first attempt; later attempts have the cells that follow.
        stopping: (cells, 2). The share who stop there, without and with three right answers in a row.
        stratum: Each sequence's, such as a band of ability.
        attempts: The log's attempts, in order of cell, last answer and stratum.
        starts, ends: (cells, 2, strata). The part of `attempts` that is most like each of those combinations.
    """

    first_cell: Ints
    stopping: Floats
    stratum: Ints
    attempts: Ints
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, sequences: Sequences, stratum: Ints | None = None) -> "Habits":
        starts = sequences.bounds[:-1]
        lengths = np.diff(sequences.bounds)
        longest = np.maximum.reduceat(lengths, sequences.first_sequence[:-1])
        ends = np.cumsum(longest)
        row = np.arange(len(sequences.correct))
        attempt = row - np.repeat(starts, lengths)
        cell = (ends - longest)[sequences.skill] + attempt
        since_wrong = row - np.maximum.accumulate(np.where(sequences.correct == 0, row, -1))
        on_streak = (np.minimum(since_wrong, attempt + 1) >= _STREAK).astype(np.intp)

        reached, stopped = np.zeros((2, ends[-1], 2))
        np.add.at(reached, (cell, on_streak), 1)
        np.add.at(stopped, (cell[starts + lengths - 1], on_streak[starts + lengths - 1]), 1)
        # Where nobody reached a cell, the skill's other attempts stand in.
        overall = np.add.reduceat(stopped, ends - longest) / np.add.reduceat(reached, ends - longest).clip(1)
        stopping = np.where(reached > 0, stopped / reached.clip(1), np.repeat(overall, longest, axis=0))
        stopping[ends - 1] = 1

        stratum = np.zeros(len(starts), np.intp) if stratum is None else stratum
        last_answer = np.where(attempt > 0, np.roll(sequences.correct, 1), 0)
        shape = (len(stopping), 2, stratum.max() + 1)
        kind = np.ravel_multi_index((cell, last_answer, np.repeat(stratum, lengths)), shape)
        counts = np.bincount(kind, minlength=np.prod(shape)).reshape(shape)
        return cls(cell[starts], stopping, stratum, np.argsort(kind, kind="stable"), *_most_alike(counts))

    def replicate(self, rates: Floats, class_index: Ints, rng: np.random.Generator) -> Iterator[Round]:
        """Replicate the log once for each copy of `rates`, which is (copies, classes, 5).

        Each replicated attempt takes its class from a random real one in its cell. Tutors react to answers, so that
        one follows the same answer; and it is of the same stratum.
        """
        copy, sequence = np.indices((len(rates), len(self.first_cell))).reshape(2, -1)
        first_cell = self.first_cell[sequence]
        stratum = self.stratum[sequence]
        like = np.empty(len(copy), np.intp)
        last_answer = np.zeros(len(copy), np.intp)

        def choose(going: Ints, attempt: int) -> Floats:
            kind = (first_cell[going] + attempt, last_answer[going], stratum[going])
            like[going] = self.attempts[rng.integers(self.starts[kind], self.ends[kind])]
            return np.asarray(rates[copy[going], class_index[like[going]]])

        def stops(going: Ints, attempt: int, streak: Ints) -> Bools:
            chance = self.stopping[first_cell[going] + attempt, (streak >= _STREAK).astype(np.intp)]
            return rng.random(len(going)) < chance

        for going, correct in practise(len(copy), choose, stops, rng):
            last_answer[going] = correct
            yield Round(copy[going], sequence[going], like[going], correct)


def _most_alike(counts: Ints) -> tuple[Ints, Ints]:
    """`Habits.starts` and `ends`. A combination with no attempts takes in all strata, and failing that both answers."""
    ends = counts.cumsum().reshape(counts.shape)
    starts = ends - counts
    for axes in ((2,), (1, 2)):
        is_empty = starts == ends
        starts = np.where(is_empty, starts.min(axis=axes, keepdims=True), starts)
        ends = np.where(is_empty, ends.max(axis=axes, keepdims=True), ends)
    return starts, ends
