"""Hashes that say whether two results are of one log, without holding any of its ids or answers.

A fingerprint has a hash for each thing that a result can depend on. None depends on the input's file format, nor on
how different students' rows are interleaved.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import astuple
from itertools import combinations, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knowtrace.datasets.errors import DataError
from knowtrace.datasets.labels import LABELS

if TYPE_CHECKING:
    from knowtrace.datasets.log import Log

#: A `Log.record`, as results keep it.
Record = Mapping[str, Any]

#: The parts that every fingerprint has.
ANSWERS = "answers"
ORDER = "order across skills"

_MOST_MARKS = 1000
#: A shorter history could be guessed from its mark, and two people could easily share it.
_SHORTEST_MARKED = 10


def column_part(name: str) -> str:
    """The part of a fingerprint for a column that not every log has."""
    return f"column {name!r}"


def fingerprint(log: "Log", own_numbers: Iterable[str]) -> dict[str, str]:
    """`own_numbers` names the log's optional columns of numbers, which need no interpreting as extra ones do."""
    own = {column_part(name): _hash_numbers(log, name) for name in own_numbers}
    extra = {column_part(name): _hash_column(log, name) for name in log.extra}
    return {ANSWERS: _hash_answers(log), ORDER: _hash_order(log), **own, **extra}


def digest(parts: Mapping[str, str]) -> str:
    """One hash for a whole fingerprint."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def differences(one: Record, other: Record, parts: Collection[str] | None = None) -> list[str]:
    """In which `parts`, by default any, two logs differ. A column that only one of them kept is no difference."""
    first = one["fingerprint"]
    second = other["fingerprint"]
    compared = [part for part in first if part in second and (parts is None or part in parts)]
    return [part for part in compared if first[part] != second[part]]


def require_same_log(needed: str, one: Record, other: Record, parts: Collection[str] | None = None) -> None:
    """Refuse two logs that differ. `needed` is a sentence that says why they may not."""
    if differing := differences(one, other, parts):
        raise DataError(f"{needed} But {_title(one)} and {_title(other)} differ in their {differing[0]}.")


def _title(record: Record) -> str:
    return f"{record['source']} ({record['counts']['rows']:,} rows)"


def common_log(provenances: Iterable[Mapping[str, Any]]) -> Record | None:
    """The log that some results are of, if those that record one all agree."""
    logs = [provenance["data"] for provenance in provenances if "data" in provenance]
    agree = not any(differences(one, other) for one, other in combinations(logs, 2))
    return logs[0] if logs and agree else None


def student_marks(log: "Log") -> dict[str, int]:
    """For up to 1,000 students, a hash of their id together with their whole history of skills and answers.

    A fit keeps the hashes alone, so that an audit can tell whether it has met those answers. The students are chosen
    by their ids, so that two logs choose the same ones wherever they overlap.
    """
    is_chosen = _students_to_mark(log)
    if not is_chosen.any():
        return {}
    ids = log.labels("student")[is_chosen].tolist()
    return {
        student: _short_hash(student.encode() + history)
        for student, history in zip(ids, _histories(log, is_chosen), strict=True)
    }


def _students_to_mark(log: "Log") -> NDArray[np.bool_]:
    """Of the students with long enough histories, those whose ids have the lowest hashes."""
    ids = log.labels("student")
    eligible = np.flatnonzero(np.bincount(log.codes("student")) >= _SHORTEST_MARKED)
    id_hashes = pd.util.hash_array(ids[eligible].to_numpy(object), categorize=False)
    is_chosen = np.zeros(len(ids), dtype=bool)
    is_chosen[eligible[np.argsort(id_hashes)[:_MOST_MARKS]]] = True
    return is_chosen


def _histories(log: "Log", is_chosen: NDArray[np.bool_]) -> list[bytes]:
    """For each chosen student, their rows in time order: each a hash of its skill's name, with its answer mixed in."""
    n_rows = np.bincount(log.codes("student"))
    rows = log.student_order[is_chosen.repeat(n_rows)]
    skill_hashes = np.array([_short_hash(name.encode()) for name in log.skills])
    events = skill_hashes.take(log.codes("skill").take(rows)) ^ log.values("correct").take(rows)
    content = events.tobytes()
    ends = events.itemsize * n_rows[is_chosen].cumsum()
    return [content[start:end] for start, end in pairwise([0, *ends.tolist()])]


def distinct_values(column: "pd.Series[Any]") -> "tuple[NDArray[np.intp], pd.Index[Any]]":
    """Each row's position among a column's distinct values, or -1 for a blank. Numbers in text count as numbers."""
    if column.dtype.kind not in "biufmM":
        text = column.astype("str").str.strip()
        column = text.mask(text == "")
    positions, values = pd.factorize(column)
    with suppress(ValueError, TypeError):
        return positions, pd.Index(values.astype(float))
    return positions, values.astype("str")


def _hash_answers(log: "Log") -> str:
    """Each student's answers in each skill, with their templates and items."""
    order, _ = log.sequence_order
    hashed = hashlib.sha256(log.values("correct").astype(np.int8, copy=False).take(order).data)
    for name in LABELS:
        if log.has(name):
            hashed.update(json.dumps([name, *log.labels(name).tolist()]).encode())
            hashed.update(log.codes(name).take(order).data)
    return hashed.hexdigest()


def _hash_order(log: "Log") -> str:
    """How each student's skills are interleaved, and which of their rows are one response."""
    order = log.student_order
    hashed = hashlib.sha256(log.codes("skill").take(order).data)
    if not log.one_row_each:
        rows_joined_to_next = np.flatnonzero(np.diff(log.values("response").take(order)) == 0)
        hashed.update(rows_joined_to_next.astype(np.int64).data)
    return hashed.hexdigest()


def _hash_numbers(log: "Log", name: str) -> str:
    order, _ = log.sequence_order
    return hashlib.sha256(log.values(name).astype(float, copy=False).take(order).data).hexdigest()


def _hash_column(log: "Log", name: str) -> str:
    order, _ = log.sequence_order
    positions, values = distinct_values(log.column(name).take(order))
    hashed = hashlib.sha256(positions.astype(np.int64).data)
    hashed.update(json.dumps([values.tolist(), astuple(log.origin.formats)]).encode())
    return hashed.hexdigest()


def _short_hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)
