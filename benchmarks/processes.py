"""The driver's side of a benchmark: every tool works in a process of its own, and waits while the others are timed."""

import json
import os
import select
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd


class Verdict(NamedTuple):
    work: str
    measured: str
    target: str
    met: bool


class Worker:
    """A script that calls `serving.serve`. `started` is how long its interpreter and imports took."""

    def __init__(self, script: str, python: str | None = None, **variables: str) -> None:
        # Users' installations keep their bytecode.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        command = [*(shlex.split(python) if python else [sys.executable]), str(Path(__file__).with_name(script))]
        start, pipes = time.perf_counter(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, text=True, env=environment | variables, **pipes)
        self._reply(None)
        self.started = time.perf_counter() - start

    def ask(self, job: str, within: float | None = None, **options: object) -> dict:
        print(json.dumps({"job": job, **options}, default=str), file=self._process.stdin, flush=True)
        return self._reply(within)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *error: object) -> None:
        with self._process:
            self._process.stdin.close()

    def _reply(self, within: float | None) -> dict:
        if not select.select([self._process.stdout], [], [], within)[0]:
            self._process.kill()
            raise TimeoutError
        if not (line := self._process.stdout.readline()):
            raise ChildProcessError(f"{shlex.join(self._process.args)} ended without a reply.")
        return json.loads(line)


def empty_caches(folder: Path) -> dict[str, str]:
    """Variables under which numba, PyTensor, JAX and StanBKT find nothing compiled."""
    return {
        "NUMBA_CACHE_DIR": f"{folder}/numba",
        "PYTENSOR_FLAGS": f"base_compiledir={folder}/pytensor",
        "XDG_CACHE_HOME": f"{folder}/cache",
    }


def knowtrace(
    shell: Worker,
    *arguments: object,
    limit: float = 3600,
    check: bool = True,
    python: Sequence[str] = (sys.executable,),
) -> dict:
    """Run the command in a `Worker("serving.py")`, from that Python's own installation."""
    reply = shell.ask("command", arguments=[*python, "-P", "-m", "knowtrace", *map(str, arguments)], limit=limit)
    if check and reply["status"]:
        raise ChildProcessError(f"knowtrace {arguments[0]} ended with status {reply['status']}.")
    return reply


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(na_rep='', float_format=_figure)}", flush=True)


def _figure(value: float) -> str:
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.4g}"
