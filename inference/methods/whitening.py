"""From a pooled model's mode to the coordinates in which it is sampled, which `bkt/pooled/density.py` describes."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from knowtrace.inference.methods.laplace import Gaussian
from knowtrace.inference.methods.ridges import find_ridges
from knowtrace.models.bkt.log_density import pooled_target
from knowtrace.models.bkt.packing import Packed
from knowtrace.models.bkt.pooled.density import CENTRE, STRETCH, unwhiten
from knowtrace.models.bkt.pooled.likelihood import PooledLikelihood, distinct_logits
from knowtrace.models.bkt.pooled.program import PooledProgram, Whitening
from knowtrace.models.bkt.program import Matrix
from knowtrace.models.runtime.compilation import Floats, Ints, power_of_two

_SMALLEST = 256


class Coordinates(NamedTuple):
    """`table`, `spread`, `ridges` and `factor` are as `pooled_density` takes them. `Coordinates.of` makes them."""

    table: Floats
    spread: Ints
    ridges: sparse.csr_array
    factor: sparse.csr_array

    @classmethod
    def of(cls, likelihood: PooledLikelihood, mode: Gaussian, rounded: bool = True) -> "Coordinates":
        """If `rounded`, spare standard Normal coordinates let models of similar size share their compiled code."""
        predictor = likelihood.predictor
        n_means = len(predictor.centred)
        n_spreads = len(predictor.varying)
        n_real = predictor.size + n_spreads
        size = power_of_two(max(_SMALLEST, n_real)) if rounded else n_real

        def padded(*parts: Any) -> Floats:
            joined = np.concatenate(parts)
            return np.pad(joined, (0, size - len(joined)))

        # The share of each deviation's precision that comes from its prior, and not from the answers.
        looseness = 1 / (1 + mode.information[n_means:] * np.exp(2 * mode.log_spreads[predictor.spread_of]))
        spread_sds = (2 * np.bincount(predictor.spread_of, (1 - looseness) ** 2) + predictor.doubts**-2) ** -0.5
        other_sds = sparse.diags_array(np.append(spread_sds, np.ones(size - n_real)))
        directions, sds = find_ridges(likelihood, mode)
        directions = np.pad(directions, [(0, size - predictor.size), (0, 0)])
        factor = sparse.csr_array(sparse.block_diag([mode.factor, other_sds]))
        widening = sparse.csr_array(factor @ directions * (sds - 1))
        factor = sparse.csr_array(sparse.hstack([factor, widening]))
        table = np.column_stack(
            [
                padded(mode.centre, mode.log_spreads),
                padded(predictor.prior_means, predictor.log_spread_medians),
                padded(np.log(predictor.prior_sds(np.zeros(n_spreads))), np.log(predictor.doubts)),
                padded(np.zeros(n_means), np.ones_like(looseness)),
                padded(np.zeros(n_means), looseness),
            ]
        )
        spread = padded(np.zeros(n_means), predictor.size + predictor.spread_of).astype(int)
        return cls(table, spread, sparse.csr_array(directions.T), factor)

    def target(self, likelihood: PooledLikelihood) -> Packed:
        """The fused posterior in these coordinates."""
        logit_of, predictor = distinct_logits(likelihood.matrix)
        matrices = [self.ridges, self.factor, predictor]
        return pooled_target(likelihood.plan, self.table, self.spread, logit_of, likelihood.limits, matrices)

    def given_to(self, program: PooledProgram) -> PooledProgram:
        """A program that is sampled in these coordinates, which must not be rounded."""
        n_means = program.mean_priors.shape[1]
        stretch = self.table[n_means : n_means + len(program.spread_of), STRETCH]
        whitening = Whitening(self.table[:, CENTRE], Matrix.of(self.ridges), Matrix.of(self.factor), stretch)
        return replace(program, whitening=whitening)

    def values_at(self, positions: Floats) -> Floats:
        """(..., size) positions to coefficients and log-spreads."""
        ridges, factor = (
            (matrix.data, matrix.indices.astype(int), matrix.indptr.astype(int))
            for matrix in (self.ridges, self.factor)
        )

        def values(position: Floats) -> Floats:
            return unwhiten(position.copy(), self.table, self.spread, ridges, factor)[0]

        return np.apply_along_axis(values, -1, positions)
