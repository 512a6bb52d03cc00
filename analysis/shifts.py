"""Same minus different: how far a repeated template moves guess and slip."""

import pandas as pd
import xarray as xr

from knowtrace.inference.bkt_fit import BKTFit
from knowtrace.inference.diagnosis import MEANINGLESS
from knowtrace.inference.tracing import INTERVAL

SHIFTED = ("guess", "slip")


def comparable_skills(fit: BKTFit) -> list[str]:
    """The skills of a BKT-ST fit whose data inform guess and slip in both conditions."""
    table = fit.summary()
    lacking = table["parameter"].str.endswith("]") & table["flag"].str.contains(MEANINGLESS)
    return table["skill"][~table["skill"].isin(table["skill"][lacking])].drop_duplicates().tolist()


def mean_shifts(fit: BKTFit) -> pd.DataFrame:
    """For guess and slip: the mean over comparable skills in each condition, and the shift with its interval.

    The shift is unadjusted: first attempts count as different, and templates as equally hard.
    """
    means = fit.posterior[list(SHIFTED)].sel(skill=comparable_skills(fit)).mean("skill").to_dataarray("rate")
    shift = means.sel(condition="same", drop=True) - means.sel(condition="different", drop=True)
    draws = ("chain", "draw")
    lower, upper = shift.where(not fit.is_point).quantile(INTERVAL, draws, skipna=False).drop_vars("quantile")
    columns = means.mean(draws).to_dataset("condition")
    return xr.merge([columns, {"shift": shift.mean(draws), "lower": lower, "upper": upper}]).to_dataframe()
