"""Each of pyBKT's variants, fitted and predicted by both tools from a DataFrame, in alternating runs.

Usage: variants_against_pybkt.py PYBKT_PYTHON [LOG [ROUNDS]]
pyBKT's parameters are imported, and both fits are then scored by the same code.
"""

import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from inputs import log_or_simulated, write_for_peers
from processes import Worker

import knowtrace as kt

EMISSIONS, BETWEEN = dict.fromkeys(["guess", "slip"], "template"), dict.fromkeys(["learn", "forget"], "template")
VARIANTS = {
    "plain": (kt.BKT(), {}),
    "forgets": (kt.BKT(forgetting=True), {"forgets": True}),
    "multigs": (kt.BKT(varies=EMISSIONS), {"multigs": "template"}),
    "multilearn": (kt.BKT(varies={"learn": "template"}), {"multilearn": "template"}),
    "multiprior by group": (kt.BKT(varies={"initial": "group"}), {"multiprior": "group"}),
    "multiprior by answer": (kt.BKT(first_apart=True), {"multiprior": "correct"}),
    "multipair": (kt.BKT(varies={"learn": kt.By("template", pair=True)}), {"multipair": "template"}),
    "multigs, multilearn, forgets": (
        kt.BKT(forgetting=True, varies=EMISSIONS | BETWEEN),
        {"multigs": "template", "multilearn": "template", "forgets": True},
    ),
}


def by_skill(fit: kt.BKTFit, log: kt.Log) -> pd.DataFrame:
    """Each skill's log-likelihood, and whether every guess + slip is below 1."""
    applied, trace = fit.rate_table(1).apply(log), fit.trace(log, progress=False)
    likelihood = np.log(trace["p_correct"].where(trace["correct"] == 1, 1 - trace["p_correct"]))
    guess_plus_slip = pd.Series(applied.rates[applied.sequences.class_index, 3:, 0].sum(axis=1))
    largest = guess_plus_slip.groupby(applied.sequences.skill).max()
    return pd.DataFrame({"likelihood": likelihood.groupby(trace["skill"]).sum().to_numpy(), "obeys": largest < 1})


def one_round(ask, table: pd.DataFrame, name: str, seed: int) -> dict[str, float]:
    model, options = VARIANTS[name]
    reply, extra = ask(seed=seed + 1, predict=True, **options), model.columns
    times = [time.perf_counter()]
    ours = kt.fit(kt.read_log(table, extra=extra), model, method="em", seed=seed, progress=False)
    times.append(time.perf_counter())
    log = kt.read_log(table, extra=extra)
    times.append(time.perf_counter())
    ours.predict(log, progress=False)
    times.append(time.perf_counter())

    columns = {option: column for option, column in options.items() if option != "forgets"}
    theirs = kt.from_pybkt(pd.DataFrame(reply["params"]), log=log, **columns)
    gaps = (theirs.predict(log)["p_correct"].sort_index() - reply["predictions"]).abs()
    own, other = by_skill(ours, log), by_skill(theirs, log)
    lead = (own["likelihood"] - other["likelihood"])[other["obeys"]]
    return {
        "fit": times[1] - times[0],
        "pyBKT fit": reply["seconds"],
        "predict": times[3] - times[1],
        "of which reading": times[2] - times[1],
        "pyBKT predict": reply["predicting"]["seconds"],
        "skills that obey": len(lead),
        "our lead there": lead.sum(),
        "skills behind": (lead < -0.01).sum(),
        "most behind": -min(lead.min(), 0),
        "prediction gap": gaps[log.frame["attempt"].sort_index() > model.first_apart].max(),
    }


def main(python: str, path: str | None = None, seeds: str = "3") -> None:
    log, rounds, rows = log_or_simulated(path), int(seeds), {}
    with TemporaryDirectory() as scratch, Worker("pybkt_worker.py", python) as peer:
        table, ask = write_for_peers(log, file := Path(scratch, "log.csv")), partial(peer.ask, "fit", file=file)
        one_round(ask, table, "multilearn", 0)
        for name in VARIANTS:
            each = pd.DataFrame([one_round(ask, table, name, seed) for seed in range(rounds)])
            rows[name] = each.median().where(~each.columns.str.contains("behind|gap"), each.max())
    result = pd.DataFrame(rows).T
    for work in ("predict", "fit"):
        result.insert(0, f"{work}, times as fast", result[f"pyBKT {work}"] / result[work])
    print(f"{log}\n\nMedians of {rounds} seeds. The last three rows are the worst.")
    print(result.T.to_string(float_format="{:.4g}".format))
    if not (result["prediction gap"][["plain", "forgets"]] < 1e-6).all():
        sys.exit("With equal parameters, the predictions differ from pyBKT's.")


if __name__ == "__main__":
    main(*sys.argv[1:])
