"""From a model and its groups, fresh or saved, to the right kind of Fit."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from knowtrace.inference.bkt_fit import BKTFit
from knowtrace.inference.record import Fit
from knowtrace.models.bkt import BKT, Beta
from knowtrace.models.catalogue import MODELS, Model
from knowtrace.models.variation import By, Covariate


def restore(groups: Mapping[str, xr.Dataset], records: Mapping[str, Any]) -> Fit:
    """A Fit from a file's contents."""
    options = dict(records["model"])
    if "priors" in options:
        options["priors"] = {name: Beta(**shapes) for name, shapes in options["priors"].items()}
    if "varies" in options:
        options["varies"] = {
            rate: [(Covariate if "use" in own else By)(**own) for own in found]
            for rate, found in options["varies"].items()
        }
    fit = assemble(MODELS[options.pop("name")](**options), groups, records["provenance"])
    fit.check()
    return fit


def assemble(model: Model, groups: Mapping[str, xr.Dataset], provenance: Mapping[str, Any]) -> Fit:
    if isinstance(model, BKT):
        return BKTFit(model, groups, provenance)
    # Importing JAX takes a second, which only networks pay.
    from knowtrace.inference.network_fit import NetworkFit

    return NetworkFit(model, groups, provenance)
