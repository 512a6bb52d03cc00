"""DKVMN's memory, (..., slots, features): one read, one write, and a run of both with its own derivative.

Sums over a short axis are written out term by term. XLA fuses those into one loop, which on a CPU is twice as
fast as its reductions. The derivative keeps only each step's memory, where autodiff would keep several arrays.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

Three = tuple[Array, Array, Array]


class Gates(NamedTuple):
    """What an answer does to memory. `erase` and `add` are (..., features), and the others (..., slots).

    A write goes where its question reads, by `attention`, unless it has a `reach` of its own.
    """

    attention: Array
    erase: Array
    add: Array
    reach: Array | None = None

    @property
    def written(self) -> Array:
        return self.attention if self.reach is None else self.reach


def read(memory: Array, attention: Array) -> Array:
    return _total(attention[..., None] * memory, axis=-2)


def write(memory: Array, gates: Gates) -> Array:
    """`M (1 - w e) + w a`."""
    return memory + gates.written[..., None] * _change(memory, gates)


@jax.custom_vjp
def run(carried: Array, initial: Array, gates: Gates, fresh: Array, watched: Array) -> Three:
    """Take each lane through (steps, lanes) answers, restarting from `initial` where `fresh`.

    Returns the last memory, what each step read before its answer, and the memory before those steps whose
    flat positions are `watched`.
    """
    return _forward(carried, initial, gates, fresh, watched)[0]


def _forward(carried: Array, initial: Array, gates: Gates, fresh: Array, watched: Array) -> tuple[Three, Any]:
    def step(memory: Array, inputs: tuple[Gates, Array]) -> tuple[Array, Any]:
        own, restart = inputs
        memory = jnp.where(restart[:, None, None], initial, memory)
        return write(memory, own), (read(memory, own.attention), memory)

    last, (reads, memories) = jax.lax.scan(step, carried, (gates, fresh))
    kept = memories.reshape(-1, *initial.shape)[watched] if watched.size else jnp.zeros((0, *initial.shape), last.dtype)
    return (last, reads, kept), (memories, gates, fresh, watched)


def _backward(saved: Any, slopes: Three) -> tuple[Any, ...]:
    memories, gates, fresh, watched = saved
    of_last, of_reads, of_watched = slopes
    # For each step, its row in `of_watched`; the others share a row of zeros.
    row = jnp.full(fresh.size, watched.size).at[watched].set(jnp.arange(watched.size)).reshape(fresh.shape)
    of_watched = jnp.concatenate([of_watched, jnp.zeros_like(of_last[:1])])

    def step(carry: tuple[Array, Array], inputs: Any) -> tuple[tuple[Array, Array], Gates]:
        (slope, of_initial), (memory, own, restart, of_read, watch) = carry, inputs
        of_read, restart = of_read[:, None], restart[:, None, None]
        by_read, by_write = of_read * memory, slope * _change(memory, own)
        of_gates = Gates(
            _total(by_read + by_write if own.reach is None else by_read, axis=-1),
            -read(slope * memory, own.written),
            read(slope, own.written),
            None if own.reach is None else _total(by_write, axis=-1),
        )
        slope = slope * (1 - own.written[..., None] * own.erase[:, None]) + own.attention[..., None] * of_read
        if watched.size:
            slope += of_watched[watch]
        return (jnp.where(restart, 0, slope), of_initial + jnp.where(restart, slope, 0)), of_gates

    start, inputs = (of_last, jnp.zeros_like(of_last)), (memories, gates, fresh, of_reads, row)
    (of_carried, of_initial), of_gates = jax.lax.scan(step, start, inputs, reverse=True)
    return of_carried, of_initial.sum(axis=0), of_gates, None, None


run.defvjp(_forward, _backward)


def visit(
    carried: Array, initial: Array, gates: Gates, fresh: Array, asked: Array, place: Array, room: int
) -> tuple[Array, Array, Array, Array]:
    """As `run`, with no derivative. Each step reads by the (steps, lanes, reads, slots) attention of `asked`.

    Returns the last memory, those reads before and after each answer, and the memories that go to a `place`
    below `room`.
    """

    def step(carry: tuple[Array, Array], inputs: Any) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (memory, kept), (own, restart, attention, where) = carry, inputs
        memory = jnp.where(restart[:, None, None], initial, memory)
        after, kept = write(memory, own), kept.at[where].set(memory, mode="drop") if room else kept
        return (after, kept), (read(memory[:, None], attention), read(after[:, None], attention))

    start = carried, jnp.zeros((room, *initial.shape), carried.dtype)
    (last, kept), (before, after) = jax.lax.scan(step, start, (gates, fresh, asked, place))
    return last, before, after, kept


def _change(memory: Array, gates: Gates) -> Array:
    return gates.add[..., None, :] - gates.erase[..., None, :] * memory


def _total(terms: Array, axis: int) -> Array:
    return reduce(jnp.add, (jax.lax.index_in_dim(terms, i, axis, keepdims=False) for i in range(terms.shape[axis])))
