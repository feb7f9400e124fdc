"""What the kernels are given, and what they must do."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import DD, Floats
from betahat._core.moments import Moments

Column: TypeAlias = NDArray[Any] | DD
Mask: TypeAlias = NDArray[np.bool_]
Codes: TypeAlias = NDArray[np.signedinteger]


class Columns(NamedTuple):
    """Columns of equal length, of any stride and real type.

    Kernels leave out the rows marked in `skip`, and mark there the rows that are not finite.
    """

    values: Sequence[Column]
    skip: Mask
    scale: Column | None = None  # multiplies each row after the shift: the root of its weight

    def every(self, step: int) -> "Columns":
        """Evenly spaced rows."""
        rows = slice(step // 2, None, step)
        scale = None if self.scale is None else self.scale[rows]
        return Columns([column[rows] for column in self.values], self.skip[rows].copy(), scale)


class Kernels(Protocol):
    """The loops over rows. Below, z is the row `scale * (1, x - shift)`."""

    SMALLEST_EIGENVALUE: float  # of a correlation matrix that `rough_moments` sums well enough
    LARGEST_NOISE: float  # rounding in a computed column, relative to its unexplained part

    def rough_moments(self, columns: Columns) -> tuple[Moments, Floats]:
        """Moments by float64 sums, and the sums of squares that their errors are relative to."""

    def leading_products(self, columns: Columns, shift: Floats, count: int) -> DD:
        """The first `count` rows of the sum of z z', as accurate as `rough_moments`."""

    def exact_products(self, columns: Columns, shift: Floats) -> DD:
        """The sum of z z'."""

    def sums_by_code(self, columns: Columns, shift: Floats, codes: Codes, count: int) -> DD:
        """The sum of z for each of `count` codes."""

    def combine(self, columns: Columns, shift: Floats, matrix: Floats | DD) -> Floats | DD:
        """`matrix @ z` for every row (outputs x rows), in the matrix's precision; 0 if skipped."""


@cache
def kernels(compiled: bool) -> Kernels:
    """Numba's kernels cost a quarter of a second to load, so small jobs get NumPy's."""
    if compiled:
        from betahat._core import compiled_kernels

        return compiled_kernels
    from betahat._core import numpy_kernels

    return numpy_kernels
