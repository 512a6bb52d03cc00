"""The logs that a benchmark runs on."""

import knowtrace as kt


def train_and_test(paths: list[str]) -> tuple[kt.Log, kt.Log]:
    """The given files, one of which serves as both; with none, two simulated logs of 100 skills."""
    if paths:
        return kt.read_log(paths[0]), kt.read_log(paths[-1])
    truth = kt.typical_parameters(100)
    return kt.simulate(truth, students=350, seed=1), kt.simulate(truth, students=150, seed=2)
