"""Simulated logs of any size, in shapes that strain different parts. They share no code with knowtrace's models."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv


class Shape(NamedTuple):
    """A small log has fewer `skills`, so that each has `fewest_rows`. Sequences have about `length` answers."""

    skills: int
    length: int
    coin_flips: bool = False
    fewest_rows: int = 200


SHAPES = {
    "typical": Shape(100, 8),
    "many-skills": Shape(100_000, 4, fewest_rows=40),
    "2000-skills": Shape(2000, 6, fewest_rows=50),
    "one-skill": Shape(1, 8),
    "long": Shape(10, 5000),
    "random": Shape(10, 1000, coin_flips=True),
}
TEMPLATES, ITEMS = 4, 40


def shaped_table(name: str, rows: int, seed: int = 0) -> pa.Table:
    """In ASSISTments' columns, with the students' rows interleaved as a server logs them."""
    rng = np.random.default_rng([seed, rows])
    n_skills, length, coin_flips, fewest_rows = SHAPES[name]
    n_skills = min(n_skills, max(1, rows // fewest_rows))
    length = min(length, rows // 20)
    lengths = rng.geometric(1 / length, 2 * rows // length + 20)
    sequence = np.repeat(np.arange(len(lengths)), lengths)[:rows]
    attempt = np.arange(rows) - (np.cumsum(lengths) - lengths)[sequence]
    student, turn = np.divmod(np.arange(len(lengths)), each := min(12, -(-n_skills // 3)))
    # Early skills have more students than late ones.
    skill = ((n_skills * rng.random(student[-1] + 1) ** 1.5).astype(int)[student] + turn) % n_skills
    initial, learn, guess, slip = rng.uniform([0.3, 1, 0.1, 0.1], [0.7, 2.5, 0.3, 0.25], (n_skills, 4))[skill].T
    learned_at = np.where(rng.random(len(lengths)) < initial, 0, rng.geometric(learn / max(length, 8)))

    item = rng.integers(ITEMS, size=rows)
    repeats = (np.diff(item % TEMPLATES, prepend=-1) == 0) & (attempt > 0)
    chance = np.where(attempt >= learned_at[sequence], 1 - slip[sequence], guess[sequence]) + 0.08 * repeats
    columns = {
        "user_id": student[sequence],
        "skill_id": skill[sequence],
        "problem_id": skill[sequence] * ITEMS + item,
        "template_id": skill[sequence] * TEMPLATES + item % TEMPLATES,
        "arm": (student[sequence] % 2).astype(np.int8),
        "correct": (rng.random(rows) < (0.5 if coin_flips else chance)).astype(np.int8),
    }
    order = np.argsort((each * rng.random(student[-1] + 1)[student] + turn)[sequence] * length + attempt, kind="stable")
    return pa.table({"order_id": np.arange(rows), **{name: own[order] for name, own in columns.items()}})


def write_shaped(name: str, rows: int, path: Path, seed: int = 0) -> Path:
    pyarrow.csv.write_csv(shaped_table(name, rows, seed), path)
    return path
