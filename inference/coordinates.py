"""The coordinates in which NUTS explores a pooled model, and the model's prior in them, for either back end.

A position is a vector: first the coefficients, whitened by the Gaussian at the mode, then the log-spreads.
A deviation that the data hardly inform is stretched along with its spread, and one that they pin down is not
(partial non-centring: Gorinova et al., 2020). None of this changes the posterior, only the ease of sampling it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from knowtrace.inference.laplace import Gaussian, Pooled
from knowtrace.models.compilation import Floats, power_of_two
from knowtrace.models.pooling import as_rates

_SMALLEST = 256


class Coordinates(NamedTuple):
    """Arrays of NumPy, JAX or PyTensor. A sparse matrix is its entries' rows, columns and values.

    The first six have one entry per coordinate, and `spread` is the position of its log-spread.
    Spare coordinates are standard normal. They round the size up, so that similar models share compiled code.
    """

    centre: Any
    prior_mean: Any
    log_prior_sd: Any
    varies: Any
    stretch: Any
    spread: Any
    factor_rows: Any
    factor_columns: Any
    factor_values: Any
    design_rows: Any
    design_columns: Any
    design_values: Any
    zero_logits: Any
    lower: Any
    upper: Any
    pairs: Any
    roots: Any


def coordinates_of(pooled: Pooled, mode: Gaussian) -> Coordinates:
    design = pooled.design
    shared, n_spreads = len(design.centred), len(design.varying)
    size = power_of_two(max(_SMALLEST, design.size + n_spreads))

    def padded(*parts: Any) -> Floats:
        return np.pad(joined := np.concatenate(parts), (0, size - len(joined)))

    loose = 1 / (1 + mode.information[shared:] * np.exp(2 * mode.log_spreads[design.spread_of]))
    spread_sds = (2 * np.bincount(design.spread_of, (1 - loose) ** 2) + design.doubts**-2) ** -0.5
    spare = sparse.diags_array(np.append(spread_sds, np.ones(size - design.size - n_spreads)))
    factor, matrix = sparse.block_diag([mode.factor, spare], format="coo"), pooled.matrix.tocoo()
    lower, upper = np.moveaxis(pooled.limits, -1, 0).copy()
    return Coordinates(
        padded(mode.centre, mode.log_spreads),
        padded(design.prior_means, design.log_spread_medians),
        padded(np.log(design.prior_sds(np.zeros(n_spreads))), np.log(design.doubts)),
        padded(np.zeros(shared), np.ones_like(loose)),
        padded(np.zeros(shared), loose),
        padded(np.zeros(shared), design.size + design.spread_of).astype(np.int32),
        *_entries(factor),
        *_entries(matrix),
        np.zeros(matrix.shape[0]),
        lower,
        upper,
        *pooled.plan,
    )


def _entries(matrix: Any) -> tuple[Any, Any, Any]:
    return matrix.row.astype(np.int32), matrix.col.astype(np.int32), matrix.data


def transform(z: Any, at: Coordinates, xp: Any, add_at: Callable[[Any, Any, Any], Any]) -> tuple[Any, Any]:
    """A position's log-prior, with the Jacobian, and the classes' rates.

    `xp` is the array library, and `add_at(array, positions, values)` its way to add at repeated positions.
    """
    values, log_prior = _unwhitened(z, at, xp, add_at)
    logits = add_at(at.zero_logits, at.design_rows, at.design_values * values[at.design_columns])
    return log_prior, as_rates(1 / (1 + xp.exp(-logits.reshape((-1, 5)))), at.lower, at.upper)


def values_at(positions: Floats, at: Coordinates) -> Floats:
    """(..., size) positions to coefficients and log-spreads."""

    def add_at(array: Floats, where: Any, values: Floats) -> Floats:
        return np.asarray(array + np.bincount(where, values, len(array)))

    return np.apply_along_axis(lambda z: _unwhitened(z, at, np, add_at)[0], -1, positions)


def _unwhitened(z: Any, at: Coordinates, xp: Any, add_at: Callable[[Any, Any, Any], Any]) -> tuple[Any, Any]:
    moved = add_at(at.centre, at.factor_rows, at.factor_values * z[at.factor_columns])
    log_spread = moved[at.spread]
    log_stretch = at.stretch * (log_spread - at.centre[at.spread])
    values, log_sd = moved * xp.exp(log_stretch), at.log_prior_sd + at.varies * log_spread
    return values, (log_stretch - log_sd - ((values - at.prior_mean) * xp.exp(-log_sd)) ** 2 / 2).sum()
