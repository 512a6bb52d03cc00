"""The report's section on a fit of any family.

A family shows more than its summary by registering its model's class with `estimate_blocks` or `diagnostic_blocks`.
The built-in family in `models/NAME` does so in `NAME.py` here.
"""

import re
from collections.abc import Mapping
from functools import singledispatch
from importlib import import_module
from importlib.resources import files
from typing import Any

import pandas as pd

from knowtrace.analysis.report.blocks import (
    Block,
    Heading,
    Names,
    Section,
    Table,
    counted,
    intervals,
    method_name,
    pairs,
    plain,
)
from knowtrace.inference.bkt.mastery_support import by_reason
from knowtrace.inference.flags import FLAGS
from knowtrace.inference.result import Fit
from knowtrace.models.catalogue import BUILT_IN_FAMILIES
from knowtrace.models.family import Model

#: The page shows so many of a table's estimates. Its file has them all.
MOST_ESTIMATES = 300

_LONGEST_STEM = 60


def fit_section(fit: Fit) -> Section:
    _import_built_in_blocks()
    stem = re.sub(r"\W+", "-", f"{fit.model.title} {fit.method}")[:_LONGEST_STEM]
    blocks = [
        *estimate_blocks(fit.model, fit, stem),
        Heading("Diagnostics"),
        *diagnostic_blocks(fit.model, fit),
        *_flags(fit),
    ]
    method = fit.method
    # Values that were found elsewhere have no settings, and their `method` is a phrase.
    if "settings" in fit.provenance:
        blocks.append(_how_fitted(fit.provenance))
        method = method_name(method)
    return Section(f"The {fit.model.title} fit, by {method}", blocks, place=90)


@singledispatch
def estimate_blocks(model: Model, fit: Any, stem: str) -> list[Block]:
    """The blocks that open a fit's section. `stem` begins the names of their files.

    By default they are its summary. A report is made to be passed on, so parameters by student are left out.
    """
    summary = fit.summary().set_index([model.unit, "parameter"])
    by_student = [name for name, draws in fit.posterior.items() if "student" in draws.dims]
    summary = summary[~summary.index.isin(by_student, level="parameter")]
    blocks: list[Block] = []
    if by_student:
        blocks.append(f"The parameters of single students are left out: {', '.join(by_student)}. The fit has them.")
    if len(summary):
        caption = "Estimates." if fit.is_point else "Posterior means and 95% intervals."
        blocks.append(estimates_table(f"{stem}-parameters", caption, summary))
    return blocks


@singledispatch
def diagnostic_blocks(model: Model, fit: Any) -> list[Block]:
    """The blocks that come before a fit's flags. By default there are none."""
    return []


def estimates_table(name: str, caption: str, summary: pd.DataFrame) -> Table:
    """Rows of a fit's summary, each shown as its estimate and its flags."""
    if len(summary) > MOST_ESTIMATES:
        caption += f" These are the first {MOST_ESTIMATES} of {len(summary):,}."
    first = summary.head(MOST_ESTIMATES)
    return Table(name, caption, summary, pd.DataFrame({"estimate": intervals(first, plain), "flag": first["flag"]}))


def _import_built_in_blocks() -> None:
    for family in BUILT_IN_FAMILIES:
        if (files("knowtrace.analysis.report") / f"{family}.py").is_file():
            import_module(f"knowtrace.analysis.report.{family}")


def _flags(fit: Fit) -> list[Block]:
    blocks: list[Block] = []
    for flag, questions in fit.flagged().items():
        blocks.append(Names(f"{flag}, on {counted(len(questions), fit.model.unit)}. {FLAGS[flag]}", questions))
    for reason, skills in by_reason(fit.withheld).items():
        blocks.append(Names(f"No mastery, because {reason}:", skills))
    return blocks or ["No parameter is flagged."]


def _how_fitted(provenance: Mapping[str, Any]) -> str:
    settings = pairs({"seed": provenance["seed"], **provenance["settings"]}.items())
    priors = pairs(
        (parameter, f"Beta{tuple(prior)}" if isinstance(prior, list) else f"Normal(0, {prior})")
        for parameter, prior in provenance["priors"].items()
    )
    versions = pairs(provenance["versions"].items())
    fitted = f"The back end was {provenance['backend']}, with {settings}."
    return f"{fitted} Priors: {priors or 'none'}. Versions: {versions}."
