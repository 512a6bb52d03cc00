"""`load`, for whatever knowtrace saves."""

from os import PathLike
from pathlib import Path
from typing import Any

from knowtrace.analysis.comparison import Comparison
from knowtrace.analysis.shift_record import Shifts
from knowtrace.inference import storage
from knowtrace.inference.loading import restore


def load(path: str | PathLike[str]) -> Any:
    """Open a saved Fit, Comparison or Shifts. Nothing in the file is run as code."""
    with storage.opened(Path(path).expanduser()) as (groups, records):
        if "analysis" not in records:
            return restore(groups, records)
        result = {kind.name: kind for kind in (Comparison, Shifts)}[records["analysis"]](groups, records["provenance"])
        # Describing a result reads its main groups, and so shows whether they are whole.
        repr(result)
    return result
