"""Each student's ability going into a skill, as a control. None of their answers in that skill enters it."""

import numpy as np
import pandas as pd

from knowtrace.analysis.shifts.history import BREAK, COMPARED, template_history
from knowtrace.datasets.log import Log
from knowtrace.models.runtime.compilation import Floats

#: A score elsewhere starts from so many unsurprising answers.
_PRIOR_ANSWERS = 12
#: Answers from this attempt onwards have one usual score.
_LATE_ATTEMPT = 3
#: Ability is rounded to steps of so many sds, because the likelihood is fast where attempts have few kinds.
_STEP = 0.5
_FURTHEST = 2.5


def history_with_ability(log: Log, whole_log: Log) -> pd.DataFrame:
    """`template_history`, with each attempt's `score_elsewhere` and `ability`. `log` is some skills of `whole_log`."""
    history = template_history(log)
    is_kept = whole_log.labels("skill").isin(log.skills)[whole_log.codes("skill")]
    history["score_elsewhere"] = _score_elsewhere(whole_log)[is_kept][log.sequence_order[0]]
    history["ability"] = _ability(history)
    return history


def _score_elsewhere(log: Log) -> Floats:
    """By row, how far the student's answers in other skills were above what is usual for those skills and attempts.

    A response with several skills is left out for all of them, since it would otherwise predict itself.
    """
    answers = pd.DataFrame({name: log.codes(name) for name in ("student", "skill")})
    answers["correct"] = log.values("correct")
    stage = log.values("attempt").clip(max=_LATE_ATTEMPT)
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


def _ability(history: pd.DataFrame) -> Floats:
    """In sds: what the student's score elsewhere and share of repeats, together, predict of their answers.

    A score measures ability with error, and a tutor who gives strong students more repeats may know better. Given each
    student's own share of repeats, a repeat says nothing more of who they are (Mundlak, 1978). The share is of repeats
    beyond those expected after such an answer and gap, so that it does not carry the student's answers back in.
    """
    compared = history[history["condition"].isin(COMPARED)]
    is_repeat = compared["condition"] == "same"
    situation = [compared["skill"], compared["last_answer"], compared["gap"] > BREAK]
    excess = is_repeat - is_repeat.groupby(situation).transform("mean")
    students_excess = history["student"].map(excess.groupby(compared["student"]).mean()).fillna(0)
    measures = np.column_stack([history["score_elsewhere"], students_excess.round(9)])

    stage = [compared["skill"], compared["attempt"].clip(upper=_LATE_ATTEMPT)]
    surprise = compared["correct"] - compared["correct"].groupby(stage).transform("mean")
    # The attempt's own repeat is a predictor too, so that its effect is not put down to the share.
    predictors = np.column_stack([measures[compared.index], excess, np.ones(len(compared))])
    weights = np.linalg.lstsq(predictors, surprise)[0]
    ability = measures @ weights[:2]
    if ability.std() < 1e-9:
        return np.zeros(len(history))
    scores = (ability - ability.mean()) / ability.std()
    return np.asarray(_STEP * np.round(scores.clip(-_FURTHEST, _FURTHEST) / _STEP))
