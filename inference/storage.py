"""The fit file: ArviZ's netCDF layout, with a format version, the model and the provenance as attributes."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import xarray as xr

from knowtrace.datasets.errors import DataError
from knowtrace.datasets.writing import staged
from knowtrace.inference.labelling import plain_draws
from knowtrace.models.bkt import BKT, MODELS, Beta

FORMAT_VERSION = 1


def as_tree(model: BKT, groups: Mapping[str, xr.Dataset], provenance: Mapping[str, Any]) -> xr.DataTree:
    attributes = {
        "knowtrace_format": FORMAT_VERSION,
        "model": json.dumps({"name": model.name, **asdict(model)}, default=float),
        "provenance": json.dumps(provenance),
    }
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attributes), **groups})


def write(tree: xr.DataTree, path: Path) -> None:
    with staged(path.parent) as scratch:
        tree.to_netcdf(scratch / path.name, engine="h5netcdf")


def read(path: Path) -> tuple[BKT, dict[str, xr.Dataset], dict[str, Any]]:
    if not path.is_file():
        raise DataError(f"There is no file {path}.")
    try:
        with xr.open_datatree(path, engine="h5netcdf", phony_dims="sort") as tree:
            version = tree.attrs.get("knowtrace_format")
            if version is None:
                raise DataError(f"{path} is a netCDF file, but not a knowtrace fit.")
            if version > FORMAT_VERSION:
                raise DataError(f"{path} has format {version}, from a newer knowtrace. Upgrade to open it.")
            return _unpack(tree.load())
    except DataError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise DataError(f"{path} is not a knowtrace fit, or is cut short or damaged: {error}") from error


def _unpack(tree: xr.DataTree) -> tuple[BKT, dict[str, xr.Dataset], dict[str, Any]]:
    declared, provenance = json.loads(tree.attrs["model"]), json.loads(tree.attrs["provenance"])
    priors = {name: Beta(**shapes) for name, shapes in declared["priors"].items()}
    model = MODELS[declared["name"]](declared["forgetting"], priors)
    groups = {name: child.to_dataset() for name, child in tree.children.items()}
    draws = plain_draws(model, groups["posterior"])
    if not ((draws >= 0) & (draws <= 1)).all() or groups["diagnostics"]["flag"].shape != draws.shape[::2]:
        raise ValueError("its groups do not hold one model's probabilities")
    return model, groups, provenance
