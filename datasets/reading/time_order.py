"""The order of each student's answers: the column that gives it, and the sorting by it."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knowtrace.datasets.errors import DataError, listing
from knowtrace.datasets.labels import EXPONENT, whole_number
from knowtrace.datasets.log import codes
from knowtrace.datasets.ordering import sorted_by
from knowtrace.datasets.reading.cells import Place, as_times
from knowtrace.datasets.reading.layouts import plain
from knowtrace.datasets.reading.options import AmbiguousError, Formats
from knowtrace.datasets.reading.time_columns import USUAL_CLOCKS

Codes = NDArray[np.signedinteger[Any]]

_KEEP_ORDER = "If the rows are in time order already, give order=\"\" (--order '')."
#: A file is newest first if its times never rise within a student, and fall at least so often.
_FEWEST_FALLS = 3
#: In a file that is out of order, so large a share of tied times leaves much of the order unknown.
_MANY_TIES = 0.1


class Times(NamedTuple):
    """A column's name, numbers that sort as its cells do, and which cells are blank.

    Attributes:
        ticks_per_second: 0 unless the cells are dates.
        doubt: Why the gaps between them could be read in two ways, though their order could not.
    """

    name: str
    values: NDArray[Any]
    is_blank: NDArray[np.bool_]
    ticks_per_second: int = 0
    doubt: str = ""


def read_times(column: "pd.Series[Any]", student: Codes, formats: Formats, place: Place) -> Times:
    """A column that can be read in two ways is refused only where they put some student's answers in two orders."""
    try:
        times = Times(str(column.name), *as_times(column, formats, place))
    except AmbiguousError as ambiguity:
        times, other = (read_times(column, student, reading, place) for reading in ambiguity.readings)
        if _disagree(times, other, student) or _n_steps(times, student) != _n_steps(other, student):
            raise
        if _changes(student, times.values, other.values - times.values).any() and times.ticks_per_second:
            times = times._replace(doubt=str(ambiguity))
    if times.values.dtype.kind == "f" and column.dtype == "str":
        for text in column[column.str.fullmatch(EXPONENT)].unique():
            whole_number(text, column.name)
    return times


def choose_clock(
    clocks: Mapping[str, "pd.Series[Any]"], student: Codes, formats: Formats, place: Place
) -> Times | None:
    """Of the columns that hold dates, the one that orders the answers, or None if none does.

    A date that is the same throughout each student, or mostly blank, orders nothing. Where the others agree, the
    finest is taken. Where they do not, a usual header wins, and otherwise the user must choose.
    """
    usable: list[tuple[str, Times]] = []
    for header, column in clocks.items():
        is_usual = plain(header) in USUAL_CLOCKS
        try:
            times = read_times(column, student, formats, place)
        except DataError as error:
            if is_usual or isinstance(error, AmbiguousError):
                raise
            raise DataError(f"{error} {_KEEP_ORDER}") from None
        if is_usual:
            usable.insert(0, (header, times))
        elif times.is_blank.mean() <= 0.5 and _n_steps(times, student):
            usable.append((header, times))
    if not usable:
        return None
    first_header, first = usable[0]
    if plain(first_header) in USUAL_CLOCKS and _n_steps(first, student):
        usable = [(header, times) for header, times in usable if not _disagree(first, times, student)]
    if any(_disagree(one, other, student) for (_, one), (_, other) in combinations(usable, 2)):
        raise DataError(
            f"The columns {listing(header for header, _ in usable)} hold dates, and put the answers in different "
            "orders. Name the one that says when each answer was given with order= (--order)."
        )
    header, finest = max(usable, key=lambda clock: (not clock[1].is_blank.any(), _n_steps(clock[1], student)))
    if finest.is_blank.any() and plain(header) not in USUAL_CLOCKS and not _against_file(finest, student):
        # The file has these dates' order, and using them would only lose the rows that have none.
        return None
    return finest


def refuse_other_order(counters: Mapping[str, "pd.Series[Any]"], student: Codes, skill: Codes) -> None:
    """Refuse a file without times in which some column numbers the answers, and the rows do not follow it."""
    sequence = student.astype(np.int64) * (int(skill.max()) + 1) + skill
    for header, column in counters.items():
        numbers = pd.to_numeric(column.astype("str"), errors="coerce").to_numpy(float)
        times = Times(header, numbers, np.isnan(numbers))
        has_no_ties = _n_steps(times, sequence) == len(numbers) - len(pd.unique(sequence))
        if has_no_ties and _against_file(times, sequence):
            raise DataError(
                f"Column {header!r} seems to number each student's answers, but the rows are in another order. "
                f"If it gives their order in time, give order={header!r} (--order). {_KEEP_ORDER}"
            )


def in_time_order(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The rows as they stand if each student's are in order, or else sorted by student and time; and any warning.

    Tied times keep the file's order, and reverse it where the file has the newest first.
    """
    student = codes(rows, "student")
    response = rows["response"].to_numpy()
    keys = [rows["order"].to_numpy(), response] if "order" in rows else [response]
    if all((key[1:] >= key[:-1]).all() for key in keys):
        return rows, []
    order = sorted_by(student, *keys)
    same_student = np.diff(student[order]) == 0
    moved = same_student & (np.diff(order) < 0)
    if not moved.any():
        return rows, []
    tied = same_student & (np.diff(keys[0][order]) == 0)
    n_ties = np.count_nonzero(tied & (np.diff(response[order]) != 0))
    if "order" not in rows or not n_ties:
        return rows.iloc[order], []
    has_risen = _against_file(Times("", -keys[0], np.zeros(len(rows), dtype=bool)), student)
    if not has_risen and moved.sum() >= _FEWEST_FALLS:
        return rows.iloc[sorted_by(student, keys[0], -response)], []
    n_shuffled = np.count_nonzero(same_student & ~tied & moved)
    if n_ties < _MANY_TIES * len(rows) or n_shuffled < _MANY_TIES * np.count_nonzero(same_student & ~tied):
        return rows.iloc[order], []
    return rows.iloc[order], [
        f"The rows were out of time order, and {n_ties / len(rows):.0%} of them have the same time as the student's "
        "one before. Those keep the file's order, which may not be the order in which they were answered."
    ]


def _changes(group: Codes, by: NDArray[Any], of: NDArray[Any]) -> NDArray[Any]:
    """How `of` changes from row to row within each group, once the rows are sorted `by` something."""
    order = sorted_by(group, by, of)
    return np.asarray(np.diff(of[order])[np.diff(group[order]) == 0])


def _disagree(one: Times, other: Times, group: Codes) -> bool:
    """Whether one puts some row of a group before another, and the other after it."""
    filled = ~one.is_blank & ~other.is_blank
    return bool(filled.any() and (_changes(group[filled], one.values[filled], other.values[filled]) < 0).any())


def _against_file(times: Times, group: Codes) -> bool:
    return _disagree(Times("", np.arange(len(group)), times.is_blank), times, group)


def _n_steps(times: Times, group: Codes) -> int:
    """How often the time moves on within a group. The finer a clock, the more steps it has."""
    filled = ~times.is_blank
    values = times.values[filled]
    return int(np.count_nonzero(_changes(group[filled], values, values))) if filled.any() else 0
