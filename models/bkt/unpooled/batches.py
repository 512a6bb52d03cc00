"""Skills that share no parameter, in batches of one shape, as the arrays that EM and the samplers work on."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knowtrace.models.bkt.log_density import skill_target
from knowtrace.models.bkt.model import BKT
from knowtrace.models.bkt.packing import Packed
from knowtrace.models.bkt.unpooled.density import probit_heights, rooms_of, values_of
from knowtrace.models.bkt.unpooled.parameters import NONE, Parameters, rival_slips
from knowtrace.models.hmm.likelihood import GUESS, RATES
from knowtrace.models.hmm.product_graph import Plan
from knowtrace.models.runtime.compilation import Bools, Floats, Ints

#: Skills are batched by the first of these that their number of parameters does not pass, so that few are spare.
_BATCH_SIZES = (16, 128, 1024)
_TINY = 1e-9


@dataclass(frozen=True, eq=False)
class SkillBatch:
    """Arrays are (skills, parameters), as in `Parameters`. A skill with fewer ends in spare ones, which are fixed.

    Attributes:
        skills: Each one's position in the log's.
        slots: Each one's (classes, 5): which of its parameters gives each rate.
        parent: It is `NONE` for a spare parameter.
    """

    model: BKT
    skills: Ints
    plans: list[Plan]
    slots: list[Ints]
    parent: Ints
    group: Ints
    limits: Floats
    evidence: Ints

    def __len__(self) -> int:
        return len(self.skills)

    def __getitem__(self, some: slice | Ints) -> "SkillBatch":
        places = range(len(self))[some] if isinstance(some, slice) else some
        plans = [self.plans[place] for place in places]
        slots = [self.slots[place] for place in places]
        arrays = (self.parent[some], self.group[some], self.limits[some], self.evidence[some])
        return SkillBatch(self.model, self.skills[some], plans, slots, *arrays)

    @property
    def n_parameters(self) -> int:
        """Each skill's, with the spare ones."""
        return int(self.parent.shape[1])

    @cached_property
    def is_real(self) -> Bools:
        return np.asarray(self.parent != NONE)

    @cached_property
    def rate(self) -> Ints:
        rates = np.array([RATES.index(parameter.rate) for parameter in self.model.parameters])
        return np.where(self.is_real, rates[self.parent], NONE)

    @cached_property
    def is_fixed(self) -> Bools:
        return np.asarray(self.limits[..., 0] == self.limits[..., 1])

    @cached_property
    def prior_shapes(self) -> Floats:
        """(skills, parameters, 2): each Beta prior's, which is flat for a fixed parameter."""
        return np.where(self.is_fixed[..., None], 1.0, self.model.prior_shapes[self.parent])

    @cached_property
    def rivals(self) -> Ints:
        """(skills, parameters, some): the slips that limit each guess, and `NONE` for other parameters."""
        width = self.group.shape[1]
        group_in_batch = np.arange(len(self))[:, None] * width + self.group
        slips = rival_slips(group_in_batch.ravel(), self.rate.ravel()) % width
        rivals = np.full((*self.group.shape, slips.shape[1]), NONE)
        rivals[self.rate == GUESS] = slips
        return rivals

    def target(self, skill: int, root: Floats | None = None) -> Packed:
        """The fused posterior of the skill at this place in the batch. `root` is as in `skill_density`."""
        return skill_target(self.plans[skill], np.zeros(0) if root is None else root, *self._arrays_of(skill))

    def probit_heights(self, skill: int, probits: Floats) -> Floats:
        """That skill's log-posterior at (parameters, draws) probits of its shares."""
        return probit_heights(np.ascontiguousarray(probits), *self._arrays_of(skill), *self.plans[skill])

    def _arrays_of(self, skill: int) -> tuple[Floats, Floats, Ints, Ints]:
        return self._inner_limits[skill], self.prior_shapes[skill], self.rivals[skill], self.slots[skill]

    def values(self, shares: Floats, which: Ints | slice = slice(None)) -> Floats:
        """(skills, ..., parameters) shares to values, for all skills or for some. `density.py` defines a share."""
        return values_of(self._inner_limits[which], self.rivals[which], _as_points(shares)).reshape(shares.shape)

    def shares(self, values: Floats) -> Floats:
        """(skills, ..., parameters) values to shares, clear of 0 and 1."""
        points = _as_points(values)
        is_fixed = self.is_fixed[:, None]
        rooms = np.where(is_fixed, 1.0, rooms_of(self._inner_limits, self.rivals, points))
        shares = (points - self._inner_limits[:, None, :, 0]) / rooms
        return np.where(is_fixed, 0.5, shares).clip(_TINY, 1 - _TINY).reshape(values.shape)

    def slack(self, values: Floats) -> Floats:
        """For (skills, parameters) values: how far each guess is below 1 minus its largest slip. Others have inf."""
        largest_slip = np.take_along_axis(values[..., None], self.rivals, axis=1).max(axis=-1)
        return np.where(self.rate == GUESS, 1 - largest_slip - values, np.inf)

    def with_fixed_values(self, values: Floats) -> Floats:
        """(skills, chains, draws, parameters), with the fixed ones exactly as they were given."""
        return np.where(self.is_fixed[:, None, None], self.limits[:, None, None, :, 0], values)

    @cached_property
    def _inner_limits(self) -> Floats:
        """The limits, with fixed values clear of 0 and 1."""
        return np.where(self.is_fixed[..., None], self.limits.clip(_TINY, 1 - _TINY), self.limits)


def _as_points(values: Floats) -> Floats:
    return np.ascontiguousarray(values).reshape(len(values), math.prod(values.shape[1:-1]), values.shape[-1])


def skill_batches(parameters: Parameters) -> list[SkillBatch]:
    """Skills with similar numbers of parameters go together. Without levels, that is all of them."""
    design = parameters.design
    first_parameter = parameters.first_of_skill[:-1]
    n_parameters = np.diff(parameters.first_of_skill)
    slots = np.where(parameters.slots == NONE, NONE, parameters.slots - first_parameter[design.class_skill, None])
    first_class = np.searchsorted(design.class_skill, np.arange(len(design.skills) + 1)).tolist()

    def batch(skills: Ints) -> SkillBatch:
        width = n_parameters[skills].max()
        is_real = np.arange(width) < n_parameters[skills, None]
        rows = np.where(is_real, first_parameter[skills, None] + np.arange(width), 0)
        return SkillBatch(
            model=design.model,
            skills=skills,
            plans=[design.skill_plans[skill][0] for skill in skills.tolist()],
            slots=[slots[first_class[skill] : first_class[skill + 1]] for skill in skills.tolist()],
            parent=np.where(is_real, parameters.parent[rows], NONE),
            group=np.where(is_real, parameters.group[rows], NONE),
            limits=np.where(is_real[..., None], parameters.limits[rows], 0.5),
            evidence=np.where(is_real, parameters.evidence[rows], 0),
        )

    size_class = np.searchsorted(_BATCH_SIZES, n_parameters)
    return [batch(np.flatnonzero(size_class == number)) for number in np.unique(size_class)]
