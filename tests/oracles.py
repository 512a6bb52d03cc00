"""Slow, obvious answers that share no code with the package, and builders of small logs."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import knowtrace as kt


def enumerate_paths(rates, answers, classes):
    """Every path of hidden states, and its joint probability with the answers."""
    paths = np.array(list(product((0, 1), repeat=len(answers))))
    weights = np.where(paths[:, 0], rates[classes[0], 0], 1 - rates[classes[0], 0])
    for t, (answer, own) in enumerate(zip(answers, classes, strict=True)):
        _, learn, forget, guess, slip = rates[own]
        right = np.where(paths[:, t], 1 - slip, guess)
        weights = weights * (right if answer else 1 - right)
        if t + 1 < len(answers):
            known_next = np.where(paths[:, t], 1 - forget, learn)
            weights = weights * np.where(paths[:, t + 1], known_next, 1 - known_next)
    return paths, weights


def log_likelihood_without_forgetting(answers, initial, learn, guess, slip):
    """A sum over the attempt at which the skill is first known, which stays exact at any length."""
    answers, n = np.asarray(answers), len(answers)
    unknown = np.concatenate([[0], np.cumsum(np.log(np.where(answers, guess, 1 - guess)))])
    known = np.concatenate([np.cumsum(np.log(np.where(answers, 1 - slip, slip))[::-1])[::-1], [0]])
    timing = np.log(1 - initial) + (np.arange(n + 1) - 1) * np.log(1 - learn) + np.log(learn)
    timing[0], timing[n] = np.log(initial), timing[n] - np.log(learn)
    return logsumexp(timing + unknown + known)


def finite_differences(function, point, step=1e-5):
    """Central differences, with steps in proportion to each entry's distance from 0 and 1."""
    point = np.array(point, dtype=float)
    gradient = np.zeros_like(point)
    for index in np.ndindex(point.shape):
        delta = np.zeros_like(point)
        delta[index] = step * min(point[index], 1 - point[index])
        if delta[index]:
            gradient[index] = (function(point + delta) - function(point - delta)) / (2 * delta[index])
    return gradient


def log_of(sequences, skill="add", templates=None):
    """A log of one skill, with a student for each sequence of answers."""
    table = pd.DataFrame(
        {
            "student": np.repeat(np.arange(len(sequences)), [len(answers) for answers in sequences]),
            "skill": skill,
            "correct": np.concatenate(sequences),
        }
    )
    return kt.read_log(table if templates is None else table.assign(template=list(templates)))


def table_of(values, skill="add"):
    return pd.DataFrame({"skill": skill, "parameter": list(values), "mean": list(values.values())})


def by_parameter(fit, column="mean"):
    """One column of a one-skill fit's summary."""
    return fit.summary().set_index("parameter")[column]


def practice_table(rates, students, length=10, seed=0, skills=("add",)):
    """Answers from `rates(rows) -> (initial, learn, forget, guess, slip)`, where `rows` has one attempt of everyone.

    Its columns are an `item` of three and the `last` one, a `group` of two, `hints`, and the `wait` until the next.
    """
    rng, parts = np.random.default_rng(seed), []
    rows = pd.DataFrame(list(product(range(students), skills)), columns=["student", "skill"])
    rows = rows.assign(group=np.where(rows["student"] % 2, "b", "a"), item="", time=0.0, wait=0.0)
    for attempt in range(length):
        n = len(rows)
        rows = rows.assign(last=rows["item"], time=rows["time"] + rows["wait"], wait=np.expm1(rng.uniform(0, 4, n)))
        rows = rows.assign(item=rng.choice(list("xyz"), n), hints=rng.integers(3, size=n))
        initial, learn, forget, guess, slip = rates(rows)
        if not attempt:
            known = rng.random(n) < initial
        parts.append(rows.assign(correct=(rng.random(n) < np.where(known, 1 - slip, guess)).astype(int)))
        known = rng.random(n) < np.where(known, 1 - forget, learn)
    return pd.concat(parts, ignore_index=True)


def filtered(table, rates):
    """Each row's P(correct), by Bayes' rule in a plain loop. `rates(rows)` is as above."""
    mastery, found = {}, []
    columns = np.column_stack(np.broadcast_arrays(*rates(table), table["correct"]))
    for key, (initial, learn, forget, guess, slip, correct) in zip(
        table[["student", "skill"]].itertuples(False), columns, strict=True
    ):
        known = mastery.get(key, initial)
        found.append(known * (1 - slip) + (1 - known) * guess)
        known = known * (1 - slip) / found[-1] if correct else known * slip / (1 - found[-1])
        mastery[key] = known * (1 - forget) + (1 - known) * learn
    return np.array(found)
