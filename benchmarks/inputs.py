"""The logs that a benchmark runs on, and how pyBKT is given them."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import knowtrace as kt


def train_and_test(paths: list[str]) -> tuple[kt.Log, kt.Log]:
    """The given files, one of which serves as both; with none, two simulated logs of 100 skills."""
    if paths:
        return kt.read_log(paths[0]), kt.read_log(paths[-1])
    truth = kt.typical_parameters(100)
    return kt.simulate(truth, students=350, seed=1), kt.simulate(truth, students=150, seed=2)


def log_in_arguments() -> kt.Log:
    return train_and_test(sys.argv[1:2])[0]


@contextmanager
def pybkt_peer(python: str, log: kt.Log, job: str) -> Iterator[tuple[Callable[..., dict], pd.DataFrame]]:
    """A function that has pyBKT do the job with a seed, and the DataFrame that it works on."""
    names = {"student": "user_id", "skill": "skill_name", "correct": "correct", "same_template": "repeat"}
    table = log.frame.filter(names).rename(columns=names).assign(order_id=range(len(log.frame)))
    # pyBKT takes no blank label. The groups are arbitrary.
    table["group"] = log.frame["student"].cat.codes % 3
    if log.has_templates:
        table["template"] = log.frame["template"].cat.codes
    table = table.reset_index(drop=True)
    with TemporaryDirectory() as scratch:
        table.to_csv(file := Path(scratch, "log.csv"), index=False)
        command = [python, str(Path(__file__).with_name("pybkt_worker.py")), str(file), job]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

            def ask(seed: int, **options: object) -> dict:
                print(json.dumps({"seed": seed, **options}), file=peer.stdin, flush=True)
                return json.loads(peer.stdout.readline())

            yield ask, pd.read_csv(file, dtype={"skill_name": str})
