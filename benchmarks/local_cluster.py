"""A real Dask cluster on this machine, and a way to kill one of its workers in the middle of a run."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def two_workers() -> Iterator[Client]:
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@contextmanager
def one_killed(client: Client, after: int) -> Iterator[list[int]]:
    """Kill a worker that has finished so many more tasks, while it has another. The list then has its process id."""
    pids, killed, done = client.run(os.getpid), [], threading.Event()

    def progress(dask_worker) -> tuple[int, int]:
        return dask_worker.state.executed_count, dask_worker.state.executing_count

    def watch(before: dict) -> None:
        while not killed and not done.wait(0.005):
            for worker, (finished, running) in client.run(progress).items():
                if running and finished >= before[worker][0] + after and not killed:
                    os.kill(pids[worker], signal.SIGKILL)
                    killed.append(pids[worker])

    watcher = threading.Thread(target=watch, args=(client.run(progress),))
    watcher.start()
    try:
        yield killed
    finally:
        done.set()
        watcher.join()
