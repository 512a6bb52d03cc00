"""Sorting and matching rows by several columns. On millions of rows, hash tables wait on memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def sorted_by(*keys: NDArray[Any]) -> NDArray[np.intp]:
    """The stable order of rows by the first key, then the second, and so on.

    Whole numbers are packed into one, above the row's position, since sorting values is far faster than sorting rows.

    >>> sorted_by(np.array([1, 0, 1, 0]), np.array([0.5, 2.0, 0.1, 2.0])).tolist()
    [1, 3, 2, 0]
    """
    left, count, order = list(keys), len(keys[0]), None
    while left and (left[-1][1:] >= left[-1][:-1]).all():
        left.pop()
    if left and all(key.itemsize <= 2 for key in left):
        # NumPy sorts such narrow keys by counting.
        return np.lexsort(left[::-1])
    while left:
        packed, used = np.arange(count), count.bit_length()
        while left and left[-1].dtype.kind == "i":
            if used + (bits := (int(left[-1].max()) - int(lowest := left[-1].min())).bit_length()) > 63:
                break
            part = (left.pop() if order is None else left.pop()[order]).astype(np.int64)
            part -= lowest
            part <<= used
            packed |= part
            used += bits
        if used > count.bit_length():
            packed.sort()
            packed &= (1 << count.bit_length()) - 1
        elif left:
            packed = np.argsort(left.pop() if order is None else left.pop()[order], kind="stable")
        order = packed if order is None else order[packed]
    return np.arange(count) if order is None else order


def first_equal(*keys: NDArray[Any]) -> NDArray[np.intp]:
    """For each row, the position of the first that has the same keys.

    >>> first_equal(np.array([5, 3, 5, 5]), np.array([0, 0, 1, 0])).tolist()
    [0, 1, 2, 0]
    """
    first = np.arange(len(keys[0]))
    if any((key[1:] > key[:-1]).all() for key in keys):
        return first
    order, opens = sorted_by(*keys), np.zeros(len(first), dtype=bool)
    for key in (own[order] for own in keys):
        opens[1:] |= key[1:] != key[:-1]
    first[order] = order[np.maximum.accumulate(first * opens)]
    return first
