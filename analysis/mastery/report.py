"""The report's answers on what students have mastered, and on which skills need attention."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from knowtrace.analysis.mastery.result import SkillHealth
from knowtrace.analysis.report.blocks import Answer, Trust, counted, method_name, percent
from knowtrace.analysis.report.style import BLUE, LIGHT_GREY, ORANGE, panels, small_panel
from knowtrace.analysis.report.terms import models_in_words, quoted
from knowtrace.inference.mastery_table import BY_STREAK, STATUSES

_MOST_DRAWN = 4
_CONCERNS = {
    "many stuck": "many students are stuck",
    "still high": "errors stay high",
    "no learning": "practice does not seem to help",
    "no mastery": "the model cannot tell who has mastered it",
    "fit failed": "its fit failed the checks",
}


def health_answers(health: SkillHealth) -> list[Answer]:
    return [_mastered(health), _needing_attention(health)]


def _mastered(health: SkillHealth) -> Answer:
    about = health.provenance
    table = health.table
    shares = health.shares
    sentence = (
        f"Students have mastered {percent(shares['mastered'])} of the skills that they began. They are still "
        f"practising {percent(shares['practising'])}, and are stuck in {percent(shares['stuck'])}."
    )
    trust = Trust.SOUND
    grounds = []
    if n_failed := table["concerns"].str.contains("fit failed").sum():
        trust = Trust.FAILED if n_failed > len(table) / 2 else Trust.CARE
        grounds.append(f"The fit failed its checks in {counted(n_failed, 'skill')}, whose shares may be wrong.")
    elif about["is_point"]:
        trust = Trust.CARE
        grounds.append("This fit is a point estimate, which ignores doubt about its parameters.")
    grounds.append(
        f"Mastery is a chance of {about['threshold']:.0%} or more of knowing the skill, under {quoted(about['model'])} "
        f"fitted by {method_name(about['method'])}. Stuck is no three right in a row in the first 10 attempts."
    )
    if n_by_streak := (table["basis"] == BY_STREAK).sum():
        if trust is Trust.SOUND and n_by_streak > len(table) / 2:
            trust = Trust.CARE
        grounds.append(f"In {counted(n_by_streak, 'skill')} the model cannot say, and {BY_STREAK} count as mastery.")
    grounds.append(models_in_words([about["model"]]))
    overall = pd.DataFrame([shares], ["all skills"])
    return Answer(
        "What have the students mastered?", sentence, partial(_status_bars, overall), trust, " ".join(grounds)
    )


def _needing_attention(health: SkillHealth) -> Answer:
    question = "Which skills need attention?"
    table = health.table
    troubled = table[table["concerns"] != ""]
    trust = Trust.SOUND
    grounds = "This goes by who is stuck, by each skill's errors from attempt to attempt, and by its fit."
    if n_small := (table["curve"] == "too little data").sum():
        trust = Trust.CARE
        grounds += f" {n_small:,} of {counted(len(table), 'skill')} had too little practice to judge their errors."
    if troubled.empty:
        neediest = table.head(_MOST_DRAWN)
        return Answer(question, "No skill shows a sign of trouble.", partial(_status_bars, neediest), trust, grounds)
    *first_reasons, last_reason = (_CONCERNS[concern] for concern in troubled["concerns"].iloc[0].split("; "))
    reasons = ", ".join([*first_reasons, f"and {last_reason}"]) if first_reasons else last_reason
    which = "The first" if len(troubled) > 1 else "It"
    sentence = (
        f'{len(troubled):,} of {counted(len(table), "skill")} may need attention. {which} is "{troubled.index[0]}", '
        f"where {reasons}."
    )
    worst_curve = health.curves.loc[troubled.index[0]].dropna()
    if "many stuck" in troubled["concerns"].iloc[0] or len(worst_curve) < 2:
        return Answer(question, sentence, partial(_status_bars, troubled.head(_MOST_DRAWN)), trust, grounds)
    return Answer(question, sentence, partial(_learning_curve, worst_curve), trust, grounds)


def _learning_curve(errors: "pd.Series[float]") -> Figure:
    """One skill's share of wrong answers, by attempt."""
    figure, (axes,) = panels(1, 1.2, width=3.6)
    axes.plot(errors.index, errors, color=ORANGE, marker=".")
    axes.set(xlabel="attempt", ylabel="errors", ylim=(0, 1.03), yticks=[0, 0.5, 1])
    axes.locator_params(axis="x", integer=True, nbins=5)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(labelsize=9)
    return figure


def _status_bars(shares: pd.DataFrame) -> Figure:
    """A bar for each row, divided among the statuses."""
    figure, axes = small_panel(shares.index, extra_height=0.25)
    start = np.zeros(len(shares))
    for status, colour in zip(STATUSES, (BLUE, LIGHT_GREY, ORANGE), strict=True):
        axes.barh(np.arange(len(shares)), shares[status], 0.7, start, color=colour, label=status)
        start += shares[status].to_numpy()
    axes.set(xlim=(0, 1), xticks=[0, 0.5, 1])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper right", ncols=3, frameon=False, fontsize=9, handlelength=1, borderpad=0)
    return figure
