"""Scores under any weighting of students, which is what a bootstrap over students needs.

scikit-learn gives the same figures, and the tests check that, but it would take minutes for a thousand
resamples and for thousands of students. Here each student's sums are taken once, and the predictions sorted once.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from knowtrace.models.runtime.compilation import Bools, Floats, Ints, compiled

#: Scores over all answers. `calibration` is the gap between predictions and answers, as a mean over `BINS`.
POOLED = ("auc", "rmse", "mae", "log_loss", "calibration")
#: Those, and then their means over students.
METRICS = (*POOLED, *(f"{name}_student" for name in POOLED))
BINS = 10


class Ranked(NamedTuple):
    """The answers, from the lowest prediction to the highest. `tied` is whether the next has the same prediction."""

    student: Ints
    correct: Bools
    tied: Bools


@dataclass(frozen=True, eq=False)
class Scorecard:
    """One model's predictions, ready to be scored.

    Attributes:
        answers: (students,). How many each student gave.
        error_sums: (students, 3 + BINS). The squared, absolute and log errors; then the signed error in each bin.
        by_student: (students, POOLED). A student's `calibration` is the gap between mean prediction and mean answer.
        ranked: The answers in the order that an AUC needs.
    """

    answers: Ints
    error_sums: Floats
    by_student: Floats
    ranked: Ranked

    @classmethod
    def of(cls, student: Ints, correct: Ints, predicted: Floats, n_students: int) -> "Scorecard":
        """From an entry for each answer: its student's number, whether it was right, and its P(correct)."""
        error = predicted - correct
        likelihood = np.where(correct, predicted, 1 - predicted).clip(np.finfo(float).eps)
        answers = np.bincount(student, minlength=n_students)
        squared = np.bincount(student, error**2, n_students)
        absolute = np.bincount(student, np.abs(error), n_students)
        log_loss = np.bincount(student, -np.log(likelihood), n_students)
        signed_by_bin = np.bincount(student * BINS + _bin(predicted), error, n_students * BINS).reshape(-1, BINS)

        order = np.argsort(predicted)
        tied = np.append(np.diff(predicted[order]) == 0, False)
        ranked = Ranked(student[order].astype(np.int32), correct[order] == 1, tied)

        with np.errstate(invalid="ignore"):
            by_student = [
                _auc_by_student(*ranked, n_students),
                np.sqrt(squared / answers),
                absolute / answers,
                log_loss / answers,
                np.abs(signed_by_bin.sum(axis=1)) / answers,
            ]
        error_sums = np.column_stack([squared, absolute, log_loss, signed_by_bin])
        return cls(answers, error_sums, np.column_stack(by_student), ranked)

    @property
    def undefined_auc(self) -> int:
        """How many students gave answers that are all alike."""
        auc = self.by_student[:, POOLED.index("auc")]
        return int((np.isnan(auc) & (self.answers > 0)).sum())

    @cached_property
    def overall(self) -> Floats:
        """METRICS, with each student counted once."""
        return np.ravel(self.scores(np.ones((len(self.answers), 1), np.int8)))

    def scores(self, weights: Ints) -> Floats:
        """(resamples, METRICS), where `weights` is (students, resamples): how often each student is counted."""
        is_defined = ~np.isnan(self.by_student)
        with np.errstate(invalid="ignore", divide="ignore"):
            answers, *error_sums = np.column_stack([self.answers, self.error_sums]).T @ weights
            squared, absolute, log_loss, *signed_by_bin = np.array(error_sums) / answers
            student_totals = np.where(is_defined, self.by_student, 0).T @ weights
            student_means = student_totals / (is_defined.T.astype(float) @ weights)
        auc = _weighted_auc(*self.ranked, weights)
        calibration = np.abs(signed_by_bin).sum(axis=0)
        return np.column_stack([auc, np.sqrt(squared), absolute, log_loss, calibration, *student_means])


def centre_calibration(observed: Floats, resampled: Floats) -> Floats:
    """The resamples, with their calibration errors moved so that the median is the observed one.

    Noise adds to an absolute gap, and each resample adds noise of its own. Left as they are, nearly all the resamples
    of a well calibrated model would lie above its observed error. The last axis begins with `POOLED`.
    """
    calibration = POOLED.index("calibration")
    errors = resampled[..., calibration]
    medians = pd.DataFrame(errors).median().to_numpy()
    added_by_noise = medians - observed[..., calibration]
    centred = resampled.copy()
    centred[..., calibration] = np.maximum(errors - added_by_noise, 0)
    return centred


def calibration_curve(correct: Ints, predicted: Floats) -> pd.DataFrame:
    """For each tenth of the probability scale: its answers, their mean prediction, and the share that were right."""
    bins = _bin(predicted)
    answers = np.bincount(bins, minlength=BINS)
    totals = pd.DataFrame(
        {"predicted": np.bincount(bins, predicted, BINS), "observed": np.bincount(bins, correct, BINS)}
    )
    return totals.div(answers, axis=0).assign(answers=answers).rename_axis("bin")


def _bin(predicted: Floats) -> Ints:
    """A prediction of 1 belongs to the last bin."""
    return np.minimum((predicted * BINS).astype(np.intp), BINS - 1)


@compiled
def _weighted_auc(student: Ints, correct: Bools, tied: Bools, weights: Ints) -> Floats:
    """Each resample's AUC. A right answer beats the wrong ones below it, and half of those tied with it."""
    n_resamples = weights.shape[1]
    twice_wins = np.zeros(n_resamples)
    # The weight of the answers so far, and of those below the present tie.
    right = np.zeros(n_resamples)
    wrong = np.zeros(n_resamples)
    right_below = np.zeros(n_resamples)
    wrong_below = np.zeros(n_resamples)
    for row in range(len(student)):
        weight = weights[student[row]]
        total = right if correct[row] else wrong
        for k in range(n_resamples):
            total[k] += weight[k]
        if not tied[row]:
            for k in range(n_resamples):
                twice_wins[k] += (right[k] - right_below[k]) * (wrong[k] + wrong_below[k])
                right_below[k] = right[k]
                wrong_below[k] = wrong[k]
    return twice_wins / (2 * right * wrong)


@compiled
def _auc_by_student(student: Ints, correct: Bools, tied: Bools, n_students: int) -> Floats:
    """Each student's AUC, over their answers alone. It is NaN where those are all alike."""
    twice_wins = np.zeros(n_students)
    right = np.zeros(n_students)
    wrong = np.zeros(n_students)
    first = 0
    for last in range(len(student)):
        if tied[last]:
            continue
        # A right answer meets the wrong ones before its tie is counted in, and again after. So a tie is half a win.
        for row in range(first, last + 1):
            if correct[row]:
                right[student[row]] += 1
                twice_wins[student[row]] += wrong[student[row]]
        for row in range(first, last + 1):
            if not correct[row]:
                wrong[student[row]] += 1
        for row in range(first, last + 1):
            if correct[row]:
                twice_wins[student[row]] += wrong[student[row]]
        first = last + 1
    return twice_wins / (2 * wrong * right)
