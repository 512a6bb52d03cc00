"""One draw of a BKT-family model, as a Tracer. Its probes are of no item in particular, at the covariates' means."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from knowtrace.datasets.conditions import DIFFERENT, SAME
from knowtrace.datasets.log import Log
from knowtrace.models.bkt.ability import MEASURES, ability_of, add_answer
from knowtrace.models.bkt.fitted_rates import SKILL, Applied, RateTable
from knowtrace.models.bkt.variation import TimeGap
from knowtrace.models.hmm.filtering import after_practice, chance_right, given_answer, run_filter
from knowtrace.models.hmm.likelihood import FORGET, GUESS, INITIAL, LEARN, SLIP
from knowtrace.models.runtime.compilation import Floats, Ints
from knowtrace.models.tracer import Followed, States, Tracer


class BKTTracer(Tracer):
    """A state is each skill's chance of being unknown, or NaN before its first attempt; and then the sums for ability.

    `apply` is that of the table with all the draws, so that they can share its work.
    """

    def __init__(self, table: RateTable, apply: Callable[[Log], Applied], draw: int) -> None:
        self.questions = table.skills
        self._apply = apply
        self._table = replace(table, coefficients=table.coefficients.draw(draw))
        conditions = table.model.conditions
        #: The model's condition for each of a tracer's.
        self._places = table.model.condition_places.astype(np.intp)
        self._typical = self._table.typical(*np.indices((len(table.skills), len(conditions))))[..., 0].T

    def initial_state(self) -> Floats:
        n_sums = 2 * len(MEASURES) if self._table.model.has_ability else 0
        return np.append(np.full(len(self.questions), np.nan), np.zeros(n_sums))

    def update(self, states: States, question: Ints, correct: Ints, condition: Ints) -> Floats:
        unknown, rates = self._at(states, question[:, None], condition)
        unknown = given_answer(unknown, rates[GUESS], rates[SLIP], correct[:, None])
        states[np.arange(len(states)), question] = after_practice(unknown, rates[LEARN], rates[FORGET])[:, 0]
        if self._table.model.has_ability:
            sums = self._sums(states).copy()
            for student_sums, surprise in zip(sums, correct - self._table.skill_usual[question], strict=True):
                add_answer(student_sums, surprise)
            states[:, len(self.questions) :] = sums.reshape(len(states), -1)
        return states

    def predict_all(self, states: States, condition: Ints) -> Floats:
        if self._table.model.has_ability:
            unknown, rates = self._at(states, np.arange(len(self.questions))[None], condition)
            return np.asarray(chance_right(unknown, rates[GUESS], rates[SLIP]))
        # Most of a state is skills that were never met, whose predictions are a new student's.
        initial, guess, slip = self._typical[[INITIAL, GUESS, SLIP]]
        place = self._places[condition]
        predictions = chance_right(1 - initial, guess, slip)[place]
        state, question = np.nonzero(~np.isnan(states))
        cell = place[state], question
        predictions[state, question] = chance_right(states[state, question], guess[cell], slip[cell])
        return np.asarray(predictions)

    def follow(self, log: Log, watched: Ints) -> Followed:
        """Each attempt has its own levels and covariates here."""
        applied = replace(self._apply(log), coefficients=self._table.coefficients)
        sequences = applied.sequences
        classes = sequences.class_index.astype(np.intp)
        filtered = run_filter(applied.rates, sequences.correct, classes, sequences.is_first, np.zeros((2, 1)))
        p_correct, unknown_before, unknown_after = (by_draw[:, 0] for by_draw in filtered)
        unknown_next = after_practice(
            unknown_after, applied.rates[classes, LEARN, 0], applied.rates[classes, FORGET, 0]
        )
        unknown_soon = unknown_next
        if self._table.model.time:
            # What an answer does must not be judged by the break that happened to follow it.
            rates = self._at_typical_gap(applied).rates
            unknown_soon = after_practice(unknown_after, rates[classes, LEARN, 0], rates[classes, FORGET, 0])
        after_answer = applied
        if applied.sums is not None:
            _, sums_after = applied.sums
            after_answer = replace(applied, numbers=self._table.with_ability(applied.numbers, ability_of(sums_after)))

        def chance(unknown: Floats, under: Applied) -> Floats:
            return np.asarray(chance_right(unknown, under.rates[classes, GUESS, 0], under.rates[classes, SLIP, 0]))

        if_same = chance(unknown_before, applied.in_condition(self._places[SAME]))
        if_different = chance(unknown_before, applied.in_condition(self._places[DIFFERENT]))
        by_row = np.empty((3, len(classes)))
        by_row[:, sequences.rows] = p_correct, chance(unknown_soon, after_answer), if_same - if_different
        before, after, flip = by_row
        return Followed(log.response_means(before), before, after, flip, self._states(applied, unknown_next, watched))

    def _at_typical_gap(self, applied: Applied) -> Applied:
        is_gap = [slope.on == TimeGap().label for slope in self._table.model.slopes]
        return replace(applied, numbers=np.where(is_gap, 0.0, applied.numbers))

    def _sums(self, states: States) -> Floats:
        return states[:, len(self.questions) :].reshape(len(states), -1, 2)

    def _at(self, states: States, question: Ints, condition: Ints) -> tuple[Floats, Floats]:
        """For (states, some) questions: the chance of not knowing each, and its (5, states, some) rates."""
        question, place = np.broadcast_arrays(question, self._places[condition, None])
        if self._table.model.has_ability:
            ability = np.repeat(ability_of(self._sums(states)), question.shape[1], axis=0)
            rates = np.moveaxis(self._table.typical(question, place, ability)[..., 0], -1, 0)
        else:
            rates = self._typical[:, place, question]
        unknown = np.take_along_axis(states, question, axis=1)
        return np.where(np.isnan(unknown), 1 - rates[INITIAL], unknown), rates

    def _states(self, applied: Applied, unknown_next: Floats, watched: Ints) -> Floats:
        """For each watched row and skill, the filter's state after the student's last earlier attempt at it."""
        sequences = applied.sequences
        first_attempts = sequences.bounds[:-1]
        question = applied.keys[sequences.class_index[first_attempts], SKILL]
        response = sequences.log.values("response")

        # Pair each watched row with each of its student's sequences.
        by_student = np.argsort(sequences.sequence_student, kind="stable")
        watched_student = sequences.log.codes("student")[watched]
        start = np.searchsorted(sequences.sequence_student[by_student], watched_student, "left")
        end = np.searchsorted(sequences.sequence_student[by_student], watched_student, "right")
        row = np.repeat(np.arange(len(watched)), end - start)
        sequence = by_student[np.arange(len(row)) - (np.cumsum(end - start) - end)[row]]

        # Attempts are in order of sequence and response, so one search finds each pair's last earlier attempt.
        span = response.max() + 1
        attempt_keys = np.repeat(np.arange(len(question)), np.diff(sequences.bounds)) * span + response[sequences.rows]
        latest = np.searchsorted(attempt_keys, sequence * span + response[watched][row]) - 1
        was_met = (latest >= first_attempts[sequence]) & (question[sequence] < len(self.questions))

        states = np.tile(self.initial_state(), (len(watched), 1))
        states[row[was_met], question[sequence[was_met]]] = unknown_next[latest[was_met]]
        if applied.sums is not None:
            sums_before = applied.sums[0, np.argsort(sequences.rows)[watched]]
            states[:, len(self.questions) :] = sums_before.reshape(-1, 2 * len(MEASURES))
        return states
