"""Arrays in the forms that the kernels take: tables of addresses, and aligned work space."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats
from betahat._kernels.sizes import PITCH

# The order is that of the branches in `_kernels/packing.py`.
_TYPE_CODES = {np.dtype(name): code for code, name in enumerate(["f8", "f4", "i8", "i4", "u1"])}
_TYPE_CODES[np.dtype(bool)] = _TYPE_CODES[np.dtype("u1")]
_CONSTANTS = np.array([1.0, 0.0])
_ONE, _ZERO = ((_CONSTANTS[i:].ctypes.data, 0, 0) for i in range(2))


class ColumnAddresses:
    """`table[j, part]` is the (address, stride, type) of column j's high or low part.

    Column 0 is the scale. Hold on to this object while a kernel runs: it owns converted copies.
    """

    def __init__(self, columns: Columns) -> None:
        self._alive: list[NDArray[Any]] = []
        table = []
        for column in columns.scale, *columns.values:
            if isinstance(column, DD):
                table.append((self._locate(column.hi), self._locate(column.lo)))
            else:
                table.append((_ONE if column is None else self._locate(column), _ZERO))
        self.table = np.array(table, np.int64)

    def _locate(self, array: NDArray[Any]) -> tuple[int, int, int]:
        if array.dtype not in _TYPE_CODES:
            array = array.astype(np.int32 if np.can_cast(array.dtype, np.int32) else np.float64)
        self._alive.append(array)
        stride = array.strides[0] if len(array) > 1 else array.itemsize  # 0 means a constant
        return array.ctypes.data, stride, _TYPE_CODES[array.dtype]


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = prod(shape)
    space = np.zeros(size + 8)
    return space[-space.ctypes.data % 64 // 8 :][:size].reshape(shape)


def buffer(columns: int) -> Floats:
    """Room for one block of rows of so many columns."""
    return aligned_zeros(columns * PITCH)
