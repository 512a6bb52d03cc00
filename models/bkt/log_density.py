"""The fused log-densities: each a whole likelihood or posterior, as one compiled function of a position and a target.

A *target* packs all the arrays that a density needs, so that a sampler which was compiled once can take any of them.
The posteriors here are those of `to_pymc` and `to_numpyro`, which a test holds equal to them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from knowtrace.models.bkt.packing import Packed, frozen, pack, piece
from knowtrace.models.bkt.pooled.density import pooled_density
from knowtrace.models.bkt.unpooled.density import skill_density
from knowtrace.models.hmm.likelihood import sequence_log_likelihoods, value_and_gradient
from knowtrace.models.hmm.product_graph import Plan
from knowtrace.models.runtime.compilation import Floats, Ints, compiled, inlined

#: The kinds of target.
_RATES, _SKILL, _POOLED = range(3)
#: Where each array is packed. Every target begins with its plan, and a sparse matrix takes three places.
_PAIRS, _ROOTS = range(2)
_LIMITS, _SHAPES, _RIVALS, _SLOTS = range(2, 6)
_TABLE, _SPREAD, _LOGIT_OF, _CLASS_LIMITS, _RIDGES = range(2, 7)
_FACTOR = _RIDGES + 3
_PREDICTOR = _FACTOR + 3


def rates_target(plan: Plan) -> Packed:
    """The likelihood alone. Its position is the flattened (classes, 5) rates."""
    return pack(_RATES, plan)


def skill_target(plan: Plan, limits: Floats, shapes: Floats, rivals: Ints, slots: Ints) -> Packed:
    """See `skill_density`."""
    return pack(_SKILL, [*plan, limits, shapes, rivals, slots])


def pooled_target(
    plan: Plan, table: Floats, spread: Ints, logit_of: Ints, limits: Floats, matrices: Sequence[Any]
) -> Packed:
    """See `pooled_density`. `matrices` are its ridges, factor and predictor, in SciPy's CSR form."""
    triples = [part for matrix in matrices for part in (matrix.data, matrix.indices, matrix.indptr)]
    return pack(_POOLED, [*plan, table, spread, logit_of, limits, *triples])


@inlined
def _plan(ints: Ints) -> tuple[Ints, Ints]:
    return piece(ints, ints, _PAIRS).reshape(-1, 2), piece(ints, ints, _ROOTS).reshape(-1, 2)


@inlined
def _matrix(ints: Ints, floats: Floats, place: int) -> tuple[Floats, Ints, Ints]:
    return piece(floats, ints, place), piece(ints, ints, place + 1), piece(ints, ints, place + 2)


@compiled
def log_density(position: Floats, ints: Ints, floats: Floats) -> tuple[float, Floats]:
    """The value and the gradient."""
    kind = ints[0]
    size = len(position)
    pairs, roots = _plan(ints)
    if kind == _RATES:
        value, gradient = value_and_gradient(position.copy().reshape(-1, 5), pairs, roots)
        return value, gradient.ravel()
    if kind == _SKILL:
        limits = piece(floats, ints, _LIMITS).reshape(size, 2)
        shapes = piece(floats, ints, _SHAPES).reshape(size, 2)
        rivals = piece(ints, ints, _RIVALS).reshape(size, -1)
        slots = piece(ints, ints, _SLOTS).reshape(-1, 5)
        return skill_density(position, limits, shapes, rivals, slots, pairs, roots)
    table = piece(floats, ints, _TABLE).reshape(size, -1)
    spread = piece(ints, ints, _SPREAD)
    logit_of = piece(ints, ints, _LOGIT_OF).reshape(-1, 5)
    class_limits = piece(floats, ints, _CLASS_LIMITS).reshape(-1, 5, 2)
    ridges = _matrix(ints, floats, _RIDGES)
    factor = _matrix(ints, floats, _FACTOR)
    predictor = _matrix(ints, floats, _PREDICTOR)
    return pooled_density(position, table, spread, ridges, factor, predictor, logit_of, class_limits, pairs, roots)


@compiled
def root_values(rates: Floats, ints: Ints, floats: Floats) -> Floats:
    """For a `rates_target`, the log-likelihood of each distinct sequence. Rates outside [0, 1] have none."""
    pairs, roots = _plan(ints)
    for rate in rates:
        if not 0 <= rate <= 1:
            return np.full(len(roots), -np.inf)
    return sequence_log_likelihoods(rates.reshape(-1, 5), pairs, roots)


@compiled
def weighted_gradient(rates: Floats, ints: Ints, floats: Floats, weights: Floats) -> Floats:
    """The gradient of a weighted sum of `root_values`."""
    pairs, roots = _plan(ints)
    weighted_roots = roots.astype(np.float64)
    for root in range(len(roots)):
        weighted_roots[root, 1] = weights[root]
    return value_and_gradient(rates.reshape(-1, 5), pairs, weighted_roots)[1].ravel()  # type: ignore[arg-type]


class Targets(NamedTuple):
    """Targets end to end, with each one's start in `ints` and in `floats`. `Targets.of` makes them."""

    ints: Ints
    floats: Floats
    starts: Ints

    @classmethod
    def of(cls, targets: Sequence[Packed]) -> "Targets":
        sizes = [(len(target.ints), len(target.floats)) for target in targets]
        joined = frozen(*map(np.concatenate, zip(*targets, strict=True)))
        return cls(*joined, np.cumsum([(0, 0), *sizes], axis=0))

    def evaluate(self, positions: Floats, which: Ints) -> Floats:
        """For each row of `positions`, the log-density of target `which`, followed by its gradient."""
        return _evaluate(positions, which, *self)


@compiled
def _evaluate(positions: Floats, which: Ints, ints: Ints, floats: Floats, starts: Ints) -> Floats:
    results = np.empty((len(positions), 1 + positions.shape[1]))
    for lane in range(len(positions)):
        first_int, first_float = starts[which[lane]]
        end_int, end_float = starts[which[lane] + 1]
        value, gradient = log_density(positions[lane], ints[first_int:end_int], floats[first_float:end_float])
        results[lane, 0] = value
        for coordinate in range(len(gradient)):
            results[lane, 1 + coordinate] = gradient[coordinate]
    return results
