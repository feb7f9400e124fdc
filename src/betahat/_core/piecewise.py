"""Spline bases as tables of polynomials, which are built once and are then quick to evaluate.

For a spline, the recurrence of Cox and de Boor runs once, in extended precision, to give each
column's polynomial on each half of each interval. A row then needs a binary search, and Horner's
rule for the few columns that are not zero there. At a corner the slope is that to the right.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import DD, Floats
from betahat._kernels import kernels


class Piecewise(NamedTuple):
    """Columns that are polynomials in x - origin between each two edges, and beyond the last."""

    width: int
    edges: Floats
    origins: Floats
    columns: NDArray[np.int64]  # for each piece, the few columns that are not zero there
    coefficients: DD  # pieces x those columns x powers, the highest first

    def __call__(self, x: Any) -> list[Any]:
        """The columns, in the precision of x."""
        parts = [x.hi, x.lo] if isinstance(x, DD) else [x]
        parts = [np.ascontiguousarray(part, np.float64) for part in parts]
        out, table = np.zeros((len(parts), self.width, len(parts[0]))), self.coefficients
        pieces = self.edges, self.origins, self.columns, table.hi, table.lo
        kernels("piecewise").evaluate(parts[0], parts[-1], *pieces, out)
        return list(map(DD, *out) if isinstance(x, DD) else out[0])

    def derivative(self) -> Piecewise:
        powers = np.arange(self.coefficients.shape[2] - 1.0, 0, -1)
        return self._replace(coefficients=self.coefficients[..., :-1] * powers)


def _b_splines(knots: Floats, degree: int, spans: NDArray[np.intp], origins: Floats) -> DD:
    """Pieces x powers of (x - origin) x B-splines, by the recurrence of Cox and de Boor.

    A piece lies between the knot that `spans` gives and the next. Only degree + 1 B-splines are
    not zero there, and the recurrence follows those alone.
    """
    size, origin = degree + 1, DD(origins[:, None])
    local = [DD(np.eye(size)[np.zeros_like(spans)])]  # The one of degree 0 is the constant 1.
    for order in range(1, size):
        lower, local = local, [DD(0.0)]
        for j, spline in enumerate(lower):
            left, right = (knots[spans + j + 1 - back, None] for back in (order, 0))
            share = spline / (DD(right) - left)
            raised = share[:, np.arange(size) - 1]  # times x - origin; its last power is still 0
            local[j] += share * (right - origin) - raised
            local.append(share * (origin - left) + raised)
    table = DD.zeros(len(spans), size, len(knots) - size)
    for j, spline in enumerate(local):
        table[np.arange(len(spans)), :, spans - degree + j] = spline
    return table


@lru_cache(maxsize=32)
def spline_basis(
    knots: tuple[float, ...], degree: int, intercept: bool, natural: bool
) -> Piecewise:
    """The columns of R's `bs` or, if `natural`, of its `ns`. The outer knots are the boundary.

    Each half of an interval is expanded about its own end. B-splines vanish at knots, so their
    small values then come from small terms, and not from cancellation.
    """
    breaks, padded = np.unique(knots), np.pad(knots, degree, "edge")
    origins = breaks.repeat(2)
    edges = (origins[:-1] + origins[1:]) / 2
    # The first and last pieces lie outside the boundary, and continue the intervals beside them.
    starts = np.pad(breaks[:-1].repeat(2), 1, "edge")
    spans = padded.searchsorted(starts, "right") - 1
    table = _b_splines(padded, degree, spans, origins)[..., int(not intercept) :]
    if natural:
        # As in R, the combinations with no second derivative at either boundary are the last
        # columns of Q in the QR decomposition of those two constraints.
        mix = np.linalg.qr(table.hi[[0, -1], 2].T, "complete")[0][:, 2:]
        table = DD.concatenate([(table[:, power] @ mix)[:, None] for power in range(4)], axis=1)
        table[[0, -1], 2:] = 0.0
    is_used = table.hi.any(axis=1)
    columns = np.argsort(~is_used, kind="stable")[:, : is_used.sum(axis=1).max()].copy()
    sparse = table[np.arange(len(origins))[:, None], ::-1, columns].copy()
    return Piecewise(table.shape[2], edges, origins, columns, sparse)
