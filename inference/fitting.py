"""`fit` and `from_parameters`: the two ways to a Fit."""

import json
import platform
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import pandas as pd

from knowtrace.datasets.errors import DataError, listing, require_count, require_known
from knowtrace.datasets.log import Log
from knowtrace.inference import modes
from knowtrace.inference.diagnosis import degenerate, diagnose, label_diagnostics
from knowtrace.inference.estimate import Estimate
from knowtrace.inference.labelling import label_draws, label_statistics
from knowtrace.inference.record import Fit
from knowtrace.inference.settings import Em, Nuts, Search, Svi
from knowtrace.models.bkt import BKT, as_model
from knowtrace.models.skills import Skills
from knowtrace.models.tables import has_forgetting, read_parameters


class Method(NamedTuple):
    """A method's settings, and for each back end (the default first) the libraries whose versions matter."""

    settings: type[Search | Nuts | Svi]
    backends: Mapping[str, tuple[str, ...]]


METHODS = {
    "em": Method(Em, {"numba": ()}),
    "map": Method(Search, {"numba": ()}),
    "nuts": Method(Nuts, {"pymc": ("pymc", "pytensor", "nutpie"), "numpyro": ("numpyro", "jax")}),
    "svi": Method(Svi, {"numpyro": ("numpyro", "jax", "optax")}),
}


def fit(
    log: Log,
    model: str | BKT = "bkt",
    *,
    method: str = "nuts",
    backend: str | None = None,
    seed: int = 0,
    progress: bool = True,
    **settings: Any,
) -> Fit:
    """Fit a model to each skill of a log, under guess + slip < 1, and flag what should not be trusted.

    Args:
        model: `"bkt"`, `"bkt-st"`, or a configured `BKT` or `BKTST`.
        method: `"em"` (maximum likelihood; priors play no part), `"map"`, `"nuts"` or `"svi"`.
        backend: For `"nuts"`, `"pymc"` (the default) or `"numpyro"`.
        seed: The same seed gives the same fit.
        progress: Show a bar on standard error for work that takes over a second.
        settings: The method's own, from `knowtrace.inference.settings`, such as `draws=` or `starts=`.

    >>> import knowtrace as kt
    >>> fit(kt.example_log(), "bkt-st", method="map").posterior["guess"].dims
    ('chain', 'draw', 'skill', 'condition')
    """
    model = as_model(model)
    backend, chosen = _resolve(method, backend, settings)
    require_count("seed", seed, least=0)
    skills = Skills.from_log(model, log)
    estimate = _estimate(skills, chosen, backend, seed, f"{model.name} by {method}" if progress else None)

    groups = {"posterior": label_draws(model, log.skills, estimate.values), "diagnostics": diagnose(skills, estimate)}
    if estimate.statistics:
        groups["sample_stats"] = label_statistics(log.skills, estimate.statistics)
    data = {
        "source": log.source,
        "sha256": log.digest(),
        "counts": log.counts,
        "dropped": dict(log.dropped),
        "columns": dict(log.columns),
    }
    provenance = {
        "method": method,
        "backend": backend,
        "settings": asdict(chosen),
        "seed": seed,
        "priors": {} if method == "em" else dict(zip(model.labels, model.prior_shapes.tolist(), strict=True)),
        "data": data,
        "versions": _versions(METHODS[method].backends[backend]),
    }
    # As it will be when loaded: plain JSON, with no NumPy numbers.
    return Fit(model, groups, json.loads(json.dumps(provenance, default=lambda number: number.item())))


def from_parameters(model: str | BKT, table: pd.DataFrame) -> Fit:
    """A point Fit from known values: a table with columns skill, parameter and mean, as `summary` gives.

    A model given by name forgets if the table has `forget` rows.

    >>> rates = {"parameter": ["initial", "learn", "guess", "slip"], "mean": [0.4, 0.2, 0.2, 0.1]}
    >>> from_parameters("bkt", pd.DataFrame({"skill": "add", **rates})).skills
    ['add']
    """
    if not isinstance(model, BKT):
        model = replace(as_model(model), forgetting=has_forgetting(table))
    names, values = read_parameters(model, table)
    groups = {
        "posterior": label_draws(model, names, values[:, None, None]),
        "diagnostics": label_diagnostics(model, names, {"degenerate": degenerate(model, values)}, {}),
    }
    return Fit(model, groups, {"method": "given values", "versions": dict(_versions(()))})


def _resolve(method: str, backend: str | None, settings: Mapping[str, Any]) -> tuple[str, Search | Nuts | Svi]:
    require_known("method", method, METHODS)
    kind, backends = METHODS[method]
    if backend is not None and backend not in backends:
        pairs = "; ".join(f"{name} on {' or '.join(other.backends)}" for name, other in METHODS.items())
        raise DataError(f"{method} does not run on {backend!r}. The pairs that work are: {pairs}.")
    known = [setting.name for setting in fields(kind)]
    for name in settings.keys() - known:
        on_model = name in {option.name for option in fields(BKT)}
        advice = (
            f"It belongs to the model: pass knowtrace.BKT({name}=...)." if on_model else f"It has: {listing(known)}."
        )
        raise DataError(f"{method} has no setting {name!r}. {advice}")
    return backend or next(iter(backends)), kind(**settings)


def _estimate(skills: Skills, settings: Search | Nuts | Svi, backend: str, seed: int, label: str | None) -> Estimate:
    # The samplers' libraries take seconds to import, so only the chosen one is.
    if isinstance(settings, Nuts):
        from knowtrace.inference.nuts import sample_posterior

        return sample_posterior(skills, settings, backend, seed, label)
    if isinstance(settings, Svi):
        from knowtrace.inference.svi import approximate_posterior

        return approximate_posterior(skills, settings, seed, label)
    if isinstance(settings, Em):
        found = modes.maximum_likelihood(skills, settings, seed, label)
    else:
        found = modes.posterior_mode(skills, settings, seed, label)
    return Estimate(found.best[:, None, None], found.binds, {"not-converged": ~found.converged})


@cache
def _versions(libraries: tuple[str, ...]) -> Mapping[str, str]:
    names = ("knowtrace", "numpy", "numba", *libraries)
    return {"python": platform.python_version(), **{name: version(name) for name in names}}
