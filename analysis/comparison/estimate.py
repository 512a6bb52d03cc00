"""`compare`: the scores of any models on held-out students, and the differences between those scores."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from knowtrace.analysis.bootstrap import resample_students
from knowtrace.analysis.comparison.cross_validation import HeldOut, cross_validate, scored_rows
from knowtrace.analysis.comparison.leave_one_out import leave_one_out
from knowtrace.analysis.comparison.result import Comparison
from knowtrace.analysis.comparison.scorecard import METRICS, POOLED, Scorecard, calibration_curve
from knowtrace.analysis.model_entries import Entry, Given, named_fits, read_entries
from knowtrace.analysis.result import stack
from knowtrace.analysis.shifts.history import template_counts
from knowtrace.datasets.errors import require_count, require_known
from knowtrace.datasets.folds import assign_folds
from knowtrace.datasets.log import Log, require_log
from knowtrace.inference import storage
from knowtrace.inference.bkt.result import BKTFit
from knowtrace.inference.bkt.student_ids import student_terms
from knowtrace.inference.labelling import INTERVAL, labels
from knowtrace.inference.parallel.tasks import Folder, working
from knowtrace.inference.parallel.threads import run_tasks
from knowtrace.inference.settings import MOST_DRAWS
from knowtrace.models.runtime.compilation import Floats, Ints

#: The BKT-ST paper keeps sequences of at least so many attempts, in skills with at least so many students.
_PAPERS_FEWEST_ATTEMPTS = 3
_PAPERS_FEWEST_STUDENTS = 10
#: Paired differences that span less than this differ only by rounding.
_ROUNDING = 1e-12


class _Answers(NamedTuple):
    """For each scored row, its student's number and whether it was right."""

    student: Ints
    correct: Ints


def compare(
    log: Log,
    models: Sequence[Given] | Mapping[str, Given] | None = None,
    *,
    method: str | None = None,
    folds: Any = 5,
    protocol: str = "default",
    posteriors: Iterable[BKTFit] | None = None,
    resamples: int = 1000,
    seed: int = 0,
    progress: bool = True,
    client: Any = None,
    checkpoint: Folder | None = None,
    **settings: Any,
) -> Comparison:
    """Predict each student from fits to the other folds, and score each response once.

    Args:
        models: Names, configured models, or `(model, method)` or `(model, keywords of fit)` pairs. A dict gives
            them names of your own. By default, BKT, and BKT-ST where there are templates.
        method: For the models that give none. By default, each model's own.
        folds: A number, or each student's fold, such as an earlier comparison's `folds`.
        protocol: `"paper"` is Hawkins and Heffernan's. It keeps sequences of 3 or more in skills with 10 or more
            students, runs their EM recipe, and scores each skill of a response. Use it only to replicate them.
        posteriors: Fits of this whole log, for leave-one-student-out PSIS. By default they are fitted for the
            BKT-family entries whose method gives draws. `[]` skips that.
        resamples: Of students, for the intervals on differences.
        client, checkpoint: As for `fit`.
        settings: Keywords of `fit`. Each goes to the entries that take it.

    >>> import knowtrace as kt
    >>> compare(kt.example_log(), ["bkt", "bkt-st"], method="em").table["auc"].idxmax()
    'bkt-st'
    """
    require_log(log)
    require_known("protocol", protocol, ("default", "paper"))
    require_count("resamples", resamples, least=40, most=MOST_DRAWS)
    require_count("seed", seed, least=0)
    whole_log_record = log.record()
    as_in_paper = protocol == "paper"
    if as_in_paper:
        log = paper_subset(log)
        method = method or "em"
        settings = {"recipe": "paper", **settings}
    entries = read_entries(log, models, method, settings)
    student_folds = assign_folds(log, folds, seed)
    fold_of_row = student_folds["fold"].to_numpy()[log.codes("student")]
    named_posteriors = _given_posteriors(log, posteriors or ())

    with working(client, checkpoint):
        held_out = cross_validate(log, entries, fold_of_row, each_row=as_in_paper, seed=seed, progress=progress)
        if posteriors is None:
            named_posteriors = _fitted_posteriors(log, entries, seed, progress)
    groups = _held_out_tables(log, held_out, each_row=as_in_paper, resamples=resamples, seed=seed, progress=progress)
    # A student's own effect cannot be reweighted away, so only the folds can judge those models.
    named_posteriors = {
        name: fit for name, fit in named_posteriors.items() if not student_terms(fit.model, fit.provenance)
    }
    if named_posteriors:
        groups["loo"] = leave_one_out(named_posteriors, log, progress)

    provenance = {
        "models": {name: entry.record() for name, entry in entries.items()},
        "folds": student_folds["fold"].max(),
        "protocol": protocol,
        "resamples": resamples,
        "seed": seed,
        "data": whole_log_record,
        "scored": {"counts": log.counts, "dropped": dict(log.dropped)},
        "versions": storage.versions(("scipy",)),
    }
    rows = scored_rows(log, each_row=as_in_paper)
    columns = ["student", "skill", "response", "correct"] if as_in_paper else ["student", "response", "correct"]
    predicted = {name: model.predicted for name, model in held_out.items()}
    predictions = log.frame[columns].iloc[rows].assign(fold=fold_of_row[rows], **predicted)
    return Comparison(groups, storage.as_saved(provenance), student_folds, predictions)


