"""The checks that posterior draws must pass."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from knowtrace.inference.parallel.threads import run_tasks
from knowtrace.models.runtime.compilation import Bools, Floats

MAX_R_HAT = 1.01
#: Above this Pareto k, importance weights say that their proposal misses part of the posterior.
MAX_PARETO_K = 0.7
#: ArviZ takes so many parameters in a call, so that its own overhead is small.
_PARAMETERS_AT_ONCE = 64

Checks = dict[str, NDArray[Any]]


def check(values: Floats, diverging: NDArray[Any]) -> Checks:
    """For (posteriors, chains, draws, parameters) values: each one's R-hat and bulk ESS, and the divergences.

    They equal ArviZ's defaults (Vehtari et al., 2021). It would rank the draws three times over, and slowly.
    """
    from arviz_stats.base import array_stats

    n_posteriors, _, n_draws, n_parameters = values.shape
    # Chains are split in two, which leaves out an odd one's middle draw.
    in_halves = np.r_[: n_draws // 2, n_draws - n_draws // 2 : n_draws]
    columns = [values[posterior, ..., parameter] for posterior, parameter in np.ndindex(n_posteriors, n_parameters)]

    def of_some(first: int) -> Floats:
        draws = [column[:, in_halves] for column in columns[first : first + _PARAMETERS_AT_ONCE]]
        bulk = np.array([_normal_scores(column) for column in draws])
        tails = np.array([_normal_scores(np.abs(column - np.median(column))) for column in draws])
        with np.errstate(invalid="ignore", divide="ignore"):  # A chain that never moved gives NaN, and fails.
            r_hat = np.maximum(array_stats.rhat(bulk, method="split"), array_stats.rhat(tails, method="split"))
            return np.array([r_hat, array_stats.ess(bulk, method="mean")])

    figures = np.hstack(run_tasks(of_some, range(0, len(columns), _PARAMETERS_AT_ONCE)))
    r_hat, ess_bulk = figures.reshape(2, n_posteriors, n_parameters)
    return {"r_hat": r_hat, "ess_bulk": ess_bulk, "divergences": diverging.sum(axis=(1, 2))}


def fails(checks: Checks, least_ess: float, is_fixed: Bools | bool = False) -> Bools:
    """Which posteriors fail. A fixed parameter has nothing to check."""
    is_sound = (checks["r_hat"] <= MAX_R_HAT) & (checks["ess_bulk"] >= least_ess)
    return np.asarray(~(is_sound | is_fixed).all(axis=1) | (checks["divergences"] > 0))


def shortfall(checks: Checks, least_ess: float) -> Floats:
    """About how many times as long each posterior's chains would have to be, to pass on R-hat and ESS."""
    by_r_hat = (checks["r_hat"] - 1) / (MAX_R_HAT - 1)
    by_ess = least_ess / checks["ess_bulk"]
    return np.asarray(np.maximum(by_r_hat, by_ess).max(axis=1))


def _normal_scores(draws: Floats) -> Floats:
    """The Normal quantile of each draw's rank. Ties share their mean rank."""
    _, value_number, counts = np.unique(draws, return_inverse=True, return_counts=True)
    doubled_rank = 2 * counts.cumsum() - counts + 1
    return np.asarray(_scores_by_doubled_rank(draws.size)[doubled_rank][value_number])


@lru_cache(maxsize=4)
def _scores_by_doubled_rank(n_draws: int) -> Floats:
    ranks = np.arange(2 * n_draws + 1) / 2
    return np.asarray(ndtri((ranks - 3 / 8) / (n_draws + 1 / 4)))
