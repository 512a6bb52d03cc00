"""The change in P(correct) after a repeat, with no model of knowledge (Chernozhukov et al., 2018).

Boosted trees predict both the answer and the repeat from the attempt's history, each time from other students. The
estimate is the slope of what they miss of the one on what they miss of the other.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from knowtrace.analysis.bootstrap import RESAMPLES, ends, resample_students
from knowtrace.analysis.shifts.history import COMPARED, REACH
from knowtrace.inference.parallel.threads import check_stop, run_tasks
from knowtrace.models.runtime.compilation import Bools, Floats, Ints

FEWEST_STUDENTS = 20
_FOLDS = 3
#: More than these would make the trees slower, and hardly better.
_MOST_TRAINING_ATTEMPTS = 100_000
_TREES = {"max_iter": 60, "max_leaf_nodes": 15, "min_samples_leaf": 50, "early_stopping": False}
#: A skill's or template's mean starts from so many attempts at the overall one.
_PRIOR_ATTEMPTS = 20


class ModelFree(NamedTuple):
    """The estimate's `mean`, `lower` and `upper`, and each skill's weight in it."""

    estimate: xr.Dataset
    skill_weights: Floats


def model_free_shift(history: pd.DataFrame, seed: int) -> ModelFree | None:
    """None where the students are too few for an interval. `history` is that of `history_with_ability`."""
    is_compared = history["condition"].isin(COMPARED)
    later = history[is_compared]
    student, students = pd.factorize(later["student"], sort=True)
    if len(students) < FEWEST_STUDENTS:
        return None
    features = _features(history)[is_compared]
    fold = (np.random.default_rng(seed).permutation(len(students)) % _FOLDS)[student]
    targets = [later["correct"].to_numpy(float), (later["condition"] == "same").to_numpy(float)]
    answer_miss, repeat_miss = run_tasks(
        partial(_misses, features=features, later=later, fold=fold, seed=seed), targets
    )

    products = np.bincount(student, repeat_miss * answer_miss)
    squares = np.bincount(student, repeat_miss**2)

    def slope(times_drawn: Ints) -> Floats:
        return np.asarray((products @ times_drawn) / (squares @ times_drawn))

    lower, upper = ends(resample_students(slope, len(students), RESAMPLES, seed))
    estimate = xr.Dataset({"mean": products.sum() / squares.sum(), "lower": lower, "upper": upper})
    return ModelFree(estimate, np.bincount(later["skill"], repeat_miss**2) / squares.sum())


def _features(history: pd.DataFrame) -> pd.DataFrame:
    """What is known of an attempt besides its template. Its own answer, and whether it is a repeat, are not."""
    attempt = history["attempt"]
    features = history[["attempt", "ability", "score_elsewhere"]].assign(gap=history["gap"].fillna(-1))
    for name, events in {"right": history["correct"], "repeat": history["condition"] == "same"}.items():
        happened = events.astype(int)
        so_far = happened.groupby([history["skill"], history["student"]]).cumsum() - happened
        features[f"share {name}"] = so_far / (attempt - 1).clip(lower=1)
        for lag in range(1, REACH + 1):
            features[f"{name} {lag} back"] = happened.shift(lag).where(attempt > lag, -1)
    return features


def _misses(target: Floats, features: pd.DataFrame, later: pd.DataFrame, fold: Ints, seed: int) -> Floats:
    """The target, minus its prediction by trees that were grown on the other folds."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    rng = np.random.default_rng([seed, 1])
    misses = np.empty(len(target))
    for held_out in range(_FOLDS):
        check_stop()
        is_training = fold != held_out
        means = {name: _group_means(target, later[name].to_numpy(), is_training) for name in ("skill", "template")}
        inputs = features.assign(**means).to_numpy(float)
        training = rng.permutation(np.flatnonzero(is_training))[:_MOST_TRAINING_ATTEMPTS]
        # OpenMP's threads take many times as long wherever other work shares their cores.
        with threadpool_limits(1, "openmp"):
            trees = HistGradientBoostingRegressor(**_TREES, random_state=0).fit(inputs[training], target[training])
            misses[~is_training] = target[~is_training] - trees.predict(inputs[~is_training])
    return misses


def _group_means(target: Floats, group: Ints, is_training: Bools) -> Floats:
    """For each attempt, the target's mean among the training attempts of its group."""
    totals = np.bincount(group, target * is_training) + _PRIOR_ATTEMPTS * target[is_training].mean()
    counts = np.bincount(group, is_training) + _PRIOR_ATTEMPTS
    return np.asarray((totals / counts)[group])
