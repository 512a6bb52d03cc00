"""The fused density as a model for nutpie, with nothing left to compile.

nutpie compiles a PyMC model into two C functions, in every process and for every size. Those here have the same
signatures, serve every size, and are kept on disk. The target comes as their data, in one block of doubles: the numbers
of its floats and its ints, the floats, and then the ints.
"""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from nutpie.compile_pymc import CompiledPyMCModel

from knowtrace.models.bkt.log_density import density_of_pooled, density_of_skill, is_pooled
from knowtrace.models.bkt.packing import Packed
from knowtrace.models.runtime.compilation import Floats, Ints, as_read_only, inlined

_HEADER = 2
#: nutpie's codes for success, and for a point that it should treat as a divergence.
_SUCCESS = 0
_NOT_FINITE = 4

_DOUBLES = types.CPointer(types.float64)
_DENSITY = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)
_EXPANSION = types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr)


def fused_model(target: Packed, size: int) -> Any:
    ints = np.pad(target.ints, (0, len(target.ints) % 2))
    attributes = {
        "compiled_logp_func": _in_c(_of_pooled if is_pooled(target) else _of_skill, _DENSITY),
        "compiled_expand_func": _in_c(_copy_position, _EXPANSION),
        "user_data": np.concatenate([[len(target.floats), len(target.ints)], target.floats, ints.view(np.float64)]),
        "shape_info": (["position"], [slice(size)], [(size,)]),
        "n_expanded": size,
        "_n_dim": size,
    }
    return CompiledPyMCModel(**{field.name: attributes.get(field.name) for field in fields(CompiledPyMCModel)})


@cache
def _in_c(function: Callable[..., int], signature: Any) -> Any:
    return numba.cfunc(signature, cache=True, error_model="numpy")(function)


def _of_skill(size: int, position: Any, gradient_out: Any, value_out: Any, data: Any) -> int:
    ints, floats = _unpacked(data)
    value, gradient = density_of_skill(numba.carray(position, size), ints, floats)
    return _hand_over(value, gradient, value_out, gradient_out)


def _of_pooled(size: int, position: Any, gradient_out: Any, value_out: Any, data: Any) -> int:
    ints, floats = _unpacked(data)
    value, gradient = density_of_pooled(numba.carray(position, size), ints, floats)
    return _hand_over(value, gradient, value_out, gradient_out)


def _copy_position(size: int, n_expanded: int, position: Any, draw_out: Any, data: Any) -> int:
    for coordinate in range(size):
        draw_out[coordinate] = position[coordinate]
    return _SUCCESS


@inlined
def _unpacked(data: Any) -> tuple[Ints, Floats]:
    header = numba.carray(data, _HEADER, np.float64)
    end_of_floats = _HEADER + int(header[0])
    floats = numba.carray(data, end_of_floats, np.float64)[_HEADER:]
    ints = numba.carray(data, 2 * end_of_floats + int(header[1]), np.int32)[2 * end_of_floats :]
    return as_read_only(ints), as_read_only(floats)


@inlined
def _hand_over(value: float, gradient: Floats, value_out: Any, gradient_out: Any) -> int:
    value_out[0] = value
    is_finite = np.isfinite(value)
    for coordinate in range(len(gradient)):
        gradient_out[coordinate] = gradient[coordinate]
        is_finite &= np.isfinite(gradient[coordinate])
    return _SUCCESS if is_finite else _NOT_FINITE
