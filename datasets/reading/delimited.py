"""Delimited text as a grid of cells: finding its header, and parsing the rows beneath."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from statistics import mode
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from knowtrace.datasets.errors import DataError
from knowtrace.datasets.labels import MISSING, WHOLE
from knowtrace.datasets.reading import quotes
from knowtrace.datasets.reading.cells import answer_share
from knowtrace.datasets.reading.columns import Columns, resemblance
from knowtrace.datasets.reading.frames import PREVIEW_ROWS, Grid
from knowtrace.datasets.reading.layouts import HMM_SCALABLE
from knowtrace.datasets.reading.options import Options
from knowtrace.datasets.reading.sources import Text

DELIMITERS = ",\t;|"
#: A title or a student may be called like one column, but hardly like so many.
SURE_HEADER = 3

#: The header may come after so many rows of titles.
_MOST_TITLES = 50
_MANY_IDS = 200_000
_ENCODING_ADVICE = "Save it as UTF-8 text, or name its encoding with encoding= (--encoding)"


class Row(NamedTuple):
    """One of a text's first rows, which ends on `line`, if its delimiter is this one."""

    cells: list[str]
    delimiter: str
    line: int


def first_rows(text: Text, delimiter: str, most: int = _MOST_TITLES) -> list[Row]:
    """Those that are not blank."""
    reader = csv.reader(io.StringIO(text.head, newline=""), delimiter=delimiter, skipinitialspace=True)
    filled = (Row(cells, delimiter, reader.line_num) for cells in reader if "".join(cells).strip(" " + DELIMITERS))
    return list(islice(filled, most))


def likeliest_header(text: Text, options: Options) -> tuple[Row, int] | None:
    """The row that is most like a header, and how many known names it has; or None for a blank text."""
    by_delimiter = [rows for delimiter in DELIMITERS if (rows := first_rows(text, delimiter))]
    rows = sorted((row for rows in by_delimiter for row in rows), key=lambda row: (row.line, -len(row.cells)))
    best: tuple[Row, int] | None = None
    for row in rows:
        n_known = resemblance(row.cells, options)
        if n_known >= SURE_HEADER:
            return row, n_known
        if len(row.cells) > 1 and n_known > (best[1] if best else 0):
            best = row, n_known
    if best or not rows:
        return best
    # No name is known, so the table starts where the rows take their usual width. Commas may be decimal marks.
    rows = max(by_delimiter, key=lambda rows: (_usual_width(rows) > 1, rows[0].delimiter != ","))
    usual_rows = [row for row in rows if len(row.cells) == _usual_width(rows)]
    # A spreadsheet gives a title as many cells as the table.
    return next((row for row in usual_rows if "".join(row.cells[1:]).strip()), usual_rows[0]), 0


def _usual_width(rows: Sequence[Row]) -> int:
    return mode(len(row.cells) for row in reversed(rows))


def delimited_grid(text: Text, header: Row, options: Options) -> Grid:
    if "\0" in "".join(header.cells):
        if text.content[:200].count(b"\0") * 3 > len(text.content[:200]):
            raise DataError(f"{text.name} may be UTF-16 without a byte-order mark. {_ENCODING_ADVICE} as utf-16-le.")
        raise DataError(f"{text.name} is not text. If it is a workbook or an archive, give it the name of one.")
    rows = first_rows(text, header.delimiter, _MOST_TITLES + PREVIEW_ROWS)
    n_titles = sum(row.line < header.line for row in rows)
    layout = None
    if not options.wide and _is_hmm_scalable(rows[n_titles:]):
        layout = HMM_SCALABLE
        header = Row(["correct", "student", "item", "skill"], header.delimiter, header.line - 1)
    elif options.wide and not answer_share(pd.Series(header.cells[1:])) < 1:
        header = Row([""] * len(header.cells), header.delimiter, header.line - 1)
    body = [row.cells for row in rows if row.line > header.line]
    header = _as_wide_as_rows(header, body, text)

    @cache
    def preview() -> pd.DataFrame:
        whole_rows = [cells for cells in body if len(cells) == len(header.cells)]
        return pd.DataFrame(whole_rows, columns=range(len(header.cells)), dtype="str")

    read = partial(_read, text, header) if body else _no_rows
    grid = Grid(text.name, header.cells, preview, read, layout, decimal_commas=header.delimiter != ",")
    return replace(grid, notes=titles_note(text, n_titles))


def titles_note(text: Text, n_titles: int) -> tuple[str, ...]:
    return (f"Rows above the table in {text.name}, which were skipped: {n_titles}.",) if n_titles else ()


def _is_hmm_scalable(rows: Sequence[Row]) -> bool:
    """Four columns and no header, with 1 for right, 2 for wrong or `.` in the first, and no other that has answers."""
    # The last row may be cut short.
    rows = rows[: max(1, len(rows) - 1)]
    if any(len(row.cells) < 4 or "".join(row.cells[4:]).strip() for row in rows):
        return False
    cells = [row.cells[:4] for row in rows]
    first, *others = ({re.sub(r"[.,]0+$", "", cell.strip()) for cell in column} for column in zip(*cells, strict=True))
    return first <= {"1", "2", "", *MISSING} and not first.isdisjoint("12") and {"0", "1"} not in others


