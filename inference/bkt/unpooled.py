"""Models whose skills share nothing, by any method, as the groups of a Fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from knowtrace.inference.bkt.diagnosis import NEAR, diagnose, level_flags
from knowtrace.inference.bkt.draws import label_draws, label_statistics
from knowtrace.inference.bkt.levels import skill_means, with_levels
from knowtrace.inference.methods import mode_search
from knowtrace.inference.methods.estimate import Estimate
from knowtrace.inference.settings import Request, require_room
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.unpooled.batches import SkillBatch, skill_batches
from knowtrace.models.bkt.unpooled.parameters import Parameters
from knowtrace.models.hmm.likelihood import rates_at, value_and_gradient

#: The checks that each parameter has, and how the worst among a rate's levels is found.
_WORST = {"r_hat": "max", "ess_bulk": "min"}


def fit_unpooled(design: Design, request: Request) -> dict[str, xr.Dataset]:
    parameters = Parameters.of(design)
    require_room(request.settings, len(parameters))
    batches = skill_batches(parameters)
    return unpooled_groups(parameters, batches, [_estimate(design, batch, request) for batch in batches])


def _estimate(design: Design, batch: SkillBatch, request: Request) -> Estimate:
    # The samplers' libraries take seconds to import, so only the chosen one is.
    if request.method == "nuts":
        from knowtrace.inference.methods.skill_nuts import sample_skills

        estimate = sample_skills(design, batch, request)
    elif request.method == "importance":
        from knowtrace.inference.methods.importance import importance_sample

        estimate = importance_sample(design, batch, request)
    elif request.method == "svi":
        from knowtrace.inference.methods.svi import approximate_skills

        estimate = approximate_skills(batch, request.settings, request.seed, request.label)
    else:
        search = mode_search.maximum_likelihood if request.method == "em" else mode_search.posterior_mode
        modes = search(batch, request.settings, request.seed, request.label)
        estimate = Estimate(modes.best[:, None, None], modes.binds, {"not-converged": ~modes.converged})
    return replace(estimate, values=batch.with_fixed_values(estimate.values))


def unpooled_groups(
    parameters: Parameters, batches: Sequence[SkillBatch], estimates: Sequence[Estimate]
) -> dict[str, xr.Dataset]:
    """From an estimate for each batch. A rate with levels is reported by their mean, and the levels beside it."""
    design = parameters.design
    model = design.model
    if not model.level_terms:
        return _skill_groups(design, *estimates)

    estimates = list(map(_with_own_checks, batches, estimates))
    skill_order = np.argsort(np.concatenate([batch.skills for batch in batches]))
    skill_of_entry = np.concatenate([batch.skills.repeat(batch.is_real.sum(axis=1)) for batch in batches])
    parameter_order = np.argsort(skill_of_entry, kind="stable")

    def by_skill(parts: Sequence[Mapping[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
        names = [name for name in parts[0] if name not in _WORST]
        return {name: np.concatenate([part[name] for part in parts])[skill_order] for name in names}

    def by_parameter(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([part[batch.is_real] for part, batch in zip(parts, batches, strict=True)])[
            parameter_order
        ]

    values = np.moveaxis(by_parameter([np.moveaxis(estimate.values, -1, 1) for estimate in estimates]), 0, -1)
    binds = by_parameter([estimate.binds for estimate in estimates])
    worst = {name: how for name, how in _WORST.items() if name in estimates[0].checks}
    table = pd.DataFrame(
        {
            **{name: getattr(parameters, name) for name in ("level", "evidence", "skill", "parent")},
            **{name: by_parameter([estimate.checks[name] for estimate in estimates]) for name in worst},
        }
    )
    over_levels = table.assign(binds=binds).groupby(["skill", "parent"]).agg({"binds": "all", **worst})
    grids = {str(name): column.to_numpy().reshape(len(design.skills), -1) for name, column in over_levels.items()}
    of_skills = Estimate(
        values=skill_means(table, values),
        binds=grids.pop("binds"),
        failures=by_skill([estimate.failures for estimate in estimates]),
        checks=by_skill([estimate.checks for estimate in estimates]) | grids,
        statistics=by_skill([estimate.statistics for estimate in estimates]),
    )
    failures = {name: failed[parameters.skill] for name, failed in of_skills.failures.items()}
    flag = level_flags(values, parameters.limits, parameters.evidence, binds, failures)
    table = table.drop(columns="parent").assign(flag=flag, parameter=np.array(model.labels)[parameters.parent])
    return with_levels(_skill_groups(design, of_skills), design.skills, table, values)


def _skill_groups(design: Design, estimate: Estimate) -> dict[str, xr.Dataset]:
    groups = {
        "posterior": label_draws(design.model, design.skills, estimate.values),
        "diagnostics": diagnose(design, estimate),
    }
    if estimate.statistics:
        groups["sample_stats"] = label_statistics(design.skills, estimate.statistics)
    return groups


def _with_own_checks(batch: SkillBatch, estimate: Estimate) -> Estimate:
    """Add what only each skill's own parameters can tell: its log-likelihood, and which guesses meet the constraint."""
    means = estimate.values.mean(axis=(1, 2))
    log_likelihood = [
        value_and_gradient(rates_at(mean, slots), *plan)[0]
        for mean, slots, plan in zip(means, batch.slots, batch.plans, strict=True)
    ]
    binds = estimate.binds | (np.abs(batch.slack(means)) < NEAR)
    return replace(estimate, binds=binds, checks={**estimate.checks, "log_likelihood": np.array(log_likelihood)})
