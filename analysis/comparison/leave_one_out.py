"""Leave-one-student-out cross-validation of posteriors, by Pareto-smoothed importance sampling.

The weights are from arviz-stats' `psislw`. The sums are taken here, because its `compare` cannot be
imported beside ArviZ 0.x, and its versions differ in whether a standard error divides by n or by n - 1.
"""

import math
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from knowtrace.datasets.log import Log
from knowtrace.inference.bkt.result import BKTFit
from knowtrace.inference.labelling import labels
from knowtrace.inference.methods.convergence import MAX_PARETO_K
from knowtrace.inference.parallel.threads import run_tasks
from knowtrace.models.runtime.compilation import Floats

_STUDENTS_PER_TASK = 200


class _LeftOut(NamedTuple):
    """By student: the expected log predictive density of their answers, and the Pareto k of its weights."""

    elpd: Floats
    pareto_k: Floats


def leave_one_out(fits: Mapping[str, BKTFit], log: Log, progress: bool) -> xr.Dataset:
    """By model: `elpd` and its `se`, its `difference` from the best and that one's `se`, and Pareto's checks."""
    left_out = [_by_student(fit, log, progress) for fit in fits.values()]
    elpd = np.stack([model.elpd for model in left_out])
    pareto_k = np.stack([model.pareto_k for model in left_out])
    best = elpd.sum(axis=1).argmax()
    gaps = elpd - elpd[best]
    table = pd.DataFrame(
        {
            "elpd": elpd.sum(axis=1),
            "se": _standard_error_of_sum(elpd),
            "difference": gaps.sum(axis=1),
            "difference_se": _standard_error_of_sum(gaps),
            "largest_k": pareto_k.max(axis=1),
            "unreliable": (pareto_k > MAX_PARETO_K).sum(axis=1),
        },
        pd.Index(labels(fits), name="model", dtype=object),
    )
    for model, count in table["unreliable"][table["unreliable"] > 0].items():
        advice = "so its leave-one-out score may be too high. Rely on the folds."
        warnings.warn(f"{model}: {count} students have a Pareto k above {MAX_PARETO_K}, {advice}", stacklevel=3)
    return table.to_xarray()


def _standard_error_of_sum(values: Floats) -> Floats:
    """For each model, from (models, students)."""
    _, n_students = values.shape
    return np.asarray(values.std(axis=1) * np.sqrt(n_students))


def _by_student(fit: BKTFit, log: Log, progress: bool) -> _LeftOut:
    from arviz_stats.base import array_stats

    if "log_likelihood" not in fit.groups:
        fit = fit.with_log_likelihood(log, progress=progress)
    log_likelihood = fit.groups["log_likelihood"]["answers"].transpose(..., "chain", "draw").to_numpy()

    def of_batch(by_student: Floats) -> Floats:
        by_draw = by_student.reshape(len(by_student), -1)
        log_weights, pareto_k = array_stats.psislw(by_draw)
        return np.array([logsumexp(log_weights + by_draw, axis=1), pareto_k])

    batches = np.array_split(log_likelihood, math.ceil(len(log_likelihood) / _STUDENTS_PER_TASK))
    return _LeftOut(*np.hstack(run_tasks(of_batch, batches, "leaving students out" if progress else None)))
