"""A model of the BKT family as a probabilistic program, written once for PyMC and NumPyro.

A `Program` says which variables there are, and how they give each class of attempts its rates. A `Library` turns each
of those steps into its own kind of variable. `unpooled/program.py` and `pooled/program.py` have the two programs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from knowtrace.datasets.errors import DataError, require_known
from knowtrace.models.bkt.design import Design
from knowtrace.models.bkt.packing import Packed
from knowtrace.models.bkt.sequences import Sequences
from knowtrace.models.bkt.variation import By
from knowtrace.models.hmm.likelihood import RATES
from knowtrace.models.runtime.compilation import Floats, Ints

Dims = tuple[str, ...]
#: `edit(rates, classes)` gives the rates that it replaces. Both have an entry for each class of attempts.
Edit = Callable[[dict[str, Any], dict[str, Ints]], Mapping[str, Any]]
#: `draw(rng, shape, lower, upper)` gives draws from a prior, of a shape that ends in its variable's.
Draw = Callable[[np.random.Generator, tuple[int, ...], Floats, Floats], Floats]


class Library(Protocol):
    """What a program asks of PyMC or NumPyro. `arrays` has NumPy's `minimum`, `exp`, `concatenate` and so on."""

    arrays: Any

    def beta(self, name: str, alpha: Floats, beta: Floats, dims: Dims) -> Any: ...

    def constrained_beta(
        self, name: str, alpha: Floats, beta: Floats, lower: Any, upper: Any, draw: Draw, dims: Dims
    ) -> Any:
        """A variable with a Beta density between two limits, and none outside them."""

    def normal(self, name: str, mean: Any, sd: Any, dims: Dims) -> Any: ...

    def log_normal(self, name: str, log_median: Floats, log_sd: Floats, dims: Dims) -> Any: ...

    def deterministic(self, name: str, value: Any, dims: Dims) -> Any: ...

    def answers(self, sequences: Sequences, rates: Mapping[str, Any]) -> None:
        """Observe the answers, given each rate by class."""

    def sigmoid(self, logits: Any) -> Any: ...

    def add_up(self, values: Any, group: Ints, n_groups: int) -> Any:
        """The sum of the values in each group."""

    def vector_at(self, position: Any, target: Packed, size: int) -> Any:
        """The compiled function `vector_values`, which gives so many numbers."""


class Matrix(NamedTuple):
    """A sparse matrix, by its entries."""

    rows: Ints
    columns: Ints
    weights: Floats
    n_rows: int

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Matrix":
        entries = matrix.tocoo()
        return cls(entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data, matrix.shape[0])

    def times(self, vector: Any, library: Library) -> Any:
        return library.add_up(vector[self.columns] * self.weights, self.rows, self.n_rows)


@dataclass(frozen=True, eq=False)
class Program(ABC):
    """`coords` has the labels along each dimension that the variables have."""

    sequences: Sequences
    coords: Mapping[str, Sequence[Any]]

    @abstractmethod
    def class_rates(self, library: Library) -> dict[str, Any]:
        """Declare the priors and the named rates, and give each rate by class."""

    @abstractmethod
    def unconstrained_at(self, position: Any, library: Library) -> tuple[dict[str, Any], Any]:
        """From a position in the coordinates of the fused density, to each variable on its library's real line.

        The second result is the logarithm of that change's Jacobian, up to a constant.
        """

    def run(self, library: Library, edit: Edit | None = None, classes: Mapping[str, Ints] | None = None) -> None:
        """Declare the whole model. `classes` are what an `edit` is told of them."""
        rates = self.class_rates(library)
        edited = {} if edit is None else edit(dict(rates), dict(classes or {}))
        if not isinstance(edited, Mapping):
            raise DataError("edit must return a dict of the rates that it replaces, such as {'learn': ...}.")
        for rate, values in edited.items():
            require_known("rate", rate, RATES)
            by_class = library.arrays.broadcast_to(values, (len(self.sequences.classes),))
            rates[rate] = library.deterministic(edited_name(rate), by_class, ("class",))
        library.answers(self.sequences, rates)

    def anonymous(self) -> Self:
        """With numbers for labels, so that it can be sent to a cluster."""
        coords = {dim: list(range(len(labels))) for dim, labels in self.coords.items()}
        return replace(self, sequences=self.sequences.anonymous(), coords=coords)


def edited_name(rate: str) -> str:
    """The variable that holds a rate which an `edit` replaced."""
    return f"{rate}_by_class"


def as_columns(by: str | By | Sequence[str | By]) -> list[By]:
    """The `by` of `to_pymc` and `to_numpyro`. Classes are always by skill."""
    listed = [by] if isinstance(by, str | By) else by
    return [By(column) if isinstance(column, str) else column for column in listed if column != "skill"]


def skill_coords(design: Design) -> dict[str, Sequence[Any]]:
    conditions = design.model.conditions
    return {"skill": design.skills, "condition": list(conditions)} if conditions[1:] else {"skill": design.skills}


def rate_dims(design: Design, rate: str) -> Dims:
    """The dimensions of a skill's own rate."""
    has_conditions = rate in ("guess", "slip") and len(design.model.conditions) > 1
    return ("skill", "condition") if has_conditions else ("skill",)


def for_editing(design: Design, by: Sequence[By]) -> tuple[dict[str, Ints], dict[str, Sequence[Any]]]:
    """What an `edit` is told: each class's position along some dimensions, and the labels along the new ones."""
    classes = {"skill": design.class_skill, "condition": design.class_condition}
    coords: dict[str, Sequence[Any]] = {"class": list(range(design.n_classes))}
    for column in by:
        if column.label in ("condition", "class", *RATES):
            raise DataError(f"The model has a {column.label!r} of its own. Rename the log's column.")
        labels = design.labels_by(column).remove_unused_categories()
        classes[column.label] = labels.codes.astype(np.int64)
        coords[column.label] = labels.categories.tolist()
    return classes, coords


def program_of(design: Design) -> Program:
    if design.model.pooled:
        from knowtrace.models.bkt.pooled.program import PooledProgram
        from knowtrace.models.bkt.pooled.terms import PooledTerms

        return PooledProgram.of_terms(PooledTerms.of(design))
    from knowtrace.models.bkt.unpooled.parameters import Parameters
    from knowtrace.models.bkt.unpooled.program import UnpooledProgram

    return UnpooledProgram.of(Parameters.of(design))
