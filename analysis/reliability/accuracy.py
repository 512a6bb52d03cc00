"""How well an audited model predicts: overall, on frequent and rare questions, and by template.

These use the mean prediction over draws, and their intervals come from resampling students.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from knowtrace.analysis.bootstrap import RESAMPLES, ends, resample_students
from knowtrace.analysis.comparison.scorecard import POOLED, Scorecard, centre_calibration
from knowtrace.analysis.reliability.audit_design import REPORTED_CONDITIONS, AuditDesign
from knowtrace.inference.labelling import labels
from knowtrace.models.runtime.compilation import Bools, Floats, Ints
from knowtrace.models.tracer import Followed

#: At most so many of the most frequent questions are compared with as many of the least frequent.
_MOST_PER_SIDE = 10

_AUC = POOLED.index("auc")
_ERRORS = ("residual", "rmse")

#: From how often each student is counted, (students, resamples), to (resamples, figures).
Statistic = Callable[[Ints], Floats]


class _Bootstrap(NamedTuple):
    """A statistic's `observed` (figures,), with every student once, and its `resampled` (resamples, figures)."""

    observed: Floats
    resampled: Floats


def accuracy_groups(design: AuditDesign, followed: Followed) -> dict[str, xr.Dataset]:
    """The groups `scores` and `frequency`, and for a log with templates, `errors` and `missed`."""
    groups = {
        "scores": _overall(design, followed.p_correct),
        "frequency": _by_frequency(design, followed.p_correct),
    }
    if design.log.has_templates:
        groups |= _by_template(design, followed.before)
    return groups


def _overall(design: AuditDesign, predicted: Floats) -> xr.Dataset:
    """The scores, pooled over the responses that have a prediction."""
    rows = design.log.first_rows()
    rows = rows[design.is_scored[rows] & ~np.isnan(predicted[rows])]
    observed, resampled = _bootstrap(design, _pooled_scores(design, rows, predicted))
    return _with_intervals(_Bootstrap(observed, centre_calibration(observed, resampled)), metric=POOLED)


def _pooled_scores(design: AuditDesign, rows: Ints, predicted: Floats) -> Statistic:
    """The statistic whose figures are the `POOLED` scores of some rows."""
    student, students_present = pd.factorize(design.student[rows])
    scorecard = Scorecard.of(student, design.correct[rows], predicted[rows], len(students_present))
    return lambda weights: scorecard.scores(weights[students_present])[:, : len(POOLED)]


def _by_frequency(design: AuditDesign, predicted: Floats) -> xr.Dataset:
    """The mean AUC of the most and the least frequent questions, and their `share` of the training answers."""
    frequent, rare = _frequent_and_rare(design)
    frequent_auc = _mean_auc(design, frequent, predicted)
    rare_auc = _mean_auc(design, rare, predicted)

    def statistic(weights: Ints) -> Floats:
        of_frequent = frequent_auc(weights)
        of_rare = rare_auc(weights)
        return np.column_stack([of_frequent, of_rare, of_frequent - of_rare])

    table = _with_intervals(_bootstrap(design, statistic), questions=("most frequent", "least frequent", "difference"))
    shares = [design.training_counts[side].sum() / design.training_counts.sum() for side in (frequent, rare)]
    return table.assign(share=("questions", [*shares, np.nan])).assign_attrs(count=len(frequent))


