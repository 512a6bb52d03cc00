"""The fused log-densities: each a whole likelihood or posterior, as one compiled function of a position and a target.

A *target* packs all the arrays that a density needs, so that a sampler which was compiled once can take any of them.
The posteriors here are those of `to_pymc` and `to_numpyro`, which a test holds equal to them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from knowtrace.models.bkt.packing import Packed, frozen, pack, piece
from knowtrace.models.bkt.pooled.coordinates import Coordinates, place, pull_back
from knowtrace.models.bkt.pooled.density import Priors, pooled_density
from knowtrace.models.bkt.pooled.kernel import Parts, Pieces
from knowtrace.models.bkt.unpooled.density import skill_density
from knowtrace.models.hmm.likelihood import sequence_log_likelihoods, value_and_gradient
from knowtrace.models.hmm.product_graph import Plan
from knowtrace.models.runtime.compilation import Floats, Ints, compiled, inlined, spliced
from knowtrace.models.runtime.sparse_rows import SparseRows

#: The kinds of target.
_RATES, _SKILL, _POOLED, _COORDINATES = range(4)
#: Where each array is packed. Every target begins with its plan, and a sparse matrix takes three places.
_PAIRS, _ROOTS = range(2)
_ROOT, _LIMITS, _SHAPES, _RIVALS, _SLOTS = range(2, 7)
_CENTRE, _SDS, _OWN_SHARE, _SATURATION, _ORDER, _SPREAD_OF = range(2, 8)
_REGRESSION, _PASSED_ON, _RIDGES, _TO_ADDENDS = range(8, 20, 3)
_MEAN_PRIORS, _SPREAD_PRIORS, _STARTS, _SYMBOLS, _CELL_LIMITS, _COVARIATES, _FIRST_SLOPE = range(20, 27)


def rates_target(plan: Plan) -> Packed:
    """The likelihood alone. Its position is the flattened (classes, 5) rates."""
    return pack(_RATES, plan)


def skill_target(plan: Plan, root: Floats, limits: Floats, shapes: Floats, rivals: Ints, slots: Ints) -> Packed:
    """See `skill_density`."""
    return pack(_SKILL, [*plan, root, limits, shapes, rivals, slots])


def pooled_target(coordinates: Coordinates, priors: Priors, to_addends: SparseRows, pieces: Pieces) -> Packed:
    """See `pooled_density`."""
    layout = (pieces.starts, pieces.symbols, *pieces.parts)
    return pack(_POOLED, [pieces.pairs, pieces.roots, *_arrays_of(coordinates), *to_addends, *priors, *layout])


def coordinates_target(coordinates: Coordinates) -> Packed:
    """A pooled model's coordinates alone, for `vector_values`."""
    no_plan = [np.zeros(0, np.int32)] * 2
    return pack(_COORDINATES, [*no_plan, *_arrays_of(coordinates)])


def is_pooled(target: Packed) -> bool:
    return bool(target.ints[0] == _POOLED)


def _arrays_of(coordinates: Coordinates) -> list[Any]:
    *dense, regression, passed_on, ridges = coordinates
    return [*dense, *regression, *passed_on, *ridges]


@inlined
def _plan(ints: Ints) -> tuple[Ints, Ints]:
    return piece(ints, ints, _PAIRS).reshape(-1, 2), piece(ints, ints, _ROOTS).reshape(-1, 2)


@inlined
def _matrix(ints: Ints, floats: Floats, first: int) -> SparseRows:
    return SparseRows(piece(floats, ints, first), piece(ints, ints, first + 1), piece(ints, ints, first + 2))


@inlined
def _coordinates(ints: Ints, floats: Floats) -> Coordinates:
    return Coordinates(
        piece(floats, ints, _CENTRE),
        piece(floats, ints, _SDS),
        piece(floats, ints, _OWN_SHARE),
        piece(floats, ints, _SATURATION),
        piece(ints, ints, _ORDER),
        piece(ints, ints, _SPREAD_OF),
        _matrix(ints, floats, _REGRESSION),
        _matrix(ints, floats, _PASSED_ON),
        _matrix(ints, floats, _RIDGES),
    )


