import threading
import warnings

import pytest

from knowtrace.inference import workers


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(workers.numba.config, "NUMBA_NUM_THREADS", 2)


def test_tasks_that_silence_warnings_at_once_leave_them_as_they_were():
    entered, both_inside, left = threading.Event(), threading.Barrier(2), threading.Event()

    def work(second, stop):
        if second:
            entered.wait()
        with warnings.catch_warnings(action="ignore"):
            entered.set()
            both_inside.wait()
            if second:
                left.wait()
        left.set()

    before = list(warnings.filters)
    workers.run_tasks(work, [False, True], None)
    assert warnings.filters == before
