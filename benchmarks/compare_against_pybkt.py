"""Five-fold comparison of BKT and BKT-ST by EM, against pyBKT's `crossvalidate`, from a DataFrame to scores.

Usage: compare_against_pybkt.py PYBKT_PYTHON [LOG]
pyBKT's BKT-ST is its multigs model, with the same-template flag as the class.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from inputs import log_or_simulated, write_for_peers
from processes import Worker

import knowtrace as kt

ROUNDS = 5
#: pyBKT has 5 starts, and gives no intervals.
WAYS = {"defaults": {}, "5 starts, 40 resamples": {"starts": 5, "resamples": 40}}


def main(python: str, path: str | None = None) -> None:
    log, rows, found = log_or_simulated(path), [], {}
    table = log.frame[["student", "skill", "template", "correct", "response"]].astype({"student": str, "skill": str})
    with TemporaryDirectory() as scratch, Worker("pybkt_worker.py", python) as peer:
        write_for_peers(log, file := Path(scratch, "log.csv"))
        for seed in range(ROUNDS + 1):
            rows.append({"pyBKT": peer.ask("crossvalidate", file=file, seed=seed + 1)["seconds"]})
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
    main(*sys.argv[1:])
