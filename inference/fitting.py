"""`fit` and `from_parameters`: the two ways to a Fit."""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import pandas as pd
import xarray as xr

from knowtrace.datasets.errors import DataError, listing, require_count, require_known
from knowtrace.datasets.log import Log
from knowtrace.inference import modes, storage
from knowtrace.inference.bkt_fit import BKTFit
from knowtrace.inference.diagnosis import degenerate, diagnose, label_diagnostics
from knowtrace.inference.estimate import Estimate
from knowtrace.inference.labelling import label_draws, label_statistics
from knowtrace.inference.loading import assemble
from knowtrace.inference.record import Fit
from knowtrace.inference.settings import Em, Mode, Nuts, PooledNuts, Search, Svi, Training
from knowtrace.models.bkt import BKT
from knowtrace.models.catalogue import Model, as_model
from knowtrace.models.networks import DKVMN
from knowtrace.models.skills import Skills
from knowtrace.models.tables import options_in, read_parameters

if TYPE_CHECKING:
    from knowtrace.inference.network_fit import NetworkFit

Settings = Search | Mode | Nuts | Svi | Training


class Method(NamedTuple):
    """A method's settings, and for each back end (the default first) the libraries whose versions matter."""

    settings: type[Settings]
    backends: Mapping[str, tuple[str, ...]]


_OPTAX = {"numpyro": ("numpyro", "jax", "optax")}
_BKT_METHODS = {
    "nuts": Method(Nuts, {"pymc": ("pymc", "pytensor", "nutpie"), "numpyro": ("numpyro", "jax")}),
    "em": Method(Em, {"numba": ()}),
    "map": Method(Search, {"numba": ()}),
    "svi": Method(Svi, _OPTAX),
}
_POOLED_METHODS = {
    "nuts": Method(PooledNuts, _BKT_METHODS["nuts"].backends),
    "map": Method(Mode, {"numba": ("scipy",)}),
}
_NETWORK_METHODS = {"map": Method(Training, _OPTAX), "svi": Method(Training, _OPTAX)}


@overload
def fit(log: Log, model: BKT | Literal["bkt", "bkt-st"] = ..., **options: Any) -> BKTFit: ...
@overload
def fit(
    log: Log, model: DKVMN | Literal["dkvmn", "dtkt", "dkvmn-smooth", "dkvmn-monotone"], **options: Any
) -> "NetworkFit": ...
@overload
def fit(log: Log, model: str | Model, **options: Any) -> Fit: ...
def fit(
    log: Log,
    model: str | Model = "bkt",
    *,
    method: str | None = None,
    backend: str | None = None,
    seed: int = 0,
    progress: bool = True,
    **settings: Any,
) -> Fit:
    """Fit a model to a log, and flag what should not be trusted.

    Args:
        model: `"bkt"`, `"bkt-st"`, `"dkvmn"`, `"dtkt"`, `"dkvmn-smooth"`, `"dkvmn-monotone"`, or a configured model.
        method: For the BKT family `"nuts"` (the default), `"em"` (maximum likelihood; priors play no part),
            `"map"` or `"svi"`. For networks `"map"` (the default) or `"svi"`.
        backend: For `"nuts"`, `"pymc"` (the default) or `"numpyro"`.
        seed: The same seed gives the same fit.
        progress: Show a bar on standard error for work that takes over a second.
        settings: The method's own, from `knowtrace.inference.settings`, such as `draws=` or `starts=`.

    >>> import knowtrace as kt
    >>> fit(kt.example_log(), "bkt-st", method="map").posterior["guess"].dims
    ('chain', 'draw', 'skill', 'condition')
    """
    return fit_each_alpha(log, model, method=method, backend=backend, seed=seed, progress=progress, **settings)[0]


def fit_each_alpha(
    log: Log,
    model: str | Model,
    *,
    method: str | None,
    backend: str | None = None,
    seed: int,
    progress: bool,
    **settings: Any,
) -> list[Fit]:
    """What `fit` returns, followed by the networks that a sweep of DTKT's alpha trained and did not choose."""
    model = as_model(model)
    method, backend, chosen = resolve(model, method, backend, settings)
    require_count("seed", seed, least=0)
    label = f"{model.name} by {method}" if progress else None
    if isinstance(model, BKT):
        found = [_bkt_groups(Skills.from_log(model, log), chosen, backend, seed, label)]
        priors: dict[str, Any] = dict(zip(model.labels, model.prior_shapes.tolist(), strict=True))
    else:
        from knowtrace.inference.network_fitting import train_network

        assert isinstance(chosen, Training)
        found = train_network(model, log, method == "svi", chosen, seed, label)
        priors = {name: own.prior for name, own in model.weights.items()}
    provenance = {
        "method": method,
        "backend": backend,
        "settings": {name: value for name, value in asdict(chosen).items() if name != "checkpoint"},
        "seed": seed,
        "priors": {} if method == "em" else priors,
        "data": log.record(),
        "versions": storage.versions(_methods(model)[method].backends[backend]),
    }
    return [assemble(model, groups, storage.as_saved(provenance)) for groups in found]


