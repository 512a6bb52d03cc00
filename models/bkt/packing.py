"""Many arrays as two, so that one C function or PyTensor Op can take any of the fused densities."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowtrace.models.runtime.compilation import Floats, Ints, inlined, read_only


class Packed(NamedTuple):
    """`ints` begins with a kind, and then each array's start and end in `ints` or `floats`. Both are read-only."""

    ints: Ints
    floats: Floats


def pack(kind: int, arrays: Sequence[NDArray[Any]]) -> Packed:
    """Flatten the arrays, in order.

    >>> ints, floats = pack(7, [np.array([1.5]), np.array([[3, 4]]), np.array([2.5])])
    >>> piece(ints, ints, 1).tolist(), piece(floats, ints, 2).tolist()
    ([3, 4], [2.5])
    """
    header = [kind]
    ints: list[NDArray[Any]] = []
    floats: list[NDArray[Any]] = []
    n_ints = 1 + 2 * len(arrays)
    n_floats = 0
    for array in arrays:
        if array.dtype.kind == "f":
            header += [n_floats, n_floats + array.size]
            n_floats += array.size
            floats.append(array.ravel())
        else:
            header += [n_ints, n_ints + array.size]
            n_ints += array.size
            ints.append(array.ravel())
    return frozen(np.concatenate([header, *ints], dtype=np.int32), np.concatenate([np.zeros(0), *floats]))


def frozen(ints: Ints, floats: Floats) -> Packed:
    return Packed(read_only(ints), read_only(floats))


@inlined
def piece(side: Any, ints: Ints, position: int) -> Any:
    """The array that was packed at a position, from the `side` that holds its type."""
    return side[ints[1 + 2 * position] : ints[2 + 2 * position]]
