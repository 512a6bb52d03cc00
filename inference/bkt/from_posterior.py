"""`from_posterior`: draws of a model's `to_pymc` or `to_numpyro`, edited or not, as an ordinary Fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from knowtrace.datasets.errors import DataError, listing
from knowtrace.datasets.log import Log
from knowtrace.inference import storage
from knowtrace.inference.bkt.from_values import columns_behind
from knowtrace.inference.bkt.pooled import pooled_groups
from knowtrace.inference.bkt.pooled_draws import PooledDraws
from knowtrace.inference.bkt.result import BKTFit
from knowtrace.inference.bkt.unpooled import unpooled_groups
from knowtrace.inference.methods.convergence import check, fails
from knowtrace.inference.methods.estimate import Estimate
from knowtrace.inference.settings import MIN_ESS_PER_CHAIN
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.model import BKT
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.bkt.pooled.program import PooledProgram
from knowtrace.models.bkt.pooled.terms import PooledTerms
from knowtrace.models.bkt.program import as_columns, edited_name
from knowtrace.models.bkt.unpooled.batches import SkillBatch, skill_batches
from knowtrace.models.bkt.unpooled.parameters import NONE, Parameters
from knowtrace.models.bkt.unpooled.program import UnpooledProgram
from knowtrace.models.bkt.variation import By
from knowtrace.models.catalogue import as_model
from knowtrace.models.hmm.likelihood import RATES
from knowtrace.models.runtime.compilation import Bools, Floats

_SAME_MODEL = "Pass the same model, log and by= that made the PyMC or NumPyro model."


class _Draws(NamedTuple):
    """Variables by chain and draw, and which draws diverged."""

    variables: Mapping[Any, Any]
    diverging: Bools

    def take(self, name: str, shape: Sequence[int]) -> Floats:
        if name not in self.variables:
            raise DataError(f"The draws have no {name!r}, only {listing(self.variables)}. {_SAME_MODEL}")
        values = np.asarray(self.variables[name], dtype=float)
        if values.shape != (expected := (*self.diverging.shape, *shape)):
            raise DataError(f"The draws of {name} have the shape {values.shape}, and not {expected}. {_SAME_MODEL}")
        return values


def from_posterior(model: str | BKT, log: Log, draws: Any, *, by: str | By | Sequence[str | By] = ()) -> BKTFit:
    """A Fit from your own sampling of `model.to_pymc(log, by=by)` or `model.to_numpyro(log, by=by)`.

    The chains are checked and flagged as those of `fit` are. A rate that an `edit` replaced varies, in the Fit, by
    the columns on which its draws depend, and a new label gets its skill's mean.

    Args:
        draws: What `pm.sample` or `az.from_numpyro` returns, a NumPyro `MCMC` that has run, or a dict of arrays by
            chain and draw.
    """
    family_model = as_model(model)
    if not isinstance(family_model, BKT):
        raise DataError(f"from_posterior is for the BKT family, and not for {family_model.name}.")
    design = Design.of(family_model.for_log(log), log, as_columns(by))
    sampled = _read(draws, design)
    if any(edited_name(rate) in sampled.variables for rate in RATES):
        design, groups = _of_edited(design, as_columns(by), sampled)
    elif design.model.pooled:
        groups = _of_pooled(PooledTerms.of(design), sampled)
    else:
        parameters = Parameters.of(design)
        groups = _of_unpooled(parameters, _parameter_draws(parameters, sampled), sampled.diverging)
    provenance = {"method": "given draws", "data": log.record(), "versions": storage.versions(())}
    return BKTFit(design.model, {**groups, **storage.marks_group(log.marks())}, storage.as_saved(provenance))


def _read(draws: Any, design: Design) -> _Draws:
    statistics: Mapping[Any, Any] = {}
    if hasattr(draws, "get_samples"):
        variables = draws.get_samples(group_by_chain=True)
        statistics = draws.get_extra_fields(group_by_chain=True)
    elif hasattr(draws, "posterior"):
        variables = draws.posterior.data_vars
        statistics = draws.sample_stats.data_vars if hasattr(draws, "sample_stats") else {}
        observed = draws.observed_data.get("answers") if hasattr(draws, "observed_data") else None
        if observed is not None and not np.array_equal(observed, design.sequences.correct):
            raise DataError(f"The draws were fitted to other answers than those of {design.log.source}. {_SAME_MODEL}")
    else:
        variables = draws
    if not isinstance(variables, Mapping) or not variables:
        raise DataError(f"The draws must come from pm.sample or NumPyro's MCMC, and not be a {type(draws).__name__}.")
    shape = np.shape(next(iter(variables.values())))[:2]
    return _Draws(variables, np.asarray(statistics.get("diverging", np.zeros(shape)), dtype=bool))


def _parameter_draws(parameters: Parameters, sampled: _Draws) -> Floats:
    """(chains, draws, parameters)."""
    values = np.empty((*sampled.diverging.shape, len(parameters)))
    for variable in UnpooledProgram.of(parameters).variables:
        if variable.free.size:
            values[..., variable.members] = sampled.take(variable.name, variable.members.shape)
    return np.where(np.ptp(parameters.limits, axis=1) == 0, parameters.limits[:, 0], values)


def _coefficient_draws(terms: PooledTerms, sampled: _Draws) -> tuple[Floats, Floats]:
    """The coefficients and the log-spreads."""
    program = PooledProgram.of_terms(terms)
    means = sampled.take("population_mean", [len(terms.predictor.centred)])
    spreads = sampled.take("population_sd", [len(terms.predictor.varying)])
    offsets = {name: sampled.take(name, positions.shape) for name, (_, positions) in program.offsets.items()}
    return program.coefficients(means, spreads, offsets, np), np.log(spreads)


def _of_pooled(terms: PooledTerms, sampled: _Draws) -> dict[str, xr.Dataset]:
    coefficients, log_spreads = _coefficient_draws(terms, sampled)
    population = np.concatenate([log_spreads, coefficients[..., : len(terms.predictor.centred)]], axis=-1)
    is_sound = not fails(check(population[None], sampled.diverging[None]), MIN_ESS_PER_CHAIN * len(population))[0]
    statistics = {"diverging": sampled.diverging}
    draws = PooledDraws(terms.predictor, coefficients, log_spreads, is_sound, {"retries": 0}, statistics)
    return pooled_groups(terms, PooledLikelihood(terms.predictor, terms.design.sequences), draws, seed=0)


def _of_unpooled(parameters: Parameters, values: Floats, diverging: Bools) -> dict[str, xr.Dataset]:
    def estimate(batch: SkillBatch) -> Estimate:
        rows = parameters.first_of_skill[batch.skills, None] + np.arange(batch.parent.shape[1])
        by_skill = np.moveaxis(values[..., np.where(batch.is_real, rows, 0)], 2, 0)
        each_diverging = np.broadcast_to(diverging, by_skill.shape[:3])
        checks = check(by_skill, each_diverging) | {"retries": np.zeros(len(batch), np.int64)}
        # What an edit set to a constant has nothing to check, like what is fixed.
        is_constant = ~batch.is_real | (np.ptp(by_skill, axis=(1, 2)) == 0)
        failed = fails(checks, MIN_ESS_PER_CHAIN * len(values), is_constant) | (is_constant & ~batch.is_fixed).all(
            axis=1
        )
        checks |= {name: np.where(is_constant, np.nan, checks[name]) for name in ("r_hat", "ess_bulk")}
        binds = np.zeros(batch.parent.shape, dtype=bool)
        return Estimate(by_skill, binds, {"sampling": failed}, checks, {"diverging": each_diverging.copy()})

    batches = skill_batches(parameters)
    return unpooled_groups(parameters, batches, list(map(estimate, batches)))


def _of_edited(design: Design, by: Sequence[By], sampled: _Draws) -> tuple[Design, dict[str, xr.Dataset]]:
    """The unpooled model that has a parameter for each distinct rate of the edited one, and its groups."""
    model = design.model
    if model.slopes or any(term.shared for term in model.level_terms):
        raise DataError(
            f"An edited {model.title} cannot become a Fit, because its rates are no table of each skill's levels. "
            "Read the draws in ArviZ, or edit a model without covariates, ability and shared effects."
        )
    rates = _class_draws(design, sampled)
    columns = {column.label: replace(column, pooled=False, shared=False) for column in (*model.level_columns, *by)}
    labels = pd.DataFrame({label: design.labels_by(column) for label, column in columns.items()})
    varies = {}
    for rate, values in rates.items():
        owner = design.class_skill
        if rate in ("guess", "slip"):
            owner = owner * len(model.conditions) + design.class_condition
        if (needed := columns_behind(values, owner, labels)) is None:
            raise DataError(f"{rate} depends on the condition. To make a Fit of that, add 'same_template' to by=.")
        varies[rate] = [columns[label] for label in needed]
    # An edited rate need not keep to the values and bounds that were set for it.
    edited = tuple(rate for rate in RATES if edited_name(rate) in sampled.variables)
    limits: dict[str, Any] = {
        option: {name: value for name, value in getattr(model, option).items() if not name.startswith(edited)}
        for option in ("fixed", "bounds")
    }
    flat_model = replace(model, forgetting="forget" in rates, pooled=False, varies=varies, **limits)
    parameters = Parameters.of(Design.of(flat_model, design.log))
    values = _by_parameter(parameters, design, rates)
    return parameters.design, _of_unpooled(parameters, values, sampled.diverging)


def _class_draws(design: Design, sampled: _Draws) -> dict[str, Floats]:
    """Each rate's (chains, draws, classes): as it was edited, or else as the model gives it."""
    edited = [rate for rate in RATES if edited_name(rate) in sampled.variables]
    rates = {rate: sampled.take(edited_name(rate), [design.n_classes]) for rate in edited}
    if not all(((values >= 0) & (values <= 1)).all() for values in rates.values()):
        raise DataError("An edited rate must be a probability between 0 and 1.")
    others = [rate for rate in design.model.rate_names if rate not in edited]
    if design.model.pooled:
        terms = PooledTerms.of(design)
        by_class = terms.predictor.rates(_coefficient_draws(terms, sampled)[0])
        return rates | {rate: by_class[..., RATES.index(rate)] for rate in others}
    parameters = Parameters.of(design)
    values = _parameter_draws(parameters, sampled)
    slots = {rate: parameters.slots[:, RATES.index(rate)] for rate in others}
    return rates | {rate: np.where(rows == NONE, np.nan, values[..., rows]) for rate, rows in slots.items()}


def _by_parameter(parameters: Parameters, edited: Design, rates: Mapping[str, Floats]) -> Floats:
    """From draws by the edited design's classes. A parameter that no attempt bears on gets the mean of its kind."""
    some_draws = next(iter(rates.values()))
    values = np.full((*some_draws.shape[:2], len(parameters)), np.nan)
    sequences = edited.sequences
    for rate, by_class in rates.items():
        bears_on_rate = {"initial": sequences.is_first, "learn": ~sequences.is_last, "forget": ~sequences.is_last}
        attempts = np.flatnonzero(bears_on_rate.get(rate, np.ones(len(sequences.correct), dtype=bool)))
        row_of_attempt = parameters.slots[parameters.design.sequences.class_index[attempts], RATES.index(rate)]
        rows, first = np.unique(row_of_attempt, return_index=True)
        values[..., rows] = by_class[..., sequences.class_index[attempts[first]]]
    is_known = ~np.isnan(values[0, 0])
    for parent, (alpha, beta) in enumerate(parameters.design.model.prior_shapes):
        is_kind = parameters.parent == parent
        known = values[..., is_kind & is_known]
        values[..., is_kind & ~is_known] = known.mean(axis=-1, keepdims=True) if known.size else alpha / (alpha + beta)
    return values
