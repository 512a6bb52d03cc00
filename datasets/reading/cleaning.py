"""The rules for dropped rows, responses and duplicates."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knowtrace.datasets.errors import DataError
from knowtrace.datasets.labels import LABELS, MISSING, SPREADSHEET_ERRORS, as_labels, lookalikes, without
from knowtrace.datasets.log import CLOCK, SAME_PROBLEM, codes, describe_counts
from knowtrace.datasets.ordering import first_equal
from knowtrace.datasets.reading import time_order
from knowtrace.datasets.reading.cells import NO_ANSWER, Place, Scores, as_answers
from knowtrace.datasets.reading.clock import Clock, clock_of, read_clock
from knowtrace.datasets.reading.columns import SIDE_ROLES
from knowtrace.datasets.reading.layouts import PADDING, plain
from knowtrace.datasets.reading.options import Options
from knowtrace.datasets.reading.skill_lists import Notation, skills_of_tags, with_row_per_skill
from knowtrace.datasets.reading.tables import Table

#: The name of the skill, in a log that has only one and no column for it.
ONLY_SKILL = "all"

#: Columns that say whether a row is an answer at all: the value that tells, whether it keeps the row, and the reason.
_FILTERS = {
    "mask": (1, True, PADDING),
    "original": (0, False, "scaffolding"),
    "turn": (1, True, "not a step's first attempt"),
}
_UNLISTED = ("skill name", *SIDE_ROLES)


class Cleaned(NamedTuple):
    """A row per response and skill, in time order and indexed by position in the table; and how they were read."""

    rows: pd.DataFrame
    dropped: dict[str, int]
    columns: dict[str, str]
    notes: list[str]
    warnings: list[str]


class _Sieve:
    """A table's remaining rows, indexed by position in it. A dropped row counts under its first reason."""

    def __init__(self, rows: pd.DataFrame, place: Place, dropped: dict[str, int]) -> None:
        self.rows = rows
        self.dropped = dropped
        self._place = place

    def drop(self, reason: str, is_unusable: NDArray[np.bool_]) -> None:
        if count := int(np.count_nonzero(is_unusable)):
            self.dropped[reason] = self.dropped.get(reason, 0) + count
            self.rows = self.rows[~is_unusable]

    def remaining(self, column: "pd.Series[Any]") -> "pd.Series[Any]":
        return column if len(column) == len(self.rows) else column.iloc[self.rows.index]

    def place(self, position: int) -> str:
        return self._place(int(self.rows.index[position]))

    def require_rows(self) -> None:
        if self.rows.empty:
            reasons = f"Rows left out: {describe_counts(self.dropped)}." if self.dropped else "It has no rows."
            raise DataError(f"The log has no answers to use. {reasons}")


def clean(table: Table, options: Options, place: Place, numbered_place: Place) -> Cleaned:
    """Messages use `place` for a row. Notes are saved with results, so they use one that can name no student."""
    columns = {role: str(column.name) for role, column in table.roles.items() if role not in _UNLISTED}
    if options.scaffolding:
        columns.pop("original", None)
    ids, notes = _ids(table)
    sieve = _Sieve(ids, place, {"empty row": table.n_empty} if table.n_empty else {})
    _drop_other_rows(sieve, table, columns)

    sieve.drop("blank student", codes(sieve.rows, "student") < 0)
    skill_lists, list_notes = skills_of_tags(ids["skill"].cat.categories, _notation(table, options))
    sieve.drop("blank skill", codes(sieve.rows, "skill") < 0)
    if skill_lists is not None:
        sieve.drop("blank skill", np.array([not skills for skills in skill_lists])[codes(sieve.rows, "skill")])
    notes += list_notes + _read_answers(sieve, table, options)
    sieve.require_rows()
    order = _read_order(sieve, table, options)
    clock = _read_clock(sieve, table, options, order)
    notes += clock.notes
    if clock.seconds is not None:
        sieve.rows[CLOCK] = clock.seconds
        if CLOCK in table.roles:
            columns[CLOCK] = str(table.roles[CLOCK].name)
    if order is not None:
        columns["order"] = order.name
        sieve.rows["order"] = order.values
        sieve.drop("blank order", order.is_blank)
    _read_steps(sieve, table, options)
    if "response" in table.roles:
        sieve.drop("blank response", codes(sieve.rows, "response") < 0)
    sieve.require_rows()
    notes += _notes_on_lookalikes(sieve.rows, numbered_place)

    rows = sieve.rows
    rows["response"] = first_row = _first_row_of_response(sieve, table)
    shares_responses = (first_row[1:] <= first_row[:-1]).any()
    rows, warnings = time_order.in_time_order(rows)
    if skill_lists is not None:
        rows = with_row_per_skill(rows, skill_lists)
    if shares_responses:
        rows = rows[first_equal(*_keys(rows, "response", "skill")) == np.arange(len(rows))]
        if n_duplicates := len(sieve.rows) - count_input_rows(rows):
            sieve.dropped["duplicate"] = n_duplicates
    if shares_responses or len(rows) != len(sieve.rows) or not rows.index.is_monotonic_increasing:
        rows["response"] = renumbered(rows["response"].to_numpy())
    return Cleaned(rows, sieve.dropped, columns, notes, warnings)


