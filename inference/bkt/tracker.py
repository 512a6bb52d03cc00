"""The Tracker: a fit of the BKT family applied one answer at a time, as a tutoring system needs it."""

import json
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
import xarray as xr

from knowtrace.datasets.conditions import DIFFERENT
from knowtrace.datasets.errors import DataError, listing
from knowtrace.datasets.labels import as_label
from knowtrace.inference.bkt.live_attempts import Attempt, AttemptReader
from knowtrace.inference.bkt.result import BKTFit
from knowtrace.inference.bkt.tracing import mean_and_ends
from knowtrace.inference.labelling import labels
from knowtrace.models.bkt.ability import MEASURES, add_answer
from knowtrace.models.bkt.fitted_rates import CONDITION, FIRST_LEVEL, SKILL, UNSEEN
from knowtrace.models.hmm.attempts_needed import attempts_needed
from knowtrace.models.hmm.filtering import STATE, UNKNOWN, chance_right, observe, practise_again
from knowtrace.models.hmm.likelihood import GUESS, INITIAL, SLIP
from knowtrace.models.runtime.compilation import Floats

Skills = object | Iterable[object]


class Mastery(NamedTuple):
    """The probability that a student knows a skill going into their next attempt, with its 95% interval.

    Attributes:
        p_mastered: The share of the fit's draws in which that has reached the threshold.
        fallback: Whether the fit never saw the skill.
        withheld: Why the skill cannot support a claim of mastery, or "" where it can. The four numbers are then NaN.
    """

    mean: float
    lower: float
    upper: float
    p_mastered: float
    fallback: bool
    withheld: str


