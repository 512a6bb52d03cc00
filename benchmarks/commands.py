"""Whole commands: how soon they start, how they grow with the log, and how they fare on a cluster."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import xarray as xr
from local_cluster import one_killed, two_workers
from processes import Verdict, Worker, empty_caches, knowtrace, show
from shapes import write_shaped

import knowtrace as kt

ROUNDS, LARGEST = 5, 20_000_000
FIT = ("fit", "--no-report", "--quiet")


def start_up(log: kt.Log, scratch: Path) -> Iterator[Verdict]:
    log.frame.to_csv(file := scratch / "log.csv", index=False)
    fit, rows = (*FIT, f"--out={scratch}"), {}
    lines = {
        "--help": ("--help",),
        "em": (*fit, "--method=em"),
        "nuts": fit,
        "nuts, this log": (*fit, file, "--model=bkt"),
    }
    for position, (name, line) in enumerate(lines.items()):
        with Worker("serving.py", **empty_caches(scratch / str(position))) as shell:
            first, *later = (knowtrace(shell, *line) for _ in range(4 if "nuts" in name else 2 * ROUNDS))
        rows[name] = {"nothing compiled": first["seconds"], **pd.DataFrame(later).median().drop("status")}
    show("From the command to its end. Unless it says otherwise, the log is the bundled one.", pd.DataFrame(rows).T)
    summary = kt.load(scratch / "bkt.nc").summary()
    show("That last fit.", summary[["r_hat", "ess_bulk"]].agg(["min", "median", "max"]))
    for name, most in {"--help": 0.3, "em": 2}.items():
        command = [sys.executable, "-X", "importtime", "-m", "knowtrace", *lines[name]]
        listed = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        heavy = {"pymc", "jax"} & {line.rpartition("|")[2].strip() for line in listed}
        measured = f"{rows[name]['seconds']:.2f} s, imports {' and '.join(heavy) or 'neither'}"
        yield Verdict(
            f"knowtrace {name}", measured, f"{most} s, no PyMC or JAX", rows[name]["seconds"] <= most and not heavy
        )


def scale(scratch: Path) -> Iterator[Verdict]:
    files = {rows: write_shaped("typical", rows, scratch / f"{rows}.csv") for rows in (1000, LARGEST // 10, LARGEST)}
    with Worker("serving.py") as shell:
        line = (*FIT, "--method=em", "--model=bkt", f"--out={scratch}")
        found = [{"rows": rows, **knowtrace(shell, *line, file)} for _ in range(ROUNDS) for rows, file in files.items()]
    table = pd.DataFrame(found).drop(columns="status").groupby("rows").median()
    show(f"From a CSV file to a saved EM fit, medians of {ROUNDS}.", table)
    (least, small, large), memory = table["seconds"], table["gigabytes"].iloc[-1]
    net = (large - least) / (small - least)
    measured = f"{large / small:.1f} times ({net:.1f} without start-up), {memory:.2f} GB, {large:.1f} s"
    met = large / small <= 12 and memory < 3 and large <= 20
    yield Verdict("20 million rows against 2", measured, "12 times, 3 GB, 20 s", met)


def cluster(scratch: Path) -> Iterator[Verdict]:
    """The whole default command, so skills, folds, placebos and alphas all go to the workers."""
    kt.simulate(students=100, skills=6).frame.to_csv(file := scratch / "log.csv", index=False)
    with Worker("serving.py") as shell:
        line = ("fit", file, "--networks", "--quiet")
        rows = {"here": knowtrace(shell, *line, f"--out={scratch / 'here'}")}
        with two_workers() as client, one_killed(client, after=5) as killed:
            rows["cluster"] = knowtrace(
                shell, *line, f"--out={scratch / 'cluster'}", f"--scheduler={client.scheduler.address}"
            )
    show("knowtrace fit --networks. The CPU time and memory are the command's own.", pd.DataFrame(rows).T)
    names = sorted(path.name for path in (scratch / "here").glob("*.nc"))
    same = [
        xr.open_datatree(scratch / "here" / name).identical(xr.open_datatree(scratch / "cluster" / name))
        for name in names
    ]
    measured = f"{sum(same)} of {len(same)} files identical, {len(killed)} worker killed"
    yield Verdict("Two Dask workers", measured, "the same results", bool(killed) and all(same))
