"""Five-fold comparison of BKT and BKT-ST by EM, against pyBKT's `crossvalidate`, from a DataFrame to scores.

Usage: compare_against_pybkt.py PYBKT_PYTHON [LOG]
pyBKT's BKT-ST is its multigs model, with the same-template flag as the class.
"""

import sys
import time

import pandas as pd
from inputs import log_in_arguments, pybkt_peer

import knowtrace as kt

ROUNDS = 5
#: pyBKT has 5 starts, and gives no intervals.
WAYS = {"defaults": {}, "5 starts, 40 resamples": {"starts": 5, "resamples": 40}}


def main() -> None:
    python = sys.argv.pop(1)
    log, rows, found = log_in_arguments(), [], {}
    table = log.frame[["student", "skill", "template", "correct", "response"]].astype({"student": str, "skill": str})
    with pybkt_peer(python, log, "crossvalidate") as (ask, _):
        for seed in range(ROUNDS + 1):
            rows.append({"pyBKT": ask(seed + 1)["seconds"]})
            for name, options in WAYS.items():
                start = time.perf_counter()
                given = kt.read_log(table, response="response")
                found[name] = kt.compare(given, method="em", seed=seed, progress=False, **options)
                rows[-1][name] = time.perf_counter() - start
    seconds = pd.DataFrame(rows[1:]).median()
    print(f"{log}\n\nMedians of {ROUNDS} runs, after one first call each. pyBKT: {seconds['pyBKT']:.2f} s")
    for name, result in found.items():
        print(f"\n{name}: {seconds[name]:.2f} s, {seconds['pyBKT'] / seconds[name]:.1f} times as fast\n{result}")


if __name__ == "__main__":
    main()
