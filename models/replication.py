"""Replicated logs in which students stop as the real ones did.

A skill-builder ends at three right answers in a row, so a sequence's length depends on its answers. That does
not bias the likelihood, but replicates that kept the observed lengths would not resemble the data even under
the true model. The stop rule is therefore read off the log, which also covers fixed-length tests and quitting.
"""

from dataclasses import dataclass

import numpy as np

from knowtrace.models.compilation import Bools, Floats, Ints
from knowtrace.models.practice import practise
from knowtrace.models.skills import Skills

_STREAK = 3


@dataclass(frozen=True)
class Habits:
    """What a log shows of how practice goes, in a cell for each skill and attempt number.

    Attributes:
        first_cell: Each sequence's cell for its first attempt; later attempts have the cells that follow.
        skill: Each sequence's skill number.
        stopping: (cells, 2). The share who stop there, without and with three right answers in a row.
        conditions: (cells, conditions). The cumulative shares of attempts in each condition.
    """

    first_cell: Ints
    skill: Ints
    stopping: Floats
    conditions: Floats

    @classmethod
    def from_skills(cls, skills: Skills) -> "Habits":
        starts, lengths = skills.bounds[:-1], np.diff(skills.bounds)
        longest = np.maximum.reduceat(lengths, skills.first_sequence[:-1])
        ends = np.cumsum(longest)
        row = np.arange(len(skills.correct))
        attempt = row - np.repeat(starts, lengths)
        cell = (ends - longest)[skills.skill] + attempt
        since_wrong = row - np.maximum.accumulate(np.where(skills.correct == 0, row, -1))
        on_streak = (np.minimum(since_wrong, attempt + 1) >= _STREAK).astype(np.intp)

        reached, stopped = np.zeros((2, ends[-1], 2))
        np.add.at(reached, (cell, on_streak), 1)
        np.add.at(stopped, (cell[starts + lengths - 1], on_streak[starts + lengths - 1]), 1)
        # Where nobody reached a cell, the skill's other attempts stand in.
        overall = np.add.reduceat(stopped, ends - longest) / np.add.reduceat(reached, ends - longest).clip(1)
        stopping = np.where(reached > 0, stopped / reached.clip(1), np.repeat(overall, longest, axis=0))
        stopping[ends - 1] = 1

        conditions = np.zeros((ends[-1], len(skills.model.conditions)))
        np.add.at(conditions, (cell, skills.condition), 1)
        return cls(cell[starts], skills.skill[starts], stopping, conditions.cumsum(1) / reached.sum(1)[:, None])

    def replicate(self, rates: Floats, rng: np.random.Generator) -> Ints:
        """(2, copies, sequences): attempts and right answers, from rates (copies, skills, conditions, 5)."""
        copies, n_skills, n_conditions, _ = rates.shape
        first_cell = np.tile(self.first_cell, copies)
        first_class = ((np.arange(copies)[:, None] * n_skills + self.skill) * n_conditions).ravel()

        def choose(going: Ints, attempt: int) -> Ints:
            passed = rng.random((len(going), 1)) >= self.conditions[first_cell[going] + attempt, :-1]
            return np.asarray(first_class[going] + passed.sum(axis=1))

        def stops(going: Ints, attempt: int, streak: Ints) -> Bools:
            chance = self.stopping[first_cell[going] + attempt, (streak >= _STREAK).astype(np.intp)]
            return rng.random(len(going)) < chance

        tallies = np.zeros((2, len(first_cell)), dtype=np.int32)
        for going, correct in practise(rates.reshape(-1, 5), len(first_cell), choose, stops, rng):
            tallies[0, going] += 1
            tallies[1, going] += correct
        return tallies.reshape(2, copies, -1)
