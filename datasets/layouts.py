"""Known layouts, declared as data, and the choice of a table's column for each role."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from knowtrace.datasets.errors import DataError, listing

REQUIRED = ("student", "skill", "correct")
#: A Log's frame has these of its own.
OWN_COLUMNS = (*REQUIRED, "response", "item", "template", "attempt", "same_template")

#: Headers that are read without being named, most preferred first.
USUAL_NAMES: Mapping[str, tuple[str, ...]] = {
    "student": ("student", "student_id", "user_id", "user"),
    "skill": ("skill", "skill_id", "skill_name", "kc"),
    "correct": ("correct", "is_correct"),
    "order": ("order", "order_id", "timestamp"),
    "template": ("template", "template_id"),
    "item": ("item", "item_id", "problem_id", "problem"),
}


@dataclass(frozen=True)
class Layout:
    """A family of tables: the headers that identify it, and what it adds to the usual names."""

    signature: tuple[str, ...] = ()
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: A header whose values, such as `1_13`, join the numbers of several skills.
    collapsed_skills: str | None = None


LAYOUTS = (
    # A Log's own frame.
    Layout(("student", "skill", "response", "attempt"), {"order": ("response",), "response": ("response",)}),
    # ASSISTments.
    Layout(("user_id", "order_id"), {"original": ("original",)}, collapsed_skills="skill_id"),
    Layout(("user_id", "problem_id"), {"original": ("original",)}, collapsed_skills="skill_id"),
    Layout(),
)


@dataclass(frozen=True)
class Columns:
    """The header that fills each role, and how the values are to be understood."""

    headers: Mapping[str, Hashable]
    collapsed_skills: bool = False
    #: The order column is `order_id`, which names a response, and is no mere time.
    order_is_id: bool = False
    #: Other columns to keep, by the name that the user gave.
    extra: Mapping[str, Hashable] = field(default_factory=dict)


def choose_columns(headers: Sequence[Hashable], named: Mapping[str, str], extra: Sequence[str]) -> Columns:
    """Match roles to headers: as the user named them, or else by layout, ignoring case and spacing."""
    plain = [_plain(header) for header in headers]
    layout = next(layout for layout in LAYOUTS if set(layout.signature) <= set(plain))

    def find(name: str) -> Hashable | None:
        found: list[Hashable] = [h for h in headers if h == name] or [h for h in headers if _plain(h) == _plain(name)]
        if len(found) > 1:
            raise DataError(f"{len(found)} columns are called {name!r}. Rename or remove all but one.")
        return found[0] if found else None

    chosen: dict[str, Hashable] = {}
    for role, name in named.items():
        if (header := find(name)) is None:
            raise DataError(f"There is no column {name!r} for {role}. The columns are: {listing(headers)}.")
        chosen[role] = header
    for role, names in {**USUAL_NAMES, **layout.names}.items():
        usual = (find(name) for name in names if name in plain)
        if role not in chosen and (header := next((h for h in usual if h not in chosen.values()), None)):
            chosen[role] = header
    if missing := [role for role in REQUIRED if role not in chosen]:
        raise DataError(
            f"Cannot tell which column holds {' or '.join(missing)}. The first row must be the header, and it "
            f"has: {listing(headers)}. Name the column with {missing[0]}= (--{missing[0]})."
        )
    order_is_id = _plain(chosen.get("order")) == "order_id" and ("item" in chosen or "order" not in named)
    others = {name: find(name) for name in extra if name not in OWN_COLUMNS}
    if unknown := [name for name, header in others.items() if header is None]:
        raise DataError(f"There is no column {listing(unknown)}. The columns are: {listing(headers)}.")
    return Columns(chosen, _plain(chosen["skill"]) == layout.collapsed_skills, order_is_id, others)


def _plain(header: object) -> str:
    return "_".join(str(header).casefold().split())
