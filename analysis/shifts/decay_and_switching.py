"""How long the effect of a template lasts, and what a switch costs after a run of one."""

from functools import cache

import pandas as pd
import xarray as xr

from knowtrace.analysis.result import stack
from knowtrace.analysis.shifts.counterfactuals import Adjustment
from knowtrace.analysis.shifts.history import REACH
from knowtrace.inference.labelling import summarise


def decay_and_switching(detailed: Adjustment) -> dict[str, xr.Dataset]:
    """Decay is after a single attempt at the last template. A switch is to a template from long ago, or a new one."""
    history = detailed.history
    counts = range(1, REACH + 1)

    @cache
    def mean_rates(same: bool, back: int, run: int) -> xr.DataArray:
        return detailed.rates_given("same" if same else "different", back, run).mean("skill")

    def contrast(gap: xr.DataArray, *sides: "pd.Series[bool]") -> xr.Dataset:
        """Where either side never arose, the posterior would only repeat the prior."""
        fewest = min(side.sum() for side in sides)
        return summarise(gap).where(fewest > 0).assign(attempts=fewest)

    stays, switches = (history["condition"] == name for name in ("same", "different"))
    afresh = mean_rates(False, 0, 1)
    distant = switches & (history["back"] == 0)
    decay = {n: contrast(mean_rates(n == 1, n, 1) - afresh, history["back"] == n, distant) for n in counts}
    switching = {
        n: contrast(
            mean_rates(False, 0, n) - mean_rates(True, 1, n),
            *(side & (history["run"] == n) for side in (stays, switches)),
        )
        for n in counts
    }
    return {
        "decay": stack(decay, "back").assign_coords(back=counts),
        "switching": stack(switching, "run").assign_coords(run=counts),
    }