@inlined
def _pieces(ints: Ints, floats: Floats) -> Pieces:
    pairs, roots = _plan(ints)
    first_slope = piece(ints, ints, _FIRST_SLOPE)
    covariates = piece(floats, ints, _COVARIATES)
    limits = piece(floats, ints, _CELL_LIMITS).reshape(-1, 2, 4)
    parts = Parts(limits, covariates.reshape(len(first_slope), len(covariates) // len(first_slope)), first_slope)
    starts = piece(ints, ints, _STARTS).reshape(-1, 4)
    return Pieces(starts, piece(ints, ints, _SYMBOLS).reshape(-1, 3), pairs, roots, parts)


@compiled
def density_of_rates(position: Floats, ints: Ints) -> tuple[float, Floats]:
    pairs, roots = _plan(ints)
    value, gradient = value_and_gradient(position.copy().reshape(-1, 5), pairs, roots)
    return value, gradient.ravel()


@spliced
def density_of_skill(position: Floats, ints: Ints, floats: Floats) -> tuple[float, Floats]:
    size = len(position)
    pairs, roots = _plan(ints)
    root = piece(floats, ints, _ROOT).reshape(-1, size)
    limits = piece(floats, ints, _LIMITS).reshape(size, 2)
    shapes = piece(floats, ints, _SHAPES).reshape(size, 2)
    rivals = piece(ints, ints, _RIVALS).reshape(size, -1)
    slots = piece(ints, ints, _SLOTS).reshape(-1, 5)
    return skill_density(position, root, limits, shapes, rivals, slots, pairs, roots)


@spliced
def density_of_pooled(position: Floats, ints: Ints, floats: Floats) -> tuple[float, Floats]:
    of_means = piece(floats, ints, _MEAN_PRIORS).reshape(2, -1)
    of_log_spreads = piece(floats, ints, _SPREAD_PRIORS).reshape(2, -1)
    priors = Priors(of_means, of_log_spreads)
    to_addends = _matrix(ints, floats, _TO_ADDENDS)
    return pooled_density(position, _coordinates(ints, floats), priors, to_addends, _pieces(ints, floats))


@spliced
def log_density(position: Floats, ints: Ints, floats: Floats) -> tuple[float, Floats]:
    """The value and the gradient of either posterior. A caller that knows which has less to compile."""
    if ints[0] == _SKILL:
        return density_of_skill(position, ints, floats)
    return density_of_pooled(position, ints, floats)


@compiled
def vector_values(position: Floats, ints: Ints, floats: Floats) -> Floats:
    """For a `rates_target`, the log-likelihood of each distinct sequence. Rates outside [0, 1] have none.

    For a `coordinates_target`, the coefficients, the log-spreads, and the logarithm of their Jacobian.
    """
    if ints[0] == _COORDINATES:
        placed = place(position, _coordinates(ints, floats))
        return np.append(placed.values, placed.log_jacobian)
    pairs, roots = _plan(ints)
    for rate in position:
        if not 0 <= rate <= 1:
            return np.full(len(roots), -np.inf)
    return sequence_log_likelihoods(position.reshape(-1, 5), pairs, roots)


@compiled
def weighted_gradient(position: Floats, ints: Ints, floats: Floats, weights: Floats) -> Floats:
    """The gradient of a weighted sum of `vector_values`."""
    if ints[0] == _COORDINATES:
        coordinates = _coordinates(ints, floats)
        return pull_back(weights[:-1].copy(), weights[-1], place(position, coordinates), coordinates)
    pairs, roots = _plan(ints)
    weighted_roots = roots.astype(np.float64)
    for root in range(len(roots)):
        weighted_roots[root, 1] = weights[root]
    return value_and_gradient(position.reshape(-1, 5), pairs, weighted_roots)[1].ravel()  # type: ignore[arg-type]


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
