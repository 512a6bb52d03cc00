"""An approximation to one skill's posterior that can be drawn from: a mixture of Student's t, fitted to its own draws.

It lives on the probits of the parameters' shares, where a flat prior is a standard Normal and posteriors are much less
skewed than in logits. It starts at the best mode and its rivals. In each round it draws, weighs the draws by
importance, and takes a step of EM on them (Cappé et al., 2008). Arrays of points are (parameters, draws).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri, softmax

from knowtrace.inference.methods.mode_search import Modes
from knowtrace.inference.parallel.checkpoints import Arrays
from knowtrace.inference.parallel.tasks import joined, run_parts
from knowtrace.inference.parallel.threads import batches, check_stop
from knowtrace.models.bkt.unpooled.batches import SkillBatch
from knowtrace.models.runtime.compilation import Floats

#: With more parameters than this, nearly all the weight would fall on a few draws.
MOST_PARAMETERS = 16
N_COMPONENTS = 3
#: A rival mode gets a component if it is within so much of the best, in log-probability.
WORTH_A_COMPONENT = 10.0
_DEGREES_OF_FREEDOM = 12
#: This share of the draws comes from one more component, so many times as wide, which finds what the others miss.
_WIDE_SHARE = 0.12
_WIDENING = 1.8
_ROUNDS = 3
_DRAWS_IN_A_ROUND = 512
#: A component keeps as much of its old self as so many draws would tell.
_INERTIA = 4.0
_NUDGE = 1e-4
#: A part has about so many nodes of its skills' plans, where a skill's other work counts as `_OVERHEAD`.
_PART = 4000
_OVERHEAD = 300


class Mixture(NamedTuple):
    """Each array has a row for each component. A scale is nearly a covariance."""

    weights: Floats
    centres: Floats
    scales: Floats

    def with_wide_component(self) -> "Mixture":
        centre = self.weights @ self.centres
        gaps = self.centres - centre
        scale = np.tensordot(self.weights, self.scales + gaps[:, :, None] * gaps[:, None], 1)
        return Mixture(
            np.append(self.weights * (1 - _WIDE_SHARE), _WIDE_SHARE),
            np.vstack([self.centres, centre]),
            np.vstack([self.scales, [_WIDENING**2 * scale]]),
        )

    def draw(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """Each component gives its due share of the draws."""
        noise = rng.standard_normal((self.centres.shape[1], n_draws))
        noise /= np.sqrt(rng.chisquare(_DEGREES_OF_FREEDOM, n_draws) / _DEGREES_OF_FREEDOM)
        by_component = np.split(noise, np.rint(self.weights.cumsum()[:-1] * n_draws).astype(int), axis=1)
        roots = np.linalg.cholesky(self.scales)
        return np.hstack(
            [
                centre[:, None] + root @ part
                for centre, root, part in zip(self.centres, roots, by_component, strict=True)
            ]
        )

    def densities(self, points: Floats) -> Floats:
        """(components, draws): each one's weighted density, up to a common factor."""
        inverse_roots = np.linalg.inv(np.linalg.cholesky(self.scales))
        standardised = inverse_roots @ (points - self.centres[..., None])
        distances = np.einsum("kpn,kpn->kn", standardised, standardised)
        heights = self.weights * np.linalg.diagonal(inverse_roots).prod(axis=1)
        power = -(_DEGREES_OF_FREEDOM + len(points)) / 2
        return np.asarray(heights[:, None] * (1 + distances / _DEGREES_OF_FREEDOM) ** power)

    def updated(self, sample: "Weighted") -> "Mixture":
        """One step of EM. No draw counts for more than the square root of their number (Ionides, 2008)."""
        weights = softmax(sample.log_weights).clip(max=len(sample.log_weights) ** -0.5)
        # So scaled, the weights add up to the effective number of draws.
        weights *= weights.sum() / (weights**2).sum()
        densities = sample.densities[: len(self.weights)]
        members = weights * densities / densities.sum(axis=0)
        counts = members.sum(axis=1) + _INERTIA
        centres = (members @ sample.points.T + _INERTIA * self.centres) / counts[:, None]
        gaps = sample.points - centres[..., None]
        scatter = (gaps * members[:, None]) @ gaps.mT + _INERTIA * self.scales
        return Mixture(counts / counts.sum(), centres, scatter / counts[:, None, None])


