"""How a fit holds the values of levels, beside each skill's own rates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse

from knowtrace.inference.labelling import labels
from knowtrace.models.runtime.compilation import Floats


def skill_means(table: pd.DataFrame, values: Floats) -> Floats:
    """(skills, chains, draws, parameters): each parameter's mean over its levels, weighted by their evidence.

    `values` is (chains, draws, rows), and the table has each row's `skill`, `parent` and `evidence`.
    """
    owner = table.groupby(["skill", "parent"]).ngroup().to_numpy()
    weights = table["evidence"].to_numpy().clip(1)
    average = sparse.csr_array((weights / np.bincount(owner, weights)[owner], (np.arange(len(table)), owner)))
    means = (values.reshape(-1, len(table)) @ average).clip(0, 1)
    return np.asarray(np.moveaxis(means.reshape(*values.shape[:2], table["skill"].max() + 1, -1), 2, 0))


def level_names(table: pd.DataFrame) -> NDArray[Any]:
    """Such as `add: guess[item=7]`, or `learn[student=7]` where the skill is blank."""
    owner = (table["skill"] + ": ").mask(table["skill"] == "", "")
    return labels(owner + table["parameter"] + "[" + table["label"] + "]")


def with_levels(
    groups: Mapping[str, xr.Dataset], skills: list[str], table: pd.DataFrame, values: Floats
) -> dict[str, xr.Dataset]:
    """Add (chains, draws, rows) values, for the rows that have a `level`. In the table, skills are numbers.

    A level that all skills share has -1 there, and is given a blank skill.
    """
    has_level = (table["level"] != "").to_numpy()
    table = table[has_level].rename(columns={"level": "label"})
    table["skill"] = labels([*skills, ""])[table["skill"]]
    names = {"level": level_names(table)}
    columns = {name: column.to_numpy(None if column.dtype.kind in "if" else object) for name, column in table.items()}
    posterior = groups["posterior"].assign(levels=(("chain", "draw", "level"), values[..., has_level]))
    levels = xr.Dataset({name: ("level", column) for name, column in columns.items()}, names)
    return {**groups, "posterior": posterior.assign_coords(names), "levels": levels}
