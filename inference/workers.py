"""Independent tasks on every core, with a progress bar and a clean stop on Ctrl-C."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numba
import numpy as np
from tqdm.auto import tqdm

from knowtrace.models.compilation import Bools

Task = TypeVar("Task")
Result = TypeVar("Result")


def progress_bar(label: str | None, total: int | None, unit: str) -> "tqdm[Any]":
    """A bar that appears once work has taken a second. Without a label, it never does."""
    return tqdm(desc=label, total=total, unit=unit, disable=label is None, delay=1, mininterval=0.5, miniters=0)


def run_tasks(
    work: Callable[[Task, Bools], Result], tasks: Sequence[Task], label: str | None, unit: str = "skill"
) -> list[Result]:
    """`work(task, stop)` for each task, in order.

    The workers are threads: compiled code releases the GIL, and forking hangs once JAX has started. `stop` is
    an array so that compiled loops can watch it; `stop[0]` turns true when the results are no longer wanted.
    Work may then return anything, or raise CancelledError.
    """
    stop = np.zeros(1, dtype=bool)
    results: dict[int, Result] = {}
    waiting = iter(range(len(tasks)))
    n_threads = max(1, min(numba.config.NUMBA_NUM_THREADS, len(tasks)))

    def drain() -> None:
        try:
            while not stop[0] and (position := next(waiting, None)) is not None:
                results[position] = work(tasks[position], stop)
                bar.update()
        except CancelledError:
            pass
        except BaseException:
            stop[0] = True
            raise

    # Libraries silence warnings for a moment. Two threads doing so at once can leave them silenced for good.
    with warnings.catch_warnings(), progress_bar(label, len(tasks), unit) as bar, ThreadPoolExecutor(n_threads) as pool:
        try:
            workers = [pool.submit(drain) for _ in range(n_threads)]
            # The bar's clock runs on while long tasks do.
            while wait(workers, timeout=1).not_done:
                bar.update(0)
            for worker in workers:
                worker.result()
        finally:
            stop[0] = True
    return [results[position] for position in range(len(tasks))]
