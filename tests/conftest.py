import os
from pathlib import Path

import pytest
from hypothesis import settings

import knowtrace as kt

# Many tests compile the same networks, in this process and in others.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "jax")
os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = "-1"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Compilation is most of the work. On the tests' small logs, JAX's optimisations do not repay their share of it.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

#: The stack for these files' unmarked tests. The other files test the libraries' differences, and run on both.
ONE_STACK = {
    **dict.fromkeys(["comparison", "covariates", "field_files", "layouts", "mastery_support"], "first_stack"),
    **dict.fromkeys(["networks", "own_family", "parts", "pooling", "posteriors", "reliability"], "first_stack"),
    **dict.fromkeys(["round_trips", "shifts", "time_order", "tracing", "mastery", "policies", "splits"], "first_stack"),
    **dict.fromkeys(["likelihood", "point_fits", "simulation"], "first_stack"),
    **dict.fromkeys(["advice", "audit", "command_line", "hard_logs", "hostile_files", "identity"], "second_stack"),
    **dict.fromkeys(["layout", "live", "network_arithmetic", "output", "own_network", "variants"], "second_stack"),
    **dict.fromkeys(["deployment", "importance", "reading", "workers"], "second_stack"),
}


def pytest_itemcollected(item):
    stack = ONE_STACK.get(item.path.stem.removeprefix("test_"))
    if stack and not any(map(item.get_closest_marker, ("first_stack", "second_stack"))):
        item.add_marker(stack)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("KNOWTRACE_DATA"):
        pytest.skip("KNOWTRACE_DATA does not name a folder of real logs")
    return Path(os.environ["KNOWTRACE_DATA"])


@pytest.fixture(scope="session")
def small_log():
    return kt.simulate(students=120, skills=3, seed=5)


@pytest.fixture(scope="session")
def small_posterior(small_log):
    return kt.fit(small_log, "bkt-st")


@pytest.fixture
def read(tmp_path):
    """Reads text or bytes as a file of the given name."""

    def reader(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return kt.read_log(tmp_path / name, **options)

    return reader
