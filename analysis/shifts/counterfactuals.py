"""What the adjusted model says that guess and slip would be, if an attempt's history were different."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from knowtrace.analysis.shifts.adjusted_model import SHIFTED, answer_covariates
from knowtrace.analysis.shifts.history import BREAK, COMPARED
from knowtrace.inference.labelling import labels
from knowtrace.inference.parallel.threads import check_stop, run_tasks
from knowtrace.models.bkt.pooled.addends import Addends
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.bkt.pooled.terms import PooledTerms
from knowtrace.models.runtime.compilation import Floats

QUANTITIES = (*SHIFTED, "correct")

_DRAWS_AT_ONCE = 20


class Past(NamedTuple):
    """The templates before an attempt, as in the columns of `template_history`."""

    condition: str
    back: int = 0
    run: int = 0


SAME = Past("same")
DIFFERENT = Past("different")


@dataclass(frozen=True, eq=False)
class Counterfactuals:
    """A *situation* is all that bears on a later attempt's guess and slip, apart from the templates before it."""

    history: pd.DataFrame
    terms: PooledTerms
    likelihood: PooledLikelihood

    def rates_given(self, pasts: Sequence[Past], coefficients: Floats) -> dict[Past, xr.DataArray]:
        """(chain, draw, skill, quantity): each skill's rates, had its later attempts all had one past.

        Every past is averaged over the same attempts, in their real situations and with their inferred mastery.
        """
        situations = self._situations
        shares = situations["attempts"] / situations.groupby("skill")["attempts"].transform("sum")
        average = sparse.csr_array((shares, (situations["skill"], np.arange(len(situations)))))
        to_situations = self._to_situations
        by_past = list(map(self._addends_given, pasts))

        def skill_means(batch: Floats) -> Floats:
            """(pasts, quantities, skills, draws)."""
            check_stop()
            known = to_situations @ np.transpose(list(map(self.likelihood.known_by_symbol, batch)))
            means = []
            for addends in by_past:
                _, _, guess, slip = np.transpose(list(map(addends.rates, batch)))
                p_correct = guess + known * (1 - slip - guess)
                means.append([average @ rate for rate in (guess, slip, p_correct)])
            return np.array(means)

        n_chains, n_draws, size = coefficients.shape
        draws = coefficients.reshape(-1, size)
        batches = np.split(draws, range(_DRAWS_AT_ONCE, len(draws), _DRAWS_AT_ONCE))
        means = np.concatenate(run_tasks(skill_means, batches), axis=-1)
        axes = {"chain": range(n_chains), "draw": range(n_draws), "skill": labels(self.terms.design.skills)}
        return {
            past: xr.DataArray(
                np.ascontiguousarray(of_past.T).reshape(n_chains, n_draws, -1, len(QUANTITIES)),
                {**axes, "quantity": labels(QUANTITIES)},
                (*axes, "quantity"),
            )
            for past, of_past in zip(pasts, means, strict=True)
        }

    def _addends_given(self, past: Past) -> Addends:
        """With a class for each situation."""
        situations = self._situations
        covariates = answer_covariates(situations.assign(**past._asdict()), detailed=True)
        classes = self.terms.classes_like(situations["class"].to_numpy(), covariates, past.condition)
        return Addends(self.terms.predictor, classes, np.zeros(len(classes), bool))

    @cached_property
    def _compared(self) -> pd.DataFrame:
        """The history of one attempt from each class that a shift compares, with its `class` and `situation`."""
        sequences = self.likelihood.sequences
        history = self.history.assign(**{"class": sequences.class_index})
        compared = history[history["condition"].isin(COMPARED)].drop_duplicates("class")
        situations = compared.groupby(["skill", "template", "ability", "last_answer", compared["gap"] > BREAK])
        return compared.assign(situation=situations.ngroup(), attempts=sequences.class_sizes[compared["class"]])

    @cached_property
    def _situations(self) -> pd.DataFrame:
        """One of those rows for each situation, with all its `attempts`."""
        attempts = self._compared.groupby("situation")["attempts"].transform("sum")
        return self._compared.assign(attempts=attempts).drop_duplicates("situation").sort_values("situation")

    @cached_property
    def _to_situations(self) -> sparse.csr_array:
        """From counts for each of the likelihood's symbols, to shares of each situation's attempts."""
        likelihood = self.likelihood
        by_attempt = pd.DataFrame({"class": likelihood.sequences.class_index, "symbol": likelihood.symbol_of_attempt})
        symbols = by_attempt.drop_duplicates("symbol").merge(self._compared[["class", "situation"]])
        weights = 1 / self._situations["attempts"].to_numpy()[symbols["situation"]]
        shape = (len(self._situations), len(likelihood.pieces.symbols))
        return sparse.csr_array((weights, (symbols["situation"], symbols["symbol"])), shape)