def count_input_rows(rows: pd.DataFrame) -> int:
    """How many of the table's rows these came from. A row with several skills became several."""
    return int(np.count_nonzero(np.bincount(rows.index)))


def renumbered(response: NDArray[np.intp]) -> NDArray[np.intp]:
    """From 0, in order of appearance."""
    first = first_equal(response)
    return np.asarray((np.cumsum(first == np.arange(len(first))) - 1)[first])


def _ids(table: Table) -> tuple[pd.DataFrame, list[str]]:
    """The columns of ids, with missing values blank. `NA` may be somebody's initials, so it stays a student."""
    ids = {}
    notes = []
    for role in (*LABELS, "response"):
        if role in table.roles:
            labels = as_labels(table.roles[role], shown=role in LABELS)
            ids[role] = without(labels, SPREADSHEET_ERRORS if role == "student" else MISSING)
            if ids[role] is not labels and (n_errors := labels.isin(list(SPREADSHEET_ERRORS)).sum()):
                notes.append(f"Spreadsheet errors such as #N/A, which count as a blank {role}: {n_errors:,}.")
    if (ids["student"].categories == "NA").any():
        notes.append("A student is called NA. If that marks rows without a student, remove them.")
    if "skill" not in ids:
        ids["skill"] = pd.Categorical.from_codes(np.zeros(table.n_rows, np.int8), pd.Index([ONLY_SKILL]))
    elif no_skill := table.columns.layout.no_skill:
        skills = ids["skill"].categories
        ids["skill"] = without(ids["skill"], skills[skills.str.lower().isin(no_skill)])
    return pd.DataFrame({role: ids[role] for role in (*LABELS, "response") if role in ids}), notes


def _notation(table: Table, options: Options) -> Notation:
    layout = table.columns.layout
    header = plain(table.roles["skill"].name) if "skill" in table.roles else ""
    decimal_commas = options.formats.decimal == "," if options.formats.decimal else table.decimal_commas
    if options.skill_separator is not None:
        return Notation(options.skill_separator, False, decimal_commas)
    # Where pyKT has no concepts, its questions stand in for them, and each is one skill.
    separator = "" if header == "questions" else layout.skill_separator
    return Notation(separator, header == layout.collapsed_skills, decimal_commas)


def _drop_other_rows(sieve: _Sieve, table: Table, roles: Collection[str]) -> None:
    """Drop the rows that were never meant as answers."""
    student = table.roles["student"]
    answers = table.roles["correct"]
    if (codes(sieve.rows, "student") < 0).any():
        has_no_id = np.all([codes(sieve.rows, role) < 0 for role in LABELS if role in table.roles], axis=0)
        sieve.drop("empty row", has_no_id & (as_labels(answers).codes < 0))
    if (sieve.rows["student"].cat.categories == student.name).any():
        has_header_as_answer = as_labels(sieve.remaining(answers)) == answers.name
        sieve.drop("repeated header", (sieve.rows["student"] == student.name).to_numpy() & has_header_as_answer)
    for word, reason in table.columns.layout.not_answers.items():
        scores = Scores.of(sieve.remaining(answers))
        sieve.drop(reason, scores.by_row(np.asarray(scores.words == word)))
    for role, (value, keeps, reason) in _FILTERS.items():
        if role in roles:
            flags = Scores.of(sieve.remaining(table.roles[role]))
            if not flags.is_blank.all():
                sieve.drop(reason, flags.rows_equal(value) != keeps)
    if "repeat" in roles and "response" not in roles:
        repeats = Scores.of(sieve.remaining(table.roles["repeat"])).rows_equal(1)
        sieve.rows["response"] = pd.Categorical(np.cumsum(~repeats))


def _read_answers(sieve: _Sieve, table: Table, options: Options) -> list[str]:
    column = sieve.remaining(table.roles["correct"])
    layout = table.columns.layout
    pass_mark = layout.pass_mark if options.pass_mark is None else options.pass_mark
    if column.dtype in (np.int8, np.int32, np.int64, bool) and pass_mark is None and column.between(0, 1).all():
        sieve.rows["correct"] = column.to_numpy(np.int8)
        return []
    answers, n_partial = as_answers(Scores.of(column, layout.verdicts), pass_mark, column.name, sieve.place)
    sieve.rows["correct"] = answers
    sieve.drop("blank answer", answers == NO_ANSWER)
    if not n_partial:
        return []
    return [f"Answers with partial credit, which count as right from {pass_mark or 0:g} (pass_mark=): {n_partial:,}."]