class Tracker:
    """Each student's mastery, updated in constant time. `BKTFit.tracker` makes one. Use it from one thread at a time.

    Every method takes the attempt's other columns as keywords: `template`, `item`, and any that the model varies by.
    `clock` is the attempt's time, as a date or in seconds. Without it, a model that uses time assumes a typical gap.

    >>> import knowtrace as kt
    >>> tracker = kt.fit(kt.example_log(), "bkt-st", method="map").tracker()
    >>> before = tracker.mastery("s1", "skill-1").mean
    >>> tracker.update("s1", "skill-1", 1, template="a")
    >>> tracker.mastery("s1", "skill-1").mean > before
    True
    """

    def __init__(self, fit: BKTFit, draws: int = 200) -> None:
        self._fit = fit
        self._table = fit.rate_table(draws)
        self._model = fit.model
        self._reader = AttemptReader(self._table)
        #: By student and skill, the filter's state and the last attempt.
        self._states: dict[tuple[str, str], tuple[Floats, Attempt]] = {}
        #: By student, the sums behind their ability.
        self._sums: dict[str, Floats] = {}

    @property
    def fit(self) -> BKTFit:
        """The students' states belong to this fit, so it cannot be replaced. For another, make a new tracker."""
        return self._fit

    def update(self, student: object, skill: Skills, correct: object, **columns: object) -> None:
        """Take in one response. `skill` is any collection where it has several. A refused update changes nothing."""
        if correct not in (0, 1):
            raise DataError(f"An answer is 1 (right) or 0 (wrong), not {correct!r}.")
        student_id = self._student(student)
        answer = int(correct)
        steps = [self._next(student_id, name, answer, columns, complete=True) for name in self._skills(skill)]
        for state, rates, attempt in steps:
            observe(state, rates, answer)
            self._states[student_id, attempt.row["skill"]] = state, attempt
        if self._model.has_ability:
            usual = self._table.usual_scores(np.array([attempt.keys for _, _, attempt in steps])).tolist()
            if student_id not in self._sums:
                self._sums[student_id] = np.zeros((len(MEASURES), 2))
            add_answer(self._sums[student_id], answer - sum(usual) / len(usual))

    def predict(self, student: object, skill: Skills, **columns: object) -> float:
        """P(correct) on the student's next attempt. With several skills it is the mean of theirs."""
        steps = (self._next(self._student(student), name, None, columns, complete=True) for name in self._skills(skill))
        return float(np.mean([chance_right(state[UNKNOWN], rates[GUESS], rates[SLIP]) for state, rates, _ in steps]))

    def mastery(
        self, student: object, skill: object, threshold: float = 0.95, *, raw: bool = False, **columns: object
    ) -> Mastery:
        """A column that is left out counts as typical. `raw` gives the hidden state even where mastery is withheld."""
        state, _, attempt = self._ahead(student, skill, threshold, columns)
        known = 1 - state[UNKNOWN]
        fallback = attempt.keys[SKILL] == len(self._table.skills)
        withheld = self._fit.reasons_to_withhold[attempt.keys[SKILL]]
        if withheld and not raw:
            return Mastery(np.nan, np.nan, np.nan, np.nan, fallback, withheld)
        mean, *ends = mean_and_ends(known[None])[:, 0].tolist()
        lower, upper = (np.nan, np.nan) if fallback and not self._model.pooled else ends
        return Mastery(mean, lower, upper, float(np.mean(known >= threshold)), fallback, withheld)

    def attempts_needed(
        self, student: object, skill: object, threshold: float = 0.95, *, raw: bool = False, **columns: object
    ) -> float:
        """The expected number of further attempts until mastery reaches the threshold; infinite if it cannot.

        It is for the parameters' means, and for attempts like the next one, which is by default of a new template.
        It is NaN where mastery is withheld, unless `raw`.
        """
        state, rates, attempt = self._ahead(student, skill, threshold, columns, later=True)
        if self._fit.reasons_to_withhold[attempt.keys[SKILL]] and not raw:
            return np.nan
        return attempts_needed(float(1 - state[UNKNOWN].mean()), tuple(rates.mean(axis=1).tolist()), threshold)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit and every student's state, with their ids, for `knowtrace.load`. The write is atomic."""
        states = [state for state, _ in self._states.values()]
        attempts = [attempt for _, attempt in self._states.values()]
        variables = {
            "state": (("pair", "part", "kept"), np.reshape(states, (-1, STATE, self._table.draws))),
            "last": ("pair", labels(map(json.dumps, attempts))),
            "student": ("learner", labels(self._sums)),
            "sums": (("learner", "measure", "total"), np.reshape(list(self._sums.values()), (-1, len(MEASURES), 2))),
        }
        self._fit.save_with(path, {"tracker": xr.Dataset(variables)}, tracker={"draws": self._table.draws})

    @classmethod
    def restore(cls, fit: BKTFit, group: xr.Dataset, draws: int) -> "Tracker":
        """From a file's contents. The compiled updates do not check their arrays, so that is done here."""
        tracker = cls(fit, draws)
        table = tracker._table
        states = group["state"].to_numpy()
        sums = group["sums"].to_numpy()
        level_keys = range(UNSEEN - len(table.broader), len(table.levels))
        allowed = [range(len(table.skills) + 1), range(len(fit.model.conditions))]
        allowed += [level_keys] * len(fit.model.level_terms)
        for state, text in zip(states, group["last"].to_numpy(), strict=True):
            row, keys, numbers = last = Attempt(*json.loads(text))
            known = all(key in choices for key, choices in zip(keys, allowed, strict=True))
            if state.shape != (STATE, table.draws) or len(numbers) != len(table.centres) or not known:
                raise ValueError("its students' states do not belong to its fit")
            tracker._states[row["student"], row["skill"]] = np.array(state, float), last
        if sums.shape[1:] != (len(MEASURES), 2):
            raise ValueError("its students' abilities do not belong to its fit")
        tracker._sums = dict(zip(group["student"].to_numpy().tolist(), np.array(sums, float), strict=True))
        return tracker

    def __repr__(self) -> str:
        students = len({student for student, _ in self._states})
        return f"Tracker of {self._model.title}: students {students:,}, (student, skill) pairs {len(self._states):,}"

    def _ahead(
        self, student: object, skill: object, threshold: float, columns: Mapping[str, object], later: bool = False
    ) -> tuple[Floats, Floats, Attempt]:
        """With `later`, the rates are never those that only a first attempt has."""
        if not 0 < threshold < 1:
            raise DataError(f"The threshold must lie between 0 and 1, not {threshold!r}.")
        if len(names := self._skills(skill)) > 1:
            raise DataError(f"Mastery is of one skill, not of {listing(names)}.")
        state, rates, attempt = self._next(self._student(student), names[0], None, columns, False)
        if later and self._model.conditions[attempt.keys[CONDITION]] == "first":
            later_keys = [
                attempt.keys[SKILL],
                int(self._model.condition_places[DIFFERENT]),
                *attempt.keys[FIRST_LEVEL:],
            ]
            rates = self._reader.rates(later_keys, attempt.numbers)
        return state, rates, attempt

    def _next(
        self, student: str, skill: str, correct: int | None, columns: Mapping[str, object], complete: bool
    ) -> tuple[Floats, Floats, Attempt]:
        """The state going into an attempt, and the attempt's (5, draws) rates. The tracker stays as it is."""
        self._reader.require_columns(columns, complete)
        state, last = self._states.get((student, skill), (None, None))
        row = {"student": student, "skill": skill, "correct": correct}
        attempt = self._reader.read(row, columns, last, self._sums.get(student), complete)
        rates = self._reader.rates(attempt.keys, attempt.numbers)
        if state is None or last is None:
            state = np.zeros((STATE, rates.shape[1]))
            state[UNKNOWN] = 1 - rates[INITIAL]
        elif self._reader.looks_ahead:
            state = state.copy()
            practise_again(state, self._reader.rates_before(last, attempt))
        return state, rates, attempt

    @staticmethod
    def _student(student: object) -> str:
        if not (name := as_label(student)):
            raise DataError("The student is blank.")
        return name

    @staticmethod
    def _skills(skill: Skills) -> list[str]:
        tags = cast("Iterable[object]", skill) if pd.api.types.is_list_like(skill) else [skill]
        parts = (as_label(part) for tag in tags for part in as_label(tag).split("~~"))
        if not (names := list(dict.fromkeys(filter(None, parts)))):
            raise DataError("The skill is blank.")
        return names
