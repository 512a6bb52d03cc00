"""DKVMN's memory, (..., slots, features): one read, one write, and a differentiable run of both on a CPU."""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from knowtrace.models.networks import memory_cpu
from knowtrace.models.runtime.compilation import Bools
from knowtrace.models.runtime.jax_callbacks import filled_by
from knowtrace.models.runtime.vectors import VECTOR_BYTES

#: The last memories, the readings and the watched memories; or a loss's slopes in each.
Results = tuple[Array, Array, Array]


class Gates(NamedTuple):
    """What an answer does to memory. `erase` and `add` are (..., features), and the others (..., slots).

    A write goes where its question reads, by `attention`, unless it has a `reach` of its own.
    """

    attention: Array
    erase: Array
    add: Array
    reach: Array | None = None

    @property
    def write_weights(self) -> Array:
        return self.attention if self.reach is None else self.reach


def read(memory: Array, attention: Array) -> Array:
    """(..., features): the mean of the slots, weighted by attention.

    The sum is written out term by term. XLA fuses that into one loop, which on a CPU is twice as fast as a reduction.
    """
    terms = attention[..., None] * memory
    return reduce(jnp.add, (terms[..., slot, :] for slot in range(terms.shape[-2])))


def write(memory: Array, gates: Gates) -> Array:
    """`M (1 - w e) + w a`, for write weights w, erase e and add a. NumPy arrays will do too."""
    return memory + gates.write_weights[..., None] * (gates.add[..., None, :] - gates.erase[..., None, :] * memory)


def run_on_cpu(
    carried: Array, initial: Array, gates: Gates, fresh: Array | Bools, places: Array, n_watched: int
) -> Results:
    """Take each lane's `carried` memory through (lanes, steps) answers, restarting from `initial` where `fresh`.

    Returns the last memories, what each step read before its answer, and the memory before each step that has one of
    the `n_watched` places. The other steps' `places` are `n_watched`.
    """
    precision = jnp.result_type(carried, initial, gates.attention, gates.erase, gates.add, gates.write_weights)
    n_features = initial.shape[-1]
    n_spare = -n_features % (VECTOR_BYTES // precision.itemsize)

    def padded(array: Array) -> Array:
        """With spare features, which stay at zero, up to a whole number of the kernel's vectors."""
        return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, n_spare)])

    memories = (padded(carried), padded(initial))
    inputs = (*memories, gates.attention, padded(gates.erase), padded(gates.add), gates.write_weights)
    results = _run(n_watched, tuple(jnp.asarray(array, precision) for array in inputs), jnp.asarray(fresh), places)
    last, readings, watched = (array[..., :n_features] for array in results)
    return last, readings, watched


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _run(n_watched: int, inputs: tuple[Array, ...], fresh: Array, places: Array) -> Results:
    carried, initial, _, erase, _, _ = inputs
    shapes = (carried.shape, erase.shape, (n_watched, *initial.shape))
    outputs = [jax.ShapeDtypeStruct(shape, initial.dtype) for shape in shapes]
    last, readings, watched = filled_by(memory_cpu.forward, outputs, *inputs, fresh, places)
    return last, readings, watched


def _run_and_keep_arguments(n_watched: int, *arguments: Any) -> tuple[Results, tuple[Any, ...]]:
    return _run(n_watched, *arguments), arguments


def _slopes_of_inputs(n_watched: int, arguments: tuple[Any, ...], result_slopes: Results) -> tuple[Any, ...]:
    inputs, fresh, places = arguments
    carried, _, *gates = inputs
    # The slope of `initial` comes for each lane apart, so it has the shape of `carried`.
    outputs = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in (carried, carried, *gates)]
    slopes = filled_by(memory_cpu.backward, outputs, *inputs, fresh, places, *result_slopes)
    carried_slope, initial_slope_by_lane, *gate_slopes = slopes
    return (carried_slope, initial_slope_by_lane.sum(axis=0), *gate_slopes), None, None


_run.defvjp(_run_and_keep_arguments, _slopes_of_inputs)
