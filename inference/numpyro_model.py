"""The BKT family as NumPyro models, with skills apart or pooled."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from knowtrace.inference.coordinates import Coordinates, transform
from knowtrace.models.numpyro_adapter import log_likelihood_of
from knowtrace.models.plan import Plan
from knowtrace.models.skills import Skills


def skill_model(skills: Skills) -> Callable[[jax.Array], None]:
    """The model of the skills numbered `which`. Its one latent site, `shares`, is (which, parameters)."""
    model = skills.model
    log_likelihood = log_likelihood_of([plan for plan, _ in skills.plans])

    def bkt(which: jax.Array) -> None:
        with numpyro.plate("skill", len(which)):
            shares = numpyro.sample("shares", dist.Uniform().expand([len(model.parameters)]).to_event(1))
            room = model.room(shares)
            values = shares * room
            prior = dist.Beta(*model.prior_shapes.T, validate_args=False).log_prob(values)
            numpyro.factor("prior", (prior + jnp.log(room)).sum(axis=-1))
            numpyro.factor("answers", log_likelihood(model.rates(values), which))

    return bkt


def pooled_model(at: Coordinates) -> Callable[[jax.Array], None]:
    """A pooled model, called as `skill_model`'s is. Its one latent site, `position`, is (1, coordinates)."""
    log_likelihood = log_likelihood_of([Plan(at.pairs, at.roots)])

    def pooled(which: jax.Array) -> None:
        position = numpyro.sample("position", dist.ImproperUniform(dist.constraints.real, (), (1, len(at.centre))))
        _, log_prior, rates = transform(
            position[0], at, jnp, lambda array, where, values: jnp.asarray(array).at[where].add(values)
        )
        numpyro.factor("prior", log_prior)
        numpyro.factor("answers", log_likelihood(rates, which[0]))

    return pooled
