"""`read_log`: a file or DataFrame to a Log."""

from collections.abc import Iterable
from dataclasses import replace
from importlib.resources import as_file, files
from os import PathLike
from pathlib import Path

import pandas as pd

from knowtrace.datasets.cleaning import clean
from knowtrace.datasets.errors import DataError
from knowtrace.datasets.files import first_line, is_three_line, read_delimited, read_three_line, split_header
from knowtrace.datasets.layouts import choose_columns
from knowtrace.datasets.log import Log


def read_log(
    data: str | PathLike[str] | pd.DataFrame,
    *,
    student: str | None = None,
    skill: str | None = None,
    correct: str | None = None,
    order: str | None = None,
    template: str | None = None,
    item: str | None = None,
    response: str | None = None,
    extra: Iterable[str] = (),
    scaffolding: bool = False,
    pass_mark: float | None = None,
    encoding: str = "utf-8",
) -> Log:
    """Read students' answers from a DataFrame, a delimited file (gzip too) or a three-line file.

    Args:
        data: The table or its path. A DataFrame is left unchanged.
        student, skill, correct, order, template, item: The columns for these roles, where they do not
            have usual names. Without an order column, the rows are taken to be in time order.
        response: A column whose value, within a student, marks the rows of one answer.
        extra: Other columns to keep in the log's frame, for a model's parameters to vary by.
        scaffolding: Keep ASSISTments' scaffolding rows (`original` 0).
        pass_mark: Read `correct` as a score, which is right from this mark upwards.
        encoding: The file's text encoding.

    >>> read_log(pd.DataFrame({"student": ["a", "a"], "skill": ["add~~carry", "add"], "correct": [0, 1]})).counts
    {'rows': 3, 'responses': 2, 'students': 1, 'skills': 2}
    """
    roles = {
        "student": student,
        "skill": skill,
        "correct": correct,
        "order": order,
        "template": template,
        "item": item,
        "response": response,
    }
    named = {role: name for role, name in roles.items() if name is not None}
    extra = [extra] if isinstance(extra, str) else list(extra)
    if isinstance(data, pd.DataFrame):
        table, source, unit = data, "a DataFrame", None
        columns = choose_columns(list(table.columns), named, extra)
    elif isinstance(data, str | PathLike):
        path = Path(data).expanduser()
        source, line = path.name, first_line(path, encoding)
        if is_three_line(line):
            table, unit = read_three_line(path, encoding), "answer"
            columns = choose_columns(list(table.columns), named, extra)
        else:
            headers, delimiter = split_header(line)
            columns = choose_columns(headers, named, extra)
            table = read_delimited(
                path, set(map(str, [*columns.headers.values(), *columns.extra.values()])), delimiter, encoding
            )
            unit = "data row"
    else:
        raise DataError(f"read_log takes a path or a pandas DataFrame, not a {type(data).__name__}.")

    def place(position: int) -> str:
        return f"{unit} {position + 1} of {source}" if unit else f"row {table.index[position]}"

    frame, dropped = clean(table, columns, place, scaffolding=scaffolding, pass_mark=pass_mark)
    return Log(frame, source, {role: str(header) for role, header in columns.headers.items()}, dropped)


def example_log() -> Log:
    """The bundled log. It is simulated: `knowtrace simulate` with no options writes the same answers."""
    with as_file(files("knowtrace.datasets") / "simulated.csv") as path:
        return replace(read_log(path), source="the bundled example (simulated students)")
