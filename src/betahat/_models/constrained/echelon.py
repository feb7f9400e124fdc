"""Solve linear equations for some coefficients in terms of the others, by Gauss-Jordan steps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.tolerances import REDUNDANT_RESTRICTION


class Echelon(NamedTuple):
    """The equations `rows @ coef = values`, where `rows[:, pivots]` is the identity."""

    pivots: list[int]
    rows: DD
    values: DD
    recipes: Floats  # each row as a combination of the equations that were given
    contradiction: Floats | None  # a combination of those that reads 0 = 1, if there is one

    @staticmethod
    def of(matrix: Floats, values: Floats, spreads: Floats) -> Echelon:
        """Equations that the earlier ones imply are left out.

        Each is solved for the coefficient with the largest multiple beside its column's spread.
        Substituting for it then never swamps another column, whatever the units.
        """
        count, k = matrix.shape
        # Each row of `work` is an equation's k multiples, its value, and then its recipe.
        work, pivots = DD(np.column_stack([matrix, values, np.eye(count)])), {}
        contradiction = None
        for i, row in enumerate(work.hi):
            if not row[:k].any():
                contradiction = row[k + 1 :] / row[k] if row[k] else contradiction
                continue
            with np.errstate(all="ignore"):  # A spread of 0 makes its coefficient the first choice.
                pivots[i] = j = int(np.nanargmax(np.abs(row[:k]) / spreads))
            work[i] = work[i] / work[i, j]
            others = np.flatnonzero(work.hi[:, j] * (np.arange(count) != i))
            left = work[others] - work[others, j, None] * work[i]
            # What is only the rounding of decimals, as in 0.3 - 0.1 - 0.2, counts as 0.
            work[others] = left * (np.abs(left.hi) > REDUNDANT_RESTRICTION * abs(work.hi[others]))
        work = work[[*pivots]]
        return Echelon(
            [*pivots.values()], work[:, :k], work[:, k], work.hi[:, k + 1 :], contradiction
        )
