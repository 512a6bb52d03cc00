"""The fused density as a model for nutpie, with nothing left to compile.

nutpie compiles a PyMC model into two C functions, in every process and for every size. These two have the same
signatures, serve every fused target, and are kept on disk. The target comes as their data, in one block of doubles: the
numbers of its floats and its ints, the floats, and then the ints.
"""

from dataclasses import fields
from typing import Any

import numba
import numpy as np
from numba import types
from nutpie.compile_pymc import CompiledPyMCModel

from knowtrace.models.bkt.log_density import log_density
from knowtrace.models.bkt.packing import Packed
from knowtrace.models.runtime.compilation import Floats, Ints

_HEADER = 2
#: nutpie's codes for success, and for a point that it should treat as a divergence.
_SUCCESS = 0
_NOT_FINITE = 4

_DOUBLES = types.CPointer(types.float64)
_READ_ONLY_TARGET = (types.Array(types.int32, 1, "C", readonly=True), types.Array(types.float64, 1, "C", readonly=True))


def fused_model(target: Packed, size: int) -> Any:
    ints = np.pad(target.ints, (0, len(target.ints) % 2))
    attributes = {
        "compiled_logp_func": _log_density,
        "compiled_expand_func": _copy_position,
        "user_data": np.concatenate([[len(target.floats), len(target.ints)], target.floats, ints.view(np.float64)]),
        "shape_info": (["position"], [slice(size)], [(size,)]),
        "n_expanded": size,
        "_n_dim": size,
    }
    return CompiledPyMCModel(**{field.name: attributes.get(field.name) for field in fields(CompiledPyMCModel)})


@numba.njit([(types.float64[::1], *_READ_ONLY_TARGET)], cache=True)  # type: ignore[untyped-decorator]
def _as_read_only(position: Floats, ints: Ints, floats: Floats) -> tuple[float, Floats]:
    """With these types, nutpie shares the density that is compiled for every other caller."""
    return log_density(position, ints, floats)


@numba.cfunc(types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr), cache=True)  # type: ignore[untyped-decorator]
def _log_density(size: int, position: Any, gradient_out: Any, value_out: Any, data: Any) -> int:
    header = numba.carray(data, _HEADER, np.float64)
    end_of_floats = _HEADER + int(header[0])
    floats = numba.carray(data, end_of_floats, np.float64)[_HEADER:]
    ints = numba.carray(data, 2 * end_of_floats + int(header[1]), np.int32)[2 * end_of_floats :]
    value, gradient = _as_read_only(numba.carray(position, size), ints, floats)
    value_out[0] = value
    is_finite = np.isfinite(value)
    for coordinate in range(size):
        gradient_out[coordinate] = gradient[coordinate]
        is_finite &= np.isfinite(gradient[coordinate])
    return _SUCCESS if is_finite else _NOT_FINITE


@numba.cfunc(types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr), cache=True)  # type: ignore[untyped-decorator]
def _copy_position(size: int, n_expanded: int, position: Any, draw_out: Any, data: Any) -> int:
    for coordinate in range(size):
        draw_out[coordinate] = position[coordinate]
    return _SUCCESS
