"""A pooled model of the BKT family, as the groups of a Fit."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from knowtrace.inference.bkt.diagnosis import diagnose
from knowtrace.inference.bkt.draws import label_draws
from knowtrace.inference.bkt.levels import with_levels
from knowtrace.inference.bkt.pooled_draws import PooledDraws, draw_pooled
from knowtrace.inference.labelling import labels
from knowtrace.inference.methods.convergence import Checks, check, fails
from knowtrace.inference.methods.estimate import Estimate
from knowtrace.inference.settings import MIN_ESS_PER_CHAIN, Request
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.model import BKT
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.bkt.pooled.priors import prior_ranges, unconfined
from knowtrace.models.bkt.pooled.program import PooledProgram
from knowtrace.models.bkt.pooled.skill_rates import skill_predictor, skill_values
from knowtrace.models.bkt.pooled.terms import PooledTerms
from knowtrace.models.hmm.likelihood import RATES
from knowtrace.models.runtime.compilation import Floats


def fit_pooled(design: Design, request: Request) -> dict[str, xr.Dataset]:
    terms = PooledTerms.of(design)
    likelihood = PooledLikelihood(terms.predictor, design.sequences)
    by_library = request.method == "nuts" and request.backend != "fused"
    draws = draw_pooled(likelihood, request, PooledProgram.of_terms(terms) if by_library else None)
    return pooled_groups(terms, likelihood, draws, request.seed)


def pooled_groups(
    terms: PooledTerms, likelihood: PooledLikelihood, draws: PooledDraws, seed: int
) -> dict[str, xr.Dataset]:
    """`seed` is for the draws of a skill that the fit never saw. The draws' levels are centred in place."""
    design = terms.design
    model = design.model
    terms.centre_levels(draws.coefficients)
    n_chains, n_draws, _ = draws.coefficients.shape
    means = draws.coefficients[..., : len(terms.predictor.centred)]
    positions = np.column_stack([terms.predictor.deviations_of(term) for term in terms.varying_skill_terms])
    values, posterior = _by_skill(terms, design.skills, means, draws.coefficients[..., positions])

    n_terms = len(terms.varying_skill_terms)
    new_offsets = np.zeros((n_chains, n_draws, 1, n_terms))
    if n_chains * n_draws > 1:
        new_offsets = np.random.default_rng([seed, 1]).normal(size=new_offsets.shape)
    new_deviations = np.exp(draws.log_spreads[..., None, :n_terms]) * new_offsets
    _, new_skill = _by_skill(terms, [""], means, new_deviations)

    population = _unconfined(model, draws.population())
    units = pd.Series(terms.scales, [slope.label for slope in model.slopes])
    population = population / units.reindex(population.get_index("term"), fill_value=1.0).to_numpy()
    lower, upper = prior_ranges(model).T
    ranges = {"lower": ("parameter", lower), "upper": ("parameter", upper)}
    groups = {
        "posterior": posterior.merge(population, join="exact"),
        "new_skill": new_skill,
        "prior_range": xr.Dataset(ranges, {"parameter": list(model.labels)}),
    }
    if draws.statistics:
        groups["sample_stats"] = xr.Dataset(
            {name: (("chain", "draw"), by_draw) for name, by_draw in draws.statistics.items()}
        )
    groups["diagnostics"] = _diagnostics(design, likelihood, draws, values)
    return _with_effects(groups, terms, draws)


def _diagnostics(design: Design, likelihood: PooledLikelihood, draws: PooledDraws, values: Floats) -> xr.Dataset:
    n_skills, n_chains, _, n_parameters = values.shape
    centre = draws.coefficients.mean(axis=(0, 1))
    checks = {"log_likelihood": likelihood.by_skill(centre)}
    failed = np.full(n_skills, not draws.sound)
    if draws.statistics:
        checks |= _checked(values, draws) | {"retries": np.full(n_skills, draws.checks["retries"])}
        failed |= fails(
            checks, MIN_ESS_PER_CHAIN * n_chains, is_fixed=np.ptp(design.model.limits(design.skills), axis=-1) == 0
        )
    binds = np.zeros((n_skills, n_parameters), dtype=bool)
    return diagnose(design, Estimate(values, binds, {_flag(draws): failed}, checks))


