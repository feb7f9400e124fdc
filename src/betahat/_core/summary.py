"""Summarise a chunk: in float64 where a self-check shows that to be enough, else exactly."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from betahat._core.columns import Column, Columns, Kernels
from betahat._core.dd import DD, Floats, rounded
from betahat._core.levels import Block, LevelSums, level_sums
from betahat._core.moments import Moments, exceeds
from betahat._core.residualising import by_residuals

# A slope is a ratio of such numbers, and its variance must stay within float64.
LARGEST, SMALLEST = 1e70, 1e-70
_LONG = 1 << 19  # numbers


class OutOfRangeError(Exception):
    """A column's magnitude is beyond LARGEST or SMALLEST; the argument is its index."""


class Summary(NamedTuple):
    """The mergeable summary of some rows. Its columns are the numeric ones, then `levels.keys`."""

    numeric: Moments
    levels: LevelSums | None = None

    def merge(self, other: Summary, apart: int = 0) -> Summary:
        numeric = self.numeric.merge(other.numeric, apart)
        if self.levels is None or other.levels is None:
            return Summary(numeric, self.levels or other.levels)
        mine = self.levels.recentred(self.numeric.mean, numeric.mean)
        return Summary(
            numeric, mine.merge(other.levels.recentred(other.numeric.mean, numeric.mean))
        )

    def moments(self, columns: Sequence[int]) -> Moments:
        if self.levels is None:
            return self.numeric.take(columns)
        return self.levels.beside(self.numeric, columns)


class Rounding(NamedTuple):
    """How far float64 columns may be from the values that they stand for."""

    relative: Floats
    absolute: Floats
    exact_values: Callable[[], Sequence[Column]]

    def noise(self, kernels: Kernels, rough: Moments, squares: Floats) -> Floats:
        """The sums of squares below which a column's unexplained part needs its exact values."""
        own = self.relative**2 * rough.squares() + self.absolute**2 * rough.weight.hi
        return own / kernels.LARGEST_NOISE**2 + 1e-14 * squares


def check_range(columns: Columns, moments: Moments) -> None:
    weight = float(moments.weight.hi)
    low, high = weight * SMALLEST**2, weight * LARGEST**1.5
    for index, squares in enumerate(moments.squares().tolist()):
        if not low < squares < high:
            size = float(np.abs(rounded(columns.values[index])[~columns.skip]).max())
            if size > LARGEST or 0 < size < SMALLEST:
                raise OutOfRangeError(index)


def _first_sums(
    kernels: Kernels, columns: Columns, needs_exact: bool, computed: bool
) -> tuple[Moments, Floats, bool]:
    """Moments, the squares that their errors are relative to, and whether they need no check.

    A long chunk goes straight to better sums if plain ones would be in vain: when it
    `needs_exact` ones, or when a sample fails the check. `computed` columns, such as powers, often
    fail it, so shorter chunks of them are tried.
    """
    size, width = len(columns.skip), len(columns.values)
    step = size // max(1024, 4 * width) | 1
    if size * width >= (_LONG if needs_exact or computed else 8 * _LONG) and step > 40:
        pilot, squares = kernels.rough_moments(columns.every(step))
        if needs_exact or not exceeds(pilot.cross.hi, kernels.SMALLEST_EIGENVALUE * squares):
            moments = None if needs_exact else by_residuals(kernels, columns, pilot, squares, True)
            if moments is not None:
                return moments, moments.cross.hi.diagonal(), True
            products = kernels.exact_products(columns, pilot.mean.hi)
            squares = products.hi.diagonal()[1:].copy()
            moments = Moments.from_products(products, pilot.mean.hi)
            if (squares <= 30 * moments.cross.hi.diagonal()).all():  # else the shift was far off
                return moments, squares, True
    return *kernels.rough_moments(columns), False


def summarise(
    kernels: Kernels,
    columns: Columns,
    blocks: Sequence[Block] = (),
    rounding: Rounding | None = None,
    sum_groups: Callable[[Columns, Moments], Iterable[Floats]] | None = None,
    exact: bool = False,
) -> Summary:
    """The summary of one chunk, accurate enough for any model on its columns.

    Float64 sums lose the digits of the smallest eigenvalue of the correlation matrix. Merging
    cannot lower that eigenvalue, so each chunk can answer for itself.

    `sum_groups` takes further sums of the very columns that are summarised, and gives the
    cross-products that are left within its groups. `exact` forgoes float64 whatever the check says.
    """
    needs_exact = bool(blocks or sum_groups or exact)
    rough, squares, is_sound = _first_sums(kernels, columns, needs_exact, rounding is not None)
    if rough.weight.hi == 0:
        return Summary(rough)
    check_range(columns, rough)
    shift, cross = rough.mean.hi, rough.cross.hi
    noise = None if rounding is None else rounding.noise(kernels, rough, squares)
    floor = kernels.SMALLEST_EIGENVALUE * squares
    if not (needs_exact or is_sound) and exceeds(cross, floor if noise is None else floor + noise):
        return Summary(rough)

    def by_level(columns: Columns) -> tuple[LevelSums | None, Iterable[Floats]]:
        levels = level_sums(kernels, columns, shift, blocks) if blocks else None
        within = (
            levels.within_blocks(cross) if levels else (),
            sum_groups(columns, rough) if sum_groups else (),
        )
        return levels, chain(*within)

    resolved = noise is None or (not exact and exceeds(cross, noise))
    if resolved:
        levels, within = by_level(columns)
        resolved = noise is None or all(exceeds(rest, noise) for rest in within)
    if rounding is not None and not resolved:
        columns = columns._replace(values=rounding.exact_values())
        levels, _ = by_level(columns)
        resolved = not any(isinstance(column, DD) for column in columns.values)
    numeric = rough if is_sound and resolved else None
    if numeric is None and resolved and not needs_exact:
        numeric = by_residuals(kernels, columns, rough, squares)
    if numeric is None:
        numeric = Moments.from_products(kernels.exact_products(columns, shift), shift)
    return Summary(numeric, levels and levels.recentred(DD(shift), numeric.mean))
