"""`Comparison.by`: held-out scores within groups of students, and the gaps between the groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from knowtrace.analysis.bootstrap import ends, pairwise_gaps, resample_students
from knowtrace.analysis.comparison.scorecard import POOLED, Scorecard, calibration_curve, centre_calibration
from knowtrace.analysis.groups.result import SCORES, GroupScores
from knowtrace.analysis.result import stack
from knowtrace.datasets.errors import DataError, listing
from knowtrace.datasets.labels import as_labels
from knowtrace.datasets.log import Log
from knowtrace.inference.labelling import labels
from knowtrace.inference.parallel.threads import run_tasks
from knowtrace.models.runtime.compilation import Floats, Ints

MOST_GROUPS = 300
#: Resampling fewer students than this would give intervals that are far too narrow.
_FEWEST_STUDENTS = 5
_BLANK = "(blank)"


def scores_by_group(
    log: Log, rows: Ints, predicted: Mapping[str, Floats], column: str, provenance: Mapping[str, Any], progress: bool
) -> GroupScores:
    """`predicted` has each model's P(correct) for some `rows` of the log. `provenance` is the comparison's."""
    group = groups_in(log, column).iloc[rows]
    members: Any = group.groupby(group.array, observed=True).indices
    student = log.codes("student")[rows].astype(np.intp)
    correct = log.values("correct")[rows]
    n_students = len(log.students)
    sizes = {
        "students": np.array([len(pd.unique(student[positions])) for positions in members.values()]),
        "answers": np.array([len(positions) for positions in members.values()]),
    }

    def of_model(chances: Floats) -> dict[str, xr.Dataset]:
        scorers = [
            _Scorer(student[positions], correct[positions], chances[positions]) for positions in members.values()
        ]

        def scores(weights: Ints) -> Floats:
            """(resamples, groups, scores)."""
            return np.stack([scorer.scores(weights) for scorer in scorers], axis=1)

        (observed,) = scores(np.ones((n_students, 1), np.int8))
        resampled = resample_students(scores, n_students, provenance["resamples"], provenance["seed"])
        resampled = centre_calibration(observed, resampled)
        resampled[:, sizes["students"] < _FEWEST_STUDENTS] = np.nan
        curves = {
            name: calibration_curve(correct[positions], chances[positions]) for name, positions in members.items()
        }
        return {
            "scores": _scores(observed, resampled, list(members)),
            "differences": pairwise_gaps(observed, resampled, "group", members, SCORES),
            "calibration": stack({name: curve.to_xarray() for name, curve in curves.items()}, "group"),
        }

    by_model = dict(
        zip(
            predicted,
            run_tasks(of_model, list(predicted.values()), "groups" if progress else None, "model"),
            strict=True,
        )
    )
    groups = {
        part: stack({model: parts[part] for model, parts in by_model.items()}, "model")
        for part in ("scores", "differences", "calibration")
    }
    groups["sizes"] = xr.Dataset(
        {name: ("group", counts) for name, counts in sizes.items()}, {"group": labels(members)}
    )
    return GroupScores(groups, {**provenance, "by": column})


def groups_in(log: Log, column: str) -> "pd.Series[Any]":
    """Each row's label. Results are passed on, so a column that names students is refused."""
    if not isinstance(column, str) or not log.has(column):
        raise DataError(
            f"The compared log has no column {column!r}, but only {listing(log.frame)}. "
            f"Read it with extra=[{column!r}], and compare again."
        )
    if column in ("student", "response", *log.record()["personal_columns"]):
        raise DataError(f"Most values of {column!r} belong to a single student, so they are no groups of students.")
    group = pd.Series(as_labels(log.column(column)))
    if (n_groups := len(group.cat.categories)) > MOST_GROUPS:
        raise DataError(f"Column {column!r} has {n_groups:,} groups, and the limit is {MOST_GROUPS}. Merge some.")
    return group.cat.set_categories(group.cat.categories.union([_BLANK], sort=False)).fillna(_BLANK)


class _Scorer:
    """One group's `SCORES`, under any weighting of all the log's students."""

    def __init__(self, student: Ints, correct: Ints, predicted: Floats) -> None:
        number, self._students = pd.factorize(student)
        self._scorecard = Scorecard.of(number, correct, predicted, len(self._students))
        self._excess = np.bincount(number, predicted - correct)

    def scores(self, weights: Ints) -> Floats:
        """(resamples, scores), from (students, resamples)."""
        weights = weights[self._students]
        with np.errstate(invalid="ignore"):
            bias = self._excess @ weights / (self._scorecard.answers @ weights)
        return np.column_stack([self._scorecard.scores(weights)[:, : len(POOLED)], bias])


def _scores(observed: Floats, resampled: Floats, names: list[str]) -> xr.Dataset:
    axes = {"group": labels(names), "metric": labels(SCORES)}
    columns = zip(("mean", "lower", "upper"), (observed, *ends(resampled)), strict=True)
    return xr.Dataset({name: (list(axes), values) for name, values in columns}, axes)
