"""Five-fold comparison of BKT and BKT-ST by EM, against pyBKT's `crossvalidate`, from a DataFrame to scores.

Usage: compare_against_pybkt.py PYBKT_PYTHON [LOG]
pyBKT's BKT-ST is its multigs model, with the same-template flag as the class.
"""

import sys
import time

import pandas as pd
from inputs import log_in_arguments, pybkt_peer

import knowtrace as kt

ROUNDS = 3


def main() -> None:
    python = sys.argv.pop(1)
    log, rows = log_in_arguments(), []
    table = log.frame[["student", "skill", "template", "correct", "response"]].astype({"student": str, "skill": str})
    with pybkt_peer(python, log, "crossvalidate") as (ask, _):
        for seed in range(ROUNDS + 1):
            theirs, start = ask(seed + 1)["seconds"], time.perf_counter()
            found = kt.compare(kt.read_log(table, response="response"), method="em", seed=seed, progress=False)
            rows.append({"knowtrace": time.perf_counter() - start, "pyBKT": theirs})
    seconds = pd.DataFrame(rows[1:]).median()
    print(
        f"{log}\n{found}\n\nMedian seconds of {ROUNDS} runs, after one first call each:\n{seconds.round(2).to_string()}"
    )
    print(f"knowtrace is {seconds['pyBKT'] / seconds['knowtrace']:.1f} times as fast.")


if __name__ == "__main__":
    main()
