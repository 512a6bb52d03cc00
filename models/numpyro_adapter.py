"""The kernel in NumPyro: a JAX callback with its own derivative, and the `BKTAnswers` distribution."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from knowtrace.models.bkt.log_density import density_of_rates, rates_target, vector_values, weighted_gradient
from knowtrace.models.bkt.packing import Packed
from knowtrace.models.bkt.sequences import Sequences
from knowtrace.models.hmm.random_answers import replay
from knowtrace.models.runtime.compilation import Floats, Ints
from knowtrace.models.runtime.jax_callbacks import filled_by

#: NumPyro's handlers share one stack, so only one thread at a time may trace a model.
TRACING = threading.RLock()


def differentiable(on_lanes: Callable[[Floats, Ints], Floats]) -> Callable[[jax.Array, ArrayLike], jax.Array]:
    """A JAX function `f(position, which)`, from one like `Targets.evaluate`.

    A callback costs more than most skills do, so leading axes and `jax.vmap` share a single one.
    """

    def fill(position: Any, which: Any, results: Any) -> None:
        lanes = position.reshape(-1, position.shape[-1]).astype(np.float64)
        results[...] = on_lanes(lanes, which.flatten()).reshape(results.shape)

    def evaluate(position: jax.Array, which: ArrayLike) -> tuple[jax.Array, jax.Array]:
        lanes = jnp.broadcast_to(jnp.asarray(which, jnp.int32), position.shape[:-1])
        shape = jax.ShapeDtypeStruct((*lanes.shape, 1 + position.shape[-1]), position.dtype)
        (results,) = filled_by(fill, [shape], position, lanes)
        return results[..., 0], results[..., 1:]

    @jax.custom_jvp
    def log_density(position: jax.Array, which: ArrayLike) -> jax.Array:
        return evaluate(position, which)[0]

    @log_density.defjvp
    def derivative(primals: tuple[jax.Array, ArrayLike], tangents: Any) -> tuple[jax.Array, jax.Array]:
        value, gradient = evaluate(*primals)
        return value, (gradient * tangents[0]).sum(axis=-1)

    return log_density


def _on_each_lane(target: Packed, rates: Floats, which: Ints) -> Floats:
    """For each row of rates, the log-likelihood followed by its gradient."""
    return np.array([np.append(*density_of_rates(lane, target.ints)) for lane in rates])


def differentiable_vector(target: Packed, n_values: int) -> Callable[[jax.Array], jax.Array]:
    """A target's `vector_values` as a JAX function. Its positions may have leading axes."""

    def by_lane(function: Callable[..., Floats], size: int, position: jax.Array, *others: jax.Array) -> jax.Array:
        def fill(*arrays: Any) -> None:
            *inputs, results = arrays
            for lane in np.ndindex(results.shape[:-1]):
                lane_position, *lane_others = (array[lane].astype(np.float64) for array in inputs)
                # Far out in a warm-up, a gradient can overflow single precision. The sampler then rejects that step.
                with np.errstate(over="ignore"):
                    results[lane] = function(lane_position, *target, *lane_others)

        return filled_by(fill, [jax.ShapeDtypeStruct((*position.shape[:-1], size), position.dtype)], position, *others)[
            0
        ]

    @jax.custom_vjp
    def values(position: jax.Array) -> jax.Array:
        return by_lane(vector_values, n_values, position)

    def pull_back(position: jax.Array, weights: jax.Array) -> tuple[jax.Array]:
        return (by_lane(weighted_gradient, position.shape[-1], position, weights),)

    values.defvjp(lambda position: (values(position), position), pull_back)
    return values


def drawn_on_host(draw: Callable[..., Any], key: jax.Array, shape: tuple[int, ...], *arrays: jax.Array) -> jax.Array:
    """`draw(rng, *arrays)` in NumPy, inside a JAX program. It works in single precision, as JAX's callbacks do."""

    def on_host(seed: Any, *arrays: Any) -> Any:
        return np.asarray(draw(np.random.default_rng(int(seed)), *map(np.asarray, arrays)), np.float32)

    seed = jax.random.bits(key, dtype=jnp.uint32)
    singles = (jax.lax.stop_gradient(array).astype(jnp.float32) for array in arrays)
    result = jax.ShapeDtypeStruct(shape, jnp.float32)
    return jnp.asarray(jax.pure_callback(on_host, result, seed, *singles, vmap_method="sequential"))


class BKTAnswers(Distribution):  # type: ignore[misc]
    """The joint distribution of all the answers in `sequences`, with mastery summed out.

    Each probability is a scalar, or a vector with an entry for each row of `sequences.classes`. Your priors
    must keep guess + slip < 1. Observe it with `obs=sequences.correct`: the answers are planned as JAX
    traces the model, so they must be a concrete array. With `by_student`, the log-probability has a term for each
    student, as `az.loo` needs. Samples answer the same attempts again, with no stop rule.
    """

    support = constraints.independent(constraints.boolean, 1)
    pytree_data_fields = ("rates",)
    pytree_aux_fields = ("sequences", "by_student")

    def __init__(
        self,
        sequences: Sequences,
        *,
        initial: ArrayLike,
        learn: ArrayLike,
        guess: ArrayLike,
        slip: ArrayLike,
        forget: ArrayLike = 0.0,
        by_student: bool = False,
    ) -> None:
        self.sequences = sequences
        self.by_student = by_student
        per_class = jnp.zeros(len(sequences.classes))
        rates = jnp.broadcast_arrays(*(per_class + rate for rate in (initial, learn, forget, guess, slip)))
        self.rates = jnp.stack(rates, axis=-1)
        super().__init__(batch_shape=self.rates.shape[:-2], event_shape=sequences.correct.shape)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        plan, root_of_sequence = self.sequences.plan(value)
        rates = self.rates.reshape(*self.batch_shape, -1)
        if not self.by_student:
            return differentiable(partial(_on_each_lane, rates_target(plan)))(rates, 0)
        by_sequence = differentiable_vector(rates_target(plan), len(plan.roots))(rates)[..., root_of_sequence]
        totals = jnp.zeros((*self.batch_shape, self.sequences.n_students), rates.dtype)
        return totals.at[..., self.sequences.sequence_student].add(by_sequence)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> Any:
        rates = jnp.broadcast_to(self.rates, sample_shape + self.rates.shape)
        shape = self.shape(sample_shape)
        return drawn_on_host(lambda rng, rates: replay(self.sequences, rates, rng), key, shape, rates).astype(jnp.int32)
