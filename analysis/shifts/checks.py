"""Checks on a shift: other priors, and replicated logs."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special, stats

from knowtrace.analysis.result import stack
from knowtrace.inference.bkt.arviz_groups import tally
from knowtrace.inference.bkt.pooled_draws import PooledDraws
from knowtrace.inference.labelling import INTERVAL, labels, summarise
from knowtrace.models.bkt.pooled.linear_predictor import SPREAD_DOUBT
from knowtrace.models.bkt.sequences import Sequences
from knowtrace.models.runtime.compilation import Floats

REPLICATES = 100
#: Each other prior: the factors on the sd of the shifts' means, on their spreads, and on the templates' spreads.
_PRIORS = {
    "default": (1, 1, 1),
    "shifts half as large": (1 / 2, 1, 1),
    "shifts 3 times as large": (3, 1, 1),
    "skills twice as alike": (1, 1 / 2, 1),
    "skills twice as varied": (1, 2, 1),
    "templates twice as alike": (1, 1, 1 / 2),
    "templates twice as varied": (1, 1, 2),
}
_LONGEST_CURVE = 15
_FEWEST_ON_A_CURVE = 30


def prior_sensitivity(draws: PooledDraws, shift: xr.DataArray) -> xr.Dataset:
    """A (chain, draw, quantity) shift under other priors, by Pareto-smoothed importance sampling."""
    from arviz_stats.base import array_stats

    predictor = draws.predictor
    shifts = shift.to_numpy().reshape(-1, shift.sizes["quantity"])
    means = draws.coefficients[..., np.flatnonzero([term.column == "same" for term in predictor.centred])]
    centre, sd = np.transpose([term.mean for term in predictor.centred if term.column == "same"])
    kinds = np.array([(term.column == "same", term.by == "by template") for term in predictor.varying])

    def log_prior(of_means: float, *of_spreads: float) -> Floats:
        medians = predictor.log_spread_medians + kinds @ np.log(of_spreads)
        parts = (
            stats.norm.logpdf(means, centre, sd * of_means),
            stats.norm.logpdf(draws.log_spreads, medians, SPREAD_DOUBT),
        )
        return np.ravel(np.concatenate(parts, axis=-1).sum(axis=-1))

    parts = {}
    for name, factors in _PRIORS.items():
        log_ratios = log_prior(*factors) - log_prior(*_PRIORS["default"])
        log_weights, pareto_k = array_stats.psislw(-log_ratios) if log_ratios.any() else (log_ratios, np.nan)
        weights = special.softmax(log_weights)
        lower, upper = np.quantile(shifts, INTERVAL, axis=0, weights=weights, method="inverted_cdf")
        columns = {"mean": weights @ shifts, "lower": lower, "upper": upper}
        parts[name] = xr.Dataset({key: ("quantity", values) for key, values in columns.items()}).assign(
            pareto_k=float(pareto_k)
        )
    return stack(parts, "prior").assign_coords(quantity=shift["quantity"])


def replicated_accuracy(
    models: Mapping[str, tuple[Sequences, Floats]], history: pd.DataFrame, seed: int, label: str | None
) -> dict[str, xr.Dataset]:
    """The share of right answers by attempt and by condition, in the log and in replicates that stop as it does.

    `models` has the log in each one's classes, and draws of those classes' rates. `history` is that of
    `history_with_ability`.
    """
    sequences, _ = next(iter(models.values()))
    condition = history["condition"]
    attempt = history["attempt"].clip(upper=_LONGEST_CURVE + 1)
    ability_band = pd.factorize(history["ability"][sequences.is_first], sort=True)[0]
    groups = condition.groupby([attempt, condition], observed=True)
    kind = groups.ngroup().to_numpy().astype(np.intp)
    kinds = groups.size().index
    axes = {"attempt": ("kind", kinds.get_level_values(0)), "condition": ("kind", labels(kinds.get_level_values(1)))}
    real = xr.DataArray([np.bincount(kind), np.bincount(kind, sequences.correct)], axes, ("count", "kind"))
    copies = {}
    for name, (in_classes, rates) in models.items():
        enough = np.resize(rates, (REPLICATES, *rates.shape[1:]))
        counts = tally(in_classes, enough, kind, np.random.SeedSequence(seed), label, ability_band)
        copies[name] = xr.DataArray(counts[:, None], axes, ("count", "chain", "draw", "kind"))

    def by(dimension: str) -> xr.Dataset:
        answers, right = real.groupby(dimension).sum()
        parts = {}
        for name, counts in copies.items():
            totals = counts.groupby(dimension).sum()
            parts[name] = summarise(totals[1] / totals[0])[["mean", "lower", "upper"]]
        return stack(parts, "model").assign(observed=right / answers, answers=answers.astype(int))

    curves = by("attempt")
    accuracy = by("condition")
    shown = (curves["attempt"] <= _LONGEST_CURVE) & (
        (curves["answers"] >= _FEWEST_ON_A_CURVE) | (curves["attempt"] <= 2)
    )
    return {
        "learning_curves": curves.sel(attempt=shown),
        "accuracy": accuracy.sel(condition=["first", "different", "same"]),
    }
