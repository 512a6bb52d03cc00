"""Sparse matrices in compiled code. Unsigned indices spare numba's test for negative ones."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from knowtrace.models.runtime.compilation import Floats, Ints, compiled, inlined, read_only


class SparseRows(NamedTuple):
    """A matrix in CSR form: its entries, their columns, and where each row starts."""

    entries: Floats
    columns: Ints
    starts: Ints

    @classmethod
    def of(cls, matrix: Any) -> "SparseRows":
        """From a SciPy array."""
        rows = matrix.tocsr()
        arrays = (rows.data.astype(float), rows.indices.astype(np.int32), rows.indptr.astype(np.int32))
        return cls(*map(read_only, arrays))

    def in_scipy(self, n_columns: int) -> sparse.csr_array:
        return sparse.csr_array((self.entries, self.columns, self.starts), (len(self.starts) - 1, n_columns))


@inlined
def row_times(matrix: SparseRows, row: Any, vector: Floats) -> float:
    total = 0.0
    for entry in range(np.uint32(matrix.starts[row]), np.uint32(matrix.starts[row + 1])):
        total += matrix.entries[entry] * vector[np.uint32(matrix.columns[entry])]
    return total


@inlined
def add_row(matrix: SparseRows, row: Any, weight: float, vector: Floats) -> None:
    """Add a multiple of one row to a vector."""
    for entry in range(np.uint32(matrix.starts[row]), np.uint32(matrix.starts[row + 1])):
        vector[np.uint32(matrix.columns[entry])] += matrix.entries[entry] * weight


@compiled
def times(matrix: SparseRows, vector: Floats) -> Floats:
    result = np.empty(len(matrix.starts) - 1)
    for row in range(len(result)):
        result[row] = row_times(matrix, row, vector)
    return result


@compiled
def transposed_times(matrix: SparseRows, vector: Floats, n_columns: int) -> Floats:
    result = np.zeros(n_columns)
    for row in range(len(vector)):
        add_row(matrix, row, vector[row], result)
    return result
