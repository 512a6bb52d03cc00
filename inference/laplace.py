"""A pooled model's mode, and the Gaussian around it. This is `map`, and it gives NUTS its coordinates.

The joint mode of a hierarchical model has spreads of zero. So the spreads are taken to the mode of their
marginal posterior, under Laplace's approximation, and the coefficients to their mode given those spreads.
Skills are independent given the population means, so all the linear algebra goes skill by skill.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse, special
from threadpoolctl import threadpool_limits

from knowtrace.inference.workers import progress_bar
from knowtrace.models.compilation import Floats, Ints
from knowtrace.models.likelihood import GUESS, SLIP, plan_answers, value_and_gradient
from knowtrace.models.plan import Plan
from knowtrace.models.pooling import SPREAD_DOUBT, Design, as_rates
from knowtrace.models.skills import Skills

_MOST_ROUNDS, _STEPS_IN_A_ROUND = 60, 25
#: The search ends when no log-spread, and no coefficient in units of its sd, moves further than this.
_SETTLED = 0.02
_NUDGE = 1e-5


class Block(NamedTuple):
    """One skill: the coefficients that bear on it, the dense matrix from those to its logits, and its plan."""

    columns: Ints
    matrix: Floats
    plan: Plan


@dataclass(frozen=True, eq=False)
class Pooled:
    """A design with its answers. `class_index` has each of the attempts in `skills`."""

    design: Design
    skills: Skills
    class_index: Ints

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return self.design.matrix(self.design.classes)

    @cached_property
    def plan(self) -> Plan:
        return plan_answers(self.skills.correct, self.class_index, self.skills.bounds, len(self.design.classes))[0]

    @cached_property
    def blocks(self) -> list[Block]:
        skills, design, numbers = self.skills, self.design, np.arange(len(self.skills) + 1)
        classes, sequences = np.searchsorted(design.classes["skill"], numbers), skills.first_sequence
        shared = len(design.centred)
        own = shared + np.searchsorted(design.deviations.get_level_values("skill"), numbers)
        local, blocks = (self.class_index - classes[skills.skill]).astype(np.int32), []
        for k in range(len(skills)):
            columns, bounds = np.r_[:shared, own[k] : own[k + 1]], skills.bounds[sequences[k] : sequences[k + 1] + 1]
            plan, _ = plan_answers(skills.correct, local, bounds, classes[k + 1] - classes[k])
            blocks.append(Block(columns, self.matrix[5 * classes[k] : 5 * classes[k + 1]][:, columns].toarray(), plan))
        return blocks

    def log_likelihood(self, logits: Floats, plan: Plan) -> tuple[float, Floats]:
        """The value, and its gradient in the flattened logits."""
        shares = special.expit(logits.reshape(-1, 5).clip(-30, 30))
        value, slope = value_and_gradient(as_rates(shares, self.design.open), *plan)
        slope[:, SLIP] -= slope[:, GUESS] * shares[:, GUESS]
        slope[:, GUESS] *= 1 - shares[:, SLIP]
        return value, (slope * shares * (1 - shares)).ravel()


class Gaussian(NamedTuple):
    """Coefficients are about `centre + factor @ z` for standard normal z.

    Attributes:
        information: The likelihood's curvature along each coefficient.
    """

    centre: Floats
    factor: sparse.csr_array
    information: Floats
    log_spreads: Floats
    converged: bool


def find_mode(pooled: Pooled, label: str | None) -> Gaussian:
    design = pooled.design
    group, shared = design.spread_of, len(design.centred)
    centre, log_spreads = design.prior_means, design.log_spread_medians
    factor = sparse.diags_array(0.2 * design.prior_sds(log_spreads)).tocsr()
    # On blocks this small, BLAS's threads cost more than they gain.
    with threadpool_limits(1, "blas"), progress_bar(label, None, " rounds") as bar:
        for _ in range(_MOST_ROUNDS):
            precision = design.prior_sds(log_spreads) ** -2
            stride = _climb(pooled, centre, factor, precision)
            centre = centre + factor @ stride
            factor, information = _curvature(pooled, centre, precision)
            # A damped Newton step on the log marginal posterior of each log-spread (MacKay, 1992).
            informed = np.bincount(group, (1 - factor.power(2).sum(axis=1) * precision)[shared:])
            scatter = np.bincount(group, (centre**2 * precision)[shared:])
            slope = scatter - informed - (log_spreads - design.log_spread_medians) / SPREAD_DOUBT**2
            step = slope / (2 * np.maximum(scatter, informed) + SPREAD_DOUBT**-2)
            bar.update()
            if converged := bool(max(np.abs(step).max(), np.abs(stride).max() / 10) < _SETTLED):
                break
            log_spreads = log_spreads + step
    return Gaussian(centre, factor, information, log_spreads, converged)


def _climb(pooled: Pooled, centre: Floats, factor: sparse.csr_array, precision: Floats) -> Floats:
    """The way uphill, in the coordinates of the last Gaussian."""

    def cost(z: Floats) -> tuple[float, Floats]:
        coefficients = centre + factor @ z
        value, slope = pooled.log_likelihood(pooled.matrix @ coefficients, pooled.plan)
        gap = coefficients - pooled.design.prior_means
        return gap**2 @ precision / 2 - value, (precision * gap - slope @ pooled.matrix) @ factor

    options: Any = {"maxiter": _STEPS_IN_A_ROUND, "gtol": 0.005}
    return np.asarray(optimize.minimize(cost, np.zeros_like(centre), jac=True, method="L-BFGS-B", options=options).x)


def _curvature(pooled: Pooled, centre: Floats, precision: Floats) -> tuple[sparse.csr_array, Floats]:
    """A square root of the posterior covariance, and the diagonal of the likelihood's curvature."""
    shared = len(pooled.design.centred)
    marginal, information, roots, pulls = np.diag(precision[:shared]), np.zeros_like(centre), [], []
    for columns, matrix, plan in pooled.blocks:
        logits = matrix @ centre[columns]
        slopes = np.array([pooled.log_likelihood(logits + _NUDGE * way, plan)[1] for way in (0, *matrix.T)]) @ matrix
        raw = (slopes[0] - slopes[1:]) / _NUDGE
        # Away from the mode a mixture's likelihood can curve upwards. There the prior alone sets the scale.
        values, vectors = linalg.eigh((raw + raw.T) / 2)
        hessian = vectors * values.clip(0) @ vectors.T
        information[columns] += hessian.diagonal()
        root = _inverse_root(hessian[shared:, shared:] + np.diag(precision[columns[shared:]]))
        pull = -root @ (root.T @ hessian[shared:, :shared])
        marginal += hessian[:shared, :shared] + hessian[:shared, shared:] @ pull
        roots.append(root)
        pulls.append(pull)
    top = _inverse_root(marginal)
    blocks: Any = [[top, None], [np.vstack(pulls) @ top, sparse.block_diag([sparse.coo_array(own) for own in roots])]]
    factor = sparse.csr_array(sparse.block_array(blocks))
    factor.eliminate_zeros()
    return factor, information


def _inverse_root(precision: Floats) -> Floats:
    """A triangular R for which `R @ R.T` is the inverse."""
    return np.asarray(linalg.solve_triangular(linalg.cholesky(precision), np.eye(len(precision))))
