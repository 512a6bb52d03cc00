"""The kernel of `memory.run_on_cpu`, and its derivative: one lane at a time, so that its memory stays in the cache.

XLA takes all lanes through each step together, which is several times slower. The inputs are, in order:

    carried         (lanes, slots, features)    the memories before the first step
    initial         (slots, features)           a new student's memory
    attention       (lanes, steps, slots)
    erase, add      (lanes, steps, features)
    write_weights   (lanes, steps, slots)
    fresh           (lanes, steps)              whether a new student begins
    places          (lanes, steps)              a step's place among the watched memories, or past their end

The results are the last memories, each step's reading, and the watched memories. A slope is the loss's derivative.
The features must fill a whole number of vectors.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace.models.runtime.compilation import Ints, compiled, cores, inlined
from knowtrace.models.runtime.vectors import VECTOR_BYTES, Vector, add_to, load, repeated, store, summed

Reals = NDArray[Any]
Arrays = tuple[Reals, ...]

_N_INPUTS = 8
_N_RESULTS = 3
_STEPS_WORTH_A_THREAD = 512


def forward(*arrays: Reals) -> None:
    """Given the inputs, fill the results."""
    _over_lanes(_forward, arrays[:_N_INPUTS], arrays[_N_INPUTS:])


def backward(*arrays: Reals) -> None:
    """Given the inputs and the results' slopes, fill the slopes of the six real inputs; that of `initial` by lane."""
    slopes = arrays[_N_INPUTS:]
    _over_lanes(_backward, arrays[:_N_INPUTS], slopes[:_N_RESULTS], slopes[_N_RESULTS:])


def _over_lanes(kernel: Callable[..., None], inputs: Arrays, *others: Arrays) -> None:
    """Share the lanes among threads. Under `jax.vmap` all arrays have further axes in front, which go in turn."""
    *_, fresh, _ = inputs
    *mapped_axes, n_lanes, n_steps = fresh.shape
    n_threads = min(max(n_lanes * n_steps // _STEPS_WORTH_A_THREAD, 1), cores())
    lanes_here, *lanes_elsewhere = np.array_split(np.arange(n_lanes), n_threads)
    with ThreadPoolExecutor(n_threads) as pool:
        for index in np.ndindex(*mapped_axes):
            arguments = [tuple(array[index] for array in arrays) for arrays in (inputs, *others)]
            tasks = [pool.submit(kernel, lanes, *arguments) for lanes in lanes_elsewhere]
            kernel(lanes_here, *arguments)
            for task in tasks:
                task.result()


@compiled
def _forward(lanes: Ints, inputs: Arrays, results: Arrays) -> None:
    carried, initial, attention, erase, add, write_weights, fresh, places = inputs
    last, readings, watched = results
    n_steps = fresh.shape[1]
    n_slots, width, size = _sizes(initial)
    for lane in lanes:
        memory = last[lane]
        _copy(carried, lane, memory, 0, size)
        for step in range(n_steps):
            if fresh[lane, step]:
                _copy(initial, 0, memory, 0, size)
            if places[lane, step] < len(watched):
                _copy(memory, 0, watched, places[lane, step], size)
            for part in range(width):
                row = (lane * n_steps + step) * width + part
                erased = load(erase, row)
                added = load(add, row)
                reading = _zeros(initial)
                for slot in range(n_slots):
                    before = load(memory, slot * width + part)
                    reading = reading + repeated(attention[lane, step, slot]) * before
                    after = _written(before, repeated(write_weights[lane, step, slot]), erased, added)
                    store(memory, slot * width + part, after)
                store(readings, row, reading)


@compiled
def _backward(lanes: Ints, inputs: Arrays, result_slopes: Arrays, input_slopes: Arrays) -> None:
    _, initial, attention, erase, add, write_weights, fresh, places = inputs
    last_slope, readings_slope, watched_slope = result_slopes
    carried_slope, initial_slope, attention_slope, erase_slope, add_slope, write_slope = input_slopes
    n_steps = fresh.shape[1]
    n_slots, width, size = _sizes(initial)
    history = np.empty((n_steps + 1, *initial.shape), initial.dtype)
    for lane in lanes:
        _replay(inputs, lane, history)
        # This goes back from the last memory a step at a time, and so ends as the slope of the carried one.
        memory_slope = carried_slope[lane]
        _copy(last_slope, lane, memory_slope, 0, size)
        for position in range(size):
            store(initial_slope, lane * size + position, _zeros(initial))
        for step in range(n_steps - 1, -1, -1):
            first_row = (lane * n_steps + step) * width
            for row in range(first_row, first_row + width):
                store(erase_slope, row, _zeros(initial))
                store(add_slope, row, _zeros(initial))
            for slot in range(n_slots):
                read_weight = repeated(attention[lane, step, slot])
                write_weight = repeated(write_weights[lane, step, slot])
                through_read = _zeros(initial)
                through_write = _zeros(initial)
                for part in range(width):
                    row = first_row + part
                    memory = load(history, step * size + slot * width + part)
                    later_slope = load(memory_slope, slot * width + part)
                    erased = load(erase, row)
                    reading_slope = load(readings_slope, row)
                    through_read = through_read + reading_slope * memory
                    through_write = through_write + later_slope * (load(add, row) - erased * memory)
                    written_slope = write_weight * later_slope
                    add_to(add_slope, row, written_slope)
                    store(erase_slope, row, load(erase_slope, row) - written_slope * memory)
                    earlier_slope = later_slope - written_slope * erased + read_weight * reading_slope
                    store(memory_slope, slot * width + part, earlier_slope)
                attention_slope[lane, step, slot] = summed(through_read)
                write_slope[lane, step, slot] = summed(through_write)
            if places[lane, step] < len(watched_slope):
                for position in range(size):
                    add_to(memory_slope, position, load(watched_slope, places[lane, step] * size + position))
            if fresh[lane, step]:
                for position in range(size):
                    add_to(initial_slope, lane * size + position, load(memory_slope, position))
                    store(memory_slope, position, _zeros(initial))


@inlined
def _replay(inputs: Arrays, lane: int, history: Reals) -> None:
    """Fill `history` with a lane's memory before each step, and after the last."""
    carried, initial, _, erase, add, write_weights, fresh, _ = inputs
    n_steps = fresh.shape[1]
    n_slots, width, size = _sizes(initial)
    _copy(carried, lane, history, 0, size)
    for step in range(n_steps):
        if fresh[lane, step]:
            _copy(initial, 0, history, step, size)
        for slot in range(n_slots):
            weight = repeated(write_weights[lane, step, slot])
            for part in range(width):
                row = (lane * n_steps + step) * width + part
                position = step * size + slot * width + part
                after = _written(load(history, position), weight, load(erase, row), load(add, row))
                store(history, position + size, after)


@inlined
def _written(memory: Vector, weight: Vector, erased: Vector, added: Vector) -> Vector:
    return memory + weight * (added - erased * memory)


@inlined
def _sizes(memory: Reals) -> tuple[int, int, int]:
    """Its number of slots, and of vectors in a slot and in all."""
    n_slots, n_features = memory.shape
    width = n_features * memory.itemsize // VECTOR_BYTES
    return n_slots, width, n_slots * width


@inlined
def _zeros(like: Reals) -> Vector:
    return repeated(like.dtype.type(0))


@inlined
def _copy(source: Reals, source_number: int, target: Reals, target_number: int, size: int) -> None:
    """From one array's memory of some number to another's. A memory is `size` vectors."""
    for position in range(size):
        store(target, target_number * size + position, load(source, source_number * size + position))
