"""Splits of a log. They are always between students, since one student's answers are not independent."""

import numpy as np

from knowtrace.datasets.errors import DataError
from knowtrace.datasets.log import Log


def hold_out(log: Log, share: float, seed: int) -> tuple[Log, Log]:
    """The log without, and with only, a random share of its students. Neither part is empty."""
    students = np.random.default_rng(seed).permutation(np.array(log.students, dtype=object))
    if len(students) < 2:
        raise DataError("Holding students out takes two or more, and this log has one. Pass validation=0.")
    count = min(max(1, round(share * len(students))), len(students) - 1)
    return log.select(students=students[count:]), log.select(students=students[:count])
