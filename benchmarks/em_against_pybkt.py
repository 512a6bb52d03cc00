"""Default EM against pyBKT's default fit, from a DataFrame to a fitted model, in alternating runs.

Usage: em_against_pybkt.py PYBKT_PYTHON [TRAIN [TEST]]
"""

import sys
import time

import numpy as np
import pandas as pd
from inputs import pybkt_peer, train_and_test

import knowtrace as kt

ROUNDS = 9


def quality(fit: kt.Fit, train: kt.Log, test: kt.Log) -> dict[str, float]:
    """Both tools' parameters are scored by the same code."""
    trace = fit.trace(train)
    values = fit.summary().pivot(index="skill", columns="parameter", values="mean")
    return {
        "log_likelihood": np.log(trace["p_correct"].where(trace["correct"] == 1, 1 - trace["p_correct"])).sum(),
        "degenerate_skills": (values["guess"] + values["slip"] >= 1).sum(),
        "test_auc": kt.score(fit.predict(test))["auc"],
    }


def main(peer_python: str, *paths: str) -> None:
    train, test = train_and_test(list(paths))
    rows = []
    with pybkt_peer(peer_python, train, "fit") as (ask, table):
        for seed in range(ROUNDS + 1):
            reply = ask(seed + 1)
            start = time.perf_counter()
            ours = kt.fit(kt.read_log(table), "bkt", method="em", seed=seed)
            seconds = time.perf_counter() - start
            theirs = kt.from_pybkt(pd.DataFrame(reply["params"]))
            rows.append({"tool": "knowtrace", "seconds": seconds, **quality(ours, train, test)})
            rows.append({"tool": "pyBKT", "seconds": reply["seconds"], **quality(theirs, train, test)})

    first, later = pd.DataFrame(rows[:2]).set_index("tool"), pd.DataFrame(rows[2:]).groupby("tool")
    result = later.median().assign(worst_likelihood=later["log_likelihood"].min(), first_call=first["seconds"])
    print(f"{train}\n\nMedians of {ROUNDS} seeds, after one first call each:\n{result.round(4).to_string()}")
    print(f"knowtrace is {result['seconds']['pyBKT'] / result['seconds']['knowtrace']:.1f} times as fast.")


if __name__ == "__main__":
    main(*sys.argv[1:])
