"""x' inverse(X'WX) x for each row: the leverage of a row of weight 1."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from betahat._core import tolerances
from betahat._core.dd import DD, Floats
from betahat._core.levels import INDICATOR
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._inference.model import LinearModel


@dataclass(frozen=True)
class Leverage:
    """The squared length of a row in orthonormal coordinates. Small enough to send to a worker.

    With factors, the coordinates are rotated so that all but a few depend on the cells alone;
    the length of those is then looked up, so the cost per row does not grow with the levels.
    """

    projection: Projection
    cell_products: Floats | None = None  # keys x keys
    implicit: Callable[[DesignChunk], Floats] | None = None  # the part of any absorbed effects

    @staticmethod
    def of(model: LinearModel) -> Leverage:
        whitener = model.whitener
        dense, levels = whitener.numeric.hi, whitener.levels.hi
        if whitener.effects or whitener.exact or len(dense) <= dense.shape[1] or not levels.size:
            return Leverage(whitener, implicit=model.implicit_leverage)
        rotation, rotated = np.linalg.qr(dense)
        along = rotation.T @ levels
        across = levels - rotation @ along
        sums = model.statistics.summary.levels
        if sums and any(key.multiplier != INDICATOR for key in sums.keys):
            squares = (across * across).sum(axis=0) @ sums.squares()
            if squares > tolerances.MOST_LEVERAGE_CANCELLATION * len(dense):
                return Leverage(whitener)
        return Leverage(replace(whitener, numeric=DD(rotated), levels=DD(along)), across.T @ across)

    @property
    def width(self) -> int:
        """The numbers that it holds for each row."""
        return self.projection.outputs

    def __call__(self, rows: DesignChunk) -> Floats:
        """NaN in skipped rows. Multiply by a row's analytic weight for its hat value."""
        z = self.projection(rows)
        squares = np.einsum("ij,ij->j", z, z)
        if self.cell_products is None:
            return squares + self.implicit(rows) if self.implicit else squares
        entries = list(self.projection.level_entries(rows))
        for i, (keys, values) in enumerate(entries):
            for j, (other_keys, other_values) in enumerate(entries[: i + 1]):
                products = (
                    self.cell_products.diagonal()[keys]
                    if i == j
                    else 2 * self.cell_products[keys, other_keys]
                )
                squares += products * (values * other_values)
        return squares
