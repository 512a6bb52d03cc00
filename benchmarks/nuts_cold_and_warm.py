"""Default NUTS in a new process: first with no compiled code on disk, then with what that run left.

Usage: nuts_cold_and_warm.py [TRAIN [TEST]]
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from inputs import train_and_test

import knowtrace as kt
from knowtrace.datasets.writing import write_csv


def main(*paths: str) -> None:
    train, test = train_and_test(list(paths))
    with TemporaryDirectory() as scratch:
        write_csv(train.frame, Path(scratch, "log.csv"))
        caches = {"NUMBA_CACHE_DIR": f"{scratch}/numba", "PYTENSOR_FLAGS": f"base_compiledir={scratch}/pytensor"}
        command = [sys.executable, "-m", "knowtrace", "fit", "log.csv", "--model=bkt", "--no-report", "--quiet"]
        for state in ("Nothing compiled yet", "Compiled code on disk"):
            start = time.perf_counter()
            subprocess.run(command, cwd=scratch, env=os.environ | caches, check=True)
            print(f"{state}: {time.perf_counter() - start:.1f} s from command to saved fit")
        fit = kt.load(Path(scratch, "results", "bkt.nc"))

    summary = fit.summary()
    sound = summary[~summary["flag"].str.contains("sampling")]
    print(f"{fit}\nSkills resampled: {int((fit.diagnostics['retries'] > 0).sum())}")
    print(f"Where not flagged for sampling: R-hat <= {sound['r_hat'].max():.4f}, ESS >= {sound['ess_bulk'].min():.0f}")
    print(f"Median over skills of the smallest ESS: {summary.groupby('skill')['ess_bulk'].min().median():.0f}")
    print(f"Test AUC: {kt.score(fit.predict(test))['auc']:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
