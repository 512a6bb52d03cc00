"""Delimited and three-line files, as tables of text."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from knowtrace.datasets.errors import DataError

_LONGEST_HEADER = 2**17


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turn the libraries' complaints about a file into one kind of error."""
    try:
        yield
    except FileNotFoundError:
        raise DataError(f"There is no file {path}.") from None
    except LookupError as error:
        raise DataError(f"Cannot read {path}: {error}.") from None
    except (OSError, UnicodeError, csv.Error, pa.ArrowException) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            advice = "Save it as UTF-8 text, or name its encoding with encoding= (--encoding), such as cp1252."
        else:
            advice = "It should be a whole text table, with a header and the same columns in every row."
        raise DataError(f"Cannot read {path}: {error}. {advice}") from None


def first_line(path: Path, encoding: str) -> str:
    """The first line that is not blank."""
    with _explained(path), pa.input_stream(path) as stream:
        # A bad byte further down may lie in a column that is never read.
        text: str = stream.read(_LONGEST_HEADER).decode(encoding, errors="replace")
        line = text.removeprefix("\ufeff").lstrip("\r\n").split("\n")[0].split("\r")[0]
        if "\0" in line or "\ufffd" in line:
            raise UnicodeError(f"its first line is not {encoding} text")
    if not line:
        raise DataError(f"{path} is empty.")
    return line


def split_header(line: str) -> tuple[list[str], str]:
    """A header's names and its delimiter: the one that gives the most columns."""
    splits = [(next(csv.reader([line], delimiter=delimiter)), delimiter) for delimiter in ",\t;|"]
    return max(splits, key=lambda split: len(split[0]))


def read_delimited(path: Path, headers: Collection[str], delimiter: str, encoding: str) -> pd.DataFrame:
    """The named columns, with every cell as it was written."""
    with _explained(path):
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(encoding=encoding),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=list(headers), column_types=dict.fromkeys(headers, pa.large_string())
            ),
        )
    frame: pd.DataFrame = table.to_pandas()
    return frame


def is_three_line(line: str) -> bool:
    """Whether a file's first line is a lone count, as in the three-line format."""
    return _cells(line)[0].strip().isdecimal() and len(_cells(line)) == 1


def read_three_line(path: Path, encoding: str) -> pd.DataFrame:
    """For each student a count, question ids and answers. Students are numbered from 1."""
    with _explained(path), io.TextIOWrapper(pa.input_stream(path), encoding) as text:
        lines = [(n, _cells(line)) for n, line in enumerate(text, start=1) if line.strip(", \t\n")]
    counts: list[int] = []
    skills: list[str] = []
    answers: list[str] = []
    remaining = iter(lines)
    for number, (count, *others) in remaining:
        if others or not count.strip().isdecimal() or len(count) > 18:
            raise DataError(f"Line {number} of {path} should hold a student's number of answers, and no more.")
        counts.append(int(count))
        for kind, column in {"question ids": skills, "answers": answers}.items() if counts[-1] else ():
            _, cells = next(remaining, (0, []))
            if len(cells) != counts[-1]:
                raise DataError(
                    f"Line {number} of {path} announces {counts[-1]} answers, but {len(cells)} {kind} follow. "
                    "Each student needs three lines: a count, that many question ids, and that many answers."
                )
            column.extend(cells)
    students = np.repeat(np.arange(1, len(counts) + 1), counts)
    return pd.DataFrame({"student": students, "skill": skills, "correct": answers})


def _cells(line: str) -> list[str]:
    return line.removeprefix("\ufeff").rstrip(", \t\n").split(",")
