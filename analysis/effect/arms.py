"""The arms of an experiment, as a column of a log gives them, and whether they can be compared."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from knowtrace.datasets.errors import DataError, require_known
from knowtrace.datasets.labels import MISSING, as_label, as_labels, without
from knowtrace.datasets.log import Log
from knowtrace.models.runtime.compilation import Ints

MOST_ARMS = 20
FEWEST_STUDENTS = 5


class Arms(NamedTuple):
    """`Arms.of` makes them.

    Attributes:
        log: The rows that have an arm.
        names: The control's comes first.
        of_row: Each row's position in `names`.
        students, skill_students: The numbers of students, by arm, and by skill and arm.
    """

    log: Log
    names: list[str]
    of_row: Ints
    students: Ints
    skill_students: Ints

    @classmethod
    def of(cls, log: Log, column: str, control: object) -> "Arms":
        if column == "correct":
            raise DataError("The arms cannot be the answers themselves. Name the column of conditions.")
        if not log.has(column):
            raise DataError(f"The log has no column {column!r} of arms. Read it with extra=[{column!r}].")
        labels = without(as_labels(log.column(column)), MISSING)
        has_arm = labels.codes >= 0
        used = log.keep(has_arm, "blank arm")
        names = _control_first(labels.categories.tolist(), column, control)
        of_row = labels[has_arm].set_categories(names).codes.astype(np.int64)

        rows = pd.DataFrame({"student": used.codes("student"), "skill": used.codes("skill"), "arm": of_row})
        students = rows.groupby("arm")["student"].nunique()
        skill_students = rows.groupby(["skill", "arm"])["student"].nunique().unstack(fill_value=0)
        arms = cls(used, names, of_row, np.asarray(students, np.int64), skill_students.to_numpy())
        arms._require_comparable()
        return arms

    def _require_comparable(self) -> None:
        meets_control = self.skill_students[:, 0] @ self.skill_students > 0
        for name, n_students, has_common_skill in zip(self.names, self.students, meets_control, strict=True):
            if n_students < FEWEST_STUDENTS:
                raise DataError(
                    f"Each arm needs {FEWEST_STUDENTS} students, and {name!r} has {n_students}. "
                    "Leave that arm out, or join it to another."
                )
            if not has_common_skill:
                raise DataError(f"The arm {name!r} has no skill in common with {self.names[0]!r}, to compare it by.")


def _control_first(names: list[str], column: str, control: object) -> list[str]:
    if not 2 <= len(names) <= MOST_ARMS:
        raise DataError(f"A comparison takes 2 to {MOST_ARMS} arms, and column {column!r} has {len(names):,}.")
    first = names[0] if control is None else as_label(control)
    require_known("arm", first, names)
    return [first, *(name for name in names if name != first)]
