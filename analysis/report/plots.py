"""Figures of a fit. Each takes its summary."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from knowtrace.analysis.report.style import (
    BLUE,
    GREY,
    LIGHT_GREY,
    MOST_POINTS,
    MOST_ROWS,
    STYLES,
    legend,
    name_rows,
    panels,
    whiskers,
)
from knowtrace.inference.flags import MEANINGLESS

#: The share of a row's height over which its conditions are spread.
_SPREAD = 0.6
_ON_LOGIT_SCALE = ("difficulty", "intercept", "slope", "right_slope", "wrong_slope")


def same_against_different(summary: pd.DataFrame) -> Figure:
    """A point per skill of a BKT-ST fit, with its 95% intervals. The diagonal is no shift."""
    figure, all_axes = panels(2, 4.5)
    table = summary.set_index(["parameter", "skill"]).sort_index()
    for axes, rate in zip(all_axes, ("guess", "slip"), strict=True):
        different = table.loc[f"{rate}[different]"]
        same = table.loc[f"{rate}[same]"]
        axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle="--")
        faint: dict[str, Any] = {"color": BLUE, "alpha": min(0.25, 2 / np.sqrt(len(same))), "linewidth": 1}
        axes.hlines(same["mean"], different["lower"], different["upper"], **faint)
        axes.vlines(different["mean"], same["lower"], same["upper"], **faint)
        size = 4 if len(same) <= MOST_ROWS else 2
        axes.plot(different["mean"], same["mean"], "o", color=BLUE, markersize=size, clip_on=False)
        highest = pd.concat([different, same])[["mean", "upper"]].max().max()
        limits = (0, min(1.0, highest + 0.03))
        axes.set(xlim=limits, ylim=limits, title=rate)
        axes.set(xlabel=f"{rate} after a different template", ylabel=f"{rate} after the same template")
    return figure


def forest(summary: pd.DataFrame) -> Figure:
    """A row per skill and a panel per rate, with means and 95% intervals. Conditions share a panel.

    Parameters that the data cannot inform are not drawn.
    """
    row, skills = pd.factorize(summary["skill"])
    estimates = summary[["mean", "lower", "upper"]].mask(summary["flag"].str.contains(MEANINGLESS))
    # A parameter reads `learn`, or with a condition `guess[same]`.
    names = summary["parameter"].str.rstrip("]").str.partition("[").set_axis(["rate", "bracket", "condition"], axis=1)
    table = estimates.assign(row=row, rate=names["rate"], condition=names["condition"])
    figure, all_axes = panels(table["rate"].nunique(), 1.1 + 0.24 * len(skills))
    for axes, (rate, of_rate) in zip(all_axes, table.groupby("rate", sort=False), strict=True):
        conditions = of_rate.groupby("condition", sort=False)
        for position, (condition, rows) in enumerate(conditions):
            colour, marker = STYLES[str(condition)]
            offset = _SPREAD * ((position + 0.5) / len(conditions) - 0.5)
            whiskers(axes, rows["row"] + offset, rows, colour, upright=False, marker=marker, label=str(condition))
        axes.set(title=str(rate))
        leaves_unit_interval = (of_rate["mean"] < 0).any() or (of_rate["mean"] > 1).any()
        if rate not in _ON_LOGIT_SCALE and not leaves_unit_interval:
            axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "", ".5", "", "1"])
            axes.set_xlim(0, 1)
        axes.grid(axis="x", color=LIGHT_GREY, linewidth=0.4)
    name_rows(all_axes, skills, len(skills))
    if labelled := [axes for axes in all_axes if any(axes.get_legend_handles_labels())]:
        legend(figure, labelled[-1])
    return figure


def network_training(history: pd.DataFrame, best_epoch: int, summary: pd.DataFrame) -> Figure:
    """A network's validation loss by epoch, and what one answer does to each question's prediction."""
    figure, (curve, update) = panels(2, 4)
    is_validated = history["log_loss"].notna().any()
    curve.plot(history["log_loss" if is_validated else "training_loss"], ".-", color=BLUE)
    curve.axvline(best_epoch, color=GREY, linewidth=0.8, linestyle="--")
    curve.set(xlabel="epoch", ylabel="log loss of validation students" if is_validated else "training loss per answer")
    curve.locator_params(axis="x", integer=True)

    shown = summary.groupby("parameter").head(MOST_POINTS)
    p_correct = {name: rows.to_numpy() for name, rows in shown.groupby("parameter")["mean"]}
    update.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle="--")
    for answer, (colour, marker) in {"right": STYLES["different"], "wrong": STYLES["same"]}.items():
        style: dict[str, Any] = {"color": colour, "markersize": 3.5, "alpha": 0.6, "label": f"a {answer} answer"}
        update.plot(p_correct["first"], p_correct[f"after_{answer}"], marker, **style)
    update.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    update.set(xlabel="P(correct) of a new student", ylabel="P(correct) on the same question after")
    legend(figure, update)
    return figure
