"""Output that is whole or absent, and tables whose text stays text in a spreadsheet."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from knowtrace.datasets.errors import DataError

_FORMULA = re.compile(r"(?![-+][0-9.]+$)\s*[-+=@]")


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


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table without its index. Text that a spreadsheet would run gets a leading apostrophe."""
    table = table.copy(deep=False)
    plain = True
    for name in table.select_dtypes(exclude=["number", "bool"]):
        column = table[name].astype("category")
        labels = column.cat.categories.tolist()
        table[name] = column.map({text: "'" + text if _FORMULA.match(text) else text for text in labels})
        plain &= all(text.isascii() for text in labels)
    # Excel needs a byte-order mark to show anything but ASCII.
    table.to_csv(path, index=False, encoding="utf-8" if plain else "utf-8-sig", lineterminator="\n")


def read_csv(path: Path) -> pd.DataFrame:
    """The text of a table that `write_csv` wrote."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig")
    return table.map(lambda text: text[1:] if text[:1] == "'" and _FORMULA.match(text[1:]) else text)
