"""Output that is whole or absent, and tables whose text stays text in a spreadsheet."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from tqdm.auto import tqdm

from knowtrace.datasets.errors import DataError

_FORMULA = re.compile(r"(?![-+][0-9.]+$)\s*[-+=@]")
_ROWS_AT_ONCE = 100_000


@contextmanager
def staged(folder: Path, outdated: Iterable[Path] = ()) -> Iterator[Path]:
    """A scratch folder whose files replace those in `folder`, and the `outdated` ones, only if the block succeeds."""
    try:
        # The nearest existing folder is on the target's file system, so each move is atomic.
        existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
        with TemporaryDirectory(prefix=".knowtrace-", dir=existing) as scratch:
            yield Path(scratch)
            moves = {
                file: folder / file.relative_to(scratch) for file in sorted(Path(scratch).rglob("*")) if file.is_file()
            }
            for target in moves.values():
                if target.is_dir():
                    raise DataError(f"Cannot write {target}: it is a folder.")
            for target in moves.values():
                target.parent.mkdir(parents=True, exist_ok=True)
            for file, target in moves.items():
                file.replace(target)
            for file in set(outdated) - set(moves.values()):
                file.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write to {folder}: {error.strerror or error}.") from error


def write_csv(table: pd.DataFrame, path: Path, label: str | None = None) -> None:
    """Write a table without its index. Text that a spreadsheet would run gets a leading apostrophe."""
    columns, texts = [], pd.Index(table.columns, dtype="str")
    for _, column in table.items():
        if column.dtype.kind not in "iuf":
            given = pd.Categorical(column)
            labels = pd.Index(
                ["'" * bool(_FORMULA.match(own)) + own for own in given.categories.astype("str").tolist()], dtype="str"
            )
            texts = texts.append(labels)
            columns.append(
                pa.DictionaryArray.from_arrays(
                    given.codes, pa.array(labels.tolist(), pa.large_string()), mask=given.isna()
                )
            )
        else:
            columns.append(pa.array(column, from_pandas=True))
    # Excel needs a byte-order mark to show anything but ASCII.
    table[:0].to_csv(
        path, index=False, encoding="utf-8" if texts.str.isascii().all() else "utf-8-sig", lineterminator="\n"
    )
    style = "needed" if texts.str.contains('[,"\r\n]').any() else "none"
    whole, options = (
        pa.table(columns, list(map(str, table))),
        pyarrow.csv.WriteOptions(include_header=False, quoting_style=style),
    )
    with path.open("ab") as file:
        for batch in tqdm(whole.to_batches(_ROWS_AT_ONCE), label, unit="batch", disable=label is None, delay=1):
            pyarrow.csv.write_csv(batch, file, options)


def read_csv(path: Path) -> pd.DataFrame:
    """The text of a table that `write_csv` wrote."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig")
    return table.map(lambda text: text[1:] if text[:1] == "'" and _FORMULA.match(text[1:]) else text)
