"""Bootstraps: over students for scores, and over skills or questions for rank correlations."""

from collections.abc import Callable, Collection

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from knowtrace.inference.labelling import INTERVAL, labels
from knowtrace.inference.parallel.threads import run_tasks
from knowtrace.models.runtime.compilation import Floats, Ints

RESAMPLES = 1000

#: Resamples of students are drawn so many at a time, and those of a correlation about so many values at a time.
_RESAMPLES_AT_ONCE = 128
_VALUES_AT_ONCE = 1 << 20
_FEWEST_PAIRS = 6


def resample_students(
    statistic: Callable[[Ints], Floats], n_students: int, resamples: int, seed: int, label: str | None = None
) -> Floats:
    """A statistic in each resample of the students with replacement, as (resamples, ...).

    `statistic` takes (students, some resamples), how often each student was drawn, and gives (those resamples, ...).
    """

    def batch(first_resample: int) -> Floats:
        rng = np.random.default_rng([seed, first_resample])
        size = min(_RESAMPLES_AT_ONCE, resamples - first_resample)
        times_drawn = np.empty((n_students, size), np.int8)
        for resample in range(size):
            times_drawn[:, resample] = np.bincount(rng.integers(n_students, size=n_students), minlength=n_students)
        return statistic(times_drawn)

    return np.concatenate(run_tasks(batch, range(0, resamples, _RESAMPLES_AT_ONCE), label))


def ends(resampled: Floats) -> Floats:
    """The 95% interval of each figure, as (2, ...) from (resamples, ...). Resamples in which it is NaN are left out."""
    by_figure = resampled.reshape(len(resampled), -1)
    is_undefined = np.isnan(by_figure)
    intervals = np.quantile(by_figure, INTERVAL, axis=0)
    # nanquantile loops over figures in Python, so it gets only those that need it.
    has_gaps = is_undefined.any(axis=0) & ~is_undefined.all(axis=0)
    intervals[:, has_gaps] = np.nanquantile(by_figure[:, has_gaps], INTERVAL, axis=0)
    return intervals.reshape(2, *resampled.shape[1:])


def pairwise_gaps(
    observed: Floats, resampled: Floats, dimension: str, names: Collection[str], metrics: Collection[str]
) -> xr.Dataset:
    """Each of the `names` minus each `baseline` that is listed before it: its `difference`, `lower` and `upper`.

    `observed` is (names, metrics), and `resampled` is (resamples, names, metrics).
    """
    n_names, n_metrics = observed.shape
    difference, lower, upper = np.full((3, n_names, n_names, n_metrics), np.nan)
    for later in range(1, n_names):
        difference[later, :later] = observed[later] - observed[:later]
        lower[later, :later], upper[later, :later] = ends(resampled[:, later, None] - resampled[:, :later])
    axes = {dimension: labels(names), "baseline": labels(names), "metric": labels(metrics)}
    columns = {"difference": difference, "lower": lower, "upper": upper}
    return xr.Dataset({name: (list(axes), values) for name, values in columns.items()}, axes)


def rank_correlation(x: Floats, y: Floats, seed: int) -> dict[str, float]:
    """Spearman's correlation over the units of two (draws, units) arrays, as a mean over draws.

    Each resample behind the interval takes a random draw of each array, and resamples the units. There is no
    correlation where either array is constant, or fewer than six units have both values.

    >>> rank_correlation(np.arange(6.0)[None], np.arange(6.0)[None] ** 2, seed=0)
    {'mean': 1.0, 'lower': 1.0, 'upper': 1.0, 'count': 6}
    """
    has_both = ~np.isnan(x).any(axis=0) & ~np.isnan(y).any(axis=0)
    x = x[:, has_both]
    y = y[:, has_both]
    n_units = int(has_both.sum())
    mean = _mean_over_draws(x, y) if n_units >= _FEWEST_PAIRS else np.nan
    if np.isnan(mean):
        return {"mean": np.nan, "lower": np.nan, "upper": np.nan, "count": n_units}
    # Leaving out the resamples that show no variation would make a single odd unit look like a trend.
    lower, upper = ends(np.nan_to_num(_resampled_correlations(x, y, seed)))
    return {"mean": mean, "lower": float(lower), "upper": float(upper), "count": n_units}


def _mean_over_draws(x: Floats, y: Floats) -> float:
    """Draws are paired in order, and the array with fewer starts again. Those with no correlation are left out."""
    draws = np.arange(max(len(x), len(y)))
    return float(pd.Series(_spearman(x[draws % len(x)], y[draws % len(y)])).mean())


def _resampled_correlations(x: Floats, y: Floats, seed: int) -> Floats:
    rng = np.random.default_rng(seed)
    _, n_units = x.shape
    n_batches = 1 + RESAMPLES * n_units // _VALUES_AT_ONCE
    correlations = []
    for batch in np.array_split(np.arange(RESAMPLES), n_batches):
        units = rng.integers(n_units, size=(len(batch), n_units))
        x_draw = rng.integers(len(x), size=(len(batch), 1))
        y_draw = rng.integers(len(y), size=(len(batch), 1))
        correlations.append(_spearman(x[x_draw, units], y[y_draw, units]))
    return np.concatenate(correlations)


def _spearman(x: Floats, y: Floats) -> Floats:
    """Row by row, and NaN for a constant row, of which SciPy's would warn."""
    _, n_units = x.shape
    mean_rank = (n_units + 1) / 2
    x = stats.rankdata(x, axis=1) - mean_rank
    y = stats.rankdata(y, axis=1) - mean_rank
    with np.errstate(invalid="ignore"):
        return np.asarray((x * y).sum(axis=1) / np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1)))
