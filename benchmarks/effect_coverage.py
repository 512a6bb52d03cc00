"""How often `effect`'s 95% intervals miss the truth: between random halves of real students, or with a planted effect.

With no log, the students are simulated, and differ in ability. The run fails if any rate's intervals miss too often.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from tqdm import tqdm

import knowtrace as kt

FALSE_ALARM = 0.01


def split_at_random(log: kt.Log, seed: int) -> kt.Log:
    frame = log.frame
    half = np.random.default_rng(seed).permutation(len(log.students)) % 2
    return kt.read_log(frame.assign(arm=half[frame["student"].cat.codes]), extra=["arm"])


def scores(log: kt.Log, planted: float, seed: int) -> pd.DataFrame:
    """A row for each rate's overall difference, and one for each skill's difference in learning."""
    result = kt.effect(log, by="arm", on="learn", draws=200, seed=seed, progress=False)
    overall = result.rates.droplevel("arm")
    by_skill = result.skills.set_axis(["learn, by skill"] * len(result.skills))
    table = pd.concat([overall, by_skill])
    truth = planted * table.index.str.startswith("learn")
    misses = (table["lower"] > truth) | (table["upper"] < truth)
    return pd.DataFrame({"misses": misses, "bias": table["mean"] - truth, "width": table["upper"] - table["lower"]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", nargs="?")
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--planted", type=float, default=0.1, help="the simulated change in learn")
    options = parser.parse_args()

    real_log = kt.read_log(options.log) if options.log else None
    tables = []
    for seed in tqdm(range(options.runs), unit="log"):
        if real_log is None:
            arms = {"control": {}, "treated": {"learn": options.planted}}
            tables.append(scores(kt.simulate(students=500, ability=0.7, arms=arms, seed=seed), options.planted, seed))
        else:
            tables.append(scores(split_at_random(real_log, seed), 0.0, seed))
    rows = pd.concat(tables).groupby(level=0)
    print(rows.mean().assign(intervals=rows.size()).round(3).to_string())
    if min(binomtest(misses.sum(), len(misses), 0.05, "greater").pvalue for _, misses in rows["misses"]) < FALSE_ALARM:
        sys.exit("The intervals miss too often.")


if __name__ == "__main__":
    main()
