"""Paired differences between audited models. They all meet the same resamples of students."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from knowtrace.analysis.bootstrap import RESAMPLES, pairwise_gaps, resample_students
from knowtrace.analysis.comparison.scorecard import POOLED, Scorecard
from knowtrace.models.runtime.compilation import Floats, Ints

FAILURES = "reached_update_failure_ratio"
#: What is compared. Only in the first is more better.
COMPARED = (*POOLED, FAILURES)


class Outcomes(NamedTuple):
    """What an audit found, answer by answer and student by student. It is never saved.

    Attributes:
        student, correct, predicted: For each audited response. `predicted` is NaN where the model gave none.
        failures, right_answers: Each student's update failures, as a mean over draws, and the answers that tested them.
    """

    student: Ints
    correct: Ints
    predicted: Floats
    failures: Floats
    right_answers: Ints


def paired_differences(outcomes: Mapping[str, Outcomes], seed: int) -> xr.Dataset:
    """Each model minus each baseline that is listed before it. Scores are over the answers that all of them predict."""
    models = list(outcomes.values())
    first = models[0]
    n_students = len(first.failures)
    is_common = ~np.isnan([model.predicted for model in models]).any(axis=0)
    scorecards = [
        Scorecard.of(first.student[is_common], first.correct[is_common], model.predicted[is_common], n_students)
        for model in models
    ]

    def figures(weights: Ints) -> Floats:
        """(resamples, models, compared)."""
        with np.errstate(invalid="ignore"):
            ratios = [model.failures @ weights / (model.right_answers @ weights) for model in models]
        scores = [scorecard.scores(weights)[:, : len(POOLED)] for scorecard in scorecards]
        return np.dstack([np.stack(scores, axis=1), np.column_stack(ratios)])

    (observed,) = figures(np.ones((n_students, 1), np.int8))
    resampled = resample_students(figures, n_students, RESAMPLES, seed)
    if n_students == 1:
        resampled[:] = np.nan
    return pairwise_gaps(observed, resampled, "model", outcomes, COMPARED)
