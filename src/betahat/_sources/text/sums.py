"""The arithmetic that shows whether a row sums or averages a run of other rows.

A *tally* holds the sum and the count of each column's numbers, as an array of shape (2, columns).
A match comes with its *chance*: roughly, how often a row of data would match as closely.
"""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._sources.cells.numerals import numeral, shown_mark

Floats = NDArray[np.float64]

_ROUNDED_TERMS = 5e-3  # the most, relative to a total, that the rounding of its terms may explain
_CLEAR_SUM = 0.05  # the chance of a match below which one column is surely a sum
_FLOAT_NOISE = 1e-10


class Match(NamedTuple):
    chance: float = 1.0
    is_proof: bool = False  # every number of the row is accounted for
    run: int = 0  # which of the runs that were tried


def _reading(cell: str, mark: str) -> str:
    found = numeral(cell.strip())
    return found.readings.get(mark, "nan") if found else "nan"


def _column(cells: Sequence[str], mark: str) -> Floats:
    if mark == ".":
        with suppress(ValueError):
            return np.array([cell or "nan" for cell in cells], float)
    values = {cell: float(_reading(cell, mark)) for cell in set(cells)}
    return np.array([values[cell] for cell in cells])


class Grid:
    """The numbers in some rows of cells, and NaN for all else.

    `mark` is the decimal mark of a column that does not show its own.
    """

    def __init__(self, rows: Sequence[Sequence[str]], width: int, mark: str) -> None:
        self._rows = rows
        columns = list(zip(*rows, strict=True)) or [()] * width
        self._marks = [shown_mark(map(str.strip, cells[:-300:-1])) or mark for cells in columns]
        values = np.column_stack(list(map(_column, columns, self._marks)))
        self.values = np.where(np.abs(values) < 1e150, values, np.nan)  # so no sum overflows
        numbered = np.flatnonzero(~np.isnan(self.values).all(axis=1))
        self.end = int(numbered.max(initial=-1)) + 1  # No row from here on has a number.
        terms = np.stack([np.nan_to_num(self.values), ~np.isnan(self.values)], axis=1)
        # The tally of the rows above each row, and lastly that of them all.
        self.above = np.concatenate([np.zeros((1, 2, width)), terms.cumsum(axis=0)])

    def bounds(self, without: Sequence[int]) -> tuple[Floats, Floats]:
        """The least and the greatest number of each column, some rows aside."""
        others = np.delete(self.values, list(without), axis=0)
        return np.fmin.reduce(others, initial=np.nan), np.fmax.reduce(others, initial=np.nan)

    def last_digits(self, at: int) -> Floats:
        """What the last written digit of each of a row's numbers is worth."""
        readings = map(_reading, self._rows[at], self._marks)
        powers = (Decimal(reading).as_tuple().exponent for reading in readings)
        return np.array([float(f"1e{power}") if isinstance(power, int) else 0 for power in powers])


def best_match(
    grid: Grid,
    at: int,
    runs: Floats,
    tries: Floats,
    bounds: tuple[Floats, Floats],
    word: str,
) -> Match:
    """How well row `at` summarises one of the `runs`, which are tallies with NaN where unknown.

    Each run's chance is multiplied by its `tries`, the number of runs that are as likely a choice.
    `word` is that of the row's label, if it has one.
    """
    row, digit, (low, high) = grid.values[at], grid.last_digits(at), bounds
    sums, counts, size, is_labelled = runs[:, 0], runs[:, 1], np.abs(row), bool(word)
    spread = (high - low) / 2  # Numbers crowd round their mean.
    slack = digit / 2 + _FLOAT_NOISE * size
    # A number that repeats the one above it may name the group, as a year does. It shows nothing.
    repeats = row == grid.values[at - 1] if at else np.zeros(len(row), bool)
    with np.errstate(all="ignore"):
        gap = np.abs(sums - row)
        rounding = np.minimum(digit * np.sqrt(counts), _ROUNDED_TERMS * size) * is_labelled
        is_sum = (gap <= np.maximum(slack, rounding)) & (counts > 0)
        is_mean = (np.abs(sums / counts - row) <= slack) & (is_labelled | repeats)
        # Row numbers equal the count too, so it is evidence only where the label names it.
        is_count = (counts == row) & is_labelled
        chances = np.select(
            [repeats | (counts < 2), is_sum & (size > 0), is_mean, is_count & (word == "count")],
            [1, 2 * np.maximum(gap, slack) / size, 2 * slack / spread, 1 / size],
            1,
        )
    chances = np.fmin(chances, 1)
    summed, numbers = (is_sum & (chances < 1)).sum(axis=1), np.count_nonzero(size >= 0)
    # Beside two sums, a number within its column's range is a rate or a weighted mean.
    has_sums = (is_sum & (chances < _CLEAR_SUM)).sum(axis=1) > 1
    is_rate = has_sums[:, None] & (low <= row) & (row <= high) & is_labelled
    is_matched = is_sum | is_mean | is_count
    is_explained = is_matched | is_rate | np.isnan(row) | np.isnan(sums)
    is_proof = is_explained.all(axis=1) & is_matched.any(axis=1)
    # Where only some columns match, any of the others might have done so as well.
    chance = np.fmin(chances * np.where(is_proof, 1, numbers)[:, None], 1).prod(axis=1)
    chance = np.fmin(chance * tries, 1)
    if not is_labelled:
        chance[summed < min(2, numbers)] = 1
    is_proof &= (chance < 1) | (tries == 1)
    best = int(np.lexsort((chance, ~is_proof))[0])
    return Match(float(chance[best]), bool(is_proof[best]), best)