def paper_subset(log: Log) -> Log:
    """Hawkins and Heffernan's filters. The first of them biases a fit."""
    order, bounds = log.sequence_order
    lengths = np.diff(bounds)
    length_of_row = np.empty_like(order)
    length_of_row[order] = np.repeat(lengths, lengths)
    log = log.keep(length_of_row >= _PAPERS_FEWEST_ATTEMPTS, f"in a sequence of under {_PAPERS_FEWEST_ATTEMPTS}")

    skill = log.codes("skill")
    students_of_skill = np.bincount(skill, log.values("attempt") == 1)
    is_large = students_of_skill >= _PAPERS_FEWEST_STUDENTS
    return log.keep(is_large[skill], f"in a skill of under {_PAPERS_FEWEST_STUDENTS} students")


def _given_posteriors(log: Log, fits: Iterable[BKTFit]) -> dict[str, BKTFit]:
    """Point fits and networks have no leave-one-out score."""
    posteriors = named_fits(fit for fit in fits if isinstance(fit, BKTFit) and not fit.is_point)
    for name, fit in posteriors.items():
        fit.require_fitted_to(log, f"The posterior {name!r} must be of the log that is compared.")
    return posteriors


def _fitted_posteriors(log: Log, entries: Mapping[str, Entry], seed: int, progress: bool) -> dict[str, BKTFit]:
    """A fit to the whole log for each entry that has a leave-one-out score."""
    posteriors = {}
    for name, entry in entries.items():
        if entry.gives_draws:
            fit, *_rivals = entry.fit(log, seed, progress)
            if isinstance(fit, BKTFit) and not fit.is_point:
                posteriors[name] = fit
    return posteriors


def _held_out_tables(
    log: Log, models: Mapping[str, HeldOut], each_row: bool, resamples: int, seed: int, progress: bool
) -> dict[str, xr.Dataset]:
    """`scores` and `calibration`; and where they apply, `parameters`, `differences` and `by_templates`."""
    rows = scored_rows(log, each_row)
    answers = _Answers(log.codes("student")[rows].astype(np.intp), log.values("correct")[rows])

    def scorecard(model: HeldOut) -> Scorecard:
        return Scorecard.of(answers.student, answers.correct, model.predicted, len(log.students))

    scorecards = dict(zip(models, run_tasks(scorecard, list(models.values())), strict=True))
    scores = [_scores(scorecards[name]) | {"fallbacks": model.fallbacks} for name, model in models.items()]
    curves = {name: calibration_curve(answers.correct, model.predicted).to_xarray() for name, model in models.items()}
    groups = {
        "scores": pd.DataFrame(scores, pd.Index(labels(models), name="model", dtype=object)).to_xarray(),
        "calibration": stack(curves, "model"),
    }
    if any(model.parameters for model in models.values()):
        groups["parameters"] = _mean_parameters(models, log.skills)
    if len(models) > 1:
        groups["differences"] = _differences(scorecards, len(log.students), resamples, seed, progress)
    if log.has_templates:
        groups["by_templates"] = _by_templates(log, answers, models, each_row)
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


def _mean_parameters(models: Mapping[str, HeldOut], skills: list[str]) -> xr.Dataset:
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
    axes = {"model": labels(scorecards), "baseline": labels(scorecards), "metric": labels(METRICS)}
    shape = [len(names) for names in axes.values()]
    columns = {name: np.full(shape, np.nan) for name in ("difference", "lower", "upper", "t", "df", "p_value")}
    for baseline, model in combinations(range(len(cards)), 2):
        columns["difference"][model, baseline] = cards[model].overall - cards[baseline].overall
        resampled_gaps = pd.DataFrame(resampled[:, model] - resampled[:, baseline])
        for end, level in zip(("lower", "upper"), INTERVAL, strict=True):
            columns[end][model, baseline] = resampled_gaps.quantile(level)
        student_gaps = cards[model].by_student - cards[baseline].by_student
        for metric, gaps in zip(POOLED, student_gaps.T, strict=True):
            cell = model, baseline, METRICS.index(f"{metric}_student")
            columns["t"][cell], columns["df"][cell], columns["p_value"][cell] = paired_test(gaps)
    return xr.Dataset({name: (list(axes), values) for name, values in columns.items()}, axes)


def _by_templates(log: Log, answers: _Answers, models: Mapping[str, HeldOut], each_row: bool) -> xr.Dataset:
    """The scores by the number of templates in the skill. A response that is scored once counts under its largest."""
    templates_of_skill = template_counts(log)
    templates_of_row = pd.Series(templates_of_skill[log.codes("skill")])
    if not each_row:
        templates_of_row = templates_of_row.groupby(log.values("response")).max()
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
