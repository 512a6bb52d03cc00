"""A worker's side of a benchmark. Each line read names a job, and each line written is its result.

It needs only Python, so that every peer's environment can run it. As a script, it times commands.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def serve(*jobs: Callable[..., dict]) -> None:
    # Libraries print, so replies keep the real standard output to themselves.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    print("{}", file=replies, flush=True)
    for line in sys.stdin:
        options = json.loads(line)
        name = options.pop("job")
        reply = next(job for job in jobs if job.__name__ == name)(**options)
        peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6
        print(json.dumps({"gigabytes": peak, **reply}), file=replies, flush=True)


@contextmanager
def timed() -> Iterator[dict]:
    """A reply that gains the block's `seconds`, and its `cpu` seconds with those of its child processes."""

    def now() -> tuple[float, float]:
        return time.perf_counter(), time.process_time() + sum(os.times()[2:4])

    reply, start = {}, now()
    yield reply
    reply["seconds"], reply["cpu"] = (end - begin for begin, end in zip(start, now(), strict=True))


def command(arguments: list[str], limit: float) -> dict:
    """A child inherits its parent's peak memory, so only a small process like this one can measure it."""
    with timed() as reply:
        process = subprocess.Popen(
            ["timeout", "--signal=KILL", "--foreground", str(limit), *arguments], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    return reply | {"gigabytes": usage.ru_maxrss / 1e6, "status": process.returncode}


if __name__ == "__main__":
    serve(command)
