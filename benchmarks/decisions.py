"""How well statuses hold, and what stop rules do. Arguments: [LOG ...], or none for simulated truth."""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import knowtrace as kt
from knowtrace.datasets.folds import hold_out

SKILLS = 100
MOST_ATTEMPTS = 15
#: A held-out student's status is taken after so many attempts, and set against the next few answers.
JUDGED_AFTER, NEXT_ANSWERS = 10, 3


def with_hidden_truth(n_students, stop_after, seed):
    """A log of BKT-ST with three templates, and whether each student knows each skill after their last answer."""
    rng = np.random.default_rng([seed, n_students])
    pairs = pd.DataFrame(product(range(n_students), range(SKILLS)), columns=["student", "skill"])
    lowest, highest = [0.2, 0.05, 0.1, 0.1, 0.0], [0.7, 0.3, 0.3, 0.25, 0.15]
    initial, learn, guess, slip, shift = rng.uniform(lowest, highest, (SKILLS, 5))[pairs["skill"]].T
    length = rng.integers(3, MOST_ATTEMPTS + 1, len(pairs))
    knows = rng.random(len(pairs)) < initial
    template = np.full(len(pairs), -1)
    streak = np.zeros(len(pairs))
    going = np.ones(len(pairs), bool)
    rounds = []
    for attempt in range(1, MOST_ATTEMPTS + 1):
        last_template = template
        template = rng.integers(3, size=len(pairs))
        lift = shift * (template == last_template)
        correct = rng.random(len(pairs)) < np.where(knows, 1 - slip + lift / 2, guess + lift)
        rounds.append(pairs.assign(template=template, correct=correct)[going])
        knows |= going & (rng.random(len(pairs)) < learn)
        streak = (streak + 1) * correct
        going &= (attempt < length) & (streak < stop_after)
    return kt.read_log(pd.concat(rounds, ignore_index=True)), knows


def on_simulated_truth():
    rows = []
    for n_students, stop_after in product((30, 300), (3, np.inf)):
        log, knows = with_hidden_truth(n_students, stop_after, seed=1)
        for method in ("nuts", "map", "em"):
            table = kt.fit(log, "bkt-st", method=method).mastery(log).assign(knows=knows)
            called = table[table["status"] == "mastered"]
            by_model = called[called["basis"] == "model"]
            setting = {"students": n_students, "stop after": stop_after, "method": method}
            all_called = {"called": len(called), "know": called["knows"].mean()}
            rows.append({**setting, **all_called, "by the model": len(by_model), "who know": by_model["knows"].mean()})
    print(pd.DataFrame(rows).round(3).to_string(index=False))


def on_held_out_students(log, model):
    training, held_out = hold_out(log, 0.3, seed=0)
    fit = kt.fit(training, model)
    rows = held_out.frame
    is_early = (rows["attempt"] <= JUDGED_AFTER).to_numpy()
    statuses = fit.mastery(held_out.keep(is_early, "later"))
    following = rows[~is_early & (rows["attempt"] <= JUDGED_AFTER + NEXT_ANSWERS)].merge(
        statuses, on=["student", "skill"]
    )
    scores = following.groupby("status").agg(right=("correct", "mean"), answers=("correct", "size"))
    print(f"{model}: held-out students' next answers\n{scores.round(3)}")

    at_means = kt.from_parameters(model, fit.means()).mastery(held_out)
    both = fit.mastery(held_out).join(at_means.add_suffix("_at_means")).query("basis == 'model' == basis_at_means")
    gap = (both["mastery"] - both["mastery_at_means"]).abs()
    same_status = (both["status"] == both["status_at_means"]).mean()
    print(f"At the posterior's means, mastery moves by {gap.mean():.4f}, and {same_status:.1%} of statuses stay")


def on_templates(log):
    for model in (kt.BKTST(), kt.BKTST(first_apart=True)):
        result = kt.policies(kt.fit(log, model), streaks=[3], thresholds=[0.95], templates=5)
        print(f"\n{result!r}\n{result.table.round(4).T.to_string()}\n{result.repeats.round(4).T.to_string()}")


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(f"\n{Path(path).name}")
        log = kt.read_log(path)
        on_held_out_students(log, "bkt")
        if log.has_templates:
            on_templates(log)
    if not sys.argv[1:]:
        on_simulated_truth()
