"""One draw of a BKT-family model, as a Tracer. Its state is each skill's chance of being unknown."""

from collections.abc import Callable, Sequence

import numpy as np

from knowtrace.datasets.log import Log, codes
from knowtrace.models.bkt import BKT
from knowtrace.models.compilation import Floats, Ints
from knowtrace.models.filtering import after_practice, chance_right, given_answer, run_filter
from knowtrace.models.likelihood import FORGET, GUESS, INITIAL, LEARN, SLIP
from knowtrace.models.skills import Skills
from knowtrace.models.tracer import DIFFERENT, FIRST, SAME, Followed, States, Tracer, mean_by_response


class BKTTracer(Tracer):
    """`rates` is (skills * conditions, 5). `applied` gives a log's classes, and their rates in all the draws."""

    def __init__(
        self,
        model: BKT,
        skills: Sequence[str],
        rates: Floats,
        applied: Callable[[Log], tuple[Skills, Floats]],
        draw: int,
    ) -> None:
        self.questions, self._applied, self._draw = skills, applied, draw
        own = {SAME: "same", FIRST: "first", DIFFERENT: "different"}
        #: The model's condition for each of a tracer's.
        self._places = [model.conditions.index(own[c]) if own[c] in model.conditions else 0 for c in range(3)]
        self._rates = rates.reshape(len(skills), -1, 5)[:, self._places].T

    def initial_state(self) -> Floats:
        return np.asarray(1 - self._rates[INITIAL, FIRST])

    def update(self, states: States, question: Ints, correct: Ints, condition: Ints) -> Floats:
        rates, own = self._rates[:, condition, question], (np.arange(len(states)), question)
        unknown = given_answer(states[own], rates[GUESS], rates[SLIP], correct)
        states[own] = after_practice(unknown, rates[LEARN], rates[FORGET])
        return states

    def predict_all(self, states: States, condition: Ints) -> Floats:
        return np.asarray(chance_right(states, self._rates[GUESS, condition], self._rates[SLIP, condition]))

    def follow(self, log: Log, watched: Ints) -> Followed:
        skills, draws = self._applied(log)
        rates, classes = np.ascontiguousarray(draws[..., self._draw, None]), skills.class_index
        before, unknown, after = (own[:, 0] for own in run_filter(rates, skills.correct, classes, skills.bounds))
        _, learn, forget, guess, slip = rates[..., 0].T
        following = after_practice(after, learn[classes], forget[classes])
        flags = (classes - skills.condition + self._places[flag] for flag in (SAME, DIFFERENT))
        same, different = (chance_right(unknown, guess[own], slip[own]) for own in flags)
        found = np.empty((3, len(classes)))
        found[:, skills.rows] = before, chance_right(following, guess[classes], slip[classes]), same - different
        return Followed(
            mean_by_response(log, found[0]), found[0], found[1], found[2], self._states(skills, following, watched)
        )

    def _states(self, skills: Skills, following: Floats, watched: Ints) -> Floats:
        """For each watched row and skill, the filter's state after the student's last earlier attempt at it."""
        frame, names = skills.log.frame, {name: k for k, name in enumerate(self.questions)}
        student, response = codes(frame, "student"), frame["response"].to_numpy()
        question = np.array([names.get(name, -1) for name in skills.log.skills])[skills.skill[skills.bounds[:-1]]]
        # Pair each watched row with each of its student's sequences.
        owner = student[skills.rows[skills.bounds[:-1]]]
        by_owner = np.argsort(owner, kind="stable")
        first, last = (np.searchsorted(owner[by_owner], student[watched], side) for side in ("left", "right"))
        row = np.repeat(np.arange(len(watched)), last - first)
        sequence = by_owner[np.arange(len(row)) - (np.cumsum(last - first) - last)[row]]
        span = response.max() + 1
        keys = np.repeat(np.arange(len(owner)), np.diff(skills.bounds)) * span + response[skills.rows]
        latest = np.searchsorted(keys, sequence * span + response[watched][row]) - 1
        met = (latest >= skills.bounds[sequence]) & (question[sequence] >= 0)
        states = np.tile(self.initial_state(), (len(watched), 1))
        states[row[met], question[sequence[met]]] = following[latest[met]]
        return states
