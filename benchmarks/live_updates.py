"""The time of one live update, early and late in one student's history."""

import time

import numpy as np
import pandas as pd

import knowtrace as kt

BLOCK, HISTORIES = 2000, (0, 10_000, 200_000)


def main() -> None:
    rng, frame = np.random.default_rng(0), kt.example_log().frame
    log = kt.read_log(frame.assign(item=rng.integers(100, size=len(frame))))
    fits = {name: kt.fit(log, name, method="map", progress=False) for name in ("bkt", "bkt-st", "bkt-irt")}
    rows = {}
    for name, fit in {**fits, "bkt-st, 200 draws": kt.fit(log, "bkt-st", method="svi", progress=False)}.items():
        answers = log.frame[["skill", "correct", "template", "item"]].sample(
            HISTORIES[-1] + BLOCK, replace=True, random_state=0
        )
        tracker, seconds = fit.tracker(), []
        for skill, correct, template, item in answers.to_numpy().tolist():
            start = time.perf_counter()
            tracker.update("student", skill, correct, template=template, item=item)
            seconds.append(time.perf_counter() - start)
        rows[name] = {history: 1e6 * np.median(seconds[history : history + BLOCK]) for history in HISTORIES}
    print(f"Median microseconds for an update, by the answers before it:\n{pd.DataFrame(rows).T.round(1)}")


if __name__ == "__main__":
    main()
