"""NUTS against StanBKT on single skills, with forgetting, each at its default settings.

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
#: Means agree if they are within so many Monte Carlo standard errors.
AGREEMENT = 4


def described(reply: dict, reweigh: bool) -> dict:
    draws, axes = np.stack(list(reply.pop("draws").values()), axis=-1), {"chain_axis": 0, "draw_axis": 1}
    ess = array_stats.ess(draws, method="bulk", **axes).min()
    logits = special.logit(draws / TOPS)
    weights = np.exp(reweigh * (stats.norm.logpdf(logits, scale=PRIOR_SD) - stats.logistic.logpdf(logits)).sum(axis=-1))
    weights = (weights / weights.mean())[..., None]
    means = (weights * draws).mean(axis=(0, 1))
    errors = array_stats.mcse(weights * (draws - means), method="mean", **axes)
    checks = {"ESS": ess, "ESS per CPU second": ess / reply["cpu"], "R-hat": array_stats.rhat(draws, **axes).max()}
    return reply | checks | {"means": means, "variances": errors**2}


def race(log: kt.Log, python: str, scratch: Path) -> Iterator[Verdict]:
    sizes, caches = log.frame["skill"].value_counts().sort_values(kind="stable"), empty_caches(scratch)
    with Worker("stanbkt_worker.py", python, **caches) as peer, Worker("knowtrace_worker.py", **caches) as ours:

        def both(file: Path, seed: int) -> list[dict]:
            theirs = peer.ask("sample", file=file, seed=seed + 1, prior_sd=PRIOR_SD)
            own = ours.ask("sample", file=file, seed=seed)
            return [{"tool": "StanBKT", **described(theirs, False)}, {"tool": "knowtrace", **described(own, True)}]

        for position, (name, (quantile, rounds)) in enumerate(SKILLS.items()):
            skill, file = sizes.index[round(quantile * (len(sizes) - 1))], scratch / f"{name}.csv"
            write_for_peers(log.select(skills=[skill]), file)
            if not position:
                first = pd.DataFrame(both(file, rounds)).set_index("tool")[["seconds"]]
                show("The first call, which compiles.", first.assign(imports=[peer.started, ours.started]))
            tools = pd.DataFrame([row for seed in range(rounds) for row in both(file, seed)]).groupby("tool")
            means, variances = (
                np.array([np.mean(own[key].tolist(), 0) for _, own in tools]) for key in ("means", "variances")
            )
            gaps = np.abs(means[0] - means[1])
            errors = (gaps / np.sqrt(variances.sum(axis=0) / rounds)).max()
            show(
                f"The {name} skill, {sizes[skill]:,} rows, medians of {rounds}.",
                table := tools.median(numeric_only=True),
            )
            ratio = table["ESS per CPU second"]["knowtrace"] / table["ESS per CPU second"]["StanBKT"]
            measured = f"{ratio:.0f}x, means within {gaps.max():.4f} and {errors:.1f} standard errors"
            met = ratio >= 100 and errors < AGREEMENT
            yield Verdict(f"nuts against StanBKT, {sizes[skill]:,} rows", measured, "100x, means agree", met)
