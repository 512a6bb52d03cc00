"""What came before each attempt: the earlier templates, the last answer, and any break."""

import numpy as np
import pandas as pd

from knowtrace.datasets.conditions import CONDITIONS, DIFFERENT, FIRST, SAME, UNKNOWN
from knowtrace.datasets.log import CLOCK, SAME_PROBLEM, Log
from knowtrace.models.runtime.compilation import Ints

#: Distances and runs are followed this far.
REACH = 3
#: The adjusted model's work grows with the cube of a skill's templates.
MOST_TEMPLATES = 250
#: A gap of so many seconds is a break.
BREAK = 600
#: The conditions whose attempts a shift compares.
COMPARED = ("same", "different")

_FURTHER_STEP = len(CONDITIONS)


def template_history(log: Log) -> pd.DataFrame:
    """A row per attempt, by skill, student and time.

    `condition` is `first`, `same` or `different`; or `further step` within one problem and template; or `unknown`
    where this template or the last is blank, or changes within a problem. `back` is how many attempts ago this
    template last came, or 0 beyond `REACH`. `run` is how often in a row the last attempt's template had come, up to
    `REACH`. `last_answer` is 1 if right, -1 if wrong and 0 if there was none. `gap` is the seconds since, or NaN.
    """
    rows, _ = log.sequence_order
    template = log.codes("template")[rows]
    attempt = log.values("attempt")[rows]
    correct = log.values("correct")[rows]
    condition = _conditions(log)[rows]
    is_compared = np.isin(condition, (SAME, DIFFERENT))
    earlier = [np.where(attempt > lag, np.roll(template, lag), -1) for lag in range(1, REACH + 1)]
    seconds = log.values(CLOCK)[rows] if log.has(CLOCK) else np.full(len(rows), np.nan)
    return pd.DataFrame(
        {
            "student": log.codes("student")[rows],
            "skill": log.codes("skill")[rows],
            "attempt": attempt,
            "template": template,
            "correct": correct,
            "condition": pd.Categorical.from_codes(condition, pd.Index([*CONDITIONS, "further step"])),
            "back": np.select([is_compared & (template == other) for other in earlier], range(1, REACH + 1)),
            "run": is_compared * np.cumprod([other == earlier[0] for other in earlier], axis=0).sum(axis=0),
            "last_answer": np.where(condition == FIRST, 0, 2 * np.roll(correct, 1) - 1),
            "gap": np.where(condition == FIRST, np.nan, seconds - np.roll(seconds, 1)),
        }
    )


def _conditions(log: Log) -> Ints:
    """The log's own, with the further steps of a problem set apart."""
    condition = log.conditions.copy()
    if log.has(SAME_PROBLEM):
        is_further_step = log.values(SAME_PROBLEM).astype(bool)
        condition[is_further_step & (condition == SAME)] = _FURTHER_STEP
        condition[is_further_step & (condition == DIFFERENT)] = UNKNOWN
    return condition


def template_counts(log: Log) -> Ints:
    """The number of templates in each skill."""
    if not log.has_templates:
        return np.zeros(len(log.skills), dtype=np.intp)
    return log.column("template").groupby(log.codes("skill")).nunique().to_numpy().astype(np.intp)


def comparable_skills(log: Log) -> list[str]:
    """The skills in which, after first attempts, some template repeats and some template changes."""
    if not log.has_templates:
        return []
    condition = _conditions(log)
    repeats, changes = (log.codes("skill")[condition == kind] for kind in (SAME, DIFFERENT))
    skills = log.skills
    return [skills[skill] for skill in np.intersect1d(repeats, changes)]


def obstacle(log: Log) -> str | None:
    """Why the shifts of this log cannot be estimated, if they cannot."""
    if not comparable_skills(log):
        return "No skill can show a shift. That takes a template that repeats, and another that follows it."
    if (counts := template_counts(log)).max() > MOST_TEMPLATES:
        return (
            f"Skill {log.skills[counts.argmax()]!r} has {counts.max():,} templates, and the limit is {MOST_TEMPLATES}. "
            "Check that the template column does not hold problem ids, or select the other skills."
        )
    return None


def shuffle_templates(log: Log, seed: int) -> Log:
    """The placebo: the same answers, with each student's templates in a skill put in a random order."""
    rows, bounds = log.sequence_order
    sequence = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    source = np.empty_like(rows)
    source[rows] = rows[np.lexsort((np.random.default_rng(seed).random(len(rows)), sequence))]
    return log.with_columns(template=log.column("template").array.take(source))
