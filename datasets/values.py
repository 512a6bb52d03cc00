"""What a column's cells mean: labels, answers and times."""

import math
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knowtrace.datasets.errors import DataError

#: Words for the place of the row at a position, for messages.
Place = Callable[[int], str]

_WORDS = {
    **dict.fromkeys(("true", "correct", "right", "yes"), "1"),
    **dict.fromkeys(("false", "incorrect", "wrong", "no"), "0"),
}
_NO_ANSWER = ("na", "n/a", "nan", "null", ".")


def as_labels(column: "pd.Series[Any]", shown: bool = True) -> "pd.Categorical[Any]":
    """Ids as the text that was written, less outer spaces. Blanks are missing; `2` sorts before `10`.

    Ids that are never `shown` need only be told apart, which saves much time where each row has its own.
    """
    positions, distinct = pd.factorize(column)
    distinct = distinct.astype(distinct.categories.dtype) if isinstance(distinct, pd.CategoricalIndex) else distinct
    if pd.api.types.is_integer_dtype(distinct) and (not shown or not (distinct < 0).any()):
        order = np.argsort(distinct) if shown else np.arange(len(distinct))
        labels = distinct[order].astype("str") if shown else pd.RangeIndex(len(distinct))
        return pd.Categorical.from_codes(np.append(np.argsort(order), -1)[positions], labels, validate=False)
    if not pd.api.types.is_integer_dtype(distinct) and distinct.dtype != "str":
        distinct = pd.Index([_as_text(value) for value in distinct])
    # Spellings that look the same are one label.
    text = distinct.astype("str").str.normalize("NFC").str.replace("\xa0", " ").str.strip()
    labels = text[text != ""].unique()
    if shown:
        labels = labels.sort_values()
        padded = labels.str.replace(r"([0-9]+)", "0" * 20 + r"\1", regex=True)
        labels = labels[np.argsort(padded.str.replace(r"0*([0-9]{20})", r"\1", regex=True), kind="stable")]
    return pd.Categorical.from_codes(np.append(labels.get_indexer(text), -1)[positions], labels, validate=False)


def as_label(value: object) -> str:
    """One id, as `as_labels` spells it. A blank is empty."""
    if not isinstance(value, str):
        value = "" if pd.isna(value) else _as_text(value)  # type: ignore[call-overload]
    return unicodedata.normalize("NFC", value).replace("\xa0", " ").strip()


def _as_text(value: object) -> str:
    """One blank cell turns a frame's whole numbers into floats."""
    return f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value)


def as_answers(column: "pd.Series[Any]", pass_mark: float | None, place: Place) -> NDArray[np.int8]:
    """1 for right, 0 for wrong and -1 for no answer."""
    if column.dtype in (np.int8, np.int32, np.int64, bool) and pass_mark is None and column.between(0, 1).all():
        return column.to_numpy(np.int8)
    labels = as_labels(column)
    blank, score = labels.categories.str.casefold().isin(_NO_ANSWER), _scores(labels)
    valid = blank | (np.isin(score, (0, 1)) if pass_mark is None else np.isfinite(score))
    if not valid.all():
        row = int(np.argmin(np.append(valid, True)[labels.codes]))
        advice = (
            "To count scores from some mark upwards as right, give that mark as pass_mark= (--pass-mark)."
            if np.isfinite(score[labels.codes[row]])
            else "Recode it, or name another column with correct= (--correct)."
        )
        raise DataError(
            f"Column {column.name!r} holds {labels[row]!r} in {place(row)}, but an answer must be "
            f"1 (right) or 0 (wrong). {advice}"
        )
    answers = np.where(blank, -1, score >= (1 if pass_mark is None else pass_mark))
    return np.asarray(np.append(answers, -1)[labels.codes], dtype=np.int8)


def as_zeros(column: "pd.Series[Any]") -> NDArray[np.bool_]:
    """Which cells of a yes-or-no column say no."""
    labels = as_labels(column)
    return np.asarray(np.append(_scores(labels) == 0, False)[labels.codes])


def _scores(labels: "pd.Categorical[str]") -> NDArray[np.float64]:
    """The number that each category stands for, or NaN."""
    words = labels.categories.str.casefold().to_series()
    return pd.to_numeric(words.replace(_WORDS), errors="coerce").to_numpy(float)


def as_times(column: "pd.Series[Any]", place: Place) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Numbers that sort as the column's numbers or ISO dates do, and which cells are blank."""
    if column.dtype.kind not in "iufmM":
        column = _parse_times(column.astype("str").str.strip().replace("", None), place)
    blank = column.isna().to_numpy()
    if column.dtype.kind in "mM":
        return column.array.view("int64"), blank
    return column.fillna(0).to_numpy(), blank


def as_numbers(column: "pd.Series[Any]") -> NDArray[np.float64]:
    """A column of a log's frame as numbers, and dates as seconds. Every row must have one."""

    def place(position: int) -> str:
        return f"the row with index {column.index[position]}"

    parsed = (
        column
        if column.dtype.kind in "biufmM"
        else _parse_times(column.astype("str").str.strip().replace("", None), place)
    )
    if parsed.dtype.kind in "mM":
        parsed = (
            parsed - (pd.Timestamp(0, tz=parsed.dt.tz) if parsed.dtype.kind == "M" else pd.Timedelta(0))
        ).dt.total_seconds()
    numbers = parsed.to_numpy(float, na_value=np.nan)
    if not (finite := np.isfinite(numbers)).all():
        raise DataError(
            f"Column {column.name!r} has no number in {(~finite).sum():,} rows, such as {place(int(finite.argmin()))}. "
            "Fill them in, or leave those rows out."
        )
    return numbers


def as_number(value: object, name: str) -> float:
    """One value, as `as_numbers` reads it."""
    if isinstance(value, int | float) and math.isfinite(value):
        return float(value)
    return float(as_numbers(pd.Series([value], name=name))[0])


def _parse_times(text: "pd.Series[Any]", place: Place) -> "pd.Series[Any]":
    for number in ("int64[pyarrow]", "float64[pyarrow]"):
        with suppress(ValueError):
            return text.astype(pd.api.types.pandas_dtype(number))
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    unread = min(
        (text.notna() & parsed.isna() for parsed in (dates, pd.to_numeric(text, errors="coerce"))),
        key=lambda failures: int(failures.sum()),
    )
    if (text.notna() & dates.isna()).any():
        row = int(np.argmax(unread))
        raise DataError(
            f"Column {text.name!r} holds {text.iloc[row]!r} in {place(row)}, but it must be all numbers or all "
            "dates with the year first (2024-03-31 14:05). Recode it, or name another, as with order= (--order)."
        )
    return dates
