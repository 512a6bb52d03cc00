"""The adjusted model, fitted to a log."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from knowtrace.analysis.shifts.ability import history_with_ability
from knowtrace.analysis.shifts.adjusted_model import adjusted_model
from knowtrace.analysis.shifts.counterfactuals import DIFFERENT, SAME, Counterfactuals, Past
from knowtrace.analysis.shifts.decay_and_switching import PASTS, contrasts
from knowtrace.datasets.log import Log
from knowtrace.inference.bkt.pooled_draws import PooledDraws, draw_pooled
from knowtrace.inference.settings import Request
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.bkt.pooled.terms import PooledTerms
from knowtrace.models.bkt.sequences import Sequences
from knowtrace.models.runtime.compilation import Floats

#: The detailed model has many more kinds of history. To stay fast it has three bands of ability, so many sds apart.
_WIDE_BAND = 1.5


@dataclass(frozen=True, eq=False)
class Adjustment:
    """`Adjustment.fit` makes one. `rates` are those of `Counterfactuals.rates_given`."""

    history: pd.DataFrame
    terms: PooledTerms
    draws: PooledDraws
    rates: Mapping[Past, xr.DataArray]

    @classmethod
    def fit(cls, log: Log, whole_log: Log, forgetting: bool, detailed: bool, request: Request) -> "Adjustment":
        """`log` is some skills of `whole_log`, all of which count for ability.

        NUTS's checks are of what is reported: the shift over skills, or if `detailed`, decay and switching.
        """
        history = history_with_ability(log, whole_log)
        if detailed:
            history["ability"] = _WIDE_BAND * np.sign(np.round(history["ability"] / _WIDE_BAND))
        terms = PooledTerms.of(Design.of(*adjusted_model(log, history, forgetting, detailed)))
        likelihood = PooledLikelihood(terms.predictor, terms.design.sequences)
        counterfactuals = Counterfactuals(history, terms, likelihood)
        pasts = PASTS if detailed else (SAME, DIFFERENT)
        # They take a pass over the log for each draw, so those that were last checked are kept.
        rates: dict[Past, xr.DataArray] = {}

        def reported(coefficients: Floats) -> Floats:
            rates.update(counterfactuals.rates_given(pasts, coefficients))
            if detailed:
                return np.concatenate([gap for by_count in contrasts(rates).values() for gap in by_count], axis=-1)
            return (rates[SAME] - rates[DIFFERENT]).mean("skill").to_numpy()

        draws = draw_pooled(likelihood, request, reported=reported)
        return cls(history, terms, draws, rates or counterfactuals.rates_given(pasts, draws.coefficients))

    @property
    def sequences(self) -> Sequences:
        return self.terms.design.sequences

    def shift(self) -> xr.DataArray:
        return self.rates[SAME] - self.rates[DIFFERENT]
