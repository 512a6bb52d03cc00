"""Parameter values that a user supplies, checked and put in a model's order."""

from typing import Any

import numpy as np
import pandas as pd

from knowtrace.datasets.errors import DataError, listing, require_known
from knowtrace.datasets.values import as_labels
from knowtrace.models.bkt import BKT
from knowtrace.models.compilation import Floats


def read_parameters(model: BKT, table: pd.DataFrame) -> tuple[list[str], Floats]:
    """Skill names and (skills, parameters) values, from a table with columns skill, parameter and mean."""
    needed = ["skill", "parameter", "mean"]
    if not isinstance(table, pd.DataFrame) or not set(needed) <= set(table.columns) or table.empty:
        raise DataError(f"Parameters come as a DataFrame with some rows, and the columns {listing(needed)}.")
    skill = as_labels(table["skill"])
    if skill.isna().any():
        raise DataError("A row of the parameter table has a blank skill.")
    values = np.full((len(skill.categories), len(model.labels)), np.nan)
    means = pd.to_numeric(table["mean"], errors="coerce")
    for k, name, mean, given in zip(skill.codes, table["parameter"], means, table["mean"], strict=True):
        require_known(f"{model.name} parameter", name, model.labels)
        where = f"{name} of skill {skill.categories[int(k)]!r}"
        if pd.isna(mean) or not 0 <= mean <= 1:
            raise DataError(f"The {where} must be a probability between 0 and 1, not {given}.")
        if not np.isnan(values[k, model.labels.index(name)]):
            raise DataError(f"The parameter table gives the {where} twice.")
        values[k, model.labels.index(name)] = mean
    for k, p in np.argwhere(np.isnan(values)):
        raise DataError(f"The parameter table lacks the {model.labels[p]} of skill {skill.categories[int(k)]!r}.")
    return skill.categories.tolist(), values


def parameter_table(model: BKT, skills: list[str], values: Floats) -> pd.DataFrame:
    """The inverse of `read_parameters`."""
    rows = pd.MultiIndex.from_product([skills, model.labels], names=["skill", "parameter"])
    return rows.to_frame(index=False).assign(mean=values.ravel())


def options_in(table: pd.DataFrame) -> dict[str, Any]:
    """The options of a model that a table's parameters imply."""
    names = set(getattr(table, "parameter", ()))
    return {"forgetting": "forget" in names, "first_apart": "guess[first]" in names}
