"""Double-double arrays: each number is an unevaluated sum of two floats, about 32 digits.

The elementwise arithmetic is Dekker's (1971). Matrix products use the error-free splitting of
Ozaki, Ogita, Oishi and Rump (2012), so that BLAS does their work.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Operand: TypeAlias = "DD | NDArray[Any] | float"


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum and exactly what the rounding lost (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def ordered_two_sum(large: Any, small: Any) -> tuple[Any, Any]:
    """`two_sum` in half the steps, for when the first number is the larger (Dekker)."""
    total = large + small
    return total, small - (total - large)


def _halves(a: Any) -> tuple[Any, Any]:
    """Veltkamp's split into two numbers of 26 bits, whose products are exact in float64."""
    stretched = a * (2.0**27 + 1)
    top = stretched - (stretched - a)
    return top, a - top


def two_product(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded product and exactly what the rounding lost (Dekker)."""
    product = a * b
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


class DD:
    """An array of double-double numbers; `hi` alone is the value rounded to float64."""

    __slots__ = ("hi", "lo")
    __array_ufunc__ = None  # makes `array + DD` call our reflected operators

    def __init__(self, hi: Any, lo: Any = None) -> None:
        self.hi = hi
        self.lo = np.zeros(getattr(hi, "shape", ())) if lo is None else lo

    @staticmethod
    def of(value: Operand) -> DD:
        return value if isinstance(value, DD) else DD(np.asarray(value, np.float64))

    @staticmethod
    def zeros(*shape: int) -> DD:
        return DD(np.zeros(shape), np.zeros(shape))

    @staticmethod
    def concatenate(parts: Sequence[DD], axis: int = 0) -> DD:
        return DD(
            np.concatenate([part.hi for part in parts], axis),
            np.concatenate([part.lo for part in parts], axis),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.hi, "shape", ())

    @property
    def T(self) -> DD:
        return DD(self.hi.T, self.lo.T)

    def __getitem__(self, index: Any) -> DD:
        return DD(self.hi[index], self.lo[index])

    def __setitem__(self, index: Any, value: DD | Floats | float) -> None:
        self.hi[index], self.lo[index] = (
            (value.hi, value.lo) if isinstance(value, DD) else (value, 0)
        )

    def __neg__(self) -> DD:
        return DD(-self.hi, -self.lo)

    def __abs__(self) -> DD:
        return self.rescaled(np.sign(self.hi))

    def __add__(self, other: Operand) -> DD:
        if not isinstance(other, DD):
            total, error = two_sum(self.hi, other)
            return DD(*ordered_two_sum(total, error + self.lo))
        total, error = two_sum(self.hi, other.hi)
        return DD(*two_sum(total, error + (self.lo + other.lo)))

    def __sub__(self, other: Operand) -> DD:
        return self + -other

    def __rsub__(self, other: Operand) -> DD:
        return -self + other

    def __mul__(self, other: Operand) -> DD:
        if not isinstance(other, DD):
            product, error = two_product(self.hi, other)
            return DD(*ordered_two_sum(product, error + self.lo * other))
        product, error = two_product(self.hi, other.hi)
        return DD(*ordered_two_sum(product, error + (self.hi * other.lo + self.lo * other.hi)))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Operand) -> DD:
        divisor = DD.of(other)
        quotient = self.hi / divisor.hi
        product, error = two_product(quotient, divisor.hi)
        rest = ((self.hi - product) - error) + (self.lo - quotient * divisor.lo)
        return DD(*ordered_two_sum(quotient, rest / divisor.hi))

    def __rtruediv__(self, other: Operand) -> DD:
        return DD.of(other) / self

    def __matmul__(self, other: DD | Floats) -> DD:
        return matmul(self, DD.of(other))

    def __rmatmul__(self, other: Floats) -> DD:
        return matmul(DD.of(other), self)

    def rescaled(self, power_of_two: Any) -> DD:
        """Multiply by signed powers of two, which is exact."""
        return DD(self.hi * power_of_two, self.lo * power_of_two)

    def sqrt(self) -> DD:
        root = np.sqrt(self.hi)
        square, error = two_product(root, root)
        rest = ((self.hi - square) - error) + self.lo
        return DD(*ordered_two_sum(root, rest / (2 * root + (root == 0))))

    def diagonal(self) -> DD:
        return DD(self.hi.diagonal(), self.lo.diagonal())

    def copy(self) -> DD:
        return DD(self.hi.copy(), self.lo.copy())

    def sum(self) -> DD:
        """The sum along the first axis."""
        return _add_slices(_split(self.T).sum(axis=-1)).T


def rounded(value: DD | NDArray[Any]) -> NDArray[Any]:
    return value.hi if isinstance(value, DD) else value


def power_of_two(magnitude: Any) -> Any:
    """The power of two just above each magnitude; 1 for 0."""
    return np.ldexp(1.0, np.frexp(magnitude)[1])


def bands(rows: int, width: int, cells: int = 1 << 15) -> list[slice]:
    """Runs of rows small enough that the temporaries of DD arithmetic stay in cache."""
    step = max(1, cells // max(width, 1))
    return [slice(start, start + step) for start in range(0, rows, step)]


_SLICE_BITS = 20
_EXACT_TERMS = 4096  # sums of this many products of two slices still fit in 53 bits


def _split(x: DD) -> Floats:
    """Four arrays that add up to `x`: three short ones on a grid set by each row, and the rest.

    Sums and products of the short ones are exact in float64, so BLAS can form them (Ozaki).
    """
    parts = np.empty((4, *x.shape))
    # Adding 1.5 * 2**52 times a grid's spacing, and taking it away again, rounds to that grid.
    rounder = power_of_two(np.abs(x.hi).max(axis=-1, keepdims=True, initial=0))
    rounder *= 1.5 * 2.0**52
    rest = x.hi
    for part in parts[:3]:
        rounder *= 2.0**-_SLICE_BITS
        np.add(rest, rounder, out=part)
        part -= rounder
        rest = rest - part
    np.add(rest, x.lo, out=parts[3])
    return parts


def _add_slices(levels: Sequence[Floats] | Floats) -> DD:
    """Add up four arrays, each about 20 bits below the one before."""
    top, first_error = two_sum(levels[0], levels[1])
    top, second_error = two_sum(top, levels[2])
    return DD(*two_sum(top, (first_error + second_error) + levels[3]))


def matmul(a: DD, b: DD) -> DD:
    """A matrix product, to 32 digits of (largest in the row of `a`) x (largest in `b`'s column)."""
    (rows, inner), columns = a.shape, b.shape[1]
    if inner == 1:
        return a * b
    if inner > _EXACT_TERMS:
        half = inner // 2
        return matmul(a[:, :half], b[:half]) + matmul(a[:, half:], b[half:])
    b1, b2, b3, b4 = _split(b.T).transpose(0, 2, 1)
    # Products of slices are grouped by size. The first three groups are exact, and the last is so
    # small that its rounding does not matter.
    after_two = b3 + b4
    after_one = b2 + after_two
    result = DD.zeros(rows, columns)
    for band in bands(rows, max(inner, columns), cells=1 << 18):
        a1, a2, a3, a4 = _split(a[band])
        result[band] = _add_slices(
            (
                a1 @ b1,
                a1 @ b2 + a2 @ b1,
                a1 @ b3 + a2 @ b2 + a3 @ b1,
                a1 @ b4 + a2 @ after_two + a3 @ after_one + a4 @ b.hi,
            )
        )
    return result


def congruence(matrix: DD, symmetric: DD) -> DD:
    """`matrix @ symmetric @ matrix.T`, whatever the units of the symmetric matrix's columns."""
    size = power_of_two(np.sqrt(np.abs(symmetric.hi.diagonal())))
    scaled = matrix.rescaled(size)
    return scaled @ symmetric.rescaled(1 / size[:, None] / size) @ scaled.T
