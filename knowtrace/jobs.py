"""From a command's options to configured models. Each option goes to the models that have it, and must suit one."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

from knowtrace.datasets.errors import DataError, require_known
from knowtrace.datasets.log import Log
from knowtrace.inference.fitting import resolve, setting_names
from knowtrace.models.bkt import BKT, Beta
from knowtrace.models.catalogue import Model, as_model


class Job(NamedTuple):
    """A model, and the keywords of `fit` for it."""

    model: Model
    keywords: dict[str, Any]


def plan_jobs(
    log: Log,
    names: Iterable[str],
    options: Mapping[str, Any],
    priors: Mapping[str, Beta],
    method: str | None,
    backend: str | None,
    settings: Mapping[str, Any],
) -> list[Job]:
    """Whatever cannot be fitted is refused here, before any model takes time."""
    jobs, used, parameters = [], set(), list[str]()
    for model in map(as_model, names):
        own_options = _among(options, [option.name for option in fields(model)])
        model = replace(model, **own_options)
        if isinstance(model, BKT):
            parameters += model.names
            model = replace(model, priors=_among(priors, model.names))
        model.condition_of(log)
        own_settings = _among(settings, setting_names(model, method)[1])
        resolve(model, method, backend, own_settings)
        used |= {*own_options, *own_settings}
        jobs.append(Job(model, {"method": method, "backend": backend, **own_settings}))
    for name in sorted({*options, *settings, *["prior"] * bool(priors and not parameters)} - used):
        fitted = " or ".join(f"{job.model.name} by {setting_names(job.model, method)[0]}" for job in jobs)
        flag = {"templates": "same-template"}.get(name, name.replace("_", "-"))
        raise DataError(f"--{flag} does not apply to {fitted}. `--help` says where it does.")
    for parameter in priors:
        require_known("parameter", parameter, dict.fromkeys(parameters))
    return jobs


def _among(given: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in known}
