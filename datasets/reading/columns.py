"""The choice of a table's columns for each role."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import pandas as pd

from knowtrace.datasets.errors import DataError, listing
from knowtrace.datasets.log import CLOCK, OWN_COLUMNS
from knowtrace.datasets.reading import time_columns
from knowtrace.datasets.reading.cells import answer_share
from knowtrace.datasets.reading.kc_models import kc_columns, named_model, note_on_model
from knowtrace.datasets.reading.layouts import CLOCK_NAMES, USUAL_NAMES, Layout, layout_of, plain
from knowtrace.datasets.reading.options import Options

Positions = Mapping[str, tuple[int, ...]]

#: Gives a table's first rows, with columns labelled by position. Few tables need them looked at.
Preview = Callable[[], pd.DataFrame]

#: Roles that a column may fill beside another, and that only some of a log's files need have.
SIDE_ROLES = (CLOCK, "problem", "same problem")


@dataclass(frozen=True)
class Columns:
    """The positions of the columns that are read.

    Attributes:
        roles: Those that fill each role.
        extra: Those to keep, under the user's name for them.
        kc_models: Rivals for the role of skill, by name. Their cells decide.
        clocks, counters: Rivals for the role of order, by header: those with dates, and those that number answers.
        order_is_id: The order column is `order_id`, which names a response, and is no mere time.
    """

    layout: Layout
    headers: Sequence[str]
    roles: Positions
    extra: Positions = field(default_factory=dict)
    kc_models: Positions = field(default_factory=dict)
    clocks: Positions = field(default_factory=dict)
    counters: Positions = field(default_factory=dict)
    order_is_id: bool = False
    notes: tuple[str, ...] = ()

    @property
    def used(self) -> list[int]:
        groups = (self.roles, self.extra, self.kc_models, self.clocks, self.counters)
        return sorted({position for group in groups for positions in group.values() for position in positions})

    def name(self, positions: Sequence[int]) -> str:
        return " + ".join(dict.fromkeys(self.headers[position].strip() for position in positions))


def resemblance(headers: Sequence[str], options: Options) -> int:
    """How many of a row's cells are the names of columns that could be read."""
    layout = layout_of(headers)
    known = chain(
        map(plain, options.named.values()),
        *USUAL_NAMES.values(),
        time_columns.USUAL_CLOCKS,
        layout.signature,
        *layout.names.values(),
    )
    n_known = len(set(known).intersection(map(plain, headers)) - {""})
    return n_known + 1 if layout.kc_models else n_known


def find_column(headers: Sequence[str], name: str, role: str) -> int:
    """The position of a header: spelt exactly so, or else ignoring case, spacing and punctuation."""
    exact = [position for position, header in enumerate(headers) if header == name]
    matches = exact or [position for position, header in enumerate(headers) if plain(header) == plain(name)]
    if not matches:
        raise DataError(f"There is no column {name!r} for {role}. The columns are: {listing(headers)}.")
    if len(matches) > 1:
        raise DataError(f"{len(matches)} columns are called {headers[matches[0]]!r}. Rename or remove all but one.")
    return matches[0]


def choose_columns(headers: Sequence[str], preview: Preview, options: Options, layout: Layout | None = None) -> Columns:
    """Match roles to headers: as the user named them, or else by layout."""
    layout = layout or layout_of(headers)
    named = dict(options.named)
    roles: dict[str, tuple[int, ...]] = {}
    notes: tuple[str, ...] = ()
    kc_models = kc_columns(headers) if layout.kc_models else {}
    if "skill" in named:
        if named["skill"] and (model := named_model(list(kc_models), named["skill"])) is not None:
            roles["skill"] = kc_models[model]
            notes = (note_on_model(model, list(kc_models)),)
        kc_models = {}
    roles |= {role: (find_column(headers, name, role),) for role, name in named.items() if name and role not in roles}
    settled = {*named, "skill"} if kc_models else set(named)
    roles = _with_usual_roles(roles, settled, headers, layout)

    missing = [role for role in ("student", "skill", "correct") if role not in roles]
    if "skill" in missing and (layout.one_skill or "skill" in settled):
        missing.remove("skill")
    if missing:
        raise DataError(_without_roles(missing, roles, headers, preview()))

    extra = {
        name: (find_column(headers, name, "the model to vary by"),) for name in options.extra if name not in OWN_COLUMNS
    }
    roles |= _side_roles(roles, named, headers, layout, preview)
    clocks: Positions = {}
    counters: Positions = {}
    if "order" in roles:
        is_id = plain(headers[roles["order"][0]]) == "orderid" and ("item" in roles or "order" not in named)
        roles["order"] = time_columns.with_time_of_day(roles["order"][0], headers, preview)
        return Columns(layout, headers, roles, extra, kc_models, order_is_id=is_id, notes=notes)
    if "order" not in named and layout.names.get("order") != ():
        taken = _taken(roles).union(*kc_models.values())
        free = [position for position in range(len(headers)) if position not in taken]
        clocks = time_columns.clocks(free, headers, preview)
        counters = time_columns.counters(free, headers)
    return Columns(layout, headers, roles, extra, kc_models, clocks, counters, notes=notes)


