"""The curvature of a pooled model's posterior, for Laplace's approximation.

Skills are independent given the population means, so all the linear algebra goes skill by skill. Within a skill, a
*wide* term has too many levels to follow their correlations with each other, and the other coefficients are *narrow*.
Levels that all skills share are wide too. The ties that they make between skills are left to `ridges.py`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from knowtrace.inference.parallel.threads import run_tasks
from knowtrace.models.bkt.pooled.likelihood import Block, PooledLikelihood
from knowtrace.models.bkt.pooled.linear_predictor import LinearPredictor
from knowtrace.models.runtime.compilation import Floats, Ints

_NUDGE = 1e-5
_PROBES = 2
_NARROW = -1


class Curvature(NamedTuple):
    """Of one skill's log-likelihood: among its narrow coefficients, from each wide one to those, and along each."""

    narrow: Floats
    cross: Floats
    wide: Floats


class _Patch(NamedTuple):
    """A dense part of a sparse matrix."""

    rows: Ints
    columns: Ints
    values: Floats


def measure_curvature(likelihood: PooledLikelihood, centre: Floats, on_threads: bool) -> list[Curvature]:
    """For each skill, by finite differences of its gradient."""
    wide_term = _wide_terms(likelihood.predictor)

    def measure(block: Block) -> Curvature:
        return _of_skill(block, centre[block.columns], wide_term[block.columns])

    return run_tasks(measure, likelihood.skill_blocks) if on_threads else list(map(measure, likelihood.skill_blocks))


def covariance_root(
    likelihood: PooledLikelihood, curvatures: Sequence[Curvature], precision: Floats
) -> tuple[sparse.csr_array, Floats]:
    """A square root of the posterior covariance, and the diagonal of the likelihood's curvature.

    The root draws the population means, then each skill's narrow deviations given those, then its wide ones.
    """
    is_wide = _wide_terms(likelihood.predictor) != _NARROW
    size = len(is_wide)
    n_means = len(likelihood.predictor.centred)
    means = slice(n_means)
    others = slice(n_means, None)
    mean_precision = np.diag(precision[means])
    information = np.zeros(size)
    for block, curvature in zip(likelihood.skill_blocks, curvatures, strict=True):
        information[block.columns[is_wide[block.columns]]] += curvature.wide
    roots, given_means, given_narrow = [], [], []
    for block, curvature in zip(likelihood.skill_blocks, curvatures, strict=True):
        narrow = block.columns[~is_wide[block.columns]]
        wide = block.columns[is_wide[block.columns]]
        # The wide coefficients are integrated out first. Given the others, they are taken to be independent.
        wide_response = -curvature.cross / (information[wide] + precision[wide])[:, None]
        # Away from the mode a mixture's likelihood can curve upwards. There the prior alone sets the scale.
        symmetric = (curvature.narrow + curvature.narrow.T) / 2
        values, vectors = np.linalg.eigh(symmetric + curvature.cross.T @ wide_response)
        hessian = vectors * values.clip(0) @ vectors.T
        information[narrow] += hessian.diagonal()
        root = _inverse_root(hessian[others, others] + np.diag(precision[narrow[others]]))
        narrow_response = -root @ (root.T @ hessian[others, means])
        mean_precision += hessian[means, means] + hessian[means, others] @ narrow_response
        roots.append(_Patch(narrow[others], narrow[others], root))
        given_means.append(_Patch(narrow[others], narrow[means], narrow_response))
        given_narrow.append(_Patch(wide, narrow, wide_response))
    mean_root = _Patch(np.arange(n_means), np.arange(n_means), _inverse_root(mean_precision))
    wide_sds = np.where(is_wide, (information + precision) ** -0.5, 0.0)
    factor = _scattered([mean_root, *roots], size) + sparse.diags_array(wide_sds)
    for responses in (given_means, given_narrow):
        factor += _scattered(responses, size) @ factor
    return sparse.csr_array(factor), information


def _wide_terms(predictor: LinearPredictor) -> Ints:
    """For each coefficient of a wide term, that term's position in `varying`; and `_NARROW` for the others."""
    is_wide = np.array([term.wide for term in predictor.varying])[predictor.spread_of]
    return np.append(np.full(len(predictor.centred), _NARROW), np.where(is_wide, predictor.spread_of, _NARROW))


def _of_skill(block: Block, centre: Floats, wide_term: Ints) -> Curvature:
    """The curvature along wide coefficients is from a few random steps along each wide term (Bekas et al., 2007)."""
    is_wide = wide_term != _NARROW
    narrow = np.flatnonzero(~is_wide)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(wide_term)))
    axes = np.zeros((len(narrow), len(wide_term)))
    axes[np.arange(len(narrow)), narrow] = 1
    probes = (np.where(wide_term == term, signs, 0.0) for term in np.unique(wide_term[is_wide]))
    directions = np.vstack([axes, *probes])
    nudged_gradients = np.array([block.evaluate(centre + _NUDGE * direction)[1] for direction in directions])
    bends = (block.evaluate(centre)[1] - nudged_gradients) / _NUDGE
    along_axes = bends[: len(narrow)]
    diagonal = (bends * directions)[len(narrow) :].sum(axis=0) / _PROBES
    return Curvature(along_axes[:, narrow], along_axes[:, is_wide].T, diagonal[is_wide].clip(0))


def _scattered(patches: Sequence[_Patch], size: int) -> sparse.csr_array:
    values = np.concatenate([patch.values.ravel() for patch in patches])
    rows = np.concatenate([np.repeat(patch.rows, len(patch.columns)) for patch in patches])
    columns = np.concatenate([np.tile(patch.columns, len(patch.rows)) for patch in patches])
    return sparse.csr_array((values, (rows, columns)), (size, size))


def _inverse_root(precision: Floats) -> Floats:
    """A triangular R for which `R @ R.T` is the inverse."""
    return np.linalg.inv(np.linalg.cholesky(precision).T)
