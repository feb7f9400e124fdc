"""Absorbed slopes: columns that are 0 outside one level, and a variable within it.

Within each level, the constant and the variables are made orthogonal by Gram-Schmidt. Each such
column is then eliminated on its own, as a dummy is. A factor with s slopes has (1 + s) x levels
columns: the dummies first, and then those of each slope in turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat._core.columns import Codes, Column, Mask
from betahat._core.dd import DD, Floats
from betahat._core.tolerances import CONSTANT_IN_LEVEL_SHARE

# Each row's position among a factor's columns, and its value there: 1 in a dummy.
Entry: TypeAlias = tuple[Codes, DD | float]


class Slopes(NamedTuple):
    """How to make the orthogonal columns from a row's level and variables."""

    columns: tuple[int, ...]  # the variables, among the numeric columns
    shares: DD  # slopes x slopes x levels: what each variable has of each earlier column
    known: Mask  # slopes x levels: whether anything is left of the variable

    def remainders(self, codes: Codes, variables: Sequence[Column]) -> list[DD]:
        """What the earlier columns leave of each variable."""
        found: list[DD] = []
        for a, variable in enumerate(variables):
            left = DD.of(variable) - self.shares[a, 0][codes]
            for b, earlier in enumerate(found, 1):
                left -= self.shares[a, b][codes] * earlier
            found.append(left)
        return found

    def entries(self, codes: Codes, variables: Sequence[Column]) -> list[Entry]:
        levels = self.known.shape[1]
        return [
            (codes + (a + 1) * levels, left.rescaled(self.known[a, codes]))
            for a, left in enumerate(self.remainders(codes, variables))
        ]

    def on_variables(self, coefficients: DD) -> list[DD]:
        """Rewrite coefficients of the orthogonal columns as each level's intercept and slopes."""
        count, levels = self.known.shape
        parts = [coefficients[a * levels : (a + 1) * levels] for a in range(count + 1)]
        for a in reversed(range(count)):
            for b in range(a + 1):
                parts[b] = parts[b] - self.shares[a, b] * parts[a + 1]
        return parts


class Orthogonal(NamedTuple):
    """Sums by a factor's orthogonal columns."""

    sums: DD  # those columns x the summed ones
    totals: DD  # each one's weighted sum of squares, or 1 if it is all zeros
    slopes: Slopes | None = None
    scales: Floats = np.zeros(0)  # what the rounding in each slope's total is relative to


def orthogonalised(tables: Sequence[DD], columns: tuple[int, ...], origins: Floats) -> Orthogonal:
    """From the tables of `EffectSums`, whose first column is the constant."""
    done, totals = [tables[0]], [tables[0][:, 0]]
    if not columns:
        return Orthogonal(done[0], totals[0])
    count, levels = len(columns), tables[0].shape[0]
    slopes = Slopes(columns, DD.zeros(count, count, levels), np.zeros((count, levels), bool))
    squares, scales = [totals[0].hi], []
    for a, (table, j) in enumerate(zip(tables[1:], columns, strict=True)):
        # `size` is that of the terms which cancel to leave the column, measured about 0.
        size = (table[:, j + 1] + done[0][:, j + 1] * origins[a]).hi
        about_origin = (table[:, j + 1] - table[:, 0] * origins[a]).hi
        for b, earlier in enumerate(done):
            slopes.shares[a, b] = share = earlier[:, j + 1] / totals[b]
            size = size + share.hi**2 * squares[b]
            # The table is about the origin, so it has a smaller mean than the variable.
            table -= earlier * (share if b else table[:, 0] / totals[0])[:, None]
        slopes.known[a] = known = table.hi[:, j + 1] > CONSTANT_IN_LEVEL_SHARE * size
        done.append(table.rescaled(known[:, None]))
        totals.append(done[-1][:, j + 1] + 1.0 * ~known)
        squares.append(size)
        scales.append(np.sqrt(size.clip(0)) * np.sqrt(about_origin.clip(0)))
    return Orthogonal(DD.concatenate(done), DD.concatenate(totals), slopes, np.hstack(scales))
