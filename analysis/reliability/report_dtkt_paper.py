"""The report's section that repeats Table 2 and Figures 4 to 6 of Ha et al.'s DTKT paper."""

from collections.abc import Mapping

import pandas as pd
import xarray as xr

from knowtrace.analysis.reliability import plots
from knowtrace.analysis.reliability.audit_design import MOST_PROBED
from knowtrace.analysis.reliability.audit_result import Audit
from knowtrace.analysis.reliability.report_tables import columns_of, metrics_across, metrics_table, stacked_table
from knowtrace.analysis.report.blocks import (
    VALUES,
    Block,
    Heading,
    Picture,
    Section,
    Table,
    number,
    plain,
    rho,
    rows_of,
)

_TABLE_2 = ("update_failure_ratio", "update_failure_mean", "update_failure_max", "md")

#: The dp matrices show at most so many questions, and so many models.
_MOST_DRAWN = 30
_MOST_MATRICES = 4


def dtkt_paper_section(audits: Mapping[str, Audit]) -> Section:
    blocks = [
        *_table_2(audits),
        _dp_matrices(audits),
        *_concept_mismatch(audits),
        *_rare_questions(audits),
        *_adding_and_erasing(audits),
    ]
    return Section("The analyses of Ha et al.'s DTKT paper, on this log", blocks, place=72)


def _table_2(audits: Mapping[str, Audit]) -> list[Block]:
    tables = {name: audit.table for name, audit in audits.items()}
    initial = columns_of(*_TABLE_2)
    reached = columns_of(*_TABLE_2, state="reached") | columns_of("auc")
    return [
        "Each network here is one run of training, and runs differ by chance. So a network at alpha 0, which has no "
        "penalty, need not fail as often as another plain network in this report.",
        metrics_table("dtkt-table-2", "Table 2 and Figure 5B, for a new student.", tables, initial),
        metrics_table("dtkt-table-2-reached", "The same at reached states, with AUC.", tables, reached),
    ]


def _dp_matrices(audits: Mapping[str, Audit]) -> Picture:
    names = list(audits)[:_MOST_MATRICES]
    matrices = {name: _dp_of_frequent_questions(audits[name]) for name in names}
    first = audits[names[0]]
    caption = "How a new student's right answer to one question changes the prediction for each question"
    if len(first.dp) > _MOST_DRAWN:
        caption += f", for the {_MOST_DRAWN} most frequent questions"
    if len(first.dp) < len(first.questions):
        caption += f" of a sample of {MOST_PROBED:,}"
    return Picture("dtkt-dp", f"{caption}. Red is a drop, and on the diagonal a failure.", plots.dp_matrices(matrices))


def _dp_of_frequent_questions(audit: Audit) -> xr.DataArray:
    n_answers = audit.questions["answers"][audit.dp.get_index("asked")]
    frequent = n_answers.index[n_answers.rank(ascending=False, method="first") <= _MOST_DRAWN].to_numpy()
    return audit.dp.sel(answered=frequent, asked=frequent)


def _concept_mismatch(audits: Mapping[str, Audit]) -> list[Block]:
    """Figure 4 is of the first network. It is at reached states if no question fails for a new student."""
    networks = {name: audit for name, audit in audits.items() if "concepts" in audit.groups}
    if not networks:
        return []
    mapped_network = next(iter(networks))
    concept_map = networks[mapped_network].concept_map()
    if concept_map.empty:
        return []
    if plots.fails_initially(concept_map).any():
        state = "initial"
        where = "the initial state"
    else:
        state = "reached"
        where = "the reached states"
    titles = {"update_failure_ratio": "with update failures", "fall": "with the fall in the own prediction"}
    return [
        Heading("Does concept mismatch explain failure?"),
        Picture(
            "dtkt-figure-4",
            f"Figure 4, for {mapped_network}, at {where}. Mismatch is how far a question's concept weights are from "
            "those of the questions that follow it, from 0 to 1.",
            plots.concept_map(concept_map, state),
        ),
        stacked_table(
            "dtkt-mismatch",
            "Rank correlations of mismatch over all questions. The paper's account makes them positive.",
            {name: audit.mismatch.rename(index=titles) for name, audit in networks.items()},
            rho,
        ),
    ]


def _rare_questions(audits: Mapping[str, Audit]) -> list[Block]:
    """Figure 5A. Its caption gives the first model's number of questions, and their shares."""
    tables = {name: audit.frequency for name, audit in audits.items() if not audit.frequency.empty}
    if not tables:
        return []
    table = pd.concat(tables, names=["model"])
    per_side = audits[next(iter(tables))].groups["frequency"].attrs["count"]
    sides = {side: rows_of(table, questions=side) for side in ("most frequent", "least frequent")}
    shares = " and ".join(number(".2%")(rows["share"].iloc[0]) for rows in sides.values())
    caption = (
        f"Figure 5A: the {per_side} most and least frequent questions that have an AUC. "
        f"They have {shares} of the answers."
    )
    return [
        Heading("Are rare questions forgotten?"),
        Picture("dtkt-figure-5", caption, plots.by_model({"mean AUC": sides}, mark_zero=False)),
        stacked_table("dtkt-figure-5", f"{VALUES}.", tables, plain),
    ]


def _adding_and_erasing(audits: Mapping[str, Audit]) -> list[Block]:
    """Figure 6."""
    table = pd.concat({name: audit.writes for name, audit in audits.items()}, names=["model"])
    return [
        Heading("Do adding and erasing mean learning and forgetting?"),
        Table(
            "dtkt-figure-6a",
            "Figure 6A: a new student's metrics, with each part of the update alone. The last column is the share of "
            "questions after which every other prediction drops.",
            table,
            metrics_across(table, "update_failure_ratio", "md", "all_drop_ratio"),
        ),
        Picture(
            "dtkt-figure-6",
            "Figures 6B and 6C: a student who answers every question rightly, once.",
            plots.mastery({name: audit.mastery for name, audit in audits.items()}),
        ),
    ]
