"""From a command's options to configured models. Each option goes to the models that have it, and must suit one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from knowtrace.analysis.entries import Entry, read_entry
from knowtrace.datasets.errors import DataError, require_known
from knowtrace.datasets.log import Log
from knowtrace.inference.fitting import setting_names
from knowtrace.models.bkt import BKT, Beta
from knowtrace.models.catalogue import as_model, default_models

Assignments = Sequence[tuple[str, list[float]]]


def plan_jobs(
    log: Log,
    checkpoints: Path,
    *,
    models: Sequence[str] | None,
    options: Mapping[str, Any],
    priors: Assignments,
    method: str | None,
    backend: str | None,
    settings: Mapping[str, Any],
) -> list[Entry]:
    """Whatever cannot be fitted is refused here, before any model takes time."""
    jobs, used, parameters = [], set(), list[str]()
    shapes = {name: Beta(*numbers) for name, numbers in priors}
    for given in dict.fromkeys(models or default_models(log)):
        name, _, own_method = given.partition(":")
        model = as_model(name)
        own_options = _among(options, [option.name for option in fields(model)])
        model = replace(model, **own_options)
        if isinstance(model, BKT):
            parameters += model.names
            model = replace(model, priors=_among(shapes, model.names))
        own_method, known = setting_names(model, own_method or method)
        keywords = _among({"checkpoint": checkpoints, **settings}, known)
        used |= {*own_options, *keywords}
        jobs.append(read_entry(log, (model, {"backend": backend, **keywords}), own_method, {}))
    for name in sorted({*options, *settings, *["prior"] * bool(priors and not parameters)} - used):
        fitted = " or ".join(f"{job.model.name} by {job.keywords['method']}" for job in jobs)
        flag = {"templates": "same-template"}.get(name, name.replace("_", "-"))
        raise DataError(f"--{flag} does not apply to {fitted}. `--help` says where it does.")
    for parameter in shapes:
        require_known("parameter", parameter, dict.fromkeys(parameters))
    return jobs


def _among(given: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in known}
