"""The Design: a model laid over a log. Fitting, prediction, replication and both libraries' models start from it.

It sorts the attempts into classes, by everything that the model lets their rates depend on: the skill, the template
condition, the levels of some columns, and any covariates. `unpooled` and `pooled` then give the classes their
parameters, and `fitted_rates` gives them a fit's values.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from knowtrace.datasets.log import Log
from knowtrace.models.bkt.model import BKT
from knowtrace.models.bkt.sequences import Sequences
from knowtrace.models.bkt.variation import By, level_name
from knowtrace.models.hmm.likelihood import plan_answers
from knowtrace.models.hmm.product_graph import Plan
from knowtrace.models.runtime.compilation import Floats, Ints


@dataclass(frozen=True, eq=False)
class Design:
    """`Design.of` makes one.

    Attributes:
        sequences: Its `classes` are in order of skill. They have the columns `skill` and `condition`, as positions in
            the log's skills and the model's conditions; `by NAME` for levels; and `on NAME` for covariates.
        by_condition: The same attempts, with a class for every skill and condition, whether or not it arose.
    """

    model: BKT
    sequences: Sequences
    by_condition: Sequences

    @classmethod
    def of(cls, model: BKT, log: Log, also_by: Iterable[By] = ()) -> "Design":
        """`also_by` splits the classes further. With ability, every attempt is a class."""
        by_condition = _by_condition(model, log)
        columns = {by.label: by for by in (*model.level_columns, *also_by)}
        if not columns and not model.slopes:
            return cls(model, by_condition, by_condition)
        rows = by_condition.rows
        is_first = by_condition.is_first
        levels = {f"by {label}": by.levels(log, rows, is_first) for label, by in columns.items()}
        numbers = {f"on {label}": each.values(log, rows, is_first) for label, each in model.covariates.items()}
        if model.has_ability:
            class_index = example = np.arange(len(rows))
        else:
            told_apart_by = [*levels.values(), *map(_as_levels, numbers.values())]
            class_index, example = split_groups(by_condition.class_index, told_apart_by)
        skill, condition = np.divmod(by_condition.class_index[example], len(model.conditions))
        by_attempt: dict[str, Any] = {**levels, **numbers}
        others = {name: column[example] for name, column in by_attempt.items()}
        classes = pd.DataFrame({"skill": skill, "condition": condition, **others}, copy=False)
        return cls(model, replace(by_condition, class_index=class_index, classes=classes), by_condition)

    @property
    def log(self) -> Log:
        return self.sequences.log

    @cached_property
    def skills(self) -> list[str]:
        return self.log.skills

    @property
    def n_classes(self) -> int:
        return len(self.sequences.classes)

    @cached_property
    def class_skill(self) -> Ints:
        return self.sequences.classes["skill"].to_numpy(np.int64)

    @cached_property
    def class_condition(self) -> Ints:
        return self.sequences.classes["condition"].to_numpy(np.int64)

    def labels_by(self, by: By) -> "pd.Categorical[str]":
        """Each class's label in one column."""
        return cast("pd.Categorical[str]", self.sequences.classes[f"by {by.label}"].array)

    def levels(self, columns: Sequence[By]) -> tuple[Ints, "pd.Index[str]"]:
        """Each class's level in some columns together, and the levels' names. No column gives one, with no name."""
        if not columns:
            return np.zeros(self.n_classes, np.int64), _NO_LEVELS
        level, example = split_groups(np.zeros(self.n_classes, np.int64), map(self.labels_by, columns))
        labels = [pd.Index(self.labels_by(by)[example].astype("str")) for by in columns]
        return level, pd.Index(level_name(columns, labels), dtype="str")

    def covariate(self, label: str) -> Floats:
        """Each class's value of one of the model's covariates."""
        return self.sequences.classes[f"on {label}"].to_numpy(float)

    @cached_property
    def evidence(self) -> Ints:
        """(skills, parameters): how many students, steps between attempts, or answers bear on each."""
        columns = []
        for rate, condition in self.model.parameters:
            counts = self.by_condition.occasions(rate).reshape(len(self.skills), -1)
            columns.append(counts[:, self.model.conditions.index(condition)] if condition else counts.sum(axis=1))
        return np.column_stack(columns)

    @cached_property
    def skill_plans(self) -> list[tuple[Plan, Ints]]:
        """Each skill's plan, with its classes numbered from 0, and its sequences' roots in it."""
        sequences = self.sequences
        first_class = np.searchsorted(self.class_skill, np.arange(len(self.skills) + 1))
        place_in_skill = (np.arange(self.n_classes) - first_class[self.class_skill]).astype(np.int32)
        class_in_skill = place_in_skill.take(sequences.class_index)
        return [
            plan_answers(sequences.correct, class_in_skill, sequences.bounds_of(skill, skill + 1), n_classes)
            for skill, n_classes in enumerate(np.diff(first_class).tolist())
        ]

    @property
    def without_levels(self) -> "Design":
        """The design whose classes are only the skills and conditions, for a skill's own rates."""
        # A design that cached itself would keep its log in memory until Python next looked for cycles.
        return self if self.sequences is self.by_condition else self._merged_levels

    @cached_property
    def _merged_levels(self) -> "Design":
        return replace(self, sequences=self.by_condition)


_NO_LEVELS = pd.Index([""], dtype="str")


def condition_grid(model: BKT, n_skills: int) -> pd.DataFrame:
    """A class for each skill and condition."""
    skill, condition = np.indices((n_skills, len(model.conditions))).reshape(2, -1)
    return pd.DataFrame({"skill": skill, "condition": condition}, copy=False)


def _by_condition(model: BKT, log: Log) -> Sequences:
    condition = model.condition_of(log)
    class_of_row = log.codes("skill").astype(np.int32) * np.int32(len(model.conditions)) + condition
    class_index = class_of_row.astype(np.int32, copy=False).take(log.sequence_order[0])
    return Sequences.in_classes(log, class_index, condition_grid(model, len(log.labels("skill"))))


def _as_levels(numbers: Floats) -> "pd.Categorical[Any]":
    """A level for each distinct number, and one for NaN. The fewer they are, the faster the likelihood."""
    level, distinct = pd.factorize(numbers, use_na_sentinel=False)
    return pd.Categorical.from_codes(level, pd.RangeIndex(len(distinct)))


def split_groups(group: Ints, columns: Iterable["pd.Categorical[Any]"]) -> tuple[Ints, Ints]:
    """Split groups by some columns' labels, keeping their order: each row's new group, and a row of each group."""
    group = group.astype(np.int64)
    for column in columns:
        group = pd.factorize(group * len(column.categories) + column.codes, sort=True)[0]
    example = np.empty(group.max() + 1, np.intp)
    example[group] = np.arange(len(group))
    return group, example