def from_parameters(model: str | BKT, table: pd.DataFrame) -> BKTFit:
    """A point Fit from known values: a table with columns skill, parameter and mean, as `summary` gives.

    A model given by name forgets if the table has `forget` rows.

    >>> rates = {"parameter": ["initial", "learn", "guess", "slip"], "mean": [0.4, 0.2, 0.2, 0.1]}
    >>> from_parameters("bkt", pd.DataFrame({"skill": "add", **rates})).skills
    ['add']
    """
    named, given = isinstance(model, str), as_model(model)
    if not isinstance(given, BKT):
        raise DataError(f"{given.name} is a network. Only the BKT family can be made from a table of parameters.")
    model = replace(given, **options_in(table)) if named else given
    if model.pooled:
        raise DataError("A table gives each skill's values, and no population. Leave out pooled=True.")
    names, values = read_parameters(model, table)
    groups = {
        "posterior": label_draws(model, names, values[:, None, None]),
        "diagnostics": label_diagnostics(model, names, {"degenerate": degenerate(model, values)}, {}),
    }
    return BKTFit(model, groups, {"method": "given values", "versions": dict(storage.versions(()))})


def resolve(
    model: Model, method: str | None, backend: str | None, settings: Mapping[str, Any]
) -> tuple[str, str, Settings]:
    """The method, back end and settings that `fit` would use, or the reason why it cannot."""
    method, known = setting_names(model, method)
    kind, backends = _methods(model)[method]
    if backend is not None and backend not in backends:
        pairs = "; ".join(f"{name} on {' or '.join(other.backends)}" for name, other in _methods(model).items())
        raise DataError(f"{method} does not run on {backend!r}. The pairs that work for {model.name} are: {pairs}.")
    for name in settings.keys() - known:
        on_model = name in {option.name for option in fields(model)}
        advice = f"It belongs to the model: pass knowtrace.{type(model).__name__}({name}=...)."
        raise DataError(
            f"{method} has no setting {name!r}. {advice if on_model else f'It has: {listing(known) or None}.'}"
        )
    return method, backend or next(iter(backends)), kind(**settings)


def setting_names(model: Model, method: str | None) -> tuple[str, list[str]]:
    """The method, which is by default the model's first, and the settings that it takes."""
    methods = _methods(model)
    method = next(iter(methods)) if method is None else method
    require_known(f"method for {model.title} called", method, methods)
    return method, [setting.name for setting in fields(methods[method].settings)]


def _methods(model: Model) -> Mapping[str, Method]:
    if isinstance(model, BKT):
        return _POOLED_METHODS if model.pooled else _BKT_METHODS
    return _NETWORK_METHODS


def _bkt_groups(
    skills: Skills, settings: Settings, backend: str, seed: int, label: str | None
) -> dict[str, xr.Dataset]:
    if skills.model.pooled:
        from knowtrace.inference.pooled import pooled_groups

        assert isinstance(settings, Mode | Nuts)
        return pooled_groups(skills, settings, backend, seed, label)
    estimate, names = _estimate(skills, settings, backend, seed, label), skills.log.skills
    groups = {"posterior": label_draws(skills.model, names, estimate.values), "diagnostics": diagnose(skills, estimate)}
    if estimate.statistics:
        groups["sample_stats"] = label_statistics(names, estimate.statistics)
    return groups


def _estimate(skills: Skills, settings: Settings, backend: str, seed: int, label: str | None) -> Estimate:
    # The samplers' libraries take seconds to import, so only the chosen one is.
    if isinstance(settings, Nuts):
        from knowtrace.inference.nuts import sample_posterior

        return sample_posterior(skills, settings, backend, seed, label)
    if isinstance(settings, Svi):
        from knowtrace.inference.svi import approximate_posterior

        return approximate_posterior(skills, settings, seed, label)
    assert isinstance(settings, Search)
    if isinstance(settings, Em):
        found = modes.maximum_likelihood(skills, settings, seed, label)
    else:
        found = modes.posterior_mode(skills, settings, seed, label)
    return Estimate(found.best[:, None, None], found.binds, {"not-converged": ~found.converged})
