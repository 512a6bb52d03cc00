"""A fit applied to a log: predictions and mastery, averaged over the posterior."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from knowtrace.inference.labelling import INTERVAL
from knowtrace.inference.workers import Result, batches, run_tasks
from knowtrace.models.compilation import Floats, Ints
from knowtrace.models.filtering import run_filter, run_smoother
from knowtrace.models.rate_table import Applied

MASTERY = ("mastery_before", "mastery_after", "mastery_next", "mastery_smoothed")

#: The (attempt, draw) cells in one task, so that its arrays stay in the processor's cache.
_CELLS = 100_000


def predictions(applied: Applied, label: str | None) -> pd.DataFrame:
    """A row per response. One with several skills gets the mean of their predictions."""
    (p_correct,) = _by_row(applied, 1, lambda bounds: run_filter(*applied.part(bounds))[0].mean(axis=1)[None], label)
    log, fallback = applied.skills.log, np.zeros(len(p_correct), dtype=bool)
    fallback[applied.skills.rows[applied.fallback]] = True
    if not log.one_row_each:
        first = log.first_rows()
        p_correct, fallback = log.response_means(p_correct)[first], log.response_means(fallback)[first] > 0
    return log.by_response(["student", "response", "correct"]).assign(p_correct=p_correct, fallback=fallback)


def mastery(applied: Applied, label: str | None) -> pd.DataFrame:
    """The log's rows, with each estimate's posterior mean and interval."""

    def summarise(bounds: Ints) -> Floats:
        rates, correct, classes, bounds = applied.part(bounds)
        p_correct, before, after = run_filter(rates, correct, classes, bounds)
        unknown = (before, after, *run_smoother(rates, after, classes, bounds))
        return np.concatenate([mean_and_ends(draws) for draws in (p_correct, *(1 - chance for chance in unknown))])

    columns, restored = (
        _by_row(applied, 15, summarise, label).reshape(5, 3, -1),
        np.empty((2, len(applied.classes)), bool),
    )
    restored[:, applied.skills.rows] = applied.fallback, applied.unsure
    columns[:, 1:, restored[1]] = np.nan
    names = [name + part for name in ("p_correct", *MASTERY) for part in ("", "_lower", "_upper")]
    return applied.skills.log.frame.assign(
        **dict(zip(names, columns.reshape(15, -1), strict=True)), fallback=restored[0]
    )


def mean_and_ends(draws: Floats) -> Floats:
    """(3, rows) from (rows, draws). One draw gives no interval."""
    if draws.shape[1] == 1:
        return np.vstack([draws.T, np.full((2, len(draws)), np.nan)])
    ranks = [round(level * (draws.shape[1] - 1)) for level in INTERVAL]
    return np.vstack([draws.mean(axis=1), np.sort(draws.astype(np.float32))[:, ranks].T])


def in_batches(applied: Applied, work: Callable[[Ints], Result], label: str | None) -> list[Result]:
    """Run `work` on the bounds of batches of whole sequences."""
    bounds = applied.skills.bounds
    return run_tasks(
        work, [bounds[own.start : own.stop + 1] for own in batches(np.diff(bounds) * applied.draws, _CELLS)], label
    )


def _by_row(applied: Applied, columns: int, work: Callable[[Ints], Floats], label: str | None) -> Floats:
    """The (columns, attempts) results of `work`, in the log's order."""
    result = np.empty((columns, len(applied.classes)))

    def fill(bounds: Ints) -> None:
        result[:, applied.skills.rows[bounds[0] : bounds[-1]]] = work(bounds)

    in_batches(applied, fill, label)
    return result
