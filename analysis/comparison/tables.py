"""A comparison's tables, from each model's predictions for the same held-out rows."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from knowtrace.analysis.bootstrap import pairwise_gaps, resample_students
from knowtrace.analysis.comparison.cross_validation import HeldOut
from knowtrace.analysis.comparison.scorecard import METRICS, POOLED, Scorecard, calibration_curve
from knowtrace.analysis.result import stack
from knowtrace.analysis.shifts.history import template_counts
from knowtrace.datasets.log import Log
from knowtrace.inference.labelling import labels
from knowtrace.inference.parallel.threads import run_tasks
from knowtrace.models.runtime.compilation import Floats, Ints

#: Paired differences that span less than this differ only by rounding.
_ROUNDING = 1e-12


class _Answers(NamedTuple):
    """For each scored row, its student's number and whether it was right."""

    student: Ints
    correct: Ints

    @classmethod
    def of(cls, log: Log, rows: Ints) -> "_Answers":
        return cls(log.codes("student")[rows].astype(np.intp), log.values("correct")[rows])


def held_out_tables(
    log: Log, rows: Ints, models: Mapping[str, HeldOut], resamples: int, seed: int, progress: bool
) -> dict[str, xr.Dataset]:
    """`scores` and `calibration`, and for several models `differences`."""
    answers = _Answers.of(log, rows)

    def scorecard(model: HeldOut) -> Scorecard:
        return Scorecard.of(answers.student, answers.correct, model.predicted, len(log.students))

    scorecards = dict(zip(models, run_tasks(scorecard, list(models.values())), strict=True))
    scores = [_scores(scorecards[name]) | {"fallbacks": model.fallbacks} for name, model in models.items()]
    curves = {name: calibration_curve(answers.correct, model.predicted).to_xarray() for name, model in models.items()}
    groups = {
        "scores": pd.DataFrame(scores, pd.Index(labels(models), name="model", dtype=object)).to_xarray(),
        "calibration": stack(curves, "model"),
    }
    if len(models) > 1:
        groups["differences"] = _differences(scorecards, len(log.students), resamples, seed, progress)
    return groups


def paired_test(gaps: Floats) -> tuple[float, float, float]:
    """The two-tailed t-test that paired differences have mean 0: t, df and p. NaNs are left out."""
    gaps = gaps[~np.isnan(gaps)]
    if len(gaps) < 2 or np.ptp(gaps) < _ROUNDING:
        return np.nan, np.nan, np.nan
    test = stats.ttest_1samp(gaps, 0)
    return float(test.statistic), float(test.df), float(test.pvalue)


def _scores(scorecard: Scorecard) -> dict[str, float]:
    return dict(zip(METRICS, scorecard.overall, strict=True)) | {"undefined_auc": scorecard.undefined_auc}


def mean_parameters(models: Mapping[str, HeldOut], skills: list[str]) -> xr.Dataset:
    """By model, skill and parameter, the mean over the folds."""
    table = pd.concat([fold.assign(model=name) for name, model in models.items() for fold in model.parameters])
    axes = {"model": table["model"].unique(), "skill": skills, "parameter": table["parameter"].unique()}
    means = table.groupby(list(axes))[["mean"]].mean().to_xarray()
    return means.reindex({axis: labels(names) for axis, names in axes.items()})


def _differences(
    scorecards: Mapping[str, Scorecard], n_students: int, resamples: int, seed: int, progress: bool
) -> xr.Dataset:
    """Each model minus each baseline that is listed before it. Only scores per student have a t-test."""
    cards = list(scorecards.values())

    def scores(weights: Ints) -> Floats:
        """(resamples, models, metrics). All the models meet the same resamples, so that their gaps are paired."""
        return np.stack([card.scores(weights) for card in cards], axis=1)

    resampled = resample_students(scores, n_students, resamples, seed, "resampling students" if progress else None)
    observed = np.stack([card.overall for card in cards])
    gaps = pairwise_gaps(observed, resampled, "model", scorecards, METRICS)
    tests = np.full((*gaps["difference"].shape, 3), np.nan)
    for baseline, model in combinations(range(len(cards)), 2):
        student_gaps = cards[model].by_student - cards[baseline].by_student
        for metric, of_metric in zip(POOLED, student_gaps.T, strict=True):
            tests[model, baseline, METRICS.index(f"{metric}_student")] = paired_test(of_metric)
    columns = zip(("t", "df", "p_value"), np.moveaxis(tests, -1, 0), strict=True)
    return gaps.assign({name: (gaps["difference"].dims, values) for name, values in columns})


def by_templates(log: Log, scored_rows: Ints, models: Mapping[str, HeldOut], each_row: bool) -> xr.Dataset:
    """The scores by the number of templates in the skill. A response that is scored once counts under its largest."""
    templates_of_skill = template_counts(log)
    templates_of_row = pd.Series(templates_of_skill[log.codes("skill")])
    if not each_row:
        templates_of_row = templates_of_row.groupby(log.values("response")).transform("max")
    templates_of_row = templates_of_row.iloc[scored_rows]
    answers = _Answers.of(log, scored_rows)
    rows_by_count = templates_of_row.groupby(templates_of_row.to_numpy()).indices

    def scores_by_model(n_templates: Any) -> list[dict[str, float]]:
        rows = rows_by_count[n_templates]
        student, students_present = pd.factorize(answers.student[rows])
        sizes = {"skills": (templates_of_skill == n_templates).sum(), "answers": len(rows)}
        return [
            sizes | _scores(Scorecard.of(student, answers.correct[rows], model.predicted[rows], len(students_present)))
            for model in models.values()
        ]

    table = pd.DataFrame([row for by_model in run_tasks(scores_by_model, list(rows_by_count)) for row in by_model])
    axes = {"templates": list(rows_by_count), "model": labels(models)}
    shape = len(rows_by_count), len(models)
    return xr.Dataset({name: (list(axes), table[name].to_numpy().reshape(shape)) for name in table}, axes)
