"""The fit file: ArviZ's netCDF layout, with a format version, the model and the provenance as attributes."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import xarray as xr

from knowtrace.datasets.errors import DataError
from knowtrace.datasets.writing import staged
from knowtrace.models.bkt import Beta
from knowtrace.models.catalogue import MODELS, Model

FORMAT_VERSION = 1

Contents = tuple[Model, dict[str, xr.Dataset], dict[str, Any]]


def as_tree(model: Model, groups: Mapping[str, xr.Dataset], provenance: Mapping[str, Any]) -> xr.DataTree:
    attributes = {
        "knowtrace_format": FORMAT_VERSION,
        "model": json.dumps({"name": model.name, **asdict(model)}, default=lambda number: number.item()),
        "provenance": json.dumps(provenance),
    }
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attributes), **groups})


def write(tree: xr.DataTree, path: Path) -> None:
    with staged(path.parent) as scratch:
        tree.to_netcdf(scratch / path.name, engine="h5netcdf")


@contextmanager
def opened(path: Path) -> Iterator[Contents]:
    """A file's contents. An error in the block is taken as a sign that the file is damaged."""
    if not path.is_file():
        raise DataError(f"There is no file {path}.")
    try:
        with xr.open_datatree(path, engine="h5netcdf", phony_dims="sort") as tree:
            version = tree.attrs.get("knowtrace_format")
            if version is None:
                raise DataError(f"{path} is a netCDF file, but not a knowtrace fit.")
            if version > FORMAT_VERSION:
                raise DataError(f"{path} has format {version}, from a newer knowtrace. Upgrade to open it.")
            yield _unpack(tree.load())
    except DataError:
        raise
    except (OSError, KeyError, ValueError, IndexError, TypeError, RuntimeError) as error:
        raise DataError(f"{path} is not a knowtrace fit, or is cut short or damaged: {error}") from error


def _unpack(tree: xr.DataTree) -> Contents:
    options = json.loads(tree.attrs["model"])
    if "priors" in options:
        options["priors"] = {name: Beta(**shapes) for name, shapes in options["priors"].items()}
    model = MODELS[options.pop("name")](**options)
    groups = {name: child.to_dataset() for name, child in tree.children.items()}
    return model, groups, json.loads(tree.attrs["provenance"])
