"""The adjusted model fitted to a log, and what it says would change if an attempt's history were different."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from knowtrace.analysis.shifts.ability import history_with_ability
from knowtrace.analysis.shifts.adjusted_model import SHIFTED, adjusted_model, answer_covariates, is_of_repeats
from knowtrace.analysis.shifts.history import BREAK, COMPARED
from knowtrace.datasets.log import Log
from knowtrace.inference.bkt.pooled_draws import PooledDraws, draw_pooled
from knowtrace.inference.labelling import labels
from knowtrace.inference.parallel.threads import run_tasks
from knowtrace.inference.settings import Request
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.bkt.pooled.linear_predictor import draw_batches
from knowtrace.models.bkt.pooled.terms import PooledTerms
from knowtrace.models.bkt.sequences import Sequences
from knowtrace.models.hmm.likelihood import GUESS, SLIP, expected_events
from knowtrace.models.runtime.compilation import Floats, Ints

QUANTITIES = (*SHIFTED, "correct")

#: The detailed model has many more kinds of history. To stay fast it has three bands of ability, so many sds apart.
_WIDE_BAND = 1.5


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The model of `adjusted_model`, fitted. `Adjustment.fit` makes one.

    A *situation* is all that bears on a later attempt's guess and slip, apart from the templates that came before it.
    """

    history: pd.DataFrame
    terms: PooledTerms
    likelihood: PooledLikelihood
    draws: PooledDraws

    @classmethod
    def fit(cls, log: Log, whole_log: Log, forgetting: bool, detailed: bool, request: Request) -> "Adjustment":
        """`log` is some skills of `whole_log`, all of which count for ability."""
        history = history_with_ability(log, whole_log)
        if detailed:
            history["ability"] = _WIDE_BAND * np.sign(np.round(history["ability"] / _WIDE_BAND))
        terms = PooledTerms.of(Design.of(*adjusted_model(log, history, forgetting, detailed)))
        likelihood = PooledLikelihood(terms.predictor, terms.design.sequences)
        return cls(history, terms, likelihood, draw_pooled(likelihood, request, reported=is_of_repeats))

    @property
    def sequences(self) -> Sequences:
        return self.terms.design.sequences

    def rates_given(self, condition: str, back: int = 0, run: int = 0) -> xr.DataArray:
        """(chain, draw, skill, quantity): each skill's rates, had its later attempts all had this history.

        Every history is averaged over the same attempts, in their real situations and with their inferred mastery.
        """
        situations = self._situations
        covariates = answer_covariates(situations.assign(condition=condition, back=back, run=run), detailed=True)
        classes = self.terms.classes_like(situations["class"].to_numpy(), covariates, condition)
        shares = situations["attempts"] / situations.groupby("skill")["attempts"].transform("sum")
        average = sparse.csr_array((shares, (np.arange(len(situations)), situations["skill"])))

        def skill_means(task: tuple[Floats, Floats]) -> Floats:
            batch, known = task
            rates = self.terms.predictor.rates(batch, classes)
            guess = rates[..., GUESS]
            slip = rates[..., SLIP]
            p_correct = guess + known * (1 - slip - guess)
            return np.stack([rate @ average for rate in (guess, slip, p_correct)], -1)

        means = run_tasks(skill_means, list(zip(self._batches, self._known, strict=True)))
        chains, draws = self.draws.coefficients.shape[:2]
        axes = {"chain": range(chains), "draw": range(draws), "skill": labels(self.sequences.log.skills)}
        values = np.concatenate(means).reshape(chains, draws, -1, len(QUANTITIES))
        return xr.DataArray(values, {**axes, "quantity": labels(QUANTITIES)}, (*axes, "quantity"))

    def shift(self) -> xr.DataArray:
        return self.rates_given("same") - self.rates_given("different")

    @cached_property
    def _compared(self) -> pd.DataFrame:
        """The history of one attempt from each class that a shift compares, with its `class` and `situation`."""
        history = self.history.assign(**{"class": self.sequences.class_index})
        compared = history[history["condition"].isin(COMPARED)].drop_duplicates("class")
        situations = compared.groupby(["skill", "template", "ability", "last_answer", compared["gap"] > BREAK])
        return compared.assign(situation=situations.ngroup(), attempts=self.sequences.class_sizes[compared["class"]])

    @cached_property
    def _situations(self) -> pd.DataFrame:
        """One of those rows for each situation, with all its `attempts`."""
        attempts = self._compared.groupby("situation")["attempts"].transform("sum")
        return self._compared.assign(attempts=attempts).drop_duplicates("situation").sort_values("situation")

    @cached_property
    def _batches(self) -> list[Floats]:
        draws = self.draws.coefficients.reshape(-1, self.terms.predictor.size)
        return [draws[batch] for batch in draw_batches(len(draws), self.terms.design.n_classes)]

    @cached_property
    def _known(self) -> list[Floats]:
        """For each batch, (draws, situations): the expected share of attempts at which the skill was known."""
        plan = self.likelihood.plan
        classes: Ints = self._compared["class"].to_numpy()
        situation: Ints = self._compared["situation"].to_numpy()
        attempts = self._situations["attempts"].to_numpy()

        def shares(batch: Floats) -> Floats:
            by_draw = []
            for rates in self.terms.predictor.rates(batch):
                _, events = expected_events(rates, *plan)
                chances_to_slip = events[classes, SLIP].sum(axis=1)
                by_draw.append(np.bincount(situation, chances_to_slip) / attempts)
            return np.array(by_draw, np.float32)

        return run_tasks(shares, self._batches)
