"""Columns that may give the order of answers, although their headers are not the usual ones."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from knowtrace.datasets.reading.cells import filled_text
from knowtrace.datasets.reading.dates import look_like_dates
from knowtrace.datasets.reading.layouts import plain

#: Of several columns with dates, these are preferred.
USUAL_CLOCKS = ("time", "date")

#: Dates that are not those of answers.
_OTHER_DATES = re.compile(r"^due|due(date|time|at|on)?$|deadline|birth|^dob$|expir")
_TIME_WORDS = re.compile(r"time|date|stamp|epoch|when|(^|_)ts$|(ed_?|_)(at|on)$", re.IGNORECASE)
_DURATION_WORDS = re.compile(r"response|reaction|elapsed|spent|taken|duration|total", re.IGNORECASE)
_COUNTER = re.compile(
    r"(trial|attempt|opportunity|position|seq|sequence|action|interaction)(number|num|no|index|order)?"
)
_TIME_OF_DAY = r"(?i)[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.,][0-9]+)?)?( ?[ap]m)?"

#: The years 1990 to 2050 as Unix counts them in each unit, and in a spreadsheet's days.
TICKS_PER_SECOND = {
    **{(6.3e8 * ticks, 2.5e9 * ticks): ticks for ticks in (1, 1e3, 1e6, 1e9)},
    (32_874, 54_789): 1 / 86_400,
}
#: The same years as digits, with the form of those.
DIGIT_DATES = {(19_900_101, 20_500_101): "%Y%m%d", (19_900_101e6, 20_500_101e6): "%Y%m%d%H%M%S"}


def clocks(
    free: Sequence[int], headers: Sequence[str], preview: Callable[[], pd.DataFrame]
) -> dict[str, tuple[int, ...]]:
    """Those of the `free` columns whose first cells are dates, by header, each with any column for the time of day."""
    candidates = [position for position in free if not _OTHER_DATES.search(plain(headers[position]))]
    return {
        headers[position].strip(): with_time_of_day(position, headers, preview)
        for position in candidates
        if _holds_dates(preview()[position], headers[position].strip())
    }


def counters(free: Sequence[int], headers: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Those of the `free` columns whose headers suggest that they number a student's answers."""
    return {headers[position].strip(): (position,) for position in free if _COUNTER.fullmatch(plain(headers[position]))}


def with_time_of_day(position: int, headers: Sequence[str], preview: Callable[[], pd.DataFrame]) -> tuple[int, ...]:
    """A column, and where it holds only days, the column that has their times."""
    partners = {"time", "timeofday", plain(headers[position]).replace("date", "time")}
    for other, header in enumerate(headers):
        if other != position and plain(header) in partners:
            days = days_of(filled_text(preview()[position]))
            times = filled_text(preview()[other])
            holds_days = look_like_dates(days).all() and not days.str.contains(":").any()
            if holds_days and len(times) and times.str.fullmatch(_TIME_OF_DAY).all():
                return position, other
    return (position,)


def days_of(text: "pd.Series[str]") -> "pd.Series[str]":
    """Spreadsheets and data frames give a day as its midnight."""
    return text.str.replace(r"[ T]00:00:00$", "", regex=True)


def names_a_time(header: str) -> bool:
    """Whether a header speaks of a moment, and not of a duration."""
    return bool(_TIME_WORDS.search(header) and not _DURATION_WORDS.search(header))


def _holds_dates(column: "pd.Series[Any]", header: str) -> bool:
    text = filled_text(column)
    if text.empty:
        return False
    if look_like_dates(text).mean() > 0.5:
        return True
    if not names_a_time(header):
        return False
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    return any(numbers.between(*limits).all() for limits in (*TICKS_PER_SECOND, *DIGIT_DATES))
