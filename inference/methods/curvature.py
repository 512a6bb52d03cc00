"""The curvature of a pooled model's posterior, for Laplace's approximation.

Skills are independent given the population means, so all the linear algebra goes skill by skill. Within a skill, a
*wide* term has too many levels to follow their correlations with each other. Levels that all skills share are wide too.
The ties that they make between skills are left to `ridges.py`.

The skill's other *effects* are narrow. It has one for each population mean, in which its own deviation from that mean
is included, and one for each level of its other terms.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from knowtrace.inference.parallel.threads import Result, Task, check_stop, run_tasks
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood
from knowtrace.models.runtime.compilation import Bools, Floats, Ints

_NUDGE = 1e-5
_PROBES = 2
_WIDE = -1
#: Threads pay for a likelihood of so many symbols.
_WORTH_THREADS = 20_000
_SKILLS_IN_A_GROUP = 256


class Curvature(NamedTuple):
    """Of the log-likelihood, with a column for each of `Effects.members`.

    Attributes:
        to_effects: (effects, members). From each member to the narrow effects of its skill.
        along: Along each wide member itself.
    """

    to_effects: Floats
    along: Floats


class Root(NamedTuple):
    """A Gaussian, in stages: the population means, each skill's narrow deviations given those, and then the wide ones.

    Attributes:
        within, within_inverse: A triangular square root of each stage's covariance, and its inverse.
        given_means, given_narrow: How the later stages' means follow the earlier coefficients.
    """

    within: sparse.csr_array
    within_inverse: sparse.csr_array
    given_means: sparse.csr_array
    given_narrow: sparse.csr_array

    def factor(self) -> sparse.csr_array:
        """A square root of the whole covariance."""
        narrow = self.within + self.given_means @ self.within
        return sparse.csr_array(narrow + self.given_narrow @ narrow)

    def inverse(self) -> sparse.csr_array:
        return sparse.csr_array(self.within_inverse - self.within_inverse @ (self.given_means + self.given_narrow))


class _Group(NamedTuple):
    """Skills with as many narrow effects. Each array has a row for each skill.

    Attributes:
        members: The effects' positions in `Effects.members`.
        deviations, effect_of: The skill's narrow coefficients, and the effect that each is part of.
    """

    skills: Ints
    members: Ints
    deviations: Ints
    effect_of: Ints


@dataclass(frozen=True, eq=False)
class Effects:
    """How a likelihood's coefficients fall into skills and effects."""

    likelihood: PooledLikelihood

    def curvature(self, centre: Floats) -> Curvature:
        """By finite differences of the gradient, in all skills at once.

        The curvature along wide coefficients is from a few random steps along each wide term (Bekas et al., 2007).
        """
        coefficient = self.members["coefficient"].to_numpy()

        def gradient(direction: Floats | float) -> Floats:
            check_stop()
            return np.asarray(self._to_members @ self.likelihood.evaluate_by_addend(centre + _NUDGE * direction)[1])

        n_effects = self._effect.max() + 1
        axes = [np.where(self._is_twin, 0.0, self._effect == effect) for effect in range(n_effects)]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(centre)))
        wide_terms = np.unique(self._term[self._effect == _WIDE])
        probes = [np.where(self._term == term, sign, 0.0) for term in wide_terms for sign in signs]
        bends = (gradient(0.0) - np.array(self._each(gradient, axes + probes))) / _NUDGE
        along = np.zeros(len(coefficient))
        for bend, probe in zip(bends[n_effects:], probes, strict=True):
            along += bend * probe[coefficient] / _PROBES
        return Curvature(bends[:n_effects], along)

    def covariance_root(self, curvature: Curvature, precision: Floats) -> Root:
        """Of the posterior, given each coefficient's prior precision."""
        size = len(precision)
        n_means = self._n_means
        means = np.arange(n_means)
        is_wide = self._effect == _WIDE
        wide_members = self.members[self.members["effect"] == _WIDE]
        wide = wide_members["coefficient"].to_numpy()
        wide_precision = precision + np.bincount(wide, curvature.along[wide_members.index].clip(0), size)
        # The wide coefficients are integrated out first. Given the others, they are taken to be independent.
        cross = curvature.to_effects[:, wide_members.index].T
        wide_response = -cross / wide_precision[wide, None]
        first_wide = np.searchsorted(wide_members["skill"], np.arange(self.likelihood.sequences.n_skills + 1))

        def of_group(group: _Group) -> tuple[Floats, Floats, Floats, Floats]:
            """Its roots, its response to the means, and what it adds to their precision."""
            effects = slice(group.members.shape[1])
            hessian = curvature.to_effects[effects, group.members].swapaxes(0, 1)
            hessian = (hessian + hessian.mT) / 2
            for place in np.flatnonzero(np.diff(first_wide)[group.skills]):
                rows = slice(*first_wide[group.skills[place] :][:2])
                hessian[place] += cross[rows, effects].T @ wide_response[rows, effects]
            # Away from the mode a mixture's likelihood can curve upwards. There the prior alone sets the scale.
            values, vectors = np.linalg.eigh(hessian)
            hessian = vectors * values.clip(0)[:, None] @ vectors.mT
            of_deviations = np.take_along_axis(hessian, group.effect_of[..., None], axis=1)
            among_deviations = np.take_along_axis(of_deviations, group.effect_of[:, None], axis=2)
            prior = precision[group.deviations, None] * np.eye(group.deviations.shape[1])
            root, inverse = _roots(among_deviations + prior)
            to_means = of_deviations[..., :n_means]
            response = -root @ (root.mT @ to_means)
            return root, inverse, response, (hessian[:, :n_means, :n_means] + to_means.mT @ response).sum(axis=0)

        mean_precision = np.diag(precision[means])
        stages, given_means = [], []
        by_group = self._each(of_group, self._groups)
        for group, (root, inverse, response, on_means) in zip(self._groups, by_group, strict=True):
            mean_precision += on_means
            stages.append((group.deviations, root, inverse))
            given_means.append((group.deviations[..., None], means, response))

        stages.append((means[None], *_roots(mean_precision[None])))
        stages.append((np.flatnonzero(is_wide)[:, None], *_roots(wide_precision[is_wide, None, None])))
        shape = (size, size)
        return Root(
            within=_scattered([(rows[..., None], rows[:, None], root) for rows, root, _ in stages], shape),
            within_inverse=_scattered([(rows[..., None], rows[:, None], root) for rows, _, root in stages], shape),
            given_means=_scattered(given_means, shape),
            given_narrow=self._given_narrow(wide, wide_members["skill"].to_numpy(), wide_response),
        )

    def _each(self, work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        on_threads = len(self.likelihood.pieces.symbols) > _WORTH_THREADS
        return run_tasks(work, tasks) if on_threads else list(map(work, tasks))

    def _given_narrow(self, wide: Ints, skill: Ints, response: Floats) -> sparse.csr_array:
        """From each wide member's response to the effects of its skill, to a matrix among the coefficients."""
        size = len(self._effect)
        n_effects = response.shape[1]
        n_slots = self.likelihood.sequences.n_skills * n_effects
        to_effects = _scattered(
            [(wide[:, None], skill[:, None] * n_effects + np.arange(n_effects), response)], (size, n_slots)
        )
        means = np.arange(self._n_means)
        parts = []
        for group in self._groups:
            first_slot = group.skills[:, None] * n_effects
            parts += [(first_slot + means, means, 1.0), (first_slot + group.effect_of, group.deviations, 1.0)]
        return sparse.csr_array(to_effects @ _scattered(parts, (n_slots, size)))

    @cached_property
    def members(self) -> pd.DataFrame:
        """Each `skill`'s narrow effects, and the wide coefficients that bear on it, as a `coefficient` and `effect`."""
        size = len(self._effect)
        skill, coefficient = np.divmod(self._member_keys, size)
        return pd.DataFrame({"skill": skill, "coefficient": coefficient, "effect": self._effect[coefficient]})

    @cached_property
    def _n_means(self) -> int:
        return len(self.likelihood.predictor.centred)

    @cached_property
    def _term(self) -> Ints:
        """Each coefficient's position in `varying`, or -1 for a population mean."""
        return np.append(np.full(self._n_means, -1), self.likelihood.predictor.spread_of)

    @cached_property
    def _twin_of(self) -> Ints:
        """For a skill's deviation from a population mean, that mean's position; and -1 for other coefficients."""
        predictor = self.likelihood.predictor
        means = [predictor.centred.index(term) if term.mean else -1 for term in predictor.varying]
        return np.array([*means, -1])[self._term]

    @cached_property
    def _is_twin(self) -> Bools:
        return np.asarray(self._twin_of >= 0)

    @cached_property
    def _effect(self) -> Ints:
        """Each coefficient's effect within its skill, or `_WIDE`."""
        predictor = self.likelihood.predictor
        is_wide = np.array([*(term.wide for term in predictor.varying), False])[self._term]
        effect = np.where(is_wide, _WIDE, self._twin_of)
        effect[: self._n_means] = np.arange(self._n_means)
        levels = np.flatnonzero((self._term >= 0) & ~is_wide & ~self._is_twin)
        skill = predictor.skill_of[levels - self._n_means]
        effect[levels] = self._n_means + np.arange(len(levels)) - np.searchsorted(skill, skill)
        return effect

    @cached_property
    def _member_keys(self) -> Ints:
        """Skill times the number of coefficients, plus coefficient, in order."""
        size = len(self._effect)
        predictor = self.likelihood.predictor
        means = np.arange(self.likelihood.sequences.n_skills)[:, None] * size + np.arange(self._n_means)
        deviations = predictor.skill_of * size + np.arange(self._n_means, size)
        own_levels = deviations[(predictor.skill_of >= 0) & ~self._is_twin[self._n_means :]]
        return np.unique(np.concatenate([means.ravel(), own_levels, self._entries[1]]))

    @cached_property
    def _entries(self) -> tuple[Ints, Ints, Floats]:
        """The likelihood's matrix without the twins: each entry's row, member's key and weight."""
        matrix = self.likelihood.addends.matrix.tocoo()
        is_kept = ~self._is_twin[matrix.col]
        rows = matrix.row[is_kept]
        return (
            rows,
            self.likelihood.addends.skill_of_row[rows] * len(self._effect) + matrix.col[is_kept],
            matrix.data[is_kept],
        )

    @cached_property
    def _to_members(self) -> sparse.csr_array:
        """From a gradient in the addends to one in the members."""
        addend, keys, weights = self._entries
        shape = (len(self._member_keys), self.likelihood.addends.matrix.shape[0])
        return sparse.csr_array((weights, (np.searchsorted(self._member_keys, keys), addend)), shape)

    @cached_property
    def _groups(self) -> list[_Group]:
        narrow_members = self.members[self.members["effect"] != _WIDE]
        member_skill = narrow_members["skill"].to_numpy()
        deviations = self._n_means + np.flatnonzero(self._effect[self._n_means :] != _WIDE)
        deviation_skill = self.likelihood.predictor.skill_of[deviations - self._n_means]
        n_effects = np.bincount(member_skill)
        groups = []
        for count in np.unique(n_effects):
            skills = np.flatnonzero(n_effects == count)
            members = narrow_members.index[n_effects[member_skill] == count].to_numpy().reshape(len(skills), -1)
            of_skills = deviations[n_effects[deviation_skill] == count].reshape(len(skills), -1)
            for first in range(0, len(skills), _SKILLS_IN_A_GROUP):
                some = slice(first, first + _SKILLS_IN_A_GROUP)
                groups.append(_Group(skills[some], members[some], of_skills[some], self._effect[of_skills[some]]))
        return groups


def _scattered(patches: Sequence[tuple[Ints, Ints, Floats | float]], shape: tuple[int, int]) -> sparse.csr_array:
    """A matrix from some rows, columns and values, which broadcast against each other."""
    broadcast = [
        np.broadcast_arrays(rows.astype(np.int32), columns.astype(np.int32), values)
        for rows, columns, values in patches
    ]
    rows, columns, values = (np.concatenate(arrays, axis=None) for arrays in zip(*broadcast, strict=True))
    is_entry = values != 0
    return sparse.csr_array((values[is_entry], (rows[is_entry], columns[is_entry])), shape)


def _roots(precision: Floats) -> tuple[Floats, Floats]:
    """A lower triangular R for which `R @ R.T` is the inverse, and the inverse of R."""
    backwards = np.linalg.cholesky(np.flip(precision, (-2, -1)), upper=True)
    inverse = np.flip(backwards, (-2, -1))
    return np.tril(np.linalg.inv(inverse)), inverse