def _read_order(sieve: _Sieve, table: Table, options: Options) -> time_order.Times | None:
    """None where only the file's order is known."""
    student = codes(sieve.rows, "student")
    times: time_order.Times | None
    if "order" in table.roles:
        times = time_order.read_times(sieve.remaining(table.roles["order"]), student, options.formats, sieve.place)
    else:
        clocks = {header: sieve.remaining(column) for header, column in table.clocks.items()}
        times = time_order.choose_clock(clocks, student, options.formats, sieve.place)
    if times is None:
        counters = {header: sieve.remaining(column) for header, column in table.counters.items()}
        time_order.refuse_other_order(counters, student, codes(sieve.rows, "skill"))
    return times


def _read_clock(sieve: _Sieve, table: Table, options: Options, order: time_order.Times | None) -> Clock:
    if CLOCK in table.roles:
        column = sieve.remaining(table.roles[CLOCK])
        return read_clock(column, CLOCK in options.named, codes(sieve.rows, "student"), options.formats, sieve.place)
    if order is None or CLOCK in options.named:
        return Clock()
    return clock_of(order)


def _read_steps(sieve: _Sieve, table: Table, options: Options) -> None:
    """Give the rows their `problem`, and mark those that the input itself calls a further step of one."""
    if "problem" in table.roles:
        sieve.rows["problem"] = without(as_labels(sieve.remaining(table.roles["problem"])), MISSING).codes
    if "same problem" in table.roles:
        sieve.rows[SAME_PROBLEM] = Scores.of(sieve.remaining(table.roles["same problem"])).rows_equal(1)
    elif options.scaffolding and "original" in table.roles and "template" in table.roles:
        sieve.rows[SAME_PROBLEM] = Scores.of(sieve.remaining(table.roles["original"])).rows_equal(0)


def _notes_on_lookalikes(rows: pd.DataFrame, place: Place) -> list[str]:
    notes = []
    for role in ("student", "skill"):
        rows_of_each = [rows.index[codes(rows, role) == code] for code in lookalikes(rows[role].cat.categories)]
        if rows_of_each and all(map(len, rows_of_each)):
            where = " and ".join(place(int(positions[0])) for positions in rows_of_each)
            notes.append(f"Some {role}s are spelt nearly alike, and count as different, as in {where}.")
    return notes


def _first_row_of_response(sieve: _Sieve, table: Table) -> NDArray[np.intp]:
    """For each row, the first of the same response. Rows are one response only where the input says so."""
    rows = sieve.rows
    if "response" in rows:
        first_row = first_equal(*_keys(rows, "student", "response"))
    elif table.columns.order_is_id and "item" in rows:
        first_row = first_equal(*_keys(rows, "student", "order", "item"))
    else:
        if table.columns.order_is_id:
            _refuse_repeated_order(sieve, str(table.roles["order"].name))
        return np.arange(len(rows))
    if (conflict := _first_conflict(rows, first_row)) is not None:
        raise DataError(
            f"One response is both right and wrong: {sieve.place(first_row[conflict])} and {sieve.place(conflict)} "
            "name the same answer. Remove one of them, or give each its own id."
        )
    return first_row


def _first_conflict(rows: pd.DataFrame, first_row: NDArray[np.intp]) -> int | None:
    correct = rows["correct"].to_numpy()
    differs = correct != correct.take(first_row)
    return int(differs.argmax()) if differs.any() else None


def _refuse_repeated_order(sieve: _Sieve, name: str) -> None:
    rows = sieve.rows
    repeats = first_equal(*_keys(rows, "student", "order", "skill")) != np.arange(len(rows))
    if not repeats.any():
        return
    problem = f"The student, skill and {name} of {sieve.place(int(repeats.argmax()))} repeat an earlier row's"
    if _first_conflict(rows, first_equal(*_keys(rows, "student", "order"))) is not None:
        raise DataError(
            f"{problem}, and some such rows differ in their answer. Give order={name!r} (--order) to keep them all."
        )
    raise DataError(
        f"{problem}, and no problem column says whether they are one answer. Give response={name!r} (--response) to "
        f"drop such rows as duplicates, or order={name!r} (--order) to keep them all."
    )


def _keys(rows: pd.DataFrame, *names: str) -> list[NDArray[Any]]:
    return [codes(rows, name) if rows[name].dtype == "category" else rows[name].to_numpy() for name in names]
