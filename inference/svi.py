"""Variational inference in NumPyro: a full-rank Gaussian for each skill, checked by importance sampling."""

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

from knowtrace.inference.estimate import Estimate
from knowtrace.inference.modes import sampler_modes
from knowtrace.inference.numpyro_model import skill_model
from knowtrace.inference.settings import Svi
from knowtrace.inference.workers import progress_bar
from knowtrace.models.skills import Skills

#: Above this Pareto k, importance ratios say that the approximation misses part of the posterior.
MAX_PARETO_K = 0.7
#: An approximation that is too wide passes that test, but few of its draws carry any weight.
MIN_EFFICIENCY = 0.1
_PARTICLES = 4
_DRAWS_AT_ONCE = 100


def approximate_posterior(skills: Skills, settings: Svi, seed: int, label: str | None) -> Estimate:
    model, bkt, which = skills.model, skill_model(skills), np.arange(len(skills))
    modes = sampler_modes(skills, seed, label)
    centre = logit(modes.best / model.room(modes.best))
    # A rough posterior sd. Measuring in its units lets one learning rate suit skills of every size.
    unit = np.minimum(1.0, 6 / np.sqrt(np.maximum(skills.evidence, 1)))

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

    optimiser = optax.adam(optax.cosine_decay_schedule(0.05, settings.steps, alpha=0.01))
    with jax.enable_x64(), progress_bar(label, settings.steps, "step") as bar:
        svi = SVI(bkt, guide, optimiser, Trace_ELBO(_PARTICLES), which=which)
        fit_key, draw_key = jax.random.split(jax.random.key(seed))
        state, update = jax.jit(svi.init)(fit_key), jax.jit(svi.stable_update)
        for _ in range(settings.steps):
            state, _ = jax.block_until_ready(update(state))
            bar.update()
        batches = -(-settings.draws // _DRAWS_AT_ONCE)
        draw_batch, params = jax.jit(jax.vmap(draw, in_axes=(None, 0))), jax.jit(svi.get_params)(state)
        drawn = [draw_batch(params, keys) for keys in jax.random.split(draw_key, (batches, _DRAWS_AT_ONCE))]
        shares, ratios = (np.concatenate(part)[: settings.draws] for part in zip(*drawn, strict=True))

    log_weights, pareto_k = array_stats.psislw(-ratios.T)
    efficiency = 1 / (softmax(log_weights, axis=1) ** 2).sum(axis=1) / settings.draws
    sound = (pareto_k <= MAX_PARETO_K) & (efficiency >= MIN_EFFICIENCY)
    values = (shares * model.room(shares)).swapaxes(0, 1)[:, None]
    return Estimate(values, modes.binds, {"approximation": ~sound}, {"pareto_k": pareto_k, "efficiency": efficiency})
