"""How often the 95% intervals of the shifts hold the truth, on logs with each confound and with all of them.

The run fails if the adjusted intervals cover too rarely, or if their mean is biased by .01 where there is no effect.
"""

import argparse
import sys
from itertools import product

import pandas as pd
from confounded import CONFOUNDS, confounded_table
from scipy.stats import binomtest
from tqdm import tqdm

import knowtrace as kt

SCENARIOS = {**{name: [name] for name in CONFOUNDS}, "all": CONFOUNDS}
FALSE_ALARM = 0.01


def scores(scenario: str, shift: float, seed: int, options: argparse.Namespace) -> list[dict]:
    table = confounded_table(shift, seed, options.students, options.skills, confounds=SCENARIOS[scenario])
    sampling = {"chains": 2, "draws": 200, "warmup": 50, "target_accept": 0.8, "retries": 0}
    settings = sampling if options.method == "nuts" else {}
    result = kt.shifts(kt.read_log(table), method=options.method, checks=False, seed=seed, progress=False, **settings)
    truths = {"guess": shift, "slip": -shift, "correct": shift}
    return [
        {
            "estimate": estimate,
            "scenario": scenario,
            "shift": shift,
            "quantity": quantity,
            "covers": float(row["lower"] <= truths[quantity] <= row["upper"]) if pd.notna(row["lower"]) else None,
            "bias": row["mean"] - truths[quantity],
            "width": row["upper"] - row["lower"],
        }
        for (estimate, quantity), row in result.estimates.iterrows()
        if estimate in ("adjusted", "model-free", "unadjusted, map")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=40, help="logs for each scenario and shift")
    parser.add_argument("--students", type=int, default=250)
    parser.add_argument("--skills", type=int, default=5)
    parser.add_argument("--shifts", type=float, nargs="+", default=[0.0, 0.1])
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--method", default="nuts", help="map measures only the bias")
    options = parser.parse_args()

    every_run = enumerate(product(options.shifts, SCENARIOS, range(options.logs)))
    runs = [(scenario, shift, seed) for seed, (shift, scenario, _) in every_run if scenario in options.scenarios]
    rows = [row for run in tqdm(runs, unit="log") for row in scores(*run, options)]
    table = pd.DataFrame(rows).astype({"covers": float})
    print(table.groupby(["estimate", "shift", "scenario", "quantity"]).mean().unstack().round(3).to_string())

    adjusted = table.query("estimate == 'adjusted'")
    if (adjusted.query("shift == 0").groupby(["scenario", "quantity"])["bias"].mean().abs() >= 0.01).any():
        sys.exit("The adjusted shift is biased.")
    cells = adjusted.dropna().groupby(["shift", "scenario", "quantity"])["covers"]
    p_values = [binomtest(int(covers.sum()), len(covers), 0.95, "less").pvalue for _, covers in cells]
    if any(p_value < FALSE_ALARM / len(p_values) for p_value in p_values):
        sys.exit("The adjusted intervals cover too rarely.")


if __name__ == "__main__":
    main()
