"""The report's sections on how well models predict."""

from knowtrace.analysis.comparison import plots
from knowtrace.analysis.comparison.result import Comparison
from knowtrace.analysis.report.blocks import (
    VALUES,
    Block,
    Heading,
    Picture,
    Section,
    Table,
    counted,
    formatted,
    intervals,
    method_name,
    number,
    p_value,
    pairs,
    whole,
)
from knowtrace.inference.methods.convergence import MAX_PARETO_K

#: The title of a section that the shifts add to.
PAPERS_ANALYSES = "The analyses of Hawkins and Heffernan's BKT-ST paper, on this log"
#: How the columns of a paired t-test are shown.
T_TEST = {"t": ("t", number(".2f")), "df": ("df", whole), "p_value": ("p", p_value)}

_fine = number(".4f")
_POOLED = {metric: (title, _fine) for metric, title in plots.TITLES.items()}
_PER_STUDENT = {f"{metric}_student": (title, _fine) for metric, title in plots.TITLES.items()}


def comparison_sections(comparison: Comparison) -> list[Section]:
    as_in_the_paper = [*_scores(comparison), *_differences(comparison), *_by_templates(comparison)]
    checks = [*_calibration(comparison), *_leave_one_out(comparison)]
    return [
        Section("Which model predicts best?", _ranking(comparison), place=20),
        Section(PAPERS_ANALYSES, as_in_the_paper, place=70, shared=True),
        Section("Checks on the predictions", checks, place=61),
    ]


def _ranking(comparison: Comparison) -> list[Block]:
    ranking = comparison.ranking
    shown = formatted(ranking, {"log_loss": _POOLED["log_loss"], "auc": _POOLED["auc"]})
    shown["log loss minus the lowest"] = intervals(ranking, number("+z.4f"), "difference")
    shown["verdict"] = ranking["verdict"]
    caption = "The models by log loss. One is tied where its interval, from resampling students, includes zero."
    return [Table("ranking", caption, ranking, shown)]


def _scores(comparison: Comparison) -> list[Block]:
    table = comparison.table
    provenance = comparison.provenance
    methods = pairs((name, f"by {method_name(entry['method'])}") for name, entry in provenance["models"].items())
    without_auc = ""
    if n_without_auc := table["undefined_auc"].iloc[0]:
        without_auc = f" AUC is undefined for {counted(n_without_auc, 'student')} whose answers are all alike."
    split = f"Students were split into {provenance['folds']} folds, and each was predicted from fits to the others"
    if provenance["split"] == "time":
        later = counted(provenance["scored"]["answers"], "later answer")
        split = f"Fits to earlier answers predicted {later}, each given all that its student had answered before"
    pooled = _POOLED | {"fallbacks": ("fallbacks", whole)}
    return [
        Heading(f"Predicting {comparison.held_out}"),
        f"{split}: {methods}. {_protocol(comparison)}{without_auc}",
        Table(
            "paper-table-1",
            "The paper's Table 1: scores per student, averaged over students. Calibration is the gap between a "
            "student's mean prediction and mean answer.",
            table[[*_PER_STUDENT, "undefined_auc"]],
            formatted(table, _PER_STUDENT),
        ),
        Table(
            "pooled-scores",
            "Scores pooled over all answers. Calibration is the mean gap over ten bins. A fallback is a prediction "
            "for something that the other folds lacked.",
            table[list(pooled)],
            formatted(table, pooled),
        ),
    ]


def _protocol(comparison: Comparison) -> str:
    if comparison.provenance["protocol"] != "paper":
        return "Each response is scored once."
    counts = comparison.provenance["scored"]["counts"]
    return (
        f"As in the paper, short sequences and small skills are dropped, which leaves {counted(counts['rows'], 'row')} "
        f"in {counted(counts['skills'], 'skill')}, and a response is scored once for each of its skills."
    )


def _differences(comparison: Comparison) -> list[Block]:
    differences = comparison.differences
    if differences.empty:
        return []
    shown = formatted(differences, T_TEST)
    shown.insert(0, "difference", intervals(differences, number("+z.4f"), "difference"))
    titles = {metric: f"{title}, pooled" for metric, title in plots.TITLES.items()}
    titles |= {f"{metric}_student": f"{title} per student" for metric, title in plots.TITLES.items()}
    caption = "Model minus baseline, with 95% intervals from resampling students, and the paper's paired t-tests."
    return [Table("differences", caption, differences, shown.rename(titles, level="metric"))]


def _by_templates(comparison: Comparison) -> list[Block]:
    scores = comparison.by_templates
    if scores.empty:
        return []
    caption = "The paper's Figure 4: scores per student, against the number of templates in the skill."
    shown = formatted(scores, {"skills": ("skills", whole), "answers": ("answers", whole), **_PER_STUDENT})
    return [
        Picture("paper-figure-4", caption, plots.scores_by_templates(scores)),
        Table("paper-figure-4", f"{VALUES}.", scores, shown),
    ]


def _calibration(comparison: Comparison) -> list[Block]:
    curve = comparison.calibration.dropna()
    columns = {"answers": ("answers", whole), "predicted": ("predicted", _fine), "observed": ("observed", _fine)}
    caption = "Held-out predictions in ten bins. Larger points hold more answers."
    return [
        Heading("Calibration"),
        Picture("calibration", caption, plots.calibration(curve)),
        Table("calibration", f"{VALUES}.", curve, formatted(curve, columns)),
    ]


def _leave_one_out(comparison: Comparison) -> list[Block]:
    loo = comparison.loo
    if loo.empty:
        return []
    tenths = number(",.1f")
    columns = {
        "elpd": ("log predictive density", tenths),
        "se": ("its standard error", tenths),
        "difference": ("against the best", tenths),
        # The space keeps this heading apart from the one above.
        "difference_se": ("its standard error ", tenths),
        "largest_k": ("largest Pareto k", number(".2f")),
        "unreliable": (f"students above {MAX_PARETO_K}", whole),
    }
    caption = "The posteriors, by importance sampling. Higher is better."
    if loo["unreliable"].any():
        caption += " Some students' Pareto k is too high, so these scores may flatter. Rely on the folds."
    return [Heading("Leaving one student out"), Table("leave-one-out", caption, loo, formatted(loo, columns))]