def _as_wide_as_rows(header: Row, body: Sequence[list[str]], text: Text) -> Row:
    """Some exports end each row with a delimiter and the header without one, or the reverse."""
    if not body:
        return header
    width = len(body[0])
    if not "".join([*body[0][len(header.cells) :], *header.cells[width:]]).strip():
        return header._replace(cells=[*header.cells, *[""] * width][:width])
    # R's `write.table` quotes the header, and gives none to the row numbers.
    if width == len(header.cells) + 1 and text.head.startswith('"') and all(row[0].isdecimal() for row in body):
        return header._replace(cells=["", *header.cells])
    return header


def _no_rows(columns: Columns) -> tuple[pd.DataFrame, int]:
    return pd.DataFrame(columns=columns.used, dtype="str"), 0


def _read(text: Text, header: Row, columns: Columns) -> tuple[pd.DataFrame, int]:
    """Every used cell as it was written, and the number of empty rows that lack some of their cells."""
    head_lines = text.content[: len(text.head.encode())].splitlines(keepends=True)
    body_start = sum(map(len, head_lines[: header.line]))
    if text.content.find(b'"', body_start) < 0:
        parsers = [partial(_parse, quoted=False)]
    elif header.delimiter != "\t":
        parsers = [partial(_parse_quoted)]
    else:
        # Many programs join cells with tabs and quote nothing, so that a quotation mark is only text.
        parsers = [partial(_parse_quoted), partial(_parse_literally)]
        if not columns.layout.quoted:
            parsers.reverse()
    errors = []
    for parse in parsers:
        try:
            cells, n_empty = parse(text, body_start, header, columns)
        except DataError as error:
            errors.append(error)
        else:
            if text.encoding:
                _require_legible(cells, text)
            return cells, n_empty
    raise errors[0]


def _parse_literally(text: Text, body_start: int, header: Row, columns: Columns) -> tuple[pd.DataFrame, int]:
    cells, n_empty = _parse(text, body_start, header, columns, quoted=False)
    return pd.DataFrame({position: quotes.unwrapped(column) for position, column in cells.items()}), n_empty


def _parse_quoted(text: Text, body_start: int, header: Row, columns: Columns) -> tuple[pd.DataFrame, int]:
    text = quotes.without_spaces_before(text, body_start, header.delimiter)
    answer_column = columns.roles["correct"][0] if "correct" in columns.roles else None
    check = partial(quotes.refuse_stray, text, body_start, header.delimiter, len(header.cells), answer_column)
    try:
        cells, n_empty = _parse(text, body_start, header, columns, quoted=True)
    except DataError:
        check()
        raise
    if len(cells) + n_empty < quotes.count_lines(text, body_start):
        check()
    return cells, n_empty


def _parse(text: Text, body_start: int, header: Row, columns: Columns, quoted: bool) -> tuple[pd.DataFrame, int]:
    mostly_distinct = [columns.roles.get(role, ()) for role in ("order", "response", "clock")]
    mostly_distinct += columns.clocks.values()
    types = {str(position): pa.dictionary(pa.int32(), pa.string()) for position in columns.used}
    types |= {str(positions[0]): pa.large_string() for positions in mostly_distinct if len(positions) == 1}
    empty_rows, misfits = list[Any](), list[Any]()

    def set_aside(row: Any) -> str:
        is_empty = not row.text.strip(f" \t\x1a{header.delimiter}")
        (empty_rows if is_empty else misfits).append(row)
        return "skip" if is_empty else "error"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(text.content).slice(body_start)),
            pyarrow.csv.ReadOptions(
                column_names=[str(position) for position in range(len(header.cells))],
                # A block must hold any line, which may have grown in UTF-8. Large ones leave less to merge.
                block_size=max(4 * text.longest_line, min(len(text.content) // 8, 1 << 25)),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(include_columns=list(types), column_types=types, check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        raise DataError(_misfit_message(text, misfits) if misfits else f"Cannot read {text.name}: {error}.") from None
    table = pa.table([_as_whole_numbers(column) for column in table.columns], table.column_names)
    return table.to_pandas(self_destruct=True).set_axis(columns.used, axis=1), len(empty_rows)


def _misfit_message(text: Text, misfits: Sequence[Any]) -> str:
    def offset(row: Any) -> int:
        whole_line = re.search(rb"(?<![^\r\n])" + re.escape(row.text.encode()) + rb"(?![^\r\n])", text.content)
        return whole_line.start() if whole_line else 0

    row = min(misfits, key=offset)
    return (
        f"Line {text.line_at(offset(row))} of {text.name} has {row.actual_columns} cells, where the table has "
        f"{row.expected_columns}. A table must have the same columns in every row. Correct or remove that line."
    )


def _as_whole_numbers(column: Any) -> Any:
    """Where that loses nothing. Each block has its own dictionary, and merging large ones of text takes long."""
    if not pa.types.is_dictionary(column.type):
        return column
    if sum(len(block.dictionary) for block in column.chunks) <= max(_MANY_IDS, len(column) // 4):
        return column
    if not all(pc.all(pc.match_substring_regex(block.dictionary, f"^{WHOLE}$")).as_py() for block in column.chunks):
        return column
    return pa.chunked_array([block.dictionary.cast(pa.int64()).take(block.indices) for block in column.chunks])


def _require_legible(cells: pd.DataFrame, text: Text) -> None:
    """Control characters in a name show that the text is in some other encoding. Unread columns do not matter."""
    for _, column in cells.select_dtypes("category").items():
        names = column.cat.categories
        if len(garbled := names[names.str.contains("[\x80-\x9f\ufffd]")]):
            raise DataError(
                f"{text.name} is not {text.encoding} text, in which a cell reads {garbled[0][:80]!r}. "
                f"{_ENCODING_ADVICE}."
            )
