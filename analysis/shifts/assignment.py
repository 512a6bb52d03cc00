"""How the tutor assigned repeats: how often against chance, and after what."""

import numpy as np
import pandas as pd
import xarray as xr

from knowtrace.analysis.bootstrap import RESAMPLES, ends, resample_students
from knowtrace.analysis.shifts.history import BREAK, COMPARED
from knowtrace.inference.labelling import labels
from knowtrace.models.runtime.compilation import Bools, Floats, Ints

#: For each thing that assignment may depend on, its groups of attempts.
GROUPS = {
    "last answer": ("right", "wrong"),
    "ability": ("lowest third", "middle third", "highest third"),
    "gap": ("no break", "break"),
}


def assignment(history: pd.DataFrame, seed: int) -> xr.Dataset:
    """By row: the `attempts`, the share of them that were `repeated`, that by `chance`, and the `excess` of the first.

    Chance is a draw from the skill's templates, at their frequencies in the log. The excess has a 95% interval from
    resampling students. A row called `difference` has that of a kind's last group, minus its first group's.
    """
    known = history[history["template"] >= 0]
    of_template = known.groupby(["skill", "template"])["correct"].transform("size")
    frequency = of_template / known.groupby("skill")["correct"].transform("size")
    later = history.assign(repeated=history["condition"] == "same", chance=frequency.reindex(history.index).shift())
    later = later[later["condition"].isin(COMPARED)]

    members = _members(later)
    student = pd.factorize(later["student"], sort=True)[0]
    excess = (later["repeated"] - later["chance"]).to_numpy()
    attempts_by_student = np.array([np.bincount(student, is_member) for is_member in members.values()])
    excess_by_student = np.array([np.bincount(student, excess * is_member) for is_member in members.values()])

    def mean_excess(times_drawn: Ints) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.asarray((excess_by_student @ times_drawn) / (attempts_by_student @ times_drawn)).T

    resampled = dict(zip(members, resample_students(mean_excess, student.max() + 1, RESAMPLES, seed).T, strict=True))
    rows = {}
    for (by, group), is_member in members.items():
        repeated, chance = later.loc[is_member, ["repeated", "chance"]].mean()
        rows[by, group] = (is_member.sum(), repeated, chance, repeated - chance, *ends(resampled[by, group]))
        if by in GROUPS and group == GROUPS[by][-1]:
            first = (by, GROUPS[by][0])
            difference = repeated - chance - rows[first][3]
            interval = ends(resampled[by, group] - resampled[first])
            rows[by, "difference"] = (np.nan, np.nan, np.nan, difference, *interval)
    table = pd.DataFrame(list(rows.values()), columns=["attempts", "repeated", "chance", "excess", "lower", "upper"])
    by_column, group_column = map(labels, zip(*rows, strict=True))
    return table.rename_axis("row").to_xarray().assign(by=("row", by_column), group=("row", group_column))


def _members(later: pd.DataFrame) -> dict[tuple[str, str], Bools]:
    """The attempts in each group. A kind is left out unless the log has both its first and its last group."""
    score = later["score_elsewhere"]
    lower, upper = score.quantile([1 / 3, 2 / 3])
    splits = {
        "last answer": [later["last_answer"] > 0, later["last_answer"] < 0],
        "ability": [score < lower, score.between(lower, upper), score > upper],
        "gap": [later["gap"] <= BREAK, later["gap"] > BREAK],
    }
    members = {("all", "all"): np.ones(len(later), dtype=bool)}
    for by, sides in splits.items():
        if sides[0].any() and sides[-1].any():
            members |= {(by, group): side.to_numpy() for group, side in zip(GROUPS[by], sides, strict=True)}
    return members
