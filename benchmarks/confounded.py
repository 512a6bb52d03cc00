"""Simulated skill-builders that tempt an analysis to find a shift. They share no code with knowtrace's models.

Each confound is something that real tutors do, and each can make a repeated template look helpful or harmful:

- templates: First attempts are easier. Templates differ in difficulty, and hard ones come more often.
- blocks: Students differ in ability, and strong ones more often work in blocks of one template.
- errors: Students differ in ability, and a wrong answer is more often followed by its template again.
- breaks: A sitting mostly keeps to one template. It changes at breaks, over which students forget.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

CONFOUNDS = ("templates", "blocks", "errors", "breaks")
MOST_ATTEMPTS = 20
ABILITY_SD = 0.7
STAYS_IN_A_SITTING = 0.6
MINUTE = 60
DAY = 86_400


class Skill(NamedTuple):
    initial: float
    learn: float
    guess: float
    slip: float
    ease: np.ndarray


def confounded_table(
    shift: float,
    seed: int,
    students: int = 300,
    skills: int = 6,
    templates: int = 4,
    confounds: Collection[str] = ("templates",),
) -> pd.DataFrame:
    """A repeat raises every guess by `shift`, and lowers every slip by the same.

    So that this holds exactly, no chance is ever nearer than that to the end of its range.
    """
    rng = np.random.default_rng(seed)
    abilities = rng.normal(0, ABILITY_SD, students) * ("blocks" in confounds or "errors" in confounds)
    rows = []
    for name in range(skills):
        ease = rng.uniform(-0.6, 0.6, templates) * ("templates" in confounds)
        skill = Skill(*rng.uniform([0.3, 0.1, 0.15, 0.22], [0.7, 0.3, 0.3, 0.32]), ease)
        for student, ability in enumerate(abilities):
            start = 1.7e9 + 100 * DAY * name
            for template, correct, seconds in _sequence(skill, ability, shift, confounds, rng):
                rows.append((student, name, f"{name}.{template}", int(correct), start + seconds))
    table = pd.DataFrame(rows, columns=["student", "skill", "template", "correct", "timestamp"])
    return table if "breaks" in confounds else table.drop(columns="timestamp")


def _sequence(skill: Skill, ability: float, shift: float, confounds: Collection[str], rng: np.random.Generator):
    """One student's attempts at one skill, until three are right in a row."""
    frequency = softmax(-2 * skill.ease)
    in_blocks = "blocks" in confounds and rng.random() < expit(2 * ability)
    known = rng.random() < expit(logit(skill.initial) + ability)
    last_template = None
    template = rng.choice(len(frequency), p=frequency)
    streak = 0
    seconds = 0
    for _ in range(MOST_ATTEMPTS):
        advantage = ability + skill.ease[template]
        if last_template is None and "templates" in confounds:
            advantage += 0.5
        chance = expit(logit(1 - skill.slip if known else skill.guess) + advantage)
        chance = min(max(chance, -shift), 1 - shift)
        correct = rng.random() < chance + shift * (template == last_template)
        yield template, correct, seconds

        streak = streak + 1 if correct else 0
        if streak == 3:
            return
        known = known or rng.random() < expit(logit(skill.learn) + ability)
        stays = in_blocks and rng.random() < 0.75
        if "errors" in confounds and not correct:
            stays = stays or rng.random() < 0.5
        if "breaks" in confounds:
            stays = stays or rng.random() < STAYS_IN_A_SITTING
        last_template = template
        template = template if stays else rng.choice(len(frequency), p=frequency)
        seconds += round(MINUTE * rng.lognormal(0, 0.7))
        if "breaks" in confounds and rng.random() < 0.2:
            seconds += round(DAY * rng.lognormal(0, 1))
            known = known and rng.random() > 0.4
            template = rng.choice(np.delete(np.arange(len(frequency)), last_template))
