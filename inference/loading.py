"""From a model and its groups, fresh or saved, to the right kind of Fit."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import xarray as xr

from knowtrace.inference import storage
from knowtrace.inference.bkt_fit import BKTFit
from knowtrace.inference.record import Fit
from knowtrace.models.bkt import BKT
from knowtrace.models.catalogue import Model


def load(path: str | PathLike[str]) -> Fit:
    """Open a file that `Fit.save` wrote. Nothing in the file is run as code."""
    with storage.opened(Path(path).expanduser()) as contents:
        fit = assemble(*contents)
        fit.check()
    return fit


def assemble(model: Model, groups: Mapping[str, xr.Dataset], provenance: Mapping[str, Any]) -> Fit:
    if isinstance(model, BKT):
        return BKTFit(model, groups, provenance)
    # Importing JAX takes a second, which only networks pay.
    from knowtrace.inference.network_fit import NetworkFit

    return NetworkFit(model, groups, provenance)
