"""Each network at its defaults: test AUC and update failures, as means over seeds.

Usage: network_accuracy.py TRAIN ... [--model NAME ...] [--seeds N] [--method NAME] [--questions KIND]
The test file's name is the training file's, with "test" for "train".
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd

import knowtrace as kt
from knowtrace.models.catalogue import as_model
from knowtrace.models.networks import FAILURE_THRESHOLD


def measure(train: kt.Log, test: kt.Log, model: kt.DKVMN, method: str, seed: int) -> dict[str, float]:
    start = time.perf_counter()
    fit = kt.fit(train, model, method=method, seed=seed, progress=False)
    seconds = time.perf_counter() - start
    trace = fit.trace(test, progress=False).query("correct == 1")
    return {
        "auc": kt.score(fit.predict(test, progress=False))["auc"],
        "initial_failures": len(fit.flagged().get("update-failure", [])) / len(fit.questions),
        "reached_failures": (trace["mastery_after"] - trace["mastery_before"] < -FAILURE_THRESHOLD).mean(),
        "alpha": fit.alpha,
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="+", type=Path)
    parser.add_argument("--model", nargs="+", default=["dkvmn", "dtkt", "dkvmn-smooth", "dkvmn-monotone"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--method", default="map")
    parser.add_argument("--questions", default="skill")
    given = parser.parse_args()
    for path in given.train:
        train, test = kt.read_log(path), kt.read_log(path.with_name(path.name.replace("train", "test")))
        for name in given.model:
            model = replace(as_model(name), questions=given.questions)
            table = pd.DataFrame([measure(train, test, model, given.method, seed) for seed in range(given.seeds)])
            table.loc["mean"] = table.mean()
            print(f"\n{path.name}, {name}, by seed:\n{table.round(4).to_string()}", flush=True)


if __name__ == "__main__":
    main()
