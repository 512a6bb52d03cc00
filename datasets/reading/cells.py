"""What a column's cells mean: answers, numbers and times."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from knowtrace.datasets.errors import DataError, listing
from knowtrace.datasets.labels import MISSING, as_labels
from knowtrace.datasets.reading.dates import as_dates, look_like_dates
from knowtrace.datasets.reading.options import AmbiguousError, Formats

#: Words for the place of the row at a position, for messages.
Place = Callable[[int], str]

NO_ANSWER = -1

_BLANKS = sorted({"", *map(str.casefold, MISSING)})
_WORDS = {
    **dict.fromkeys(("true", "correct", "right", "yes"), "1"),
    **dict.fromkeys(("false", "incorrect", "wrong", "no"), "0"),
    **dict.fromkeys(_BLANKS, ""),
}


@dataclass(frozen=True)
class Scores:
    """A column of answers, flags or counts, by its distinct values.

    Attributes:
        labels: Each cell as an id.
        words: Each distinct value in lower case, and without the decimals of a whole number.
        numbers: The number that each stands for, or NaN.
        is_blank: Whether each says that there is no value.
    """

    labels: "pd.Categorical[Any]"
    words: "pd.Index[str]"
    numbers: NDArray[np.float64]
    is_blank: NDArray[np.bool_]

    @classmethod
    def of(cls, column: "pd.Series[Any]", verdicts: Mapping[str, str] | None = None) -> "Scores":
        labels = as_labels(column)
        words = labels.categories.str.casefold()
        meanings = _WORDS | dict(verdicts or {})
        if "0" not in words:
            # Then -1 may well mean wrong, whatever the layout says.
            meanings.pop("-1", None)
        text = pd.Series([meanings.get(word, word) for word in words], dtype="str").str.replace(",", ".")
        return cls(labels, words, pd.to_numeric(text, errors="coerce").to_numpy(float), (text == "").to_numpy())

    def by_row(self, values: NDArray[Any], if_empty: object = False) -> NDArray[Any]:
        """Spread something that is known of each distinct value over the rows."""
        return np.append(values, np.array(if_empty, values.dtype)).take(self.labels.codes)

    def count(self, which: NDArray[np.bool_]) -> int:
        """How many rows have one of these distinct values."""
        return int(np.count_nonzero(self.by_row(which))) if which.any() else 0

    def rows_equal(self, number: int) -> NDArray[np.bool_]:
        return self.by_row(self.numbers == number)


def as_answers(scores: Scores, pass_mark: float | None, name: object, place: Place) -> tuple[NDArray[np.int8], int]:
    """1 for right, 0 for wrong or `NO_ANSWER` in each row, and how many scores lay between 0 and 1.

    Beside wrong answers of 0, a rarer -1 is the usual code for no answer. A commoner one may be a mark for wrong.
    """
    numbers = scores.numbers
    is_blank = scores.is_blank
    if not (numbers[numbers != -1] < 0).any() and scores.count(numbers == -1) <= scores.count(numbers == 0):
        is_blank = is_blank | (numbers == -1)
    is_valid = is_blank | (np.isin(numbers, (0, 1)) if pass_mark is None else np.isfinite(numbers))
    invalid_rows = scores.by_row(~is_valid) if not is_valid.all() else np.zeros(0, dtype=bool)
    if invalid_rows.any():
        row = int(invalid_rows.argmax())
        raise DataError(
            f"Column {name!r} holds {str(scores.labels[row])[:80]!r} in {place(row)}, but an answer must be "
            f"1 (right) or 0 (wrong). {_advice(scores, is_blank)}"
        )
    is_right = numbers >= (1 if pass_mark is None else pass_mark)
    answers = np.where(is_blank, NO_ANSWER, is_right).astype(np.int8)
    return scores.by_row(answers, NO_ANSWER), scores.count((numbers > 0) & (numbers < 1))


def _advice(scores: Scores, is_blank: NDArray[np.bool_]) -> str:
    """A pass mark is right for scores. For codes, such as 1 for right and 2 for wrong, it may invert the answers."""
    numbers = np.unique(scores.numbers[~is_blank])
    others = numbers[~np.isin(numbers, (0, 1))]
    is_fraction = (numbers % 1 > 0).any()
    # In 0, 1 and 9, the last is a code. In 0 and 100, it is full marks.
    has_stray_code = len(others) == 1 and 1 in numbers and others[0] > 2
    is_scale = len(numbers) > 5 or (numbers[0] == 0 and not has_stray_code)
    if np.isfinite(numbers).all() and numbers[0] >= 0 and (is_fraction or is_scale):
        return "To count scores from some mark upwards as right, give that mark as pass_mark= (--pass-mark)."
    values = listing(scores.labels.categories[~is_blank], 8)
    return f"Its values are {values}. Recode them as 1 and 0, and leave blank any that is no answer."


def filled_text(column: "pd.Series[Any]") -> "pd.Series[str]":
    """The cells that are not blank, as text."""
    return _trimmed(column.astype("str")).dropna()


def answer_share(column: "pd.Series[Any]", any_score: bool = False) -> float:
    """The share of a column's filled cells that are answers: 1 or 0 or words for them, or else scores up to 1."""
    scores = Scores.of(filled_text(column))
    is_answer = np.isfinite(scores.numbers) if any_score else (scores.numbers >= 0) & (scores.numbers <= 1)
    return scores.count(is_answer) / len(scores.labels) if len(scores.labels) else math.nan


