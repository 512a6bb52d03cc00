"""The BKT family as NumPyro models, with skills apart or pooled."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from knowtrace.inference.coordinates import Coordinates, transform
from knowtrace.models.numpyro_adapter import log_likelihood_of
from knowtrace.models.plan import Plan
from knowtrace.models.problems import Problems, Space, rates_at


def skill_model(problems: Problems) -> Callable[[jax.Array], None]:
    """The model of the skills numbered `which`. Its one latent site, `shares`, is (which, parameters)."""
    counts = [len(own) for own in problems.slots]
    slots = np.array([np.resize(own, (max(counts), 5)) for own in problems.slots])
    log_likelihood = log_likelihood_of(problems.plans, counts)

    def one_skill(shares: jax.Array, k: jax.Array) -> tuple[jax.Array, jax.Array]:
        space = Space(*(jnp.asarray(own)[k] for own in problems.spaces))
        values, room = space.values(shares)
        return space.log_prior(values, room, jnp), rates_at(values, jnp.asarray(slots)[k])

    def bkt(which: jax.Array) -> None:
        with numpyro.plate("skill", len(which)):
            shares = numpyro.sample("shares", dist.Uniform().expand([problems.parent.shape[1]]).to_event(1))
            prior, rates = jax.vmap(one_skill)(shares, which)
            numpyro.factor("prior", prior)
            numpyro.factor("answers", log_likelihood(rates, which))

    return bkt


def pooled_model(at: Coordinates) -> Callable[[jax.Array], None]:
    """A pooled model, called as `skill_model`'s is. Its one latent site, `position`, is (1, coordinates)."""
    log_likelihood = log_likelihood_of([Plan(at.pairs, at.roots)], [len(at.lower)])

    def pooled(which: jax.Array) -> None:
        position = numpyro.sample("position", dist.ImproperUniform(dist.constraints.real, (), (1, len(at.centre))))
        log_prior, rates = transform(
            position[0], at, jnp, lambda array, where, values: jnp.asarray(array).at[where].add(values)
        )
        numpyro.factor("prior", log_prior)
        numpyro.factor("answers", log_likelihood(rates, which[0]))

    return pooled
