"""Linear combinations of a model's columns, row by row, without forming those columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core import row_sums, tolerances
from betahat._core.columns import Codes, Column, Mask
from betahat._core.dd import DD, Floats, bands, rounded, two_sum
from betahat._core.levels import INDICATOR, FactorCells, LevelKey
from betahat._core.summary import Summary
from betahat._design.absorbed.effects import FOR_UNSEEN, Lookups
from betahat._design.design import Design
from betahat._design.levels.coding import Coding
from betahat._design.levels.padding import Padding
from betahat._design.levels.regrouping import added_levels
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError, suggestion


def rounded_whole(design: Design, means: Floats) -> Mask:
    """Which numeric columns have a rounding error in proportion to their uncentred size.

    These are computed columns and very large integers. Float64 holds the other inputs exactly, so
    their error is in proportion only to their distance from the mean.
    """
    return np.array(design.computed) | (np.abs(means) > 2.0**52)


@dataclass(frozen=True)
class Projection:
    """Outputs that are linear in the summary's columns. It is small enough to send to a worker."""

    coding: Coding
    shift: Floats  # of the numeric columns
    numeric: DD  # outputs x (1, numeric columns - shift)
    levels: DD  # outputs x coding.keys
    cancellation: float  # the most, over the outputs, of the terms' size over their sum's size
    effects: Lookups | None = None

    @property
    def outputs(self) -> int:
        return len(self.numeric.hi)

    @property
    def exact(self) -> bool:
        """Whether its terms cancel so far that float64 would not do."""
        return self.cancellation > tolerances.MOST_PROJECTION_CANCELLATION

    @staticmethod
    def of(
        design: Design, coding: Coding, summary: Summary, matrix: DD, at_mean: DD, size: Floats
    ) -> Projection:
        """`at_mean + matrix @ (z - mean)`, where z is the predictors and then the responses.

        `size` is the magnitude of each output that its error should be small beside.
        """
        numeric, levels, width = summary.numeric, summary.levels, len(design.numeric)
        is_recoded = levels is not None or coding.columns.selection != [*range(width)]
        weights = coding.on_summary(matrix) if is_recoded else matrix
        shift, squares, dense = numeric.mean.hi, numeric.cross.hi.diagonal(), weights[:, :width]
        if np.count_nonzero(whole := rounded_whole(design, shift)):
            squares = np.where(whole, numeric.squares(), squares)
        # Rows are shifted by only the high part of each mean, so the constant takes the low part.
        constant = DD(*two_sum(at_mean.hi, at_mean.lo - dense.hi.dot(numeric.mean.lo)))
        if levels is not None:
            constant -= (weights[:, width:] * (levels.sums / numeric.weight)).T.sum()
            squares = np.concatenate([squares, levels.squares()])
        # An output's terms have the sum of squares sum_j weight_j² squares_j. The root of its mean,
        # over the output's `size`, is the factor by which rounding errors are magnified.
        terms_and_sizes = zip(
            (weights.hi * weights.hi).dot(squares).tolist(), size.tolist(), strict=True
        )
        most = max(
            (terms / s / s if s > 0 else inf for terms, s in terms_and_sizes if terms > 0),
            default=0,
        )
        dense = DD.concatenate([constant[:, None], dense], axis=1)
        return Projection(coding, shift, dense, weights[:, width:], sqrt(most / numeric.weight.hi))

    def take(self, outputs: Sequence[int]) -> Projection:
        """The projection with only some of its outputs, which must be listed in order."""
        if len(outputs) == self.outputs:
            return self
        chosen, effects = list(outputs), self.effects
        if effects:
            effects = effects._replace(tables=tuple(table[chosen] for table in effects.tables))
        return replace(
            self, numeric=self.numeric[chosen], levels=self.levels[chosen], effects=effects
        )

    @cached_property
    def padding(self) -> Padding:
        effects = self.effects.effects if self.effects else ()
        return Padding(self.coding.factors, ((effect.columns, effect.keys) for effect in effects))

    @cached_property
    def _places(self) -> dict[LevelKey, int]:
        return {key: index for index, key in enumerate(self.coding.keys)}

    def places(self, rows: DesignChunk, number: int, multiplier: int = INDICATOR) -> list[int]:
        """For each cell of one of the chunk's blocks, its index in `coding.keys`; -1 if unused."""
        block = rows.blocks[number]
        found = [self._places.get(LevelKey(number, multiplier, cell), -1) for cell in block.cells]
        if -1 in found:
            unseen = (np.array(found) < 0).take(block.codes, mode="clip") & ~rows.skip
            if unseen.any():
                raise self._unseen(rows, number, block, int(unseen.argmax()))
        return found

    def level_entries(
        self, rows: DesignChunk
    ) -> Iterator[tuple[NDArray[np.int32], Floats | float]]:
        """The factors' columns in sparse form: each row's index in `coding.keys`, and its value."""
        for number, block in enumerate(rows.blocks):
            for multiplier in (INDICATOR, *block.multipliers) if block.cells else ():
                places = np.array(self.places(rows, number, multiplier), np.int32).clip(0)
                keys = places.take(block.codes, mode="clip")
                if multiplier == INDICATOR:
                    yield keys, 1.0
                else:
                    yield keys, np.asarray(rows.values()[multiplier], np.float64)

    def _unseen(self, rows: DesignChunk, number: int, block: FactorCells, row: int) -> BetahatError:
        nodes = rows.design.factor_sets[number].factors
        factors = [self.coding.factors[node] for node in nodes]
        cell, place = block.cells[block.codes[row]], rows.chunk.place(row)
        for node, factor, level in zip(nodes, factors, cell, strict=True):
            if level not in factor.levels:
                if level in added_levels(rows.design, node):
                    return BetahatError(
                        f"The value of {factor.name} at {place} counts as {level!r}, which no "
                        f"fitted row did, so it has no estimate. {FOR_UNSEEN}"
                    )
                return BetahatError(
                    f"{factor.name} has the level {level!r} at {place}, which the fit never saw, "
                    f"so it has no estimate. {suggestion(level, factor.levels)} {FOR_UNSEEN}"
                )
        both = " with ".join(
            f"{f.name} = {level!r}" for f, level in zip(factors, cell, strict=True)
        )
        return BetahatError(
            f"The fit never saw {both}, as at {place}, so their interaction has no estimate. "
            "Leave out such rows, set unseen= to 'nan', or fit without the interaction."
        )

    def __call__(self, rows: DesignChunk) -> Floats:
        """The outputs (outputs x rows), NaN in skipped rows."""
        result = rounded(self.unrounded(rows))
        if np.count_nonzero(rows.skip):
            result[:, rows.skip] = np.nan
        return result

    def unrounded(self, rows: DesignChunk) -> Any:
        """The outputs, in extended precision if it is `exact`, and arbitrary in skipped rows."""
        blocks, columns = rows.blocks, rows.columns(self.exact)
        numeric = (self.numeric if self.exact else self.numeric.hi)[:, : rows.width + 1]
        total = row_sums.combine(columns, self.shift[: rows.width], numeric)
        # Only now is it known which rows are incomplete, and so may have unknown levels.
        lookups = self.effects.lookups(rows) if self.effects else []
        for number, block in enumerate(blocks):
            for multiplier in (INDICATOR, *block.multipliers) if block.cells else ():
                table = self.levels[:, self.places(rows, number, multiplier)]
                times = None if multiplier == INDICATOR else columns.values[multiplier]
                _add_lookups(total, table, block.codes, times)
        for table, codes, value in lookups:
            _add_lookups(total, table, codes, value)
        return total


def _add_lookups(total: Any, table: DD, codes: Codes, times: Column | None) -> None:
    """`total += table[:, codes] * times` in the total's precision, a cache's worth at a time."""
    if not table.hi.any():
        return
    places, exact = codes.astype(np.intp), isinstance(total, DD)
    for outputs in bands(table.shape[0], len(codes)):
        high, low = np.ascontiguousarray(table.hi[outputs]), table.lo[outputs]
        for band in bands(len(codes), 1):
            found: Any = high.take(places[band], axis=1, mode="clip")
            if exact:
                found = DD(found, low.take(places[band], axis=1, mode="clip"))
            if times is not None:
                found *= DD.of(times[band]) if exact else rounded(times[band])
            total[outputs, band] += found
