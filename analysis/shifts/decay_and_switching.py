"""How long the effect of a template lasts, and what a switch costs after a run of one."""

from collections.abc import Mapping

import pandas as pd
import xarray as xr

from knowtrace.analysis.result import stack
from knowtrace.analysis.shifts.counterfactuals import Past
from knowtrace.analysis.shifts.history import REACH
from knowtrace.inference.labelling import summarise

_COUNTS = range(1, REACH + 1)
#: For each count, the two pasts that are compared. Decay is after a single attempt at the last template. A switch is
#: to a template from long ago, or a new one.
_COMPARED = {
    "decay": [(Past("same" if n == 1 else "different", n, 1), Past("different", 0, 1)) for n in _COUNTS],
    "switching": [(Past("different", 0, n), Past("same", 1, n)) for n in _COUNTS],
}
PASTS = tuple(dict.fromkeys(past for pairs in _COMPARED.values() for pair in pairs for past in pair))


def contrasts(rates: Mapping[Past, xr.DataArray]) -> dict[str, list[xr.DataArray]]:
    """For decay and for switching, the mean difference over skills at each count."""
    return {
        name: [(rates[past] - rates[other]).mean("skill") for past, other in pairs] for name, pairs in _COMPARED.items()
    }


def decay_and_switching(history: pd.DataFrame, rates: Mapping[Past, xr.DataArray]) -> dict[str, xr.Dataset]:
    """`rates` are the detailed model's, given each of `PASTS`."""

    def summary(gap: xr.DataArray, *sides: "pd.Series[bool]") -> xr.Dataset:
        """Where either side never arose, the posterior would only repeat the prior."""
        fewest = min(side.sum() for side in sides)
        return summarise(gap).where(fewest > 0).assign(attempts=fewest)

    gaps = contrasts(rates)
    stays, switches = (history["condition"] == name for name in ("same", "different"))
    distant = switches & (history["back"] == 0)
    decay = {n: summary(gap, history["back"] == n, distant) for n, gap in enumerate(gaps["decay"], 1)}
    switching = {
        n: summary(gap, stays & (history["run"] == n), switches & (history["run"] == n))
        for n, gap in enumerate(gaps["switching"], 1)
    }
    return {
        "decay": stack(decay, "back").assign_coords(back=_COUNTS),
        "switching": stack(switching, "run").assign_coords(run=_COUNTS),
    }