def _side_roles(
    roles: Positions, named: Mapping[str, str], headers: Sequence[str], layout: Layout, preview: Preview
) -> Positions:
    """The columns for the time of each answer, unless their order has it, and for the problem of each step."""
    position_of = {plain(header): position for position, header in enumerate(headers)}
    side_roles = {}
    problem = tuple(position_of[name] for name in layout.problem if name in position_of)
    if problem and "template" in roles and "item" in roles:
        side_roles["problem"] = problem

    candidates = list(roles.get(CLOCK, ()))
    order_header = headers[roles["order"][0]] if "order" in roles else ""
    # Without an order column, one is sought among all the dates, and that gives the times too.
    has_other_order = ("order" in roles or "order" in named) and not time_columns.names_a_time(order_header)
    if CLOCK not in named and not layout.lists:
        names = CLOCK_NAMES if has_other_order else (CLOCK,)
        candidates = [position_of[name] for name in names if name in position_of]
    if candidates:
        side_roles[CLOCK] = time_columns.with_time_of_day(candidates[0], headers, preview)
    return side_roles


def _taken(roles: Positions) -> set[int]:
    """A column that identifies responses may also give their order."""
    sharing = ("response", *SIDE_ROLES)
    return {position for role, positions in roles.items() if role not in sharing for position in positions}


def _with_usual_roles(
    roles: Positions, settled: set[str], headers: Sequence[str], layout: Layout
) -> dict[str, tuple[int, ...]]:
    roles = dict(roles)
    present = set(map(plain, headers))
    joined = {role: names for role, names in layout.joined.items() if names and present.issuperset(names)}
    for role, names in {**USUAL_NAMES, **layout.names}.items():
        if role not in settled and role not in joined:
            taken = set() if role == "response" else _taken(roles)
            positions = (find_column(headers, name, role) for name in names if name in present)
            if (position := next((each for each in positions if each not in taken), None)) is not None:
                roles[role] = (position,)
    for role, names in joined.items():
        if role not in settled:
            roles[role] = tuple(find_column(headers, name, role) for name in names)
    return roles


def _without_roles(missing: Sequence[str], roles: Positions, headers: Sequence[str], first_rows: pd.DataFrame) -> str:
    """The message for a table that lacks some roles. It offers only what could work for this table."""
    problem = f"Cannot tell which column holds {' or '.join(missing)}. The header has: {listing(headers)}."
    free = [position for position in range(len(headers)) if position not in _taken(roles) and headers[position].strip()]
    answer_columns = [position for position in free[:200] if answer_share(first_rows[position]) > 0.5]
    student = first_rows[roles.get("student", (0,))[0]] if headers else pd.Series()
    has_row_per_student = len(student) > 1 and (student.astype("str").is_unique or len(answer_columns) == len(headers))
    is_mostly_answers = len(answer_columns) >= max(2, len(free[:200]) / 2)
    if {"skill", "correct"} <= set(missing) and has_row_per_student and is_mostly_answers:
        return f"{problem} It seems to have a row for each student and a column for each item. Give wide=True (--wide)."
    has_number = answer_share(pd.Series(headers), any_score=True) > 0
    recurs = any(
        header in set(first_rows[position].astype("str")) for position, header in enumerate(headers[:200]) if header
    )
    if not roles and (has_number or recurs):
        return f"{problem} That looks like data. Add a first row that names the columns student, skill and correct."

    advice = []
    for role in missing:
        candidates = [*free, *roles.get("item", ())[:1]] if role == "skill" else free
        if role == "correct":
            candidates = [position for position in free[:200] if answer_share(first_rows[position], any_score=True) > 0]
        if candidates:
            names = listing((headers[position] for position in candidates), 12)
            advice.append(f"If it is one of {names}, name that with {role}= (--{role}).")
        if role == "skill":
            advice.append("If all the answers are to one skill, give skill=\"\" (--skill '').")
        elif not candidates:
            advice.append(f"Add a column called {role}.")
    return " ".join([problem, *advice])
