"""A fit applied to a log: predictions and mastery, averaged over the posterior."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pandas as pd
import xarray as xr

from knowtrace.inference.diagnosis import MEANINGLESS
from knowtrace.inference.labelling import INTERVAL
from knowtrace.inference.workers import run_tasks
from knowtrace.models.bkt import BKT
from knowtrace.models.compilation import Bools, Floats, Ints
from knowtrace.models.filtering import run_filter, run_smoother
from knowtrace.models.likelihood import GUESS, SLIP
from knowtrace.models.skills import Skills

MASTERY = ("mastery_before", "mastery_after", "mastery_next", "mastery_smoothed")

#: The (attempt, draw) cells in one task, so that its arrays stay in the processor's cache.
_CELLS = 100_000


def class_rates(
    model: BKT, skills: list[str], draws: Floats, diagnostics: xr.Dataset, newcomer: Floats | None
) -> tuple[Floats, Bools]:
    """The rates of some skills' (skill, condition) classes as (classes, 5, draws), and which are fallbacks.

    A skill that the fit never saw gets the mean over its skills, draw by draw. So do the guess and slip of a
    condition that never arose in a skill. `draws` is (the fit's skills, draws, parameters).
    A pooled fit has draws for such conditions already, and those of a `newcomer` for such skills.
    """
    flags = pd.Series(diagnostics["flag"].to_numpy().ravel())
    informed = ~flags.str.contains(MEANINGLESS).to_numpy().reshape(len(draws), 1, -1)
    weights = np.where(informed.any(axis=0), informed, True)
    population = (draws * weights).sum(axis=0) / weights.sum(axis=0) if newcomer is None else newcomer

    position = diagnostics.get_index("skill").get_indexer(pd.Index(skills))
    unseen = np.repeat(position[:, None] < 0, len(model.parameters), axis=1)
    if "evidence" in diagnostics:
        conditional = [parameter.condition is not None for parameter in model.parameters]
        unseen |= (diagnostics["evidence"].to_numpy()[position] == 0) & conditional
    replaced = unseen if newcomer is None else position[:, None] < 0
    rates = model.rates(np.where(replaced[:, None], population, draws[position]))
    # A guess or slip of exactly 0 would make some answer impossible, and all that follows it undefined.
    rates[..., [GUESS, SLIP]] = rates[..., [GUESS, SLIP]].clip(1e-12, 1 - 1e-12)
    by_class = np.ascontiguousarray(np.moveaxis(rates, 1, -1)).reshape(-1, 5, draws.shape[1])
    return by_class, unseen[:, model.slots[:, GUESS]].ravel()


def predictions(skills: Skills, rates: Floats, fallback: Bools, label: str | None) -> pd.DataFrame:
    """A row per response. One with several skills gets the mean of their predictions."""

    def mean_prediction(bounds: Ints) -> Floats:
        return np.array([run_filter(rates, skills.correct, skills.class_index, bounds)[0].mean(axis=1)])

    (p_correct,) = _by_row(skills, rates.shape[2], mean_prediction, label)
    frame = skills.log.frame
    _, first, response, tags = np.unique(
        frame["response"].to_numpy(), return_index=True, return_inverse=True, return_counts=True
    )
    result = frame[["student", "response", "correct"]].iloc[first]
    return result.assign(
        p_correct=np.bincount(response, p_correct) / tags,
        fallback=np.bincount(response[skills.rows], fallback[skills.class_index]) > 0,
    )


def mastery(skills: Skills, rates: Floats, fallback: Bools, label: str | None) -> pd.DataFrame:
    """The log's rows, with each estimate's posterior mean and interval."""
    n_draws, classes = rates.shape[2], skills.class_index
    ranks = [round(level * (n_draws - 1)) for level in INTERVAL]

    def summarise(bounds: Ints) -> Floats:
        p_correct, before, after = run_filter(rates, skills.correct, classes, bounds)
        unknown = (before, after, *run_smoother(rates, after, classes, bounds))
        columns = []
        for draws in (p_correct, *(1 - chance for chance in unknown)):
            columns += [draws.mean(axis=1), *np.sort(draws.astype(np.float32))[:, ranks].T]
        return np.array(columns)

    columns = _by_row(skills, n_draws, summarise, label).reshape(5, 3, -1)
    borrowed = np.empty(len(classes), dtype=bool)
    borrowed[skills.rows] = fallback[classes]
    # The interval of a population mean would understate how little is known about one new skill.
    columns[:, 1:, (borrowed & (not skills.model.pooled)) | (n_draws == 1)] = np.nan
    names = [name + part for name in ("p_correct", *MASTERY) for part in ("", "_lower", "_upper")]
    return skills.log.frame.assign(**dict(zip(names, columns.reshape(15, -1), strict=True)), fallback=borrowed)


def _by_row(skills: Skills, n_draws: int, work: Callable[[Ints], Floats], label: str | None) -> Floats:
    """Run `work` on batches of whole sequences, and put its (columns, attempts) results in the log's order."""
    batch = skills.bounds[:-1] * n_draws // _CELLS
    edges = [*np.flatnonzero(np.diff(batch, prepend=-1)), len(batch)]
    batches = [skills.bounds[start : end + 1] for start, end in pairwise(edges)]
    found = np.concatenate(run_tasks(lambda bounds, stop: work(bounds), batches, label, "batch"), axis=1)
    result = np.empty_like(found)
    result[:, skills.rows] = found
    return result
