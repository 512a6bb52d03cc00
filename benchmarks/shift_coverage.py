"""How often the 95% intervals of the adjusted and the unadjusted shift hold the truth, on confounded logs.

Usage: shift_coverage.py [LOGS]
"""

import sys

import pandas as pd
from confounded import confounded_table
from scipy.stats import binomtest
from tqdm import tqdm

import knowtrace as kt


def main(logs: int = 60) -> None:
    rows = []
    for shift, seed in tqdm([(shift, seed) for shift in (0.0, 0.1) for seed in range(int(logs))], unit="log"):
        log = kt.read_log(confounded_table(shift, seed + round(1e5 * shift)))
        paper = kt.fit(log, "bkt-st", draws=400, retries=0, seed=seed, progress=False)
        found = kt.shifts(log, checks=False, fits=[paper], seed=seed, progress=False)
        for estimate in ("adjusted", "unadjusted, nuts"):
            for rate, truth in {"guess": shift, "slip": -shift}.items():
                mean, lower, upper = found.estimates.loc[estimate].loc[rate, ["mean", "lower", "upper"]]
                scores = (lower <= truth <= upper, lower > 0 or upper < 0, mean - truth, upper - lower)
                rows.append((estimate, shift, rate, *scores, found.convergence["sound"].item()))
    keys = ["estimate", "shift", "rate"]
    table = pd.DataFrame(rows, columns=[*keys, "covers", "excludes_zero", "bias", "width", "sound"])
    print(table.groupby(keys).mean().round(3).to_string())
    covers = table.query("estimate == 'adjusted'").groupby(keys)["covers"]
    if min(binomtest(own.sum(), len(own), 0.95, "less").pvalue for _, own in covers) < 0.01:
        sys.exit("The adjusted intervals cover too rarely.")


if __name__ == "__main__":
    main(*sys.argv[1:])
