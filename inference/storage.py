"""The file of a fit or an analysis: netCDF groups, with a format version and JSON records as attributes."""

import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xarray as xr

from knowtrace.datasets.errors import DataError
from knowtrace.datasets.writing import staged

#: Format 2 only adds groups and options, so a file of format 1 opens as it is.
FORMAT_VERSION = 2

_RECORDS = ("model", "analysis", "provenance", "tracker")


def as_tree(groups: Mapping[str, xr.Dataset], **records: Any) -> xr.DataTree:
    attributes = {"knowtrace_format": FORMAT_VERSION, **{name: _as_json(own) for name, own in records.items()}}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attributes), **groups})


def as_saved(record: Mapping[str, Any]) -> dict[str, Any]:
    """A record as it will be when loaded: plain JSON, with no NumPy numbers."""
    return dict(json.loads(_as_json(record)))


@cache
def versions(libraries: tuple[str, ...]) -> Mapping[str, str]:
    names = ("knowtrace", "numpy", "numba", *libraries)
    return {"python": platform.python_version(), **{name: version(name) for name in names}}


def write(tree: xr.DataTree, path: Path) -> None:
    with staged(path.parent) as scratch:
        tree.to_netcdf(scratch / path.name, engine="h5netcdf")


@contextmanager
def opened(path: Path) -> Iterator[tuple[dict[str, xr.Dataset], dict[str, Any]]]:
    """A file's groups and records. An error in the block is taken as a sign that the file is damaged."""
    if not path.is_file():
        raise DataError(f"There is no file {path}.")
    try:
        with xr.open_datatree(path, engine="h5netcdf", phony_dims="sort") as tree:
            found = tree.attrs.get("knowtrace_format")
            if found is None:
                raise DataError(f"{path} is a netCDF file, but not a knowtrace fit.")
            if found > FORMAT_VERSION:
                raise DataError(f"{path} has format {found}, from a newer knowtrace. Upgrade to open it.")
            groups = {name: child.to_dataset() for name, child in tree.load().children.items()}
            yield groups, {name: json.loads(tree.attrs[name]) for name in _RECORDS if name in tree.attrs}
    except DataError:
        raise
    except (OSError, KeyError, ValueError, IndexError, TypeError, RuntimeError) as error:
        raise DataError(f"{path} is not a knowtrace fit, or is cut short or damaged: {error}") from error


def _as_json(record: Any) -> str:
    return json.dumps(record, default=lambda number: number.item())
