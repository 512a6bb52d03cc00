"""The time of each answer, in seconds. It is optional, so a column that nobody named is never a reason to refuse."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knowtrace.datasets.errors import DataError
from knowtrace.datasets.log import CLOCK
from knowtrace.datasets.reading.cells import Place
from knowtrace.datasets.reading.layouts import plain
from knowtrace.datasets.reading.options import Formats
from knowtrace.datasets.reading.time_columns import DIGIT_DATES, TICKS_PER_SECOND, names_a_time
from knowtrace.datasets.reading.time_order import Codes, Times, read_times


class Clock(NamedTuple):
    """Each row's seconds, with NaN for a blank, or None where the log has no times; and notes on reading them."""

    seconds: NDArray[np.float64] | None = None
    notes: tuple[str, ...] = ()


def read_clock(column: "pd.Series[Any]", is_named: bool, student: Codes, formats: Formats, place: Place) -> Clock:
    """From a column other than the one that orders the answers."""
    try:
        times = read_times(column, student, formats, place)
    except DataError:
        if is_named:
            raise
        return Clock(notes=(f"Column {column.name!r} could not be read as times. clock= (--clock) says why.",))
    if is_named and times.doubt:
        raise DataError(times.doubt)
    return clock_of(times, counts_seconds=is_named or plain(times.name) == CLOCK)


def clock_of(times: Times, counts_seconds: bool = False) -> Clock:
    """Dates are times, and so are some numbers under a header that says so. `counts_seconds` vouches for any."""
    if times.doubt:
        return Clock(notes=(f"The gaps between answers are not known. {times.doubt}",))
    is_time = times.ticks_per_second or counts_seconds or names_a_time(times.name)
    if not is_time or times.is_blank.all():
        return Clock()
    numbers = times.values.astype(float)
    numbers[times.is_blank] = np.nan
    if times.ticks_per_second:
        return Clock(numbers / times.ticks_per_second)
    if plain(times.name) == CLOCK:
        return Clock(numbers)

    earliest = np.nanmin(numbers)
    latest = np.nanmax(numbers)
    for (lowest, highest), ticks in TICKS_PER_SECOND.items():
        if lowest <= earliest and latest <= highest:
            return Clock(numbers / ticks)
    for (lowest, highest), form in DIGIT_DATES.items():
        if lowest <= earliest and latest <= highest:
            dates = pd.to_datetime(pd.Series(numbers).map("{:.0f}".format), format=form, errors="coerce")
            return Clock(np.asarray((dates - pd.Timestamp(0)).dt.total_seconds(), np.float64))
    if counts_seconds or (plain(times.name) == "timestamp" and not _only_counts(numbers, latest - earliest)):
        return Clock(numbers, (f"Column {times.name!r} is taken to count seconds. clock='' (--clock '') ignores it.",))
    return Clock()


def _only_counts(numbers: NDArray[np.float64], span: float) -> bool:
    """Positions fill most of their range, and times leave most of theirs empty."""
    return span < 2 * len(numbers) and span < 2 * len(pd.unique(numbers))
