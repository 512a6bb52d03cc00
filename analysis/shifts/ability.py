"""The measure of ability that the shift controls for. It learns from how the tutor assigned repeats, too."""

import numpy as np
import pandas as pd

from knowtrace.analysis.ability import LATE_ATTEMPT, in_bands, score_elsewhere
from knowtrace.analysis.shifts.history import BREAK, COMPARED, template_history
from knowtrace.datasets.log import Log
from knowtrace.models.runtime.compilation import Floats


def history_with_ability(log: Log, whole_log: Log) -> pd.DataFrame:
    """`template_history`, with each attempt's `score_elsewhere` and `ability`. `log` is some skills of `whole_log`."""
    history = template_history(log)
    is_kept = whole_log.labels("skill").isin(log.skills)[whole_log.codes("skill")]
    history["score_elsewhere"] = score_elsewhere(whole_log)[is_kept][log.sequence_order[0]]
    history["ability"] = _ability(history)
    return history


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

    stage = [compared["skill"], compared["attempt"].clip(upper=LATE_ATTEMPT)]
    surprise = compared["correct"] - compared["correct"].groupby(stage).transform("mean")
    # The attempt's own repeat is a predictor too, so that its effect is not put down to the share.
    predictors = np.column_stack([measures[compared.index], excess, np.ones(len(compared))])
    weights = np.linalg.lstsq(predictors, surprise)[0]
    return in_bands(measures @ weights[:2])