def _by_skill(terms: PooledTerms, skills: list[str], means: Floats, deviations: Floats) -> tuple[Floats, xr.Dataset]:
    """From (chains, draws, skills, varying terms): the skills' parameters, and a group of those and their slopes."""
    model = terms.design.model
    n_rate_terms = means.shape[-1] - len(model.slopes)
    rate_means, slope_means = np.split(means, [n_rate_terms], axis=-1)
    rate_deviations, slope_deviations = np.split(deviations, [n_rate_terms], axis=-1)
    coefficients = np.concatenate([rate_means, rate_deviations.reshape(*means.shape[:2], -1)], axis=-1)
    values = skill_values(model, skill_predictor(model, skills), coefficients)
    group = label_draws(model, skills, values)
    if model.slopes:
        slopes = np.repeat(slope_means[:, :, None], len(skills), axis=2)
        slopes[..., [not slope.shared for slope in model.slopes]] += slope_deviations
        group = group.assign(slopes=(("chain", "draw", "skill", "slope"), slopes / terms.scales))
        group = group.assign_coords(slope=labels(slope.label for slope in model.slopes))
    return values, group


def _unconfined(model: BKT, population: xr.Dataset) -> xr.Dataset:
    """The rates' own means and sds are reported on one scale, whatever range their priors confine them to."""
    if not model.priors:
        return population
    by_rate = population.reindex(term=list(RATES), fill_value=0.0)
    mean, sd = (by_rate[name].to_numpy().reshape(-1, len(RATES)) for name in ("population_mean", "population_sd"))
    # An sd is half the width of the interval from one sd below the mean to one above.
    steps = [sd * direction for direction in np.eye(len(RATES))]
    widths = [unconfined(model, mean + step) - unconfined(model, mean - step) for step in steps]
    half_widths = np.column_stack([width[:, rate] / 2 for rate, width in enumerate(widths)])
    values = {"population_mean": unconfined(model, mean), "population_sd": half_widths}
    moved = by_rate.copy(data={name: array.reshape(by_rate[name].shape) for name, array in values.items()})
    return moved.reindex_like(population).fillna(population)


def _with_effects(groups: dict[str, xr.Dataset], terms: PooledTerms, draws: PooledDraws) -> dict[str, xr.Dataset]:
    model = terms.design.model
    skills = terms.design.skills
    if model.slopes:
        slopes = groups["posterior"]["slopes"]
        figures = _flags_and_checks(slopes.to_numpy().reshape(*slopes.shape[:2], -1), draws)
        variables = {name: (("skill", "slope"), values.reshape(slopes.shape[2:])) for name, values in figures.items()}
        axes = {name: slopes[name] for name in ("skill", "slope")}
        groups["covariates"] = xr.Dataset({**variables, "centre": ("slope", terms.centres)}, axes)
    if model.has_ability:
        groups["usual"] = xr.Dataset({"share": ("skill", terms.usual)}, {"skill": labels([*skills, ""])})
    if not model.level_terms:
        return groups
    levels = draws.coefficients[..., terms.levels["position"]]
    table = terms.levels.drop(columns=["term", "position"]).assign(**_flags_and_checks(levels, draws))
    return with_levels(groups, skills, table, levels.astype(np.float32))


def _flag(draws: PooledDraws) -> str:
    return "sampling" if draws.statistics else "not-converged"


def _checked(values: Floats, draws: PooledDraws) -> Checks:
    return check(values, np.broadcast_to(draws.statistics["diverging"], values.shape[:3]))


def _flags_and_checks(effects: Floats, draws: PooledDraws) -> dict[str, Any]:
    """The flag of each of (chains, draws, some) effects, and after NUTS its checks."""
    failed = np.full(effects.shape[-1], not draws.sound)
    figures = {}
    if draws.statistics:
        checks = _checked(np.moveaxis(effects, -1, 0)[..., None], draws)
        failed |= fails(checks, MIN_ESS_PER_CHAIN * len(effects))
        figures = {name: checks[name][:, 0] for name in ("r_hat", "ess_bulk")}
    return {"flag": labels(np.where(failed, _flag(draws), "").tolist()), **figures}
