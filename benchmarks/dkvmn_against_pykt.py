"""DKVMN against pyKT's, at the same size and answers per update, on the same students, in alternating epochs.

Usage: dkvmn_against_pykt.py PYKT_PYTHON [TRAIN ...]
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from inputs import train_and_test

import knowtrace as kt
from knowtrace.inference.settings import Training
from knowtrace.inference.training import Trainer
from knowtrace.models.steps import Steps

MOST_EPOCHS, PATIENCE = 40, 3


def as_lists(steps: Steps) -> list[list[list[int]]]:
    return [own.tolist() for own in np.split(np.column_stack([steps.question, steps.correct]), steps.bounds[1:-1])]


def epochs(trainer: Trainer, alpha: float) -> Iterator[dict[str, float]]:
    """`whole` includes validation, and in the first epoch compilation."""
    start, run = time.perf_counter(), trainer.start()
    while True:
        begun = time.perf_counter()
        optimiser, loss = trainer.descend(run, alpha, [False])
        trained = time.perf_counter()
        run = trainer.conclude(run, optimiser, loss, alpha)
        yield {"training": trained - begun, "whole": time.perf_counter() - start, "auc": run.history[-1, -1]}
        start = time.perf_counter()


def race(log: kt.Log, peer_python: str, file: Path) -> pd.DataFrame:
    model = kt.DKVMN()
    split = Trainer.prepare(model, log, False, Training(), 0)
    students = {"training": as_lists(split.training.steps), "validation": as_lists(split.validation.steps)}
    questions = 1 + max(int(lanes.steps.question.max()) for lanes in (split.training, split.validation))
    file.write_text(json.dumps({**students, "questions": questions, "slots": model.slots, "width": model.width}))
    command = [peer_python, str(Path(__file__).with_name("pykt_worker.py")), str(file)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        updates = json.loads(peer.stdout.readline())["updates"]
        settings = Training(batch=len(split.training.steps.correct) // updates)
        trainers = {own.name: Trainer.prepare(own, log, False, settings, 0) for own in (model, kt.DTKT())}
        print(f"\n{log}\nUpdates in an epoch: pyKT {updates}, knowtrace {len(trainers['dkvmn'].training)}")
        ours, rows = {name: epochs(trainer, 3.0) for name, trainer in trainers.items()}, []
        for _ in range(MOST_EPOCHS):
            print(file=peer.stdin, flush=True)
            rows.append({"tool": "pyKT", **json.loads(peer.stdout.readline())})
            rows += [{"tool": name, **next(own)} for name, own in ours.items()]
            if (pd.DataFrame(rows).groupby("tool")["auc"].idxmax() < len(rows) - 3 * PATIENCE).all():
                break
    return pd.DataFrame(rows)


def main(peer_python: str, *paths: str) -> None:
    for log in map(kt.read_log, paths) if paths else train_and_test([])[:1]:
        with TemporaryDirectory() as scratch:
            rows = race(log, peer_python, Path(scratch, "job.json"))
        tools = rows.groupby("tool")
        target = tools["auc"].max()[["dkvmn", "pyKT"]].min()
        rows["elapsed"] = tools["whole"].cumsum()
        result = tools.agg(epochs=("auc", "size"), epoch_seconds=("training", "median"), best_auc=("auc", "max"))
        result[f"seconds to {target:.4f}"] = rows[rows["auc"] >= target].groupby("tool")["elapsed"].first()
        seconds = result["epoch_seconds"]
        print(result.round(4).to_string())
        print(f"A dkvmn epoch is {seconds['pyKT'] / seconds['dkvmn']:.1f} times as fast as pyKT's.")
        print(f"A dtkt epoch costs {seconds['dtkt'] / seconds['dkvmn']:.1f} plain ones.")
        print(f"knowtrace's peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    main(*sys.argv[1:])
