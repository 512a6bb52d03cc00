"""The report: one HTML file that works offline."""

from collections.abc import Iterable
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import jinja2
import pandas as pd

from knowtrace.analysis import plots
from knowtrace.analysis.shifts import comparable_skills, mean_shifts
from knowtrace.datasets.errors import DataError
from knowtrace.datasets.writing import staged
from knowtrace.inference.bkt_fit import BKTFit
from knowtrace.inference.diagnosis import FLAGS, MEANINGLESS
from knowtrace.inference.record import Fit
from knowtrace.models.bkt import BKTST
from knowtrace.models.networks import AUC_BUDGET, FAILURE_THRESHOLD

if TYPE_CHECKING:
    from knowtrace.inference.network_fit import NetworkFit

#: A forest plot shows at most this many skills. The tables show all.
_MOST_ROWS = 150


def write_report(fits: Fit | Iterable[Fit], path: str | PathLike[str]) -> None:
    """Write a report on one or more fits: the template shift, the data, the parameters and their flags."""
    fits = [fits] if isinstance(fits, Fit) else list(fits)
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise DataError("A report needs one or more fits, from knowtrace.fit or knowtrace.load.")
    data = {fit.provenance["data"]["sha256"]: fit.provenance["data"] for fit in fits if "data" in fit.provenance}
    classic = [fit for fit in fits if isinstance(fit, BKTFit)]
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = pages.from_string((files("knowtrace.analysis") / "report.html.jinja").read_text("utf-8"))
    page = template.render(
        logs=list(data.values()),
        shifts=[_shift_section(fit) for fit in classic if isinstance(fit.model, BKTST)],
        sections=[_fit_section(fit) for fit in classic],
        networks=[_network_section(cast("NetworkFit", fit)) for fit in fits if fit not in classic],
        meanings=FLAGS,
        budget=AUC_BUDGET,
        threshold=FAILURE_THRESHOLD,
        most_points=plots.MOST_POINTS,
    )
    path = Path(path).expanduser()
    with staged(path.parent) as scratch:
        (scratch / path.name).write_text(page, encoding="utf-8")


def _shift_section(fit: BKTFit) -> dict[str, Any]:
    skills = comparable_skills(fit)
    section = {"fit": fit, "skills": skills, "left_out": sorted(set(fit.skills) - set(skills), key=fit.skills.index)}
    if not skills:
        return section
    summary = fit.summary()
    scatter = plots.same_against_different(summary[summary["skill"].isin(skills)])
    return section | {"means": mean_shifts(fit).to_dict("index"), "scatter": plots.as_svg(scatter)}


def _fit_section(fit: BKTFit) -> dict[str, Any]:
    summary = fit.summary()
    summary["meaningless"] = summary["flag"].str.contains(MEANINGLESS)
    sizes = fit.diagnostics.drop_dims("parameter").to_dataframe().reindex(columns=["students", "answers"])
    shown = sizes["answers"].fillna(0).nlargest(_MOST_ROWS).index
    plotted = summary.assign(**summary[["mean", "lower", "upper"]].mask(summary["meaningless"]))
    return {
        "fit": fit,
        "forest": plots.as_svg(plots.forest(plotted[plotted["skill"].isin(shown)])),
        "shown": len(shown),
        "averages": fit.averages().to_dict("index"),
        "rows": _table_rows(summary, sizes, len(fit.model.labels)),
    }


def _network_section(fit: "NetworkFit") -> dict[str, Any]:
    sweep = fit.sweep().to_dict("index")
    figure = plots.network_training(fit.history(), sweep[fit.alpha]["best_epoch"], fit.summary())
    return {"fit": fit, "sweep": sweep, "figure": plots.as_svg(figure)}


def _table_rows(summary: pd.DataFrame, sizes: pd.DataFrame, width: int) -> list[dict[str, Any]]:
    cells = summary.to_dict("records")
    return [
        {"skill": skill, "sizes": own.dropna().tolist(), "cells": cells[k * width : (k + 1) * width]}
        for k, (skill, own) in enumerate(sizes.iterrows())
    ]
