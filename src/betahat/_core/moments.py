"""The count, means and centred cross-products: all that least squares needs of the rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._kernels import kernels


def add_outer(matrix: DD, left: DD, right: DD, more: DD | None = None) -> DD:
    """`matrix + more + outer(left, right)`, in one trip through memory."""
    out, more = np.empty((2, *matrix.shape)), more or DD.zeros(0, 0)
    parts = matrix.hi, matrix.lo, more.hi, more.lo, (left.hi, left.lo), (right.hi, right.lo)
    kernels("row_sums").add_outer(*map(np.ascontiguousarray, parts), out)
    return DD(*out)


def is_positive_definite_above(cross: Floats, floor: Floats) -> bool:
    """Whether every combination of the varying columns has a sum of squares above its floor.

    That is, whether `cross - diag(floor)` is positive definite, among the columns with a floor.
    """
    margin = cross.copy()
    margin.flat[:: len(floor) + 1] -= floor
    if not all((varying := floor > 0).tolist()):
        margin = margin[np.ix_(varying, varying)]
    try:
        np.linalg.cholesky(margin)
    except np.linalg.LinAlgError:
        return False
    return True


class CentredMoments(NamedTuple):
    weight: DD  # the sum of the weights, or the count
    mean: DD
    cross: DD  # the sum of weight * (x - mean)(x - mean)'

    @staticmethod
    def empty(columns: int) -> CentredMoments:
        return CentredMoments(DD(0.0, 0.0), DD.zeros(columns), DD.zeros(columns, columns))

    @staticmethod
    def from_products(products: DD, shift: Floats) -> CentredMoments:
        """Centre the summed products of the columns (1, x - shift)."""
        weight, sums = products[0, 0], products[0, 1:]
        if weight.hi == 0:
            return CentredMoments.empty(len(shift))
        offset = sums / weight
        return CentredMoments(weight, offset + shift, add_outer(products[1:, 1:], -sums, offset))

    def merge(self, other: CentredMoments) -> CentredMoments:
        """The moments of both sets of rows (the pairwise update of Chan, Golub and LeVeque)."""
        if self.weight.hi == 0 or other.weight.hi == 0:
            return self if self.weight.hi else other
        weight = self.weight + other.weight
        gap = other.mean - self.mean
        step = gap * (other.weight / weight)
        cross = add_outer(self.cross, step * self.weight, gap, other.cross)
        return CentredMoments(weight, self.mean + step, cross)

    def take(self, columns: Sequence[int]) -> CentredMoments:
        if list(columns) == list(range(len(self.mean.hi))):
            return self
        index = np.asarray(columns, np.intp)
        return CentredMoments(self.weight, self.mean[index], self.cross[index[:, None], index])

    def about_zero(self) -> DD:
        """The uncentred cross-products."""
        return add_outer(self.cross, self.mean * self.weight, self.mean)

    def squares(self) -> Floats:
        """Each column's uncentred sum of squares."""
        return self.cross.hi.diagonal() + self.weight.hi * self.mean.hi**2
