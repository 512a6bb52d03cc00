"""Formats that give each student's answers as lists, turned into a row for each answer."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from knowtrace.datasets import limits
from knowtrace.datasets.errors import DataError
from knowtrace.datasets.layouts import Blocks

COUNT = re.compile(r"([0-9]{1,18})(\.0+)?")

_SEPARATORS = str.maketrans({";": ",", "\t": ",", '"': None})


def read_blocks(numbered: Iterator[tuple[int, str]], blocks: Blocks, source: str) -> pd.DataFrame:
    """From a file's lines, with their numbers. Students without ids are numbered from 1."""
    lines = ((n, cells) for n, line in numbered if (cells := line.translate(_SEPARATORS).rstrip(", \n")))
    students, counts, total = list[Any](), list[int](), 0
    lists: dict[str, list[str]] = {name: [] for name in blocks.lines if name}
    for number, opening in lines:
        *name, count = opening.split(",")
        if len(name) != blocks.named or not (match := COUNT.fullmatch(count.strip())):
            what = "id and number of answers" if blocks.named else "number of answers"
            raise DataError(f"Line {number} of {source} should hold a student's {what}, and no more.")
        students.append(name[0] if name else len(students) + 1)
        counts.append(int(match[1]))
        for column in blocks.lines if counts[-1] else ():
            _, cells = next(lines, (0, ""))
            absent = blocks.named and cells.strip() == "NA"
            if column and not absent and (found := cells.count(",") + bool(cells)) != counts[-1]:
                raise DataError(
                    f"Line {number} of {source} announces {counts[-1]} answers, but its list of {column} has {found}. "
                    f"In the {blocks.layout.name} format, each student has a count and then {len(blocks.lines)} lists."
                )
            if column and not absent:
                lists[column].append(cells)
        limits.require_rows(total := total + counts[-1], source)
    columns = {name: _flattened(pa.array(own, pa.large_string()))[0] for name, own in lists.items() if own or not total}
    if any(len(own) != total for own in columns.values()) or not columns:
        raise DataError(f"In {source}, a list is NA for some students and not for others, or all are.")
    return pd.DataFrame({"student": pd.Series(students).repeat(counts).array, **columns})


def spread_lists(given: Mapping[str, "pd.Series[Any]"], source: str) -> dict[str, "pd.Series[Any]"]:
    """Columns with a row for each entry of the lists. The `student` column has no lists."""
    found, lengths = {}, None
    for role, column in given.items():
        if role != "student":
            found[role], own = _flattened(pa.array(column.astype("str").fillna(""), pa.large_string()), source)
            if lengths is not None and (own != lengths).any():
                row = np.argmax(own != lengths) + 1
                raise DataError(
                    f"In data row {row} of {source}, the list of {column.name!r} differs in length from another."
                )
            lengths = own
    found["student"] = given["student"].repeat(lengths).array  # type: ignore[arg-type]
    return {role: pd.Series(found[role], name=given[role].name) for role in given}


def _flattened(cells: Any, source: str = "") -> tuple[Any, Any]:
    """The entries of comma-separated lists, and how many each has."""
    lengths = np.asarray(pc.count_substring(cells, ",")) + 1
    limits.require_rows(lengths.sum(), source)
    return pc.list_flatten(pc.split_pattern(cells, ",")).to_pandas().array, lengths
