"""A student's ability going into a skill, for an analysis to control. None of their answers in that skill enters it."""

import numpy as np
import pandas as pd

from knowtrace.datasets.log import Log
from knowtrace.models.runtime.compilation import Floats

#: Answers from this attempt onwards have one usual score.
LATE_ATTEMPT = 3

#: A score starts from so many unsurprising answers.
_PRIOR_ANSWERS = 12
#: In sds: the width of a band, and the middle of the outermost ones.
_BAND = 0.5
_FURTHEST = 2.5


def score_elsewhere(log: Log) -> Floats:
    """By row, how far the student's answers in other skills were above what is usual for those skills and attempts.

    A response with several skills is left out for all of them, since it would otherwise predict itself.
    """
    answers = pd.DataFrame({name: log.codes(name) for name in ("student", "skill")})
    answers["correct"] = log.values("correct")
    stage = log.values("attempt").clip(max=LATE_ATTEMPT)
    surprise = answers["correct"] - answers.groupby(["skill", stage])["correct"].transform("mean")
    response = log.values("response")
    n_skills = np.bincount(response)[response]
    # Each row stands for its whole response.
    sums = pd.DataFrame({"surprise": log.response_means(surprise.to_numpy()), "count": 1.0})
    everywhere = sums.div(n_skills, axis=0).groupby(answers["student"]).transform("sum")
    here = sums.groupby([answers["student"], answers["skill"]]).transform("sum")
    elsewhere = everywhere - here
    # Rounding error must not pass for a difference between students.
    return np.asarray(elsewhere["surprise"] / (elsewhere["count"] + _PRIOR_ANSWERS)).round(9)


def in_bands(ability: Floats) -> Floats:
    """Standard scores, rounded to a few values, because the likelihood is fast where attempts have few kinds.

    >>> in_bands(np.array([1.0, 2.0, 3.0])).tolist()
    [-1.0, 0.0, 1.0]
    """
    if ability.std() < 1e-9:
        return np.zeros(len(ability))
    scores = (ability - ability.mean()) / ability.std()
    return np.asarray(_BAND * np.round(scores.clip(-_FURTHEST, _FURTHEST) / _BAND) + 0.0)