class Weighted(NamedTuple):
    """Draws from a mixture and its wide component, their `Mixture.densities`, and their importance weights."""

    points: Floats
    densities: Floats
    log_weights: Floats


def weighted_draws(skill: SkillBatch, mixture: Mixture, n_draws: int, rng: np.random.Generator) -> Weighted:
    """`skill` is a batch of one."""
    check_stop()
    proposal = mixture.with_wide_component()
    points = proposal.draw(n_draws, rng)
    densities = proposal.densities(points)
    return Weighted(points, densities, skill.probit_heights(0, points) - np.log(densities.sum(axis=0)))


def adapted(skill: SkillBatch, modes: Floats, rng: np.random.Generator) -> Mixture:
    """From (components, parameters) values at modes, to the fitted mixture."""
    centres = ndtri(skill.shares(modes[None])[0])
    scales = _inverse_curvatures(skill, centres)
    # Components that start at one mode must differ a little, or they would stay alike.
    centres += 0.5 * (np.linalg.cholesky(scales) @ rng.standard_normal((*centres.shape, 1)))[..., 0]
    mixture = Mixture(np.full(len(centres), 1 / len(centres)), centres, scales)
    for _ in range(_ROUNDS):
        sample = weighted_draws(skill, mixture, _DRAWS_IN_A_ROUND, rng)
        mixture = mixture.updated(sample)
    return mixture


def parts_of(batch: SkillBatch, modes: Modes, seed: int) -> list[tuple[SkillBatch, Floats, int]]:
    """Runs of skills, each with the modes at which its mixtures start, and the seed."""
    rivals = modes.rivals(N_COMPONENTS, WORTH_A_COMPONENT)
    costs = [len(plan.pairs) + len(plan.roots) + _OVERHEAD for plan in batch.plans]
    return [(batch[skills], rivals[skills], seed) for skills in batches(costs, _PART)]


def logit_roots(batch: SkillBatch, modes: Modes, seed: int, label: str | None) -> Floats:
    """(skills, parameters, parameters): a square root of each posterior's covariance in logits, for NUTS."""
    parts = parts_of(batch, modes, seed)
    return joined(run_parts(_logit_roots, parts, label, "skill", [len(part[0]) for part in parts]))["roots"]


def _logit_roots(batch: SkillBatch, modes: Floats, seed: int) -> Arrays:
    covariances = []
    for k, number in enumerate(batch.skills):
        rng = np.random.default_rng([seed, number])
        mixture = adapted(batch[k : k + 1], modes[k], rng)
        probits = mixture.draw(_DRAWS_IN_A_ROUND, rng)
        covariances.append(np.cov(log_ndtr(probits) - log_ndtr(-probits)))
    return {"roots": np.linalg.cholesky(covariances)}


def _inverse_curvatures(skill: SkillBatch, centres: Floats) -> Floats:
    """At each centre, by finite differences. No direction is taken to be wider than a flat prior is."""
    n_parameters = centres.shape[1]
    steps = _NUDGE * np.eye(n_parameters)
    corners = np.array(
        [[first + second, first - second, second - first, -first - second] for first in steps for second in steps]
    )
    points = (centres[:, None, None] + corners).reshape(-1, n_parameters)
    heights = skill.probit_heights(0, points.T).reshape(len(centres), n_parameters, n_parameters, 4)
    values, vectors = np.linalg.eigh(heights @ [-1, 1, 1, -1] / (2 * _NUDGE) ** 2)
    return np.asarray(vectors / values.clip(1)[:, None] @ vectors.mT)
