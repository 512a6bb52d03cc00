"""From the text of one option to its value. These are the `type` functions of argparse."""

import os
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

#: The words that may follow a column in `--vary`, for a column of labels and for one of numbers.
LABEL_WORDS = {"pooled", "pair", "shared"}
NUMBER_WORDS = {"value", "next", "gap"}


class VaryOption(NamedTuple):
    """One `--vary RATE=COLUMN[:HOW]`."""

    rate: str
    column: str
    how: set[str]


def path(text: str) -> Path:
    """With `~` expanded, since a shell leaves that of `--out=~/x` alone."""
    return Path(os.path.expanduser(text))  # noqa: PTH111  Unlike Path's, this lets the name of no user pass.


def output_file(usual_name: str) -> Callable[[str], Path]:
    """A parser for a file to write: `-` is standard output, and a folder gets a file of the usual name."""

    def parse(text: str) -> Path:
        target = path("/dev/stdout" if text == "-" else text)
        if text.endswith(("/", os.sep)) or target.is_dir():
            return target / usual_name
        return target

    return parse


def variation(text: str) -> VaryOption:
    """A column's name may hold colons itself, so only known words are taken from its end."""
    rate, _, specification = text.partition("=")
    pieces = specification.split(":")
    how = set()
    while len(pieces) > 1 and pieces[-1] in LABEL_WORDS | NUMBER_WORDS:
        how.add(pieces.pop())
    column = ":".join(pieces)
    words_clash = len(how) > 1 and not how <= LABEL_WORDS
    if not column or words_clash:
        raise ArgumentTypeError(f"expected the form guess=item or forget=time:gap, not {text!r}")
    return VaryOption(rate.strip(), column, how)


def alphas(text: str) -> float | list[float]:
    try:
        if "," in text:
            return [float(alpha) for alpha in text.split(",")]
        return float(text)
    except ValueError:
        raise ArgumentTypeError(f"expected a number or the form 0.3,3,30, not {text!r}") from None


def named_numbers(example: str) -> Callable[[str], tuple[str, list[float]]]:
    """A parser for a name and as many numbers as `example` has, such as `guess=2,8`."""

    def parse(text: str) -> tuple[str, list[float]]:
        name, _, listed = text.partition("=")
        complaint = f"expected the form {example}, not {text!r}"
        if listed.count(",") != example.count(","):
            raise ArgumentTypeError(complaint)
        try:
            return name.strip(), [float(number) for number in listed.split(",")]
        except ValueError:
            raise ArgumentTypeError(complaint) from None

    return parse
