"""The choice of a table's columns for each role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from knowtrace.datasets.errors import DataError, listing
from knowtrace.datasets.layouts import LAYOUTS, OWN_COLUMNS, REQUIRED, USUAL_NAMES, Layout, plain

_KC_MODEL = re.compile(r"\s*kc\s*\((.*)\)(\.\d+)?\s*", re.IGNORECASE)
#: DataShop adds these models to every data set.
_AUTOMATIC = ("singlekc", "uniquestep")


@dataclass(frozen=True)
class Wanted:
    """The columns that the user named: one for some roles, or "" for none, and others to keep."""

    named: Mapping[str, str]
    extra: Sequence[str]


@dataclass(frozen=True)
class Columns:
    """The positions of the columns that fill each role, and of those to keep under the user's name for them."""

    layout: Layout
    headers: Sequence[str]
    roles: Mapping[str, tuple[int, ...]]
    extra: Mapping[str, int]
    #: The order column is `order_id`, which names a response, and is no mere time.
    order_is_id: bool
    notes: tuple[str, ...]

    @property
    def used(self) -> list[int]:
        return sorted({*(position for own in self.roles.values() for position in own), *self.extra.values()})

    @property
    def names(self) -> dict[str, str]:
        return {
            role: " + ".join(dict.fromkeys(self.headers[p].strip() for p in own)) for role, own in self.roles.items()
        }

    @property
    def collapsed_skills(self) -> bool:
        return plain(self.names["skill"]) == self.layout.collapsed_skills


def layout_of(headers: Sequence[str]) -> Layout:
    found = {plain(header) for header in headers}
    return next(layout for layout in LAYOUTS if found.issuperset(layout.signature))


def resemblance(headers: Sequence[str], wanted: Wanted) -> int:
    """How many of a row's cells are the names of columns that could be read."""
    layout = layout_of(headers)
    known = chain(map(plain, wanted.named.values()), *USUAL_NAMES.values(), layout.signature, *layout.names.values())
    return len(set(known).intersection(map(plain, headers)) - {""}) + layout.kc_models


def choose_columns(headers: Sequence[str], wanted: Wanted, layout: Layout | None = None) -> Columns:
    """Match roles to headers: as the user named them, or else by layout, ignoring case, spacing and punctuation."""
    layout, simple = layout or layout_of(headers), [plain(header) for header in headers]

    def find(name: str, role: str) -> int:
        found = [p for p, own in enumerate(headers) if own == name] or [
            p for p, own in enumerate(simple) if own == plain(name)
        ]
        if not found:
            raise DataError(f"There is no column {name!r} for {role}. The columns are: {listing(headers)}.")
        if found[1:]:
            raise DataError(f"{len(found)} columns are called {headers[found[0]]!r}. Rename or remove all but one.")
        return found[0]

    named, roles, notes = dict(wanted.named), dict[str, tuple[int, ...]](), tuple[str, ...]()
    if layout.kc_models and (model := _kc_model(headers, named.get("skill"))):
        roles["skill"], notes = model
        named.pop("skill", None)
    roles |= {role: (find(name, role),) for role, name in named.items() if name}
    for role, names in {**USUAL_NAMES, **layout.names}.items():
        taken = {position for own in roles.values() for position in own} if role != "response" else set()
        usual = (find(name, role) for name in names if name in simple)
        free = role not in roles and role not in named and not (role == "clock" and "order" in {*roles, *named})
        if free and (position := next((own for own in usual if own not in taken), None)) is not None:
            roles[role] = (position,)
    for role, names in layout.joined.items():
        if names and role not in {*roles, *named} and set(names) <= set(simple):
            roles[role] = tuple(find(name, role) for name in names)
    if missing := [role for role in REQUIRED if role not in roles]:
        raise DataError(
            f"Cannot tell which column holds {' or '.join(missing)}. The header has: {listing(headers)}. "
            f"Name the column with {missing[0]}= (--{missing[0]})."
        )
    extra = {name: find(name, "the model to vary by") for name in wanted.extra if name not in OWN_COLUMNS}
    order_is_id = (
        "order" in roles and simple[roles["order"][0]] == "orderid" and ("item" in roles or "order" not in named)
    )
    return Columns(layout, headers, roles, extra, order_is_id, notes)


def _kc_model(headers: Sequence[str], name: str | None) -> tuple[tuple[int, ...], tuple[str, ...]] | None:
    """The columns of the named KC model, or else of the data set's own, and a note on which it is."""
    models: dict[str, tuple[int, ...]] = {}
    for position, header in enumerate(headers):
        if match := _KC_MODEL.fullmatch(header):
            models[match[1]] = (*models.get(match[1], ()), position)
    if name is None:
        chosen = min(models, key=lambda own: (plain(own) != "default", plain(own) in _AUTOMATIC), default=None)
    else:
        matches = [own for own in models if plain(name) in (plain(own), plain(f"kc{own}"))]
        chosen = name if name in models else next(iter(matches), None)
    if chosen is None:
        return None
    others = [own for own in models if own != chosen]
    note = f"Skills are from the KC model {chosen!r}." + f" skill= (--skill) can pick {listing(others)}." * bool(others)
    return models[chosen], (note,)
