"""The labels of students' own effects: their ids in a fresh fit, and by default only numbers in a file."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from knowtrace.inference.bkt.levels import level_names
from knowtrace.inference.labelling import labels
from knowtrace.inference.result import Groups
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.model import BKT
from knowtrace.models.bkt.parameters import LevelTerm
from knowtrace.models.runtime.compilation import Bools


def student_terms(model: BKT, provenance: Mapping[str, Any]) -> list[LevelTerm]:
    """The shared terms whose levels are students, by that column or by another that names them."""
    personal = ["student", *provenance.get("data", {}).get("personal_columns", ())]
    return [term for term in model.level_terms if term.shared and term.columns[0].column in personal]


def numbered(groups: Groups, terms: Iterable[LevelTerm]) -> Groups:
    """`student=Ann` becomes `student #1`, by her position in the fitted log's labels."""
    for term in terms:
        is_named = _levels_of(groups, term, "=")
        numbers = (f"{term.columns[0].label} #{number}" for number in range(1, is_named.sum() + 1))
        groups = _relabelled(groups, is_named, numbers)
    return groups


def is_numbered(groups: Groups, terms: Iterable[LevelTerm]) -> bool:
    return any(_levels_of(groups, term, " #").any() for term in terms)


def named(groups: Groups, terms: Iterable[LevelTerm], fitted: Design) -> Groups:
    """The inverse of `numbered`, given the design of the fitted log."""
    for term in terms:
        groups = _relabelled(groups, _levels_of(groups, term, " #"), fitted.levels(term.columns)[1])
    return groups


def _levels_of(groups: Groups, term: LevelTerm, separator: str) -> Bools:
    table = groups["levels"].to_dataframe()
    is_of_term = (table["skill"] == "") & (table["parameter"] == term.rate)
    return np.asarray(is_of_term & table["label"].str.startswith(term.columns[0].label + separator))


def _relabelled(groups: Groups, which: Bools, new_labels: Iterable[str]) -> dict[str, xr.Dataset]:
    label = groups["levels"]["label"].to_numpy().astype(object)
    label[which] = labels(new_labels)
    levels = groups["levels"].assign(label=("level", label))
    names = {"level": level_names(levels.to_dataframe())}
    return {**groups, "levels": levels.assign_coords(names), "posterior": groups["posterior"].assign_coords(names)}