def _frequent_and_rare(design: AuditDesign) -> tuple[Ints, Ints]:
    """Equally many questions from each end of the ranking by frequency in the training log.

    An AUC takes both right and wrong answers. Equally frequent questions are never on opposite sides.
    """
    question = design.question[design.known_rows]
    n_right = np.bincount(question, design.correct[design.known_rows], len(design.questions))
    n_answers = np.bincount(question, minlength=len(design.questions))
    with_auc = np.flatnonzero((n_right > 0) & (n_right < n_answers))
    frequency = design.training_counts
    ranked = with_auc[np.argsort(-frequency[with_auc], kind="stable")]
    for per_side in range(min(_MOST_PER_SIDE, len(ranked) // 2), 0, -1):
        frequent = ranked[:per_side]
        rare = ranked[-per_side:]
        if frequency[frequent].min() > frequency[rare].max():
            return frequent, rare
    return np.zeros(0, np.intp), np.zeros(0, np.intp)


def _mean_auc(design: AuditDesign, questions: Ints, predicted: Floats) -> Callable[[Ints], Floats]:
    """From (students, resamples) counts to each resample's mean AUC, over the questions that have one in it."""
    rows = design.known_rows
    scorers = [_pooled_scores(design, rows[design.question[rows] == question], predicted) for question in questions]

    def mean_auc(weights: Ints) -> Floats:
        _, n_resamples = weights.shape
        auc = np.reshape([scorer(weights)[:, _AUC] for scorer in scorers], (len(questions), n_resamples))
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nansum(auc, axis=0) / (~np.isnan(auc)).sum(axis=0))

    return mean_auc


def _by_template(design: AuditDesign, predicted: Floats) -> dict[str, xr.Dataset]:
    """A residual is the answer minus the prediction for the row's own question.

    `errors` has its mean and RMSE in each template condition. `missed` is its least-squares slope on the template
    contrast: how much larger it is after the same template than after a switch, within skills.
    """
    is_known = design.question >= 0
    residual = np.where(is_known, design.correct - predicted, 0)

    # Every figure is a ratio of two sums over rows, so that one bootstrap serves them all.
    ratios = []
    n_answers = []
    for condition in range(len(REPORTED_CONDITIONS)):
        is_member = is_known & (design.reported_condition == condition)
        member_residual = np.where(is_member, residual, 0)
        ratios.append(_Ratio(member_residual, is_member))
        ratios.append(_Ratio(member_residual**2, is_member, takes_root=True))
        n_answers.append(is_member.sum())
    slope = _Ratio(residual * design.template_contrast, design.template_contrast**2)
    observed, resampled = _bootstrap(design, _ratios_of_sums(design, [*ratios, slope]))

    n_errors = len(ratios)
    errors = _Bootstrap(observed[:n_errors], resampled[:, :n_errors])
    table = _with_intervals(errors, condition=REPORTED_CONDITIONS, error=_ERRORS)
    return {
        "errors": table.assign(answers=("condition", n_answers)),
        "missed": xr.Dataset({"mean": observed[n_errors], "resampled": ("resample", resampled[:, n_errors])}),
    }


class _Ratio(NamedTuple):
    """The sum over rows of `numerator`, over that of `denominator`; or the square root of that."""

    numerator: Floats
    denominator: Floats | Bools
    takes_root: bool = False


def _ratios_of_sums(design: AuditDesign, ratios: Sequence[_Ratio]) -> Statistic:
    """The statistic whose figures are the ratios. Each student's sums are taken once, for all resamples."""
    n_students = len(design.log.students)
    numerators = np.array([np.bincount(design.student, ratio.numerator, n_students) for ratio in ratios])
    denominators = np.array([np.bincount(design.student, ratio.denominator, n_students) for ratio in ratios])
    takes_root = np.array([ratio.takes_root for ratio in ratios])

    def statistic(weights: Ints) -> Floats:
        with np.errstate(invalid="ignore"):
            figures = (numerators @ weights) / (denominators @ weights)
        figures[takes_root] = np.sqrt(figures[takes_root])
        return np.asarray(figures.T)

    return statistic


def _bootstrap(design: AuditDesign, statistic: Statistic) -> _Bootstrap:
    """One student gives no interval, so the resamples are then NaN."""
    n_students = len(design.log.students)
    (observed,) = statistic(np.ones((n_students, 1), np.int8))
    if n_students == 1:
        return _Bootstrap(observed, np.full((RESAMPLES, len(observed)), np.nan))
    return _Bootstrap(observed, resample_students(statistic, n_students, RESAMPLES, design.seed))


def _with_intervals(bootstrap: _Bootstrap, **axes: Sequence[str]) -> xr.Dataset:
    """`mean`, `lower` and `upper`, for figures that fill the grid of the axes row by row."""
    lower, upper = ends(bootstrap.resampled)
    columns = {"mean": bootstrap.observed, "lower": lower, "upper": upper}
    shape = [len(names) for names in axes.values()]
    variables = {name: (list(axes), values.reshape(shape)) for name, values in columns.items()}
    return xr.Dataset(variables, {axis: labels(names) for axis, names in axes.items()})
