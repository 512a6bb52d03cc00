"""The Effect: how far a rate differs between the arms of an experiment."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

from knowtrace.analysis.result import Result
from knowtrace.inference.labelling import summarise

if TYPE_CHECKING:
    from knowtrace.analysis.report.blocks import Section


@dataclass(frozen=True, eq=False, repr=False)
class Effect(Result):
    """What `effect` returns. Every difference is an arm's rate minus the control's, on the probability scale.

    Intervals are 95%, and `p_positive` and `p_negative` are the shares of draws with each sign.
    """

    name = "effect"
    place = 5

    @property
    def on(self) -> str:
        """The rate that was asked about."""
        return str(self.provenance["on"])

    @property
    def control(self) -> str:
        return str(self.posterior.get_index("arm")[0])

    @property
    def posterior(self) -> xr.Dataset:
        """The `value` of each rate, by chain, draw, arm, skill and rate."""
        return self.groups["posterior"]

    @property
    def population(self) -> pd.DataFrame:
        """A row per arm but the control: the mean difference over skills, each weighted by its students."""
        return pd.DataFrame(self.rates.xs(self.on, level="rate"))

    @cached_property
    def rates(self) -> pd.DataFrame:
        """`population` for each of the model's rates, with the rate in the `control` over the same skills."""
        weights = self._students / self._students.sum("skill")
        table = summarise((self._differences * weights).sum("skill"))
        in_control = self.posterior["value"].isel(arm=0, drop=True).mean(["chain", "draw"])
        return table.assign(control=(in_control * weights).sum("skill")).to_dataframe(["arm", "rate"])

    @property
    def skills(self) -> pd.DataFrame:
        """The difference in each skill that both the arm and the control met, with their `students` together."""
        table = summarise(self._differences.sel(rate=self.on, drop=True)).assign(students=self._students)
        return table.to_dataframe(["arm", "skill"]).query("students > 0")

    @property
    def arms(self) -> pd.DataFrame:
        """The `students` and `answers` in each arm. The first is the control."""
        return self.groups["arms"][["students", "answers"]].to_dataframe()

    @property
    def _differences(self) -> xr.DataArray:
        values = self.posterior["value"].astype(float)
        return values.isel(arm=slice(1, None)) - values.isel(arm=0, drop=True)

    @property
    def _students(self) -> xr.DataArray:
        """By arm and skill, those in it or in the control. It is 0 where either has none."""
        students = self.groups["arms"]["skill_students"]
        in_arm = students.isel(arm=slice(1, None))
        in_control = students.isel(arm=0, drop=True)
        return (in_arm + in_control).where((in_arm > 0) & (in_control > 0), 0)

    def findings(self) -> Iterable[str]:
        from knowtrace.analysis.effect.report import effect_findings

        return effect_findings(self)

    def sections(self) -> Iterable["Section"]:
        from knowtrace.analysis.effect.report import effect_section

        return [effect_section(self)]

    def __repr__(self) -> str:
        lines = [
            f"Effect on {self.on}, against {self.provenance['by']} {self.control!r}",
            self.population[["control", "mean", "lower", "upper"]].round(3).to_string(),
        ]
        if blank_rows := self.provenance["blank_rows"]:
            lines.append(f"Rows left out for a blank arm: {blank_rows:,}")
        if not self.provenance["converged"]:
            lines.append("The fit did not converge. Do not rely on it.")
        return "\n".join(lines)
