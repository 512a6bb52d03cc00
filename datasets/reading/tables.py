"""Each input as a table: the columns that a log needs, under their roles."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from knowtrace.datasets.errors import DataError, listing
from knowtrace.datasets.labels import MISSING, as_label, as_labels, without
from knowtrace.datasets.reading.columns import Columns, choose_columns
from knowtrace.datasets.reading.delimited import SURE_HEADER, delimited_grid, likeliest_header
from knowtrace.datasets.reading.frames import Grid, parquet_grid
from knowtrace.datasets.reading.list_formats import block_grid, spread_lists
from knowtrace.datasets.reading.options import Options
from knowtrace.datasets.reading.skill_lists import JOINER
from knowtrace.datasets.reading.sources import PARQUET, Source, Text, as_text, explained, sources_in
from knowtrace.datasets.reading.time_columns import days_of
from knowtrace.datasets.reading.wide import lengthened

Cells = Mapping[str, "pd.Series[Any]"]


@dataclass(frozen=True)
class Table:
    """The cells of each role, and of the other groups in `Columns`. Each series is named after its header.

    `n_empty` rows were passed over. `source`, `unit`, `numbered` and `decimal_commas` are as in a `Grid`.
    """

    source: str
    columns: Columns
    roles: Cells
    extra: Cells
    kc_models: Cells
    clocks: Cells
    counters: Cells
    n_empty: int
    unit: str | None
    numbered: bool
    decimal_commas: bool
    notes: tuple[str, ...]

    @property
    def n_rows(self) -> int:
        return len(self.roles["student"])


def file_tables(path: Path, options: Options) -> Iterator[Table]:
    """One table, or several from an archive."""
    with explained(path):
        for source in sources_in(path):
            if source.suffix in (".xls", ".ods", ".numbers"):
                raise DataError(f"{source.name} is a kind of spreadsheet that is not read. Save it as .xlsx or .csv.")
            if source.suffix in PARQUET:
                yield as_table(parquet_grid(source), options)
            elif source.suffix in (".xlsx", ".xlsm"):
                yield as_table(_sheet_grid(source, options), options)
            else:
                yield as_table(_text_grid(as_text(source, options.encoding), options), options)


def _text_grid(text: Text, options: Options) -> Grid:
    likeliest = likeliest_header(text, options)
    if likeliest is None:
        raise DataError(f"{text.name} is empty.")
    header, n_known = likeliest
    # Rows of nothing but 1 and 0 would fit some format of blocks by accident.
    is_binary_pairs = len(header.cells) == 2 and not text.head.strip("01,;\t\r\n")
    may_be_blocks = n_known < 2 and not options.wide and not is_binary_pairs
    grid = (block_grid(text) if may_be_blocks else None) or delimited_grid(text, header, options)
    if not text.encoding or options.encoding:
        return grid
    return replace(grid, notes=(f"{text.name} was read as {text.encoding} text.", *grid.notes))


def _sheet_grid(source: Source, options: Options) -> Grid:
    # openpyxl takes a while to import.
    from knowtrace.datasets.reading.workbooks import UNCALCULATED, sheets_in

    sheets = sheets_in(source)
    headers = {title: header for title, text in sheets.items() if (header := likeliest_header(text, options))}
    if options.sheet:
        chosen = [title for title in sheets if title == options.sheet]
    else:
        logs = [title for title, (_, n_known) in headers.items() if n_known >= SURE_HEADER]
        tables = [title for title in headers if "\n" in sheets[title].head.strip()]
        chosen = logs or tables or list(sheets)[:1]
    if len(chosen) != 1:
        raise DataError(f"{source.name} has the sheets {listing(sheets)}. Name the log's with sheet= (--sheet).")
    grid = _text_grid(sheets[chosen[0]], options)

    def read(columns: Columns) -> tuple[pd.DataFrame, int]:
        cells, n_empty = grid.read(columns)
        for position in columns.used:
            if (is_uncalculated := cells[position].isin([UNCALCULATED])).any():
                raise DataError(
                    f"Column {columns.name([position])!r} of {source.name} has formulas with no stored value, as in "
                    f"data row {is_uncalculated.argmax() + 1}. Open the workbook in a spreadsheet, and save it again."
                )
        return cells, n_empty

    notes = (f"The log is the sheet {chosen[0]!r}.", *grid.notes) if len(sheets) > 1 else grid.notes
    return replace(grid, read=read, notes=notes)


def as_table(grid: Grid, options: Options) -> Table:
    if options.wide:
        grid, options = lengthened(grid, options)
    columns = choose_columns(grid.headers, grid.preview, options, grid.layout)
    cells, n_empty = grid.read(columns)

    def gathered(role: str, positions: Sequence[int]) -> "pd.Series[Any]":
        return _as_one_column(role, [cells[position] for position in positions]).rename(columns.name(positions))

    roles = {role: gathered(role, positions) for role, positions in columns.roles.items()}
    extra = {name: gathered("extra", positions) for name, positions in columns.extra.items()}
    if columns.layout.lists:
        spread = spread_lists({**roles, **{f"extra {name}": column for name, column in extra.items()}}, grid.source)
        roles = {role: spread[role] for role in roles}
        extra = {name: spread[f"extra {name}"] for name in extra}
    return Table(
        source=grid.source,
        columns=columns,
        roles=roles,
        extra=extra,
        kc_models={name: gathered("kc model", positions) for name, positions in columns.kc_models.items()},
        clocks={header: gathered("order", positions) for header, positions in columns.clocks.items()},
        counters={header: gathered("order", positions) for header, positions in columns.counters.items()},
        n_empty=n_empty,
        unit="answer" if columns.layout.lists else grid.unit,
        numbered=grid.numbered,
        decimal_commas=grid.decimal_commas,
        notes=(*grid.notes, *columns.notes),
    )


def _as_one_column(role: str, parts: Sequence["pd.Series[Any]"]) -> "pd.Series[Any]":
    if role in ("order", "clock") and len(parts) > 1:
        day, time_of_day = (part.astype("str").str.strip() for part in parts)
        return (
            days_of(day).mask(day.isin(["", *MISSING])) + " " + time_of_day.mask(time_of_day.isin(MISSING)).fillna("")
        )
    if role == "kc model" or (role == "skill" and len(parts) > 1):
        return _joined(parts, JOINER)
    if len(parts) > 1:
        return _joined(parts, " / ")
    if role == "skill" and parts[0].dtype == object:
        return parts[0].map(_as_tag)
    return parts[0]


def _as_tag(cell: Any) -> Any:
    """A frame's cell may be a list of skills."""
    if not pd.api.types.is_list_like(cell):
        return cell
    skills = list(map(as_label, cell))
    return JOINER.join(sorted(skills) if isinstance(cell, set | frozenset) else skills)


def _joined(parts: Sequence["pd.Series[Any]"], separator: str) -> "pd.Series[Any]":
    """Several columns' ids as one, which is blank where all are. Each distinct combination is spelt out once."""
    labels = [without(as_labels(part), MISSING) for part in parts]
    combination = np.zeros(len(parts[0]), dtype=np.intp)
    for part in labels:
        combination = pd.factorize(combination * (len(part.categories) + 1) + part.codes + 1)[0]
    example_row = np.zeros(combination.max(initial=-1) + 1, dtype=np.intp)
    example_row[combination] = np.arange(len(combination))
    first, *others = (pd.Series(part[example_row]).astype("str").fillna("") for part in labels)
    text = first
    for other in others:
        text = text + separator + other
    codes, distinct = pd.factorize(text.mask(text == separator * len(others)))
    return pd.Series(pd.Categorical.from_codes(codes[combination], distinct), parts[0].index)
