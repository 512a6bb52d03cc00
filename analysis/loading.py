"""`load`, for whatever knowtrace saves."""

from os import PathLike
from pathlib import Path
from typing import Any, cast

from knowtrace.analysis.audit_record import Audit
from knowtrace.analysis.comparison import Comparison
from knowtrace.analysis.reliability_record import Reliability
from knowtrace.analysis.shift_record import Shifts
from knowtrace.inference import storage
from knowtrace.inference.bkt_fit import BKTFit
from knowtrace.inference.loading import restore

_KINDS = (Comparison, Shifts, Audit, Reliability)


def load(path: str | PathLike[str]) -> Any:
    """Open a saved Fit or Tracker, or the result of an analysis. Nothing in the file is run as code."""
    with storage.opened(Path(path).expanduser()) as (groups, records):
        if "tracker" in records:
            from knowtrace.inference.live import Tracker

            states, fit = groups.pop("tracker"), restore(groups, records)
            return Tracker.restore(cast(BKTFit, fit), states, records["tracker"]["draws"])
        if "analysis" not in records:
            return restore(groups, records)
        result = {kind.name: kind for kind in _KINDS}[records["analysis"]](groups, records["provenance"])
        # Describing a result reads its main groups, and so shows whether they are whole.
        repr(result)
    return result
