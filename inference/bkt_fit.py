"""A fit of the BKT family, by any method."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from knowtrace.datasets.errors import DataError, require_count
from knowtrace.datasets.log import Log
from knowtrace.inference import predictive, tracing
from knowtrace.inference.diagnosis import MEANINGLESS
from knowtrace.inference.labelling import INTERVAL, label_draws, plain_draws, summarise
from knowtrace.inference.record import Fit
from knowtrace.models.bkt import BKT
from knowtrace.models.bkt_tracer import BKTTracer
from knowtrace.models.compilation import Bools, Floats
from knowtrace.models.pooling import draw_prior
from knowtrace.models.skills import Skills
from knowtrace.models.tables import parameter_table
from knowtrace.models.tracer import Tracer


@dataclass(frozen=True, eq=False, repr=False)
class BKTFit(Fit):
    """`posterior` has a variable per rate, by chain, draw, skill and, in BKT-ST, condition.

    `diagnostics` has flags, counts and checks by skill and parameter, and each skill's log-likelihood at its mean.
    """

    model: BKT

    @property
    def skills(self) -> list[str]:
        return list(self.posterior.get_index("skill"))

    @property
    def is_point(self) -> bool:
        return self.posterior.sizes["chain"] * self.posterior.sizes["draw"] == 1

    def means(self) -> pd.DataFrame:
        """Columns skill, parameter and mean, as `from_parameters` and `simulate` take them."""
        return parameter_table(self.model, self.skills, plain_draws(self.model, self.posterior).mean(axis=1))

    def summary(self) -> pd.DataFrame:
        """A row per skill and parameter: mean, sd, the central 95% interval, ess_bulk, r_hat and flag."""
        table = self.means()
        table[["sd", "lower", "upper"]] = np.nan
        if not self.is_point:
            draws = plain_draws(self.model, self.posterior)
            table["sd"] = draws.std(axis=1, ddof=1).ravel()
            table[["lower", "upper"]] = np.quantile(draws, INTERVAL, axis=1).reshape(2, -1).T
        for name in ("ess_bulk", "r_hat", "flag"):
            table[name] = self.diagnostics[name].to_numpy().ravel() if name in self.diagnostics else np.nan
        return table

    def averages(self) -> pd.DataFrame:
        """Each parameter's mean and sd over skills, leaving out those flagged uninformed or unidentified."""
        table = self.summary()
        informed = table["mean"].mask(table["flag"].str.contains(MEANINGLESS))
        groups = informed.groupby(table["parameter"], sort=False)
        return pd.DataFrame({"mean": groups.mean(), "sd": groups.std(), "skills": groups.count()})

    def predict(self, log: Log, *, draws: int = 1000, progress: bool = True) -> pd.DataFrame:
        """P(correct) for each response, given only the student's earlier answers in `log`.

        Rows are in the log's order and keep its index. `p_correct` is the mean over at most `draws` evenly
        spaced draws. `fallback` marks predictions from population values, where the fit never saw the skill
        or the condition.
        """
        return tracing.predictions(*self.applied_to(log, draws), "predicting" if progress else None)

    def trace(self, log: Log, *, draws: int = 1000, progress: bool = True) -> pd.DataFrame:
        """The log's rows, each with P(correct) and the probability that the student knows the skill.

        `mastery_before` is given earlier answers, `mastery_after` this one too, `mastery_next` adds the
        learning and forgetting that follow it, and `mastery_smoothed` is given all answers, later ones
        included. Each has `_lower` and `_upper` columns: the 95% interval from uncertainty in the parameters.
        """
        return tracing.mastery(*self.applied_to(log, draws), "tracing" if progress else None)

    def with_log_likelihood(self, log: Log, *, student_ids: bool = False, progress: bool = True) -> "BKTFit":
        """A copy with the log-likelihood by student, for `az.loo` and `az.compare`.

        `log` must be the one that was fitted. Students are numbered, unless `student_ids` asks for their ids.
        """
        group = predictive.student_log_likelihood(
            self._fitted(log),
            plain_draws(self.model, self.posterior),
            self.posterior.sizes["chain"],
            student_ids,
            "log-likelihood" if progress else None,
        )
        return replace(self, groups={**self.groups, "log_likelihood": group})

    def with_predictive(self, log: Log, *, draws: int = 200, seed: int = 0, progress: bool = True) -> "BKTFit":
        """A copy with the prior, about `draws` prior and posterior replicates of the fitted log, and its data.

        A replicate gives each (skill, student) sequence's number of `attempts` and of `right` answers.
        Simulated students stop as the log's did, three right in a row included.
        """
        require_count("seed", seed, least=0)
        skills, label = self._fitted(log), "replicating" if progress else None
        chains, kept = self.posterior.sizes["chain"], self._thinned(draws).posterior
        seeds = np.random.SeedSequence(seed).spawn(3)
        prior = draw_prior(self.model, len(skills), draws, np.random.default_rng(seeds[0]))
        replicates = predictive.replicate(skills, plain_draws(self.model, kept), chains, seeds[1], label)
        groups = {
            "prior": label_draws(self.model, self.skills, prior[:, None]),
            "prior_predictive": predictive.replicate(skills, prior, 1, seeds[2], label),
            "posterior_predictive": replicates.assign_coords(draw=kept["draw"]),
            "observed_data": predictive.observed(skills),
        }
        return replace(self, groups={**self.groups, **groups})

    def population(self) -> pd.DataFrame:
        """For a pooled model, each term's population mean and sd on the logit scale, with 95% intervals."""
        if not self.model.pooled:
            raise DataError(f"This fit has no population. Fit knowtrace.{type(self.model).__name__}(pooled=True).")
        draws = self.posterior[["population_mean", "population_sd"]].rename(population_mean="mean", population_sd="sd")
        return summarise(draws.to_dataarray("of")).to_dataframe(["term", "of"])[["mean", "lower", "upper"]]

    def tracers(self, draws: int = 100) -> Iterator[Tracer]:
        thinned = self._thinned(draws)
        values = plain_draws(self.model, thinned.posterior)
        applied = cache(lambda log: thinned.applied_to(log, values.shape[1])[:2])
        known = thinned._class_rates(self.skills, values.shape[1])[0]
        return (BKTTracer(self.model, self.skills, known[..., d], applied, d) for d in range(values.shape[1]))

    def check(self) -> None:
        draws = plain_draws(self.model, self.posterior)
        if not ((draws >= 0) & (draws <= 1)).all() or self.diagnostics["flag"].shape != draws.shape[::2]:
            raise ValueError("its groups do not hold one model's probabilities")

    def __repr__(self) -> str:
        name, sizes = self.model.title, self.posterior.sizes
        draws = "a point estimate" if self.is_point else f"{sizes['chain']} x {sizes['draw']:,} draws"
        flags = ", ".join(f"{flag} {len(skills)}" for flag, skills in self.flagged().items())
        return (
            f"Fit of {name} by {self.method}: skills {sizes['skill']:,}, {draws}\n  skills flagged: {flags or 'none'}"
        )

    def applied_to(self, log: Log, draws: int) -> tuple[Skills, Floats, Bools]:
        """The log in the model's classes, their rates as (classes, 5, draws), and which classes are fallbacks."""
        skills = Skills.from_log(self.model, log)
        return skills, *self._class_rates(log.skills, draws)

    def _class_rates(self, skills: list[str], draws: int) -> tuple[Floats, Bools]:
        require_count("draws", draws)
        values = plain_draws(self.model, self.posterior)
        kept = spaced(values.shape[1], draws)
        newcomer = plain_draws(self.model, self.groups["new_skill"])[0, kept] if self.model.pooled else None
        return tracing.class_rates(self.model, skills, values[:, kept], self.diagnostics, newcomer)

    def _thinned(self, draws: int) -> "BKTFit":
        """About so many draws, equally many from each chain."""
        require_count("draws", draws)
        kept = spaced(self.posterior.sizes["draw"], -(-draws // self.posterior.sizes["chain"]))
        groups = {name: self.groups[name].isel(draw=kept) for name in ("posterior", "new_skill") if name in self.groups}
        return replace(self, groups={**groups, "diagnostics": self.diagnostics})

    def _fitted(self, log: Log) -> Skills:
        skills = Skills.from_log(self.model, log)
        if log.digest() != self.provenance.get("data", {}).get("sha256"):
            raise DataError("This needs the log that the model was fitted to, and the one given differs from it.")
        return skills


def spaced(length: int, most: int) -> list[int]:
    """At most so many evenly spaced positions."""
    count = min(length, most)
    return [position * length // count for position in range(count)]
