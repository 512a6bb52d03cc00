"""The BKT family as a NumPyro model, which NUTS and SVI share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from knowtrace.models.numpyro_adapter import log_likelihood_of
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
