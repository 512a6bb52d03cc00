"""Replicated logs in which students stop as the real ones did.

A skill-builder ends at three right answers in a row, so a sequence's length depends on its answers. That does
not bias the likelihood, but replicates that kept the observed lengths would not resemble the data even under
the true model. The stop rule is therefore read off the log, which also covers fixed-length tests and quitting.
"""

from typing import NamedTuple

import numpy as np

from knowtrace.models.bkt.sequences import Sequences
from knowtrace.models.hmm.likelihood import FORGET, GUESS, INITIAL, LEARN, SLIP
from knowtrace.models.runtime.compilation import Floats, Ints, compiled

_STREAK = 3


class Habits(NamedTuple):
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


@compiled
def replicate_once(
    habits: Habits, rates: Floats, class_index: Ints, kind: Ints, counts: Ints, rng: np.random.Generator
) -> None:
    """Replicate the log at (classes, 5) rates, and add its wrong and right answers to (kinds, 2) `counts`.

    Each replicated attempt takes its class and `kind` from a random real one in its cell. Tutors react to answers, so
    that one follows the same answer; and it is of the same stratum. With no kinds, answers are counted by sequence.
    """
    first_cell, stopping, strata, attempts, starts, ends = habits
    for sequence, stratum in enumerate(strata):
        is_known = False
        answer = 0
        streak = 0
        for cell in range(first_cell[sequence], len(stopping)):
            start, end = starts[cell, answer, stratum], ends[cell, answer, stratum]
            like = attempts[start + int(rng.random() * (end - start))]
            c = class_index[like]
            if cell == first_cell[sequence]:
                is_known = rng.random() < rates[c, INITIAL]
            answer = int(rng.random() < (1 - rates[c, SLIP] if is_known else rates[c, GUESS]))
            counts[kind[like] if len(kind) else sequence, answer] += 1
            is_known = rng.random() < (1 - rates[c, FORGET] if is_known else rates[c, LEARN])
            streak = streak + 1 if answer else 0
            if rng.random() < stopping[cell, int(streak >= _STREAK)]:
                break


def _most_alike(counts: Ints) -> tuple[Ints, Ints]:
    """`Habits.starts` and `ends`. A combination with no attempts takes in all strata, and failing that both answers."""
    ends = counts.cumsum().reshape(counts.shape)
    starts = ends - counts
    for axes in ((2,), (1, 2)):
        is_empty = starts == ends
        starts = np.where(is_empty, starts.min(axis=axes, keepdims=True), starts)
        ends = np.where(is_empty, ends.max(axis=axes, keepdims=True), ends)
    return starts, ends
