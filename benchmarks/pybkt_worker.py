"""Runs in pyBKT's environment. Each line read is a seed; each line written is a timed `fit` or `crossvalidate`."""

import json
import sys
import time
from pathlib import Path

import pandas as pd
import pyBKT
from pyBKT.models import Model

NAMES = {"prior": "initial", "learns": "learn", "guesses": "guess", "slips": "slip"}

if __name__ == "__main__":
    if not any(Path(pyBKT.__file__).parent.rglob("E_step*.so")):
        sys.exit("This pyBKT is the pure-Python build. The comparison needs the C++ one.")
    table = pd.read_csv(sys.argv[1], dtype={"skill_name": str})
    for line in sys.stdin:
        given, model = table.copy(), Model(seed=int(line))
        start = time.perf_counter()
        if sys.argv[2] == "crossvalidate":
            model.crossvalidate(data=given, folds=5)
            Model(seed=int(line)).crossvalidate(data=given, folds=5, multigs="repeat")
            print(json.dumps({"seconds": time.perf_counter() - start}), flush=True)
            continue
        model.fit(data=given)
        seconds = time.perf_counter() - start
        found = model.params()["value"].items()
        rows = [(skill, NAMES[name], float(value)) for (skill, name, _), value in found if name in NAMES]
        print(json.dumps({"seconds": seconds, "parameters": rows}), flush=True)
