"""Pooled models by `map` or `nuts`, and pooled BKT as the groups of a Fit."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from knowtrace.inference.coordinates import coordinates_of, values_at
from knowtrace.inference.diagnosis import diagnose
from knowtrace.inference.estimate import Estimate
from knowtrace.inference.labelling import label_draws
from knowtrace.inference.laplace import Pooled, find_mode
from knowtrace.inference.settings import Mode, Nuts
from knowtrace.models.compilation import Floats
from knowtrace.models.pooling import Design, model_design, model_values
from knowtrace.models.skills import Skills


class PooledDraws(NamedTuple):
    """Arrays are (chains, draws, ...), and a mode is one chain of one draw.

    Attributes:
        sound: Whether the search converged, or the population's means and spreads passed NUTS's checks.
        checks: After NUTS, the worst `r_hat` and `ess_bulk` of those, and the `divergences` and `retries`.
    """

    design: Design
    coefficients: Floats
    log_spreads: Floats
    sound: bool
    checks: dict[str, Any]
    statistics: dict[str, Any]

    def population(self) -> xr.Dataset:
        """Each term's `population_mean` and `population_sd`, on the logit scale."""
        centred, varying = ([term.label for term in terms] for terms in (self.design.centred, self.design.varying))
        means = xr.DataArray(self.coefficients[..., : len(centred)], {"term": centred}, ("chain", "draw", "term"))
        sds = xr.DataArray(np.exp(self.log_spreads), {"term": varying}, ("chain", "draw", "term"))
        terms = np.array([term.label for term in self.design.terms], dtype=object)
        group = xr.Dataset({"population_mean": means.reindex(term=terms), "population_sd": sds.reindex(term=terms)})
        return group.assign_coords({dim: np.arange(group.sizes[dim]) for dim in ("chain", "draw")})


def fit_pooled(pooled: Pooled, settings: Mode | Nuts, backend: str, seed: int, label: str | None) -> PooledDraws:
    design, mode = pooled.design, find_mode(pooled, label)
    if isinstance(settings, Mode):
        return PooledDraws(design, mode.centre[None, None], mode.log_spreads[None, None], mode.converged, {}, {})
    from knowtrace.inference import nuts

    at, rng, n_spreads = coordinates_of(pooled, mode), np.random.default_rng(seed), len(design.varying)

    def spreads_first(positions: Floats) -> Floats:
        return np.roll(values_at(positions, at)[..., : design.size + n_spreads], n_spreads, axis=-1)

    sampler, starts = (
        partial(nuts.back_end(backend).sample_pooled, at),
        rng.normal(size=(1, settings.chains, len(at.centre))),
    )
    found = nuts.sample_with_retries(
        sampler, starts, spreads_first, settings, rng, label, n_spreads + len(design.centred)
    )
    checks = {name: (np.min if name == "ess_bulk" else np.max)(values) for name, values in found.checks.items()}
    statistics = {name: values[0] for name, values in found.statistics.items()}
    log_spreads, coefficients = np.split(found.values[0], [n_spreads], axis=-1)
    return PooledDraws(design, coefficients, log_spreads, not found.failed[0], checks, statistics)


def pooled_groups(
    skills: Skills, settings: Mode | Nuts, backend: str, seed: int, label: str | None
) -> dict[str, xr.Dataset]:
    model, design = skills.model, model_design(skills.model, len(skills))
    found = fit_pooled(Pooled(design, skills, skills.class_index), settings, backend, seed, label)
    values, failed = model_values(model, design, found.coefficients), np.full(len(skills), not found.sound)
    binds = np.zeros((len(skills), len(model.conditions)), dtype=bool)
    groups, scatter = {}, np.zeros_like(found.log_spreads)
    if isinstance(settings, Mode):
        estimate = Estimate(values, binds, {"not-converged": failed})
    else:
        from knowtrace.inference import nuts

        checks = nuts.check(values, np.broadcast_to(found.statistics["diverging"], values.shape[:3]))
        checks["retries"] = np.full(len(skills), found.checks["retries"])
        estimate = Estimate(values, binds, {"sampling": failed | nuts.fails(checks, settings.chains)}, checks)
        groups["sample_stats"] = xr.Dataset({name: (("chain", "draw"), own) for name, own in found.statistics.items()})
        scatter = np.exp(found.log_spreads) * np.random.default_rng([seed, 1]).normal(size=scatter.shape)
    newcomer = np.concatenate([found.coefficients[..., : len(design.centred)], scatter], axis=-1)
    return groups | {
        "posterior": label_draws(model, skills.log.skills, values).merge(found.population(), join="exact"),
        "new_skill": label_draws(model, [""], model_values(model, model_design(model, 1), newcomer)),
        "diagnostics": diagnose(skills, estimate),
    }
