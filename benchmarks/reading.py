"""The time and memory of `read_log` as the rows grow tenfold, as medians of three fresh processes.

Usage: reading.py [LARGEST]
Students' rows are interleaved, as a server logs them, and have an order id, an item and a template.
"""

import multiprocessing
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import knowtrace as kt


def write_log(rows: int, path: Path) -> None:
    rng = np.random.default_rng(rows)
    item = rng.integers(20_000, size=rows)
    columns = {"order_id": np.arange(rows), "user_id": rng.integers(rows // 100, size=rows), "problem_id": item}
    columns |= {"skill_id": item // 200, "template_id": item // 40, "correct": rng.integers(2, size=rows)}
    pyarrow.csv.write_csv(pa.table(columns), path)


def measure(path: Path) -> dict[str, float]:
    kt.example_log()
    start = time.perf_counter()
    kt.read_log(path)
    seconds = time.perf_counter() - start
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return {"seconds": seconds, "gigabytes": peak / 1e6}


def main(largest: str = "20000000") -> None:
    found = {}
    with TemporaryDirectory() as scratch:
        for rows in (int(largest) // 100, int(largest) // 10, int(largest)):
            write_log(rows, path := Path(scratch, "log.csv"))
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                found[rows] = pd.DataFrame(pool.map(measure, [path] * 3, chunksize=1)).median()
    table = pd.DataFrame(found).T
    print(table.assign(growth=table["seconds"] / table["seconds"].shift()).round(2))


if __name__ == "__main__":
    main(*sys.argv[1:])
