"""The Log: validated answers, in time order within each student."""

import hashlib
import html
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knowtrace.datasets.errors import DataError, listing
from knowtrace.datasets.labels import as_labels, without_unused
from knowtrace.datasets.ordering import sorted_by
from knowtrace.datasets.values import Formats

LABELS = ("student", "skill", "template", "item")


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Students' answers, as `read_log` or `simulate` made them.

    Attributes:
        frame: A row per (response, skill), with each student's rows in time order. Its columns are
            `student`, `skill`, `correct`, `response` (shared by the rows of one answer) and `attempt`
            (from 1, within student and skill), with `item`, `template` and `same_template` where the
            input has them, and any `extra` ones. Its index is that of the input row.
        source: Where the answers came from, in words.
        columns: The input column that was read for each role.
        dropped: How many input rows were left out, by reason.
        layout, notes: The kind of input that it was taken for, and the choices made in reading it.
        formats: How dates and numbers are written in the extra columns.
    """

    frame: pd.DataFrame
    source: str
    columns: Mapping[str, str] = field(default_factory=dict)
    dropped: Mapping[str, int] = field(default_factory=dict)
    layout: str = ""
    notes: tuple[str, ...] = ()
    formats: Formats = field(default_factory=Formats)

    @property
    def skills(self) -> list[str]:
        return self.frame["skill"].cat.categories.tolist()

    @property
    def students(self) -> list[str]:
        return self.frame["student"].cat.categories.tolist()

    @property
    def has_templates(self) -> bool:
        return "template" in self.frame

    @property
    def counts(self) -> dict[str, int]:
        """The numbers of rows, responses, students, skills, templates and items."""
        distinct = {f"{name}s": len(self.frame[name].cat.categories) for name in LABELS if name in self.frame}
        responses = len(self.frame if self.one_row_each else self.first_rows())
        return {"rows": len(self.frame), "responses": responses, **distinct}

    @cached_property
    def sequence_order(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Row positions by skill, student and time, and the bounds of each (skill, student) run in them."""
        student, skill = codes(self.frame, "student"), codes(self.frame, "skill")
        order = sorted_by(skill, student)
        student, skill = student.take(order), skill.take(order)
        changes = np.flatnonzero((student[1:] != student[:-1]) | (skill[1:] != skill[:-1])) + 1
        return order, np.concatenate([[0], changes, [len(order)]])

    @cached_property
    def one_row_each(self) -> bool:
        """Whether every row starts a new response, so that none has several skills."""
        response = self.frame["response"].to_numpy()
        return bool((response[1:] > response[:-1]).all())

    def first_rows(self) -> NDArray[np.intp]:
        """The position of each response's first row."""
        if self.one_row_each:
            return np.arange(len(self.frame))
        response = self.frame["response"].to_numpy()
        first = np.full(response.max() + 1, -1)
        first[response[::-1]] = np.arange(len(response))[::-1]
        return np.extract(first >= 0, first)

    def by_response(self, columns: list[str]) -> pd.DataFrame:
        """Some columns of each response's first row."""
        return self.frame[columns] if self.one_row_each else self.frame[columns].iloc[self.first_rows()]

    def response_means(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each row, the mean over its response's rows, leaving out NaN."""
        if self.one_row_each:
            return values
        response, known = self.frame["response"].to_numpy(), ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return np.asarray(
                (np.bincount(response, np.where(known, values, 0)) / np.bincount(response, known))[response]
            )

    def same_template(self, needed_by: str) -> NDArray[np.bool_]:
        """Whether each row's template repeats. A log without templates is refused, in the name of `needed_by`."""
        if not self.has_templates:
            raise DataError(
                f"{needed_by} needs templates, and this log has none. Name their column with template= (--template)."
            )
        return self.frame["same_template"].to_numpy()

    def digest(self) -> str:
        """A SHA-256 of the cleaned answers, whatever the input's row order and file format."""
        order, _ = self.sequence_order
        digest = hashlib.sha256(self.frame["correct"].to_numpy(np.int8).take(order).data)
        for name in LABELS:
            if name in self.frame:
                digest.update(json.dumps([name, *self.frame[name].cat.categories.tolist()]).encode())
                digest.update(codes(self.frame, name).take(order).data)
        return digest.hexdigest()

    def record(self) -> dict[str, Any]:
        """What results keep of the log. It has no student ids and no answers."""
        described = {"source": self.source, "sha256": self.digest(), "counts": self.counts}
        return {**described, "dropped": dict(self.dropped), "columns": dict(self.columns), "notes": list(self.notes)}

    def select(self, *, students: Iterable[str] | None = None, skills: Iterable[str] | None = None) -> "Log":
        """Keep the named students and skills. Names match exactly, and the other rows are counted."""
        keep = np.ones(len(self.frame), dtype=bool)
        for column, names in {"student": students, "skill": skills}.items():
            if names is not None:
                wanted = as_labels(pd.Series([names] if isinstance(names, str) else list(names))).categories
                missing = wanted.difference(self.frame[column].cat.categories)
                if len(missing):
                    raise DataError(f"The log has no {column} {listing(missing, 10)}. See log.{column}s.")
                keep &= self.frame[column].isin(wanted).to_numpy()
        return self.keep(keep, "not selected")

    def keep(self, rows: NDArray[np.bool_], reason: str) -> "Log":
        """Only these rows, with the others counted under `reason`."""
        if not rows.any():
            raise DataError(f"No answers are left, since all are {reason}.")
        if rows.all():
            return self
        dropped = {**self.dropped, reason: self.dropped.get(reason, 0) + int((~rows).sum())}
        return completed(replace(self, frame=self.frame[rows], dropped=dropped))

    def __repr__(self) -> str:
        lines = [f"Log from {self.source}", "  " + describe_counts(self.counts)]
        if self.columns:
            unordered = "; no order column, so the rows' order is time" * ("order" not in self.columns)
            columns = ", ".join(f"{role}={name}" for role, name in self.columns.items())
            lines += [f"  layout: {self.layout}", f"  columns: {columns}{unordered}"]
        if self.dropped:
            lines.append("  rows left out: " + describe_counts(self.dropped))
        return "\n".join([*lines, *(f"  {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>" + self.frame.to_html(max_rows=10)


def require_log(log: object) -> None:
    if not isinstance(log, Log):
        raise DataError(f"Expected a Log, not a {type(log).__name__}. Make one with knowtrace.read_log.")


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def codes(frame: pd.DataFrame, column: str) -> NDArray[np.signedinteger[Any]]:
    """Each row's position among a label column's categories, or -1 for a blank."""
    return np.asarray(cast("pd.Categorical[str]", frame[column].array).codes)


def completed(log: Log) -> Log:
    """Give time-ordered rows their `attempt` and `same_template`, and drop labels that no row uses."""
    frame = log.frame.drop(columns="same_template", errors="ignore")
    for name in LABELS:
        if name in frame:
            frame[name] = without_unused(cast("pd.Categorical[str]", frame[name].array))
            if frame[name].cat.categories.empty:
                del frame[name]
    log = replace(log, frame=frame)
    order, bounds = log.sequence_order
    attempt, steps = np.empty(len(frame), np.int32), np.ones(len(frame), np.int32)
    steps[bounds[1:-1]] -= np.diff(bounds[:-1])
    attempt[order] = steps.cumsum(out=steps)
    frame["attempt"] = pd.Series(attempt, frame.index, copy=False)
    if "template" in frame:
        template, same = codes(frame, "template").take(order), np.empty(len(frame), dtype=bool)
        same[order] = (template == np.roll(template, 1)) & (template >= 0) & (steps > 1)
        frame["same_template"] = same
    return log
