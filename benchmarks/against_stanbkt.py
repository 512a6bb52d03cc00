"""NUTS and importance sampling against StanBKT on single skills, with forgetting, all at their default settings.

Our priors are flat, with guess and slip below .5. On StanBKT's logit scale that is the logistic distribution, and it
gets the Normal that is closest. What differs is removed by importance weights before the means are compared.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from inputs import write_for_peers
from processes import Verdict, Worker, empty_caches, show
from scipy import special, stats

import knowtrace as kt

PRIOR_SD, TOPS = 1.7, np.array([1, 1, 1, 0.5, 0.5])
#: Each skill's quantile by size, and its rounds. StanBKT takes minutes for a large skill.
SKILLS = {"small": (0.1, 5), "median": (0.5, 5), "largest": (1.0, 1)}
#: How many times StanBKT's effective draws per CPU second each method should have.
AIMS = {
    "nuts": {"small": 10, "median": 100, "largest": 100},
    "importance": {"small": 100, "median": 1000, "largest": 1000},
}
#: Means agree if they are within so many Monte Carlo standard errors.
AGREEMENT = 4


def described(reply: dict, reweigh: bool) -> dict:
    draws, axes = np.stack(list(reply.pop("draws").values()), axis=-1), {"chain_axis": 0, "draw_axis": 1}
    # Resampled draws are in a random order, so only the method itself knows how often they repeat.
    ess = min(array_stats.ess(draws, method="bulk", **axes).min(), reply.pop("ess", np.inf))
    logits = special.logit(draws / TOPS)
    weights = np.exp(reweigh * (stats.norm.logpdf(logits, scale=PRIOR_SD) - stats.logistic.logpdf(logits)).sum(axis=-1))
    weights = (weights / weights.mean())[..., None]
    means = (weights * draws).mean(axis=(0, 1))
    errors = array_stats.mcse(weights * (draws - means), method="mean", **axes)
    checks = {"ESS": ess, "ESS per CPU second": ess / reply["cpu"]}
    return reply | checks | {"means": means, "variances": errors**2}


def race(log: kt.Log, python: str, scratch: Path) -> Iterator[Verdict]:
    sizes = log.frame["skill"].value_counts().sort_values(kind="stable")
    caches = empty_caches(scratch)
    with Worker("stanbkt_worker.py", python, **caches) as peer, Worker("knowtrace_worker.py", **caches) as ours:

        def one_round(file: Path, seed: int) -> list[dict]:
            theirs = described(peer.ask("sample", file=file, seed=seed + 1, prior_sd=PRIOR_SD), reweigh=False)
            by_method = {method: ours.ask("sample", file=file, seed=seed, method=method) for method in AIMS}
            replies = {"StanBKT": theirs} | {name: described(reply, reweigh=True) for name, reply in by_method.items()}
            return [{"tool": tool, **reply} for tool, reply in replies.items()]

        for position, (name, (quantile, rounds)) in enumerate(SKILLS.items()):
            skill = sizes.index[round(quantile * (len(sizes) - 1))]
            file = scratch / f"{name}.csv"
            write_for_peers(log.select(skills=[skill]), file)
            if not position:
                first = pd.DataFrame(one_round(file, rounds)).set_index("tool")[["seconds"]]
                show("The first call, which compiles.", first)
            tools = pd.DataFrame([row for seed in range(rounds) for row in one_round(file, seed)]).groupby("tool")
            table = tools.median(numeric_only=True)
            show(f"The {name} skill, {sizes[skill]:,} rows, medians of {rounds}.", table)
            means = {tool: np.mean(rows["means"].tolist(), axis=0) for tool, rows in tools}
            variances = {tool: np.mean(rows["variances"].tolist(), axis=0) / rounds for tool, rows in tools}
            for method, aims in AIMS.items():
                gaps = np.abs(means[method] - means["StanBKT"])
                errors = (gaps / np.sqrt(variances[method] + variances["StanBKT"])).max()
                ratio = table["ESS per CPU second"][method] / table["ESS per CPU second"]["StanBKT"]
                measured = f"{ratio:.0f}x, means within {gaps.max():.4f} and {errors:.1f} standard errors"
                met = ratio >= aims[name] and errors < AGREEMENT
                work = f"{method} against StanBKT, {sizes[skill]:,} rows"
                yield Verdict(work, measured, f"{aims[name]}x, means agree", met)
