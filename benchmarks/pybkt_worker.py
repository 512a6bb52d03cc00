"""Runs in pyBKT's environment."""

import sys
from functools import lru_cache
from pathlib import Path

import pandas as pd
import pyBKT
from pyBKT.models import Model
from serving import serve, timed


@lru_cache(1)
def table(file):
    return pd.read_csv(file, dtype={"skill_name": str})


def crossvalidate(file, seed):
    copies = table(file).copy(), table(file).copy()
    with timed() as reply:
        for given, options in zip(copies, ({}, {"multigs": "repeat"}), strict=True):
            Model(seed=seed).crossvalidate(given, folds=5, **options)
    return reply


def fit(file, seed, predict=False, **options):
    model, given = Model(seed=seed), table(file).copy()
    with timed() as reply:
        model.fit(data=given, **options)
    reply["params"] = model.params().reset_index().to_dict("list")
    if predict:
        given = table(file).copy()
        with timed() as reply["predicting"]:
            found = model.predict(data=given)
        reply["predictions"] = found["correct_predictions"].sort_index().tolist()
    return reply


if __name__ == "__main__":
    if not any(Path(pyBKT.__file__).parent.rglob("E_step*.so")):
        sys.exit("This pyBKT is the pure-Python build. The comparison needs the C++ one.")
    serve(fit, crossvalidate)
