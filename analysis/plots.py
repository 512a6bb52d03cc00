"""Figures of a fit's parameters. Each takes rows of `Fit.summary()`, and leaves pyplot's state alone."""

import io
import warnings
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from knowtrace.analysis.shifts import SHIFTED

_STYLES = {"": ("#0b5394", "o"), "different": ("#0b5394", "o"), "same": ("#d55e00", "D")}
_GUIDE = "#d9d9d9"
_LONGEST_NAME = 36
MOST_POINTS = 2000


def same_against_different(summary: pd.DataFrame) -> Figure:
    """A point per skill of a BKT-ST fit, with its 95% intervals. The diagonal is no shift."""
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    table = summary.set_index(["parameter", "skill"]).sort_index()
    colour = _STYLES[""][0]
    for axes, rate in zip(figure.subplots(1, 2), SHIFTED, strict=True):
        x, y = table.loc[f"{rate}[different]"], table.loc[f"{rate}[same]"]
        axes.axline((0, 0), slope=1, color="#777777", linewidth=0.8, linestyle="--")
        axes.hlines(y["mean"], x["lower"], x["upper"], color=colour, alpha=0.25, linewidth=1)
        axes.vlines(x["mean"], y["lower"], y["upper"], color=colour, alpha=0.25, linewidth=1)
        axes.plot(x["mean"], y["mean"], "o", color=colour, markersize=4, clip_on=False)
        top = min(1.0, 0.03 + pd.concat([x, y])[["mean", "upper"]].max().max())
        axes.set(xlim=(0, top), ylim=(0, top), aspect="equal", title=rate.capitalize())
        axes.set(xlabel=f"{rate} after a different template", ylabel=f"{rate} after the same template")
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def forest(summary: pd.DataFrame) -> Figure:
    """A row per skill and a panel per rate, with means and 95% intervals. Conditions share a panel."""
    row, skills = pd.factorize(summary["skill"])
    parts = summary["parameter"].str.rstrip("]").str.partition("[")
    table = summary.assign(row=row, rate=parts[0], condition=parts[2])
    figure = Figure(figsize=(9, 1.1 + 0.24 * len(skills)), layout="constrained")
    panels = figure.subplots(1, table["rate"].nunique(), squeeze=False)[0]
    for axes, (rate, of_rate) in zip(panels, table.groupby("rate", sort=False), strict=True):
        axes.hlines(np.arange(len(skills)), 0, 1, color=_GUIDE, linewidth=0.4)
        for condition, rows in of_rate.groupby("condition"):
            colour, marker = _STYLES[str(condition)]
            height = rows["row"] + {"different": -0.16, "same": 0.16}.get(str(condition), 0)
            axes.hlines(height, rows["lower"], rows["upper"], color=colour, linewidth=1.2)
            label = f"{condition!s} template" if condition and axes is panels[-1] else None
            axes.plot(rows["mean"], height, marker, color=colour, markersize=3.5, label=label, clip_on=False)
        axes.set(xlim=(0, 1), ylim=(len(skills) - 0.4, -0.6), yticks=[], title=str(rate))
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "", ".5", "", "1"])
        axes.tick_params(top=True, labeltop=len(skills) > 20, left=False)
        axes.grid(axis="x", color=_GUIDE, linewidth=0.4)
        axes.spines[:].set_color(_GUIDE)
    panels[0].set_yticks(range(len(skills)), map(_shortened, skills), fontsize=9, parse_math=False)
    if table["condition"].any():
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def network_training(history: pd.DataFrame, best_epoch: int, summary: pd.DataFrame) -> Figure:
    """A network's validation loss by epoch, and what one answer does to each question's prediction."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    curve, update = figure.subplots(1, 2)
    validated = history["log_loss"].notna().any()
    curve.plot(history["log_loss" if validated else "training_loss"], ".-", color=_STYLES[""][0])
    curve.axvline(best_epoch, color="#777777", linewidth=0.8, linestyle="--")
    curve.set(xlabel="epoch", ylabel="log loss of validation students" if validated else "training loss per answer")
    curve.locator_params(axis="x", integer=True)

    shown = summary.groupby("parameter").head(MOST_POINTS)
    values = {name: rows.to_numpy() for name, rows in shown.groupby("parameter")["mean"]}
    update.axline((0, 0), slope=1, color="#777777", linewidth=0.8, linestyle="--")
    for answer, (colour, marker) in {"right": _STYLES["different"], "wrong": _STYLES["same"]}.items():
        style: dict[str, Any] = {"color": colour, "markersize": 3.5, "alpha": 0.6, "label": f"a {answer} answer"}
        update.plot(values["first"], values[f"after_{answer}"], marker, **style)
    update.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    update.set(xlabel="P(correct) of a new student", ylabel="P(correct) on the same question after")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    for axes in (curve, update):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def as_svg(figure: Figure) -> str:
    """An `<svg>` element whose labels are text, which the browser draws in its own fonts."""
    buffer = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "knowtrace"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    document = buffer.getvalue()
    return document[document.index("<svg") :]


def _shortened(name: str) -> str:
    """Long names lose their middle, since similar ones differ at either end."""
    name = " ".join(name.split())
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 13]}…{name[-12:]}"
