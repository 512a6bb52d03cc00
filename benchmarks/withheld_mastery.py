"""How often guessing is shown as mastery, and how many of real logs' rows keep theirs. Arguments: [LOG ...]."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import knowtrace as kt

METHODS = ("em", "map", "nuts", "svi")
MASTERY = ["mastery_before", "mastery_after", "mastery_next", "mastery_smoothed"]


def guessing(students, answers, seeds):
    """A skill for each seed and each chance of a right answer."""
    tables = []
    for chance in (0.25, 0.5):
        for seed in seeds:
            rng = np.random.default_rng([seed, students])
            columns = {
                "student": np.arange(students).repeat(answers),
                "correct": rng.random(students * answers) < chance,
                "template": rng.integers(3, size=students * answers),
            }
            tables.append(pd.DataFrame({"skill": f"{chance}-{seed}", **columns}))
    return kt.read_log(pd.concat(tables))


def skills_with_a_master(fit, log, raw):
    trace = fit.trace(log, draws=200, raw=raw, progress=False)
    return trace["skill"][trace[MASTERY].max(axis=1) >= 0.95].nunique()


def on_guessing():
    print("Of 20 skills of pure guessing, those with a student at .95: in the hidden state, and shown as mastery")
    for students, answers in ((10, 5), (30, 10), (200, 10), (200, 25)):
        log = guessing(students, answers, range(100, 110))
        for model in ("bkt", "bkt-st"):
            fits = {method: kt.fit(log, model, method=method) for method in METHODS}
            counts = {
                method: [skills_with_a_master(fit, log, raw) for raw in (True, False)] for method, fit in fits.items()
            }
            print(f"{students} x {answers}, {model}: {counts}", flush=True)


def on_log(path):
    log = kt.read_log(path)
    for method in ("nuts", "map", "em"):
        withheld = kt.fit(log, "bkt", method=method).withheld
        share = 1 - log.frame["skill"].isin(withheld).mean()
        skills = f"{len(withheld)} of {len(log.skills)} skills withheld"
        print(f"{Path(path).name}, by {method}: {share:.1%} of rows kept, {skills}", flush=True)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        on_log(path)
    if not sys.argv[1:]:
        on_guessing()
