"""Simulated skill-builders that tempt an analysis to find a shift. They share no code with knowtrace's models.

First attempts are easier. Templates differ in difficulty, and the hard ones come more often, so they repeat more.
Both make a repeat look harmful.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax


def confounded_table(shift: float, seed: int, students: int = 300, skills: int = 6, templates: int = 4) -> pd.DataFrame:
    """A repeat raises every guess by exactly `shift`, and lowers every slip by the same."""
    rng, rows = np.random.default_rng(seed), []
    for skill in range(skills):
        initial, learn, guess, slip = rng.uniform([0.3, 0.1, 0.15, 0.22], [0.7, 0.3, 0.3, 0.32])
        ease = rng.uniform(-0.6, 0.6, templates)
        frequency = softmax(-2 * ease)
        for student in range(students):
            known, last, streak = rng.random() < initial, None, 0
            for template in rng.choice(templates, 20, p=frequency):
                chance = expit(logit(1 - slip if known else guess) + ease[template] + 0.5 * (last is None))
                correct = rng.random() < chance + shift * (template == last)
                rows.append((student, skill, f"{skill}.{template}", int(correct)))
                known, last, streak = known or rng.random() < learn, template, (streak + 1) * correct
                if streak == 3:
                    break
    return pd.DataFrame(rows, columns=["student", "skill", "template", "correct"])
