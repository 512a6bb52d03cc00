"""EM, MAP and importance sampling against pyBKT's C++ build, all at their defaults, from a DataFrame to a fit."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from inputs import write_for_peers
from processes import Verdict, Worker, empty_caches, show

import knowtrace as kt
from knowtrace.datasets.folds import hold_out
from knowtrace.models.hmm.random_answers import replay

ROUNDS, LARGER = 5, 10
#: The draws in each chain of the reference posterior, and the gap from it, in its sds, that counts as close.
LONG_RUN = 5000
CLOSE = 0.3


def enlarged(log: kt.Log, copies: int) -> kt.Log:
    """The same attempts for more students, with answers drawn anew from a fit. Repeated answers would favour us."""
    fit, sequences = kt.fit(log, kt.BKT(forgetting=True), method="map"), kt.Sequences.from_log(log)
    rates = np.tile(fit.means()["mean"].to_numpy().reshape(-1, 5), (copies, 1, 1))
    frame, answers = log.frame.iloc[sequences.rows], replay(sequences, rates, np.random.default_rng(0))
    student = frame["student"].cat.codes.to_numpy(np.int64) * copies
    parts = [
        pd.DataFrame({"student": student + copy, "skill": frame["skill"].array, "correct": own})
        for copy, own in enumerate(answers)
    ]
    return kt.read_log(pd.concat(parts, ignore_index=True).sort_values("student", kind="stable"))


def quality(fit: kt.BKTFit, train: kt.Log, test: kt.Log) -> dict[str, float]:
    """Both tools' parameters are scored by the same code."""
    predicted = fit.predict(train, progress=False)
    return {
        "log-likelihood": np.log((1 - predicted["correct"] - predicted["p_correct"]).abs()).sum(),
        "guess + slip >= 1": len(fit.flagged().get("degenerate", ())),
        "held-out AUC": kt.score(fit.predict(test, progress=False))["auc"],
    }


def race(log: kt.Log, python: str, scratch: Path) -> Iterator[Verdict]:
    for own in (log, enlarged(log, LARGER)):
        train, test = hold_out(own, 0.1, 0)
        file, rows = scratch / f"{len(train.frame)}.csv", []
        train = kt.read_log(write_for_peers(train, file))
        with Worker("pybkt_worker.py", python) as peer, Worker("knowtrace_worker.py", **empty_caches(scratch)) as ours:
            for seed in range(ROUNDS + 1):
                replies = {"pyBKT": peer.ask("fit", file=file, seed=seed + 1)}
                replies |= {method: ours.ask("fit", file=file, seed=seed, method=method) for method in ("em", "map")}
                for tool, reply in replies.items():
                    table = pd.DataFrame(reply.pop("params"))
                    fit = kt.from_pybkt(table) if tool == "pyBKT" else kt.from_parameters("bkt", table)
                    started = (peer if tool == "pyBKT" else ours).started
                    rows.append({"tool": tool, **reply, "imports": started, **quality(fit, train, test)})
        first, later = pd.DataFrame(rows[:3]).set_index("tool"), pd.DataFrame(rows[3:]).groupby("tool")
        table = later.median().assign(**{"first call": first["seconds"]})
        show(f"{len(train.frame):,} rows, medians of {ROUNDS} seeds. The run's first call compiles.", table)
        for method in ("em", "map"):
            ratio = table["seconds"]["pyBKT"] / table["seconds"][method]
            lead = table["log-likelihood"][method] - table["log-likelihood"]["pyBKT"]
            work, measured = (
                f"{method} against pyBKT, {len(train.frame):,} rows",
                f"{ratio:.1f}x, log-likelihood {lead:+.1f}",
            )
            yield Verdict(work, measured, "10x, no worse", ratio >= 10 and lead >= 0)


def race_posterior(log: kt.Log, python: str, scratch: Path) -> Iterator[Verdict]:
    """Importance sampling of the whole log, against pyBKT's time and the intervals of a long run of NUTS."""
    file = scratch / "whole.csv"
    log = kt.read_log(write_for_peers(log, file))
    with Worker("pybkt_worker.py", python) as peer, Worker("knowtrace_worker.py", **empty_caches(scratch)) as ours:
        rounds = [
            {
                "pyBKT": peer.ask("fit", file=file, seed=seed + 1)["seconds"],
                "importance": ours.ask("fit", file=file, seed=seed, method="importance")["seconds"],
            }
            for seed in range(ROUNDS + 1)
        ]
    seconds = pd.DataFrame(rounds[1:]).median()
    share = seconds["importance"] / seconds["pyBKT"]
    measured = f"{seconds['importance']:.2f} s against {seconds['pyBKT']:.2f} s"
    yield Verdict(f"importance against pyBKT's EM, {log.n_rows:,} rows", measured, "half the time", share <= 0.5)

    long_run = kt.fit(log, draws=LONG_RUN, seed=ROUNDS).summary()
    ends = ["lower", "upper"]
    rows = []
    for seed in range(ROUNDS):
        fit = kt.fit(log, method="importance", seed=seed)
        gaps = (fit.summary()[ends] - long_run[ends]).abs().max(axis=1) / long_run["sd"]
        checks = fit.diagnostics
        figures = {"skills by NUTS": checks["by_nuts"].sum().item(), "least ESS": checks["ess"].min().item()}
        rows.append({"within": (gaps <= CLOSE).mean(), "largest gap": gaps.max(), **figures})
    show(f"Intervals with both ends within {CLOSE} sd of NUTS's, by seed.", table := pd.DataFrame(rows))
    within = table["within"].mean()
    yield Verdict("importance against a long NUTS run", f"{within:.1%} of intervals", "99%", within >= 0.99)