def as_times(column: "pd.Series[Any]", formats: Formats, place: Place) -> tuple[NDArray[Any], NDArray[np.bool_], int]:
    """Numbers that sort as the column's do, and which cells are blank; and for dates, the ticks in a second, or 0."""
    column = _parsed(column, formats, place, "Correct that cell.")
    is_blank = column.isna().to_numpy()
    if column.dtype.kind in "mM":
        return column.array.view("int64"), is_blank, pd.Timedelta(seconds=1) // pd.Timedelta(1, column.dt.unit)
    return column.fillna(0).to_numpy(), is_blank, 0


def as_numbers(column: "pd.Series[Any]", formats: Formats) -> NDArray[np.float64]:
    """A column of a log's frame as numbers, and dates as seconds. Every row must have one."""

    def place(position: int) -> str:
        return f"the row with index {column.index[position]}"

    advice = "A Covariate takes numbers. For a column of labels, vary by its name alone, or by knowtrace.By."
    parsed = _parsed(column, formats, place, advice)
    if parsed.dtype.kind in "mM":
        start: Any = pd.Timestamp(0, tz=parsed.dt.tz) if parsed.dtype.kind == "M" else pd.Timedelta(0)
        parsed = (parsed - start).dt.total_seconds()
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
    return float(as_numbers(pd.Series([value], name=name), Formats())[0])


def _trimmed(text: "pd.Series[str]") -> "pd.Series[str]":
    text = text.str.strip()
    return text.mask(text.str.lower().isin(_BLANKS))


def _parsed(column: "pd.Series[Any]", formats: Formats, place: Place, advice: str) -> "pd.Series[Any]":
    """Numbers or dates, whichever the first filled cell is."""
    if column.dtype.kind in "biufmM":
        return column
    text = column.astype("str")
    # Whole numbers and ISO dates are the commonest, and Arrow reads them fastest. A cast that fails goes through every
    # cell, so a few are tried first.
    for arrow_type in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(ValueError):
            pa.array(text.head(100)).cast(arrow_type)
            values = pa.array(text).cast(arrow_type)
            if arrow_type == pa.int64():
                return pd.Series(values, text.index, "int64[pyarrow]", text.name)
            return pd.Series(values.to_pandas().array, text.index, name=text.name)
    text = _trimmed(text)
    if look_like_dates(text.iloc[text.notna().to_numpy().nonzero()[0][:1]]).any():
        parsed = as_dates(text, formats)
    else:
        digits = _without_marks(text, formats)
        for number_type in ("int64[pyarrow]", "float64[pyarrow]"):
            with suppress(ValueError):
                return digits.astype(pd.api.types.pandas_dtype(number_type))
        parsed = pd.to_numeric(digits, errors="coerce")
        # ISO dates can also be written without their dashes.
        compact_dates = as_dates(text, replace(formats, dayfirst=False))
        if compact_dates.count() > parsed.count():
            parsed = compact_dates
    is_unread = text.notna() & parsed.isna()
    if is_unread.any():
        row = int(np.argmax(is_unread))
        raise DataError(
            f"Column {text.name!r} holds {text.iloc[row][:80]!r} in {place(row)}, but it must be all numbers or all "
            f"dates. {advice}"
        )
    return parsed


def _without_marks(text: "pd.Series[str]", formats: Formats) -> "pd.Series[str]":
    """With a decimal point, and no separator of thousands."""
    decimal = formats.decimal or _decimal_mark(text, formats)
    if decimal is None:
        return text
    return text.str.replace("," if decimal == "." else ".", "").str.replace(",", ".")


def _decimal_mark(text: "pd.Series[str]", formats: Formats) -> str | None:
    """As the numbers show it, or None where they use both marks in no known way."""
    other_mark = {".": ",", ",": "."}
    having = {mark: text[text.str.contains(mark, regex=False)] for mark in ".,"}
    may_group = {
        mark: having[mark].str.fullmatch(rf"-?[1-9][0-9]{{0,2}}(\{mark}[0-9]{{3}})+(\{other}[0-9]+)?").all()
        for mark, other in other_mark.items()
    }
    if len(having["."]) and len(having[","]):
        return next((other_mark[mark] for mark in ".," if may_group[mark]), None)
    mark = "," if len(having[","]) else "."
    if having[mark].empty or not may_group[mark]:
        return mark
    if having[mark].str.count(rf"\{mark}").max() > 1:
        return other_mark[mark]
    if mark == "." and len(having[mark]) == text.count():
        return mark
    raise AmbiguousError(
        f"In column {text.name!r}, {having[mark].iloc[0]!r} may have a decimal mark or a separator of thousands. "
        "Give the decimal mark as decimal= (--decimal).",
        (replace(formats, decimal="."), replace(formats, decimal=",")),
    )
