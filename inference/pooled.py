"""Pooled models by `map`, `svi` or `nuts`, and the pooled BKT family as the groups of a Fit."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from knowtrace.inference.chains import check, fails
from knowtrace.inference.coordinates import coordinates_of, values_at
from knowtrace.inference.diagnosis import diagnose
from knowtrace.inference.estimate import Estimate
from knowtrace.inference.labelling import label_draws, labels
from knowtrace.inference.laplace import Pooled, find_mode
from knowtrace.inference.levels import with_levels
from knowtrace.inference.settings import Mode, Nuts, Svi, require_room
from knowtrace.models.bkt import BKT
from knowtrace.models.classes import Classes
from knowtrace.models.compilation import Floats
from knowtrace.models.effects import effects_of, skill_terms
from knowtrace.models.pooling import Design, model_design, model_values
from knowtrace.models.skills import Skills

Settings = Mode | Nuts | Svi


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


def fit_pooled(pooled: Pooled, settings: Settings, backend: str, seed: int, label: str | None) -> PooledDraws:
    require_room(settings, pooled.design.size)
    design, mode = pooled.design, find_mode(pooled, label)
    if isinstance(settings, Mode):
        return PooledDraws(design, mode.centre[None, None], mode.log_spreads[None, None], mode.converged, {}, {})
    at, rng, n_spreads = coordinates_of(pooled, mode), np.random.default_rng(seed), len(design.varying)

    def spreads_first(positions: Floats, which: Any = None) -> Floats:
        return np.roll(values_at(positions, at)[..., : design.size + n_spreads], n_spreads, axis=-1)

    if isinstance(settings, Svi):
        from knowtrace.inference.svi import approximate_pooled

        drawn = spreads_first(approximate_pooled(at, settings, seed, label))[None]
        return PooledDraws(design, drawn[..., n_spreads:], drawn[..., :n_spreads], mode.converged, {}, {})
    from knowtrace.inference import nuts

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
    skills: Skills, settings: Settings, backend: str, seed: int, label: str | None
) -> dict[str, xr.Dataset]:
    model, names, classes = skills.model, skills.log.skills, Classes.of(skills)
    effects = effects_of(classes)
    pooled = Pooled(effects.design, skills, classes.index)
    found = fit_pooled(pooled, settings, backend, seed, label)
    design, shared, n_terms = effects.design, len(effects.design.centred), len(skill_terms(model))
    means, shape = found.coefficients[..., :shared], found.coefficients.shape[:2]
    deviations = found.coefficients[..., shared:][..., design.spread_of < n_terms].reshape(*shape, len(names), n_terms)
    scatter = np.exp(found.log_spreads[..., :n_terms]) * np.random.default_rng([seed, 1]).normal(size=(*shape, n_terms))
    values, slopes = _by_skill(model, names, means, deviations, effects.scales)
    newcomer, its_slopes = _by_skill(
        model, [""], means, scatter[:, :, None] * (not isinstance(settings, Mode)), effects.scales
    )

    sampled, centre = isinstance(settings, Nuts), found.coefficients.mean(axis=(0, 1))
    checks = {"log_likelihood": np.array([block.evaluate(centre[block.columns])[0] for block in pooled.blocks])}
    failed, groups = np.full(len(names), not found.sound), {}
    if sampled:
        checks |= _checked(values, found) | {"retries": np.full(len(names), found.checks["retries"])}
        failed |= fails(checks, shape[0], np.ptp(model.limits(names), axis=-1) == 0)
        groups["sample_stats"] = xr.Dataset({name: (("chain", "draw"), own) for name, own in found.statistics.items()})
    flag = "sampling" if sampled else "not-converged"
    population = found.population()
    units = pd.Series(effects.scales, [slope.label for slope in model.slopes]).reindex(
        population.get_index("term"), fill_value=1.0
    )
    groups |= {
        "posterior": label_draws(model, names, values).merge(population / units.to_numpy(), join="exact"),
        "new_skill": label_draws(model, [""], newcomer),
        "diagnostics": diagnose(
            skills, Estimate(values, np.zeros(values.shape[::3], dtype=bool), {flag: failed}, checks)
        ),
    }
    if model.slopes:
        axes = {"slope": labels(slope.label for slope in model.slopes)}
        for name, own in {"posterior": slopes, "new_skill": its_slopes}.items():
            groups[name] = groups[name].assign(slopes=(("chain", "draw", "skill", "slope"), own)).assign_coords(axes)
        figures = _figures(slopes.reshape(*shape, -1), found, flag)
        variables = {name: (("skill", "slope"), own.reshape(slopes.shape[2:])) for name, own in figures.items()}
        groups["covariates"] = xr.Dataset(
            {**variables, "centre": ("slope", effects.centres)}, {"skill": labels(names), **axes}
        )
    if model.has_ability:
        groups["usual"] = xr.Dataset({"share": ("skill", effects.usual)}, {"skill": labels([*names, ""])})
    if model.level_terms:
        table, levels = effects.levels.drop(columns="position"), found.coefficients[..., effects.levels["position"]]
        groups = with_levels(groups, names, table.assign(**_figures(levels, found, flag)), levels.astype(np.float32))
    return groups


def _by_skill(
    model: BKT, skills: list[str], means: Floats, deviations: Floats, scales: Floats
) -> tuple[Floats, Floats]:
    """From (chains, draws, skills, terms): the skills' parameters, and their slopes per unit of each covariate."""
    own = means.shape[-1] - len(scales)
    coefficients = np.concatenate([means[..., :own], deviations[..., :own].reshape(*means.shape[:2], -1)], axis=-1)
    return model_values(model, model_design(model, skills), coefficients), (means[:, :, None] + deviations)[
        ..., own:
    ] / scales


def _checked(values: Floats, found: PooledDraws) -> dict[str, Any]:
    return check(values, np.broadcast_to(found.statistics["diverging"], values.shape[:3]))


def _figures(draws: Floats, found: PooledDraws, flag: str) -> dict[str, Any]:
    """The flag of each of (chains, draws, some) effects, and after NUTS its checks."""
    checks = _checked(np.moveaxis(draws, -1, 0)[..., None], found) if found.statistics else {}
    failed = (fails(checks, len(draws)) if checks else np.zeros(draws.shape[-1], dtype=bool)) | (not found.sound)
    return {
        "flag": labels(np.where(failed, flag, "").tolist()),
        **{name: checks[name][:, 0] for name in ("r_hat", "ess_bulk") if checks},
    }
