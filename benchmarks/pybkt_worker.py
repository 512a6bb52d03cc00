"""Runs in pyBKT's environment. Each line read asks for a timed job, and each line written is its result."""

import json
import sys
import time
from pathlib import Path

import pandas as pd
import pyBKT
from pyBKT.models import Model


def timed(work, *arguments, **options):
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def crossvalidate(table, seed):
    both = ({}, {"multigs": "repeat"})
    return {"seconds": sum(timed(Model(seed=seed).crossvalidate, table.copy(), folds=5, **own)[1] for own in both)}


def fit(table, seed, predict=False, **options):
    model = Model(seed=seed)
    reply = {"seconds": timed(model.fit, data=table.copy(), **options)[1]}
    reply["params"] = model.params().reset_index().to_dict("list")
    if predict:
        found, reply["predict_seconds"] = timed(model.predict, data=table.copy())
        reply["predictions"] = found["correct_predictions"].sort_index().tolist()
    return reply


if __name__ == "__main__":
    if not any(Path(pyBKT.__file__).parent.rglob("E_step*.so")):
        sys.exit("This pyBKT is the pure-Python build. The comparison needs the C++ one.")
    log = pd.read_csv(sys.argv[1], dtype={"skill_name": str})
    for line in sys.stdin:
        job = {"fit": fit, "crossvalidate": crossvalidate}[sys.argv[2]]
        print(json.dumps(job(log, **json.loads(line))), flush=True)
