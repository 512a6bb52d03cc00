"""The kernel in NumPyro: a JAX callback with its own derivative, and the `BKTAnswers` distribution."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from knowtrace.models.compilation import Floats, Ints, compiled
from knowtrace.models.likelihood import value_and_gradient
from knowtrace.models.plan import Plan, frozen_plan
from knowtrace.models.practice import replay
from knowtrace.models.sequences import Sequences


def log_likelihood_of(plans: Sequence[Plan], classes: Sequence[int]) -> Callable[[jax.Array, ArrayLike], jax.Array]:
    """A differentiable `f(rates, which)`: the log-likelihood of `plans[which]` at rates of shape (classes, 5).

    Each plan reads only its own number of `classes`.
    A callback costs more than most skills do, so leading axes and `jax.vmap` share a single one.
    """
    pairs, roots = frozen_plan(*(np.concatenate(part) for part in zip(*plans, strict=True)))
    offsets = np.cumsum(
        [(0, 0, 0), *((len(own.pairs), len(own.roots), n) for own, n in zip(plans, classes, strict=True))], axis=0
    )

    def evaluate(rates: jax.Array, which: ArrayLike) -> tuple[jax.Array, jax.Array]:
        dtype, core = rates.dtype, rates.shape[-2:]

        def on_host(bits: Any, which: Any) -> Any:
            lanes = np.asarray(bits).view(dtype).reshape(-1, *core).astype(np.float64)
            results = _evaluate_lanes(lanes, np.array(which).ravel(), pairs, roots, offsets)
            return results.astype(dtype).view(np.uint16).reshape(*which.shape, -1, bits.shape[-1])

        # Callbacks run on threads that do not see `jax.enable_x64`, and would round doubles. So send bits.
        bits = jax.lax.bitcast_convert_type(rates, jnp.uint16)
        lanes = jnp.broadcast_to(jnp.asarray(which, jnp.int32), rates.shape[:-2])
        shape = jax.ShapeDtypeStruct((*lanes.shape, 1 + core[0] * core[1], bits.shape[-1]), jnp.uint16)
        bits = jax.pure_callback(on_host, shape, bits, lanes, vmap_method="broadcast_all")
        results = jax.lax.bitcast_convert_type(bits, dtype)
        return results[..., 0], results[..., 1:].reshape(rates.shape)

    @jax.custom_jvp
    def log_likelihood(rates: jax.Array, which: ArrayLike) -> jax.Array:
        return evaluate(rates, which)[0]

    @log_likelihood.defjvp
    def derivative(primals: tuple[jax.Array, ArrayLike], tangents: Any) -> tuple[jax.Array, jax.Array]:
        value, gradient = evaluate(*primals)
        return value, (gradient * tangents[0]).sum(axis=(-2, -1))

    return log_likelihood


@compiled
def _evaluate_lanes(rates: Floats, which: Ints, pairs: Ints, roots: Ints, offsets: Ints) -> Floats:
    """For each lane, the log-likelihood followed by the flattened gradient."""
    results = np.zeros((len(rates), 1 + rates[0].size))
    for lane in range(len(rates)):
        start, end = offsets[which[lane]], offsets[which[lane] + 1]
        own = rates[lane][: end[2] - start[2]]
        value, gradient = value_and_gradient(own, pairs[start[0] : end[0]], roots[start[1] : end[1]])
        results[lane, 0] = value
        for position, slope in enumerate(gradient.flat):
            results[lane, 1 + position] = slope
    return results


class BKTAnswers(Distribution):  # type: ignore[misc]
    """The joint distribution of all the answers in `sequences`, with mastery summed out.

    Each probability is a scalar, or a vector with an entry for each row of `sequences.classes`. Your priors
    must keep guess + slip < 1. Observe it with `obs=sequences.correct`: the answers are planned as JAX
    traces the model, so they must be a concrete array. Samples answer the same attempts again, with no
    stop rule.
    """

    support = constraints.independent(constraints.boolean, 1)
    pytree_data_fields = ("rates",)
    pytree_aux_fields = ("sequences",)

    def __init__(
        self,
        sequences: Sequences,
        *,
        initial: ArrayLike,
        learn: ArrayLike,
        guess: ArrayLike,
        slip: ArrayLike,
        forget: ArrayLike = 0.0,
    ) -> None:
        self.sequences = sequences
        per_class = jnp.zeros(len(sequences.classes))
        rates = jnp.broadcast_arrays(*(per_class + rate for rate in (initial, learn, forget, guess, slip)))
        self.rates = jnp.stack(rates, axis=-1)
        super().__init__(batch_shape=self.rates.shape[:-2], event_shape=sequences.correct.shape)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        return log_likelihood_of([self.sequences.plan(value)], [self.rates.shape[-2]])(self.rates, 0)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> Any:
        def on_host(rates: Any, seed: Any) -> Any:
            return replay(self.sequences, np.asarray(rates), np.random.default_rng(int(seed))).astype(np.int32)

        rates = jnp.broadcast_to(self.rates, sample_shape + self.rates.shape).astype(jnp.float32)
        shape = jax.ShapeDtypeStruct(self.shape(sample_shape), jnp.int32)
        seed = jax.random.bits(key, dtype=jnp.uint32)
        return jax.pure_callback(on_host, shape, rates, seed, vmap_method="sequential")
