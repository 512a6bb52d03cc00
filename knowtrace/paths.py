"""The files that a command reads, and those that it must not write over."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pandas as pd

import knowtrace as kt
from knowtrace.datasets.errors import DataError
from knowtrace.datasets.writing import read_csv
from knowtrace.inference.parts import working

_CHECKPOINTS = ".knowtrace-checkpoints"


def read_data(
    data: Sequence[Path], reading: Mapping[str, Any], only_skill: list[str] | None, extra: Iterable[str] = ()
) -> kt.Log:
    if not data and reading:
        raise DataError(f"--{next(iter(reading)).replace('_', '-')} describes a file, but none was given.")
    log = kt.read_log(data, extra=extra, **reading) if data else kt.example_log()
    return log.select(skills=only_skill) if only_skill else log


def resumable(out: Path, venue: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Finished parts wait in `out` until the command has succeeded, unless it names a folder for them."""
    return working(venue.get("client"), venue.get("checkpoint", out / _CHECKPOINTS), discard="checkpoint" not in venue)


def protect(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Refuse, before any work, to write over an input, another output or a folder."""
    taken = [path.expanduser() for path in inputs if path is not None]
    for path in filter(None, outputs):
        if path.is_dir():
            raise DataError(f"Cannot write {path}: it is a folder.")
        for other in taken:
            if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
                raise DataError(f"Writing {path} would replace {other}, which this run uses. Choose another --out.")
        taken.append(path)


def load_fit(path: Path) -> kt.Fit:
    if not isinstance(saved := kt.load(path), kt.Fit):
        raise DataError(f"{path} holds an analysis or a tracker, and not a fit. Name a file such as bkt.nc.")
    return saved


def read_folds(given: str) -> int | pd.DataFrame:
    if given.isdecimal():
        return int(given)
    try:
        return read_csv(Path(given))
    except (OSError, ValueError) as error:
        raise DataError(f"--folds takes a number, or a CSV file of student and fold. {error}") from error
