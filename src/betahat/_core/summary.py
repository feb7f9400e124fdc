"""Summarise a chunk: in float64 where a self-check shows that to be enough, else exactly.

The float64 sums are added to double-double totals every 256 rows. Each such block is scaled by its
own pseudo-random factor, so that values which repeat are not always rounded the same way. Chunks
with factors, absorbed effects or large frequencies always take the exact products.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from betahat._core.column_map import ColumnMap
from betahat._core.columns import Column, Columns
from betahat._core.dd import DD, Floats, rounded
from betahat._core.levels import FactorCells, LevelSums, level_sums
from betahat._core.moments import CentredMoments, is_positive_definite_above
from betahat._core.row_sums import exact_products, float64_moments
from betahat._core.tolerances import FLOAT64_SUM_ERROR, LONG_CHUNK, SHORT_CHUNK
from betahat._errors import BetahatError

# The limits on a column's magnitude. A slope is a ratio of two such numbers, so its variance may
# reach (1e70 / 1e-70)² = 1e280, which float64 still holds.
LARGEST, SMALLEST = 1e70, 1e-70
_SHORT = 1 << 17  # A chunk with fewer numbers than this costs little to sum again.


class Tolerances(NamedTuple):
    """What a chunk must meet for its float64 sums to be kept."""

    eigenvalue: float  # the least that its correlation matrix may have
    input_error: float  # the most rounding in a computed column, relative to its unexplained part

    @staticmethod
    def of(columns: Columns) -> Tolerances:
        is_short = len(columns.skip) * (len(columns.values) + 1) < _SHORT
        return Tolerances(*(SHORT_CHUNK if is_short else LONG_CHUNK))


class OutOfRangeError(BetahatError):
    """Callers that know the columns' names put the name in their own message."""

    def __init__(self, column: int) -> None:
        super().__init__(f"Values must be between {SMALLEST:g} and {LARGEST:g}. Rescale the data.")
        self.column = column


class SumsByEffect(Protocol):
    """The same columns summed by absorbed level. See `_design/absorbed/effect_sums.py`."""

    @property
    def effects(self) -> Sequence[Any]: ...

    @property
    def rows(self) -> Sequence[Any]: ...

    def merge(self, other: Self) -> Self: ...

    def map(self, columns: ColumnMap) -> Self: ...


class Summary(NamedTuple):
    """The mergeable summary of some rows. Its columns are the numeric ones, then `levels.keys`."""

    numeric: CentredMoments
    levels: LevelSums | None = None
    absorbed: SumsByEffect | None = None  # `map` leaves these to its caller, as few need them

    def merge(self, other: Summary) -> Summary:
        """The summary of both sets of rows. Level sums are first moved to the joint mean."""
        numeric = self.numeric.merge(other.numeric)
        levels, absorbed = self.levels or other.levels, self.absorbed or other.absorbed
        if self.levels and other.levels:
            mine = self.levels.recentred(self.numeric.mean, numeric.mean)
            levels = mine.merge(other.levels.recentred(other.numeric.mean, numeric.mean))
        if self.absorbed and other.absorbed:
            absorbed = self.absorbed.merge(other.absorbed)
        return Summary(numeric, levels, absorbed)

    def moments(self, columns: Sequence[int]) -> CentredMoments:
        """The moments of some columns, of either kind."""
        if self.levels is None or max(columns, default=-1) < len(self.numeric.mean.hi):
            return self.numeric.take(columns)
        return self.levels.joint_moments(self.numeric, columns)

    def map(self, columns: ColumnMap) -> Summary:
        """The summary that the same rows would have had with the new columns."""
        if columns.selection is not None:
            numeric = self.moments(columns.selection)
        else:
            last = max((max(step.sources) for step in columns.steps), default=-1)
            weight, mean, cross = self.moments(range(last + 1))
            numeric = CentredMoments(
                weight, columns(mean) + columns.constants, columns(columns(cross).T)
            )
        return Summary(
            numeric, self.levels.map(columns) if self.levels and columns.blocks else None
        )


