"""Ids: of students, skills, templates and items."""

import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from knowtrace.datasets import limits
from knowtrace.datasets.errors import DataError

#: A number as a spreadsheet shows a long one.
EXPONENT = r"[0-9]([.,][0-9]+)?E\+[0-9]{1,2}"
#: A whole number as Python would write it, so that nothing is lost by reading it as one.
WHOLE = "(?:0|[1-9][0-9]{0,17})"


def as_labels(column: "pd.Series[Any]", shown: bool = True) -> "pd.Categorical[Any]":
    """Ids as the text that was written, less outer spaces. Blanks are missing; `2` sorts before `10`.

    Ids that are never `shown` need only be told apart, which saves much time where each row has its own.
    """
    if isinstance(given := column.array, pd.Categorical):
        given = without_unused(given)
        positions, distinct = given.codes, given.categories
    else:
        positions, distinct = pd.factorize(column)
    if distinct.dtype == "str" and distinct.str.fullmatch(WHOLE).all():
        distinct = pd.Index(distinct.astype("int64[pyarrow]").to_numpy(np.int64))
    if pd.api.types.is_integer_dtype(distinct) and (not shown or not (distinct < 0).any()):
        order = np.argsort(distinct) if shown else np.arange(len(distinct))
        labels = distinct[order].astype("str") if shown else pd.RangeIndex(len(distinct))
        return _recoded(positions, np.argsort(order), labels)
    if not pd.api.types.is_integer_dtype(distinct) and distinct.dtype != "str":
        distinct = pd.Index([_as_text(value) for value in distinct])
    if len(distinct) and (longest := distinct.astype("str").str.len().max()) > limits.LONGEST_ID:
        raise DataError(
            f"Column {column.name!r} has a cell of {longest:,} characters, and the limit is {limits.LONGEST_ID:,}."
        )
    # Spellings that look the same are one label.
    text = distinct.astype("str").str.normalize("NFC").str.replace("\xa0", " ").str.strip()
    labels = text[text != ""].unique()
    if shown:
        labels = labels.sort_values()
        padded = labels.str.replace(r"([0-9]+)", "0" * 20 + r"\1", regex=True)
        labels = labels[np.argsort(padded.str.replace(r"0*([0-9]{20})", r"\1", regex=True), kind="stable")]
    return _recoded(positions, labels.get_indexer(text), labels)


def without_unused(labels: "pd.Categorical[Any]") -> "pd.Categorical[Any]":
    """pandas' own sorts all the rows."""
    used = np.zeros(len(labels.categories) + 1, dtype=bool)
    used[labels.codes] = True
    return labels if used[:-1].all() else _recoded(labels.codes, used[:-1].cumsum() - 1, labels.categories[used[:-1]])


def _recoded(positions: Any, numbers: Any, labels: "pd.Index[Any]") -> "pd.Categorical[Any]":
    """Codes stay as narrow as pandas will keep them."""
    narrow = np.append(numbers, -1).astype(np.min_scalar_type(-len(labels) - 2))
    return pd.Categorical.from_codes(narrow[positions], labels, validate=False)


def as_label(value: object) -> str:
    """One id, as `as_labels` spells it. A blank is empty."""
    if not isinstance(value, str):
        value = "" if pd.isna(value) else _as_text(value)
    return unicodedata.normalize("NFC", value).replace("\xa0", " ").strip()


def _as_text(value: object) -> str:
    """One blank cell turns a frame's whole numbers into floats."""
    return f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value)


def as_ids(column: "pd.Series[Any]", shown: bool = True) -> "pd.Categorical[Any]":
    """`as_labels` for a column of a log, undoing what a spreadsheet does to whole numbers.

    `7.0` is `7`, unless other ids in the column have decimals, as sections 1.0 and 1.1 of a book do.
    """
    labels = as_labels(column, shown)
    names = labels.categories
    if column.dtype.kind in "iu" or names.dtype != "str" or not names.str.contains(r"^[0-9]+[.,E]").any():
        return labels
    mended = names
    if (long := names.str.fullmatch(EXPONENT)).any():
        mended = pd.Index(
            [whole_number(name, column.name) if own else name for name, own in zip(names, long, strict=True)]
        )
    if not mended.str.fullmatch(r"[0-9]+[.,][0-9]*[1-9][0-9]*").any():
        mended = mended.str.replace(r"^([0-9]+)[.,]0{1,2}$", r"\1", regex=True)
    return as_labels(mended.to_series(), shown).take(labels.codes, allow_fill=True)


def whole_number(text: str, column: object) -> str:
    """`1.01E+02` as `101`. Where digits were rounded away, different ids would merge, so it is refused."""
    number = Decimal(text.replace(",", "."))
    if number and int(number.as_tuple().exponent) > 0:
        raise DataError(
            f"Column {column!r} holds {text!r}: a spreadsheet has rounded its numbers, so different ones may look "
            "alike. Export the file again with that column as text."
        )
    return f"{number.normalize():f}"


def lookalikes(names: "pd.Index[str]") -> list[int]:
    """The positions of two ids that differ only in letter case, letter width or a final full stop, if any do."""
    worded = np.flatnonzero(~names.str.isdecimal())
    folded = names[worded].str.normalize("NFKC").str.lower().str.rstrip(".")
    repeated = folded[folded.duplicated()]
    return list(worded[folded == repeated[0]][:2]) if len(repeated) else []
