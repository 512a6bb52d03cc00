"""Splits of a log. They are always between students, since one student's answers are not independent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from knowtrace.datasets.errors import DataError, listing, require_count
from knowtrace.datasets.labels import as_labels
from knowtrace.datasets.log import Log


def hold_out(log: Log, share: float, seed: int) -> tuple[Log, Log]:
    """The log without, and with only, a random share of its students. Neither part is empty."""
    students = np.random.default_rng(seed).permutation(np.array(log.students, dtype=object))
    if len(students) < 2:
        raise DataError("Holding students out takes two or more, and this log has one. Pass validation=0.")
    count = min(max(1, round(share * len(students))), len(students) - 1)
    return log.select(students=students[count:]), log.select(students=students[:count])


def assign_folds(log: Log, folds: "int | Mapping[str, Any] | pd.Series[Any] | pd.DataFrame", seed: int) -> pd.DataFrame:
    """Columns `student` and `fold`, in the log's order of students. Folds are numbered from 1.

    A number of folds deals the students out at random. Otherwise `folds` gives each student's fold.
    """
    students = pd.Index(log.students, name="student")
    if isinstance(folds, pd.DataFrame):
        if not {"student", "fold"} <= set(folds):
            raise DataError(f"A table of folds has the columns 'student' and 'fold', not {listing(folds)}.")
        folds = folds.set_index("student")["fold"]
    if isinstance(folds, Mapping | pd.Series):
        given = pd.Series(folds)
        given.index = pd.Index(as_labels(given.index.to_series()).astype("str"))
        if given.index.has_duplicates:
            raise DataError(
                f"The folds list these students twice: {listing(given.index[given.index.duplicated()], 5)}."
            )
        numbers = pd.factorize(given.reindex(students), sort=True)[0]
        if (numbers < 0).any():
            raise DataError(f"The folds lack these students: {listing(students[numbers < 0], 5)}.")
        require_count("The number of folds", numbers.max() + 1, least=2)
    else:
        require_count("folds", folds, least=2)
        if folds > len(students):
            raise DataError(f"{folds} folds need as many students, and this log has {len(students)}.")
        numbers = np.random.default_rng(seed).permutation(len(students)) % folds
    return pd.DataFrame({"student": students, "fold": numbers + 1})