class Rounding(NamedTuple):
    """How far float64 columns may be from the values that they stand for."""

    relative: Floats
    absolute: Floats
    exact_values: Callable[[], Sequence[Column]]

    def floor(self, tolerances: Tolerances, moments: CentredMoments, squares: Floats) -> Floats:
        """The sums of squares below which a column's unexplained part needs its exact values.

        The term in `squares` allows for the error of the float64 sums that are tested against it.
        """
        errors = self.relative**2 * moments.squares() + self.absolute**2 * moments.weight.hi
        return errors / tolerances.input_error**2 + FLOAT64_SUM_ERROR * squares


def check_range(columns: Columns, moments: CentredMoments) -> None:
    """Refuse extreme magnitudes. The rows are searched only where a sum of squares is suspect."""
    weight = float(moments.weight.hi)
    low, high = weight * SMALLEST**2, weight * LARGEST**1.5
    for index, squares in enumerate(moments.squares().tolist()):
        if not low < squares < high:
            size = float(np.abs(rounded(columns.values[index])[~columns.skip]).max())
            if size > LARGEST or 0 < size < SMALLEST:
                raise OutOfRangeError(index)


def summarise(
    columns: Columns,
    blocks: Sequence[FactorCells] = (),
    rounding: Rounding | None = None,
    sum_groups: Callable[[Columns, CentredMoments], Iterable[Floats]] | None = None,
    exact: bool = False,
) -> Summary:
    """The summary of one chunk, accurate enough for any model on its columns.

    The chunk is first summed in float64. Solving magnifies the rounding of those sums by about 1 /
    (the smallest eigenvalue of the correlation matrix), so they are kept only if that eigenvalue is
    large enough. Merging chunks cannot take it below the least of theirs, so each chunk can be
    checked alone. One that fails, or that has factors, is summed again in extended precision.
    Wide, sparse rows are summed in extended precision from the start.

    `blocks` are the chunk's factors, and `rounding` describes any columns that were computed in
    float64. `sum_groups` takes further sums of the very columns that are summarised, and gives the
    cross-products that are left within its groups. `exact` forgoes float64 whatever the check says.
    """
    first, squares = float64_moments(columns)
    if first.weight.hi == 0:
        return Summary(first)
    check_range(columns, first)
    is_exact = squares is None
    squares = first.cross.hi.diagonal() if squares is None else squares
    shift, cross, tolerances = first.mean.hi, first.cross.hi, Tolerances.of(columns)
    input_floor = None if rounding is None else rounding.floor(tolerances, first, squares)
    floor = tolerances.eigenvalue * squares + (0 if input_floor is None else input_floor)
    is_final = is_exact and rounding is None
    if not (blocks or sum_groups or exact) and (
        is_final or is_positive_definite_above(cross, floor)
    ):
        return Summary(first)

    def by_level(columns: Columns) -> tuple[LevelSums | None, Iterable[Floats]]:
        """The sums for each level, and the cross-products that are left within the levels."""
        levels = level_sums(columns, shift, blocks) if blocks else None
        within = (
            levels.within_blocks(cross) if levels else (),
            sum_groups(columns, first) if sum_groups else (),
        )
        return levels, chain(*within)

    # The float64 values of computed columns suffice if their rounding is negligible, both overall
    # and beside the variation that is left within levels.
    values_suffice = input_floor is None or (
        not exact and is_positive_definite_above(cross, input_floor)
    )
    if values_suffice:
        levels, within = by_level(columns)
        values_suffice = input_floor is None or all(
            is_positive_definite_above(rest, input_floor) for rest in within
        )
    if rounding is not None and not values_suffice:
        columns = columns._replace(values=rounding.exact_values())
        levels, _ = by_level(columns)
    numeric = first
    if not (is_exact and values_suffice):
        numeric = CentredMoments.from_products(exact_products(columns, shift), shift)
    return Summary(numeric, levels and levels.recentred(DD(shift), numeric.mean))
