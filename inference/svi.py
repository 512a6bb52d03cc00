"""Variational inference in NumPyro: a full-rank Gaussian for each skill, or one for a whole pooled model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from arviz_stats.base import array_stats
from numpyro.infer import SVI, Trace_ELBO
from scipy.special import logit, softmax

from knowtrace.inference.coordinates import Coordinates
from knowtrace.inference.estimate import Estimate
from knowtrace.inference.modes import sampler_modes
from knowtrace.inference.numpyro_model import pooled_model, skill_model
from knowtrace.inference.settings import Svi
from knowtrace.inference.workers import progress_bar
from knowtrace.models.compilation import Floats, Ints
from knowtrace.models.problems import Problems

#: Above this Pareto k, importance ratios say that the approximation misses part of the posterior.
MAX_PARETO_K = 0.7
#: An approximation that is too wide passes that test, but few of its draws carry any weight.
MIN_EFFICIENCY = 0.1
_PARTICLES = 4
_DRAWS_AT_ONCE = 100


def approximate_posterior(problems: Problems, settings: Svi, seed: int, label: str | None) -> Estimate:
    """Each skill's approximation is checked by importance sampling."""
    bkt, which, modes = skill_model(problems), np.arange(len(problems)), sampler_modes(problems, seed, label)
    centre = logit(problems.shares(modes.best))
    # A rough posterior sd. Measuring in its units lets one learning rate suit skills of every size.
    unit = np.minimum(1.0, 6 / np.sqrt(np.maximum(problems.evidence * ~problems.fixed, 1)))

    def guide(which: jax.Array) -> None:
        shift = numpyro.param("shift", np.zeros_like(centre))
        start = jnp.tile(0.5 * jnp.eye(centre.shape[1]), (len(centre), 1, 1))
        factor = numpyro.param("factor", start, constraint=dist.constraints.lower_cholesky)
        normal = dist.MultivariateNormal(centre + unit * shift, scale_tril=unit[..., None] * factor)
        with numpyro.plate("skill", len(which)):
            numpyro.sample("shares", dist.TransformedDistribution(normal, dist.transforms.SigmoidTransform()))

    def draw(params: Any, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Shares from the guide, and each skill's log importance ratio."""
        handlers = numpyro.handlers
        proposal = handlers.trace(handlers.seed(handlers.substitute(guide, params), key)).get_trace(which)
        target = handlers.trace(handlers.replay(bkt, proposal)).get_trace(which)
        sites = [proposal["shares"], target["prior"], target["answers"]]
        proposed, prior, answers = (site["fn"].log_prob(site["value"]) for site in sites)
        return proposal["shares"]["value"], prior + answers - proposed

    with jax.enable_x64():
        fit_key, draw_key = jax.random.split(jax.random.key(seed))
        params = _optimise(bkt, guide, which, _PARTICLES, 0.05, settings.steps, fit_key, label)
        batches, draw_batch = -(-settings.draws // _DRAWS_AT_ONCE), jax.jit(jax.vmap(draw, in_axes=(None, 0)))
        drawn = [draw_batch(params, keys) for keys in jax.random.split(draw_key, (batches, _DRAWS_AT_ONCE))]
        shares, ratios = (np.concatenate(part)[: settings.draws] for part in zip(*drawn, strict=True))

    log_weights, pareto_k = array_stats.psislw(-ratios.T)
    efficiency = 1 / (softmax(log_weights, axis=1) ** 2).sum(axis=1) / settings.draws
    sound = (pareto_k <= MAX_PARETO_K) & (efficiency >= MIN_EFFICIENCY)
    values = np.array([problems.space(k).values(shares[None, :, k])[0] for k in range(len(problems))])
    return Estimate(values, modes.binds, {"approximation": ~sound}, {"pareto_k": pareto_k, "efficiency": efficiency})


def approximate_pooled(at: Coordinates, settings: Svi, seed: int, label: str | None) -> Floats:
    """(draws, coordinates). The coordinates are independent, and so keep the correlations found at the mode."""

    def guide(which: jax.Array) -> None:
        centre, log_sd = (numpyro.param(name, jnp.zeros((1, len(at.centre)))) for name in ("centre", "log_sd"))
        numpyro.sample("position", dist.Normal(centre, jnp.exp(log_sd)).to_event())

    with jax.enable_x64():
        params = _optimise(
            pooled_model(at), guide, np.zeros(1, int), 1, 0.03, settings.steps, jax.random.key(seed), label
        )
    noise = np.random.default_rng(seed).normal(size=(settings.draws, len(at.centre)))
    centre, log_sd = (np.asarray(params[name]) for name in ("centre", "log_sd"))
    return np.asarray(centre + np.exp(log_sd) * noise)


def _optimise(
    model: Any, guide: Any, which: Ints, particles: int, rate: float, steps: int, key: jax.Array, label: str | None
) -> Any:
    optimiser = optax.adam(optax.cosine_decay_schedule(rate, steps, alpha=0.01))
    svi = SVI(model, guide, optimiser, Trace_ELBO(particles), which=which)
    with progress_bar(label, steps, "step") as bar:
        state, update = jax.jit(svi.init)(key), jax.jit(svi.stable_update)
        for _ in range(steps):
            state, _ = jax.block_until_ready(update(state))
            bar.update()
    return jax.jit(svi.get_params)(state)
