"""The report's scorecard of accuracy and reliability, and its traces of the worst update failures."""

from collections.abc import Iterator, Mapping

import pandas as pd

from knowtrace.analysis.reliability import plots
from knowtrace.analysis.reliability.audit_result import HISTORY, TOO_GOOD, Audit
from knowtrace.analysis.reliability.differences import FAILURES
from knowtrace.analysis.reliability.report_tables import columns_of, metrics_table, stacked_table
from knowtrace.analysis.report.blocks import (
    VALUES,
    Block,
    Heading,
    Picture,
    Table,
    counted,
    intervals,
    number,
    percent,
    plain,
    rows_of,
)
from knowtrace.analysis.report.terms import quoted

_SCORES = ("auc", "log_loss", "calibration")
_METRICS = ("update_failure_ratio", "update_failure_mean", "md", "update_size")


def scorecard(audits: Mapping[str, Audit]) -> list[Block]:
    """The audits are all of one log, with one threshold."""
    tables = {name: audit.table for name, audit in audits.items()}
    thresholds = {name: audit.thresholds.rename("{:g}".format, level="threshold") for name, audit in audits.items()}
    return [
        *_introduction(audits),
        metrics_table(
            "scorecard",
            "The scorecard, at the states that these students reach. Failures are a share of right answers.",
            tables,
            columns_of(*_SCORES) | columns_of(*_METRICS, state="reached"),
        ),
        Picture(
            "accuracy-against-reliability",
            "At reached states, with 95% intervals. In the first two panels, the top left is best.",
            plots.accuracy_against_reliability(tables),
        ),
        metrics_table(
            "scorecard-initial",
            "The same for a new student. Failures are a share of questions.",
            tables,
            columns_of(*_METRICS),
        ),
        stacked_table("thresholds", "Update failures under other thresholds.", thresholds, percent),
    ]


def against_best(ranking: pd.DataFrame) -> list[Block]:
    """From `Reliability.ranking`."""
    if ranking.empty:
        return []
    cells = {}
    for metric, column in (columns_of(*_SCORES) | columns_of("update_failure_ratio", state="reached")).items():
        gaps = rows_of(ranking, metric=metric)
        show = number("+z.1%" if metric == FAILURES else "+z.4f")
        described = gaps["verdict"] + "\n" + intervals(gaps, show, "difference")
        cells[column.title] = described.mask(gaps["verdict"] == "best", "best")
    shown = pd.DataFrame(cells).reindex(rows_of(ranking, metric="log_loss").index)
    caption = "Each model minus the best, with paired 95% intervals. It is tied where the interval includes zero."
    return [Table("scorecard-differences", caption, ranking, shown)]


def worst_failures(audits: Mapping[str, Audit]) -> list[Block]:
    """Those of the model that has the largest failure at a reached state."""
    largest = {name: audit.summary.fillna(0)["reached_update_failure_max"] for name, audit in audits.items()}
    worst_model = max(largest, key=lambda name: largest[name])
    table = audits[worst_model].worst
    if table.empty:
        return ["No right answer by these students lowered its own question's prediction."]
    shown = table[["question", "answered"]].copy()
    shown["answer"] = table["correct"].map({1: "right", 0: "wrong"}).fillna("")
    shown["P(correct) before"] = table["p_correct"].map(plain)
    return [
        Heading(f"The worst failures, which are those of {quoted(worst_model)}"),
        Picture(
            "worst-cases",
            "Each panel follows one student's prediction on one question. Beneath the line are the answers that moved "
            "it, in bold where they were to that question.",
            plots.worst_cases(table),
        ),
        Table("worst-cases", f"{VALUES}. Step 0 is the failure.", table, shown),
    ]


def _introduction(audits: Mapping[str, Audit]) -> Iterator[str]:
    """What was measured, and any reason to distrust a model's figures."""
    provenance = next(iter(audits.values())).provenance
    counts = provenance["audited"]["counts"]
    are_held_out = all(audit.is_held_out for audit in audits.values())
    answers = counted(counts["responses"], "held-out answer" if are_held_out else "answer")
    yield (
        f"Measured on {answers} by {counted(counts['students'], 'student')}. An update "
        "fails when a right answer lowers the prediction for that same question by more than "
        f"{provenance['threshold']:g}. The mean drop, md, is the average fall after a right answer, over all the "
        "questions whose prediction falls. A model that never changes its mind would pass both, so read them beside "
        "AUC and update size, which is how far a right answer moves its own question's prediction."
    )
    if any(audit.provenance["alpha"] for audit in audits.values()):
        yield "Alpha is the strength of the penalty with which a network is trained against update failures."
    if provenance["history_rows"]:
        yield HISTORY.format(provenance["history_rows"])
    for name, audit in audits.items():
        if not audit.is_held_out:
            yield f"{name} {TOO_GOOD}"
        if unknown_rows := audit.provenance["unknown_rows"]:
            unit = audit.provenance["unit"]
            yield f"{name} does not know the {unit} in {counted(unknown_rows, 'row')}. Those test no update."
