"""Which fold of a cross-validation each row is in.

Random folds go by a row's number in the source and not by its values. So repeated rows are dealt
independently, and every model of one table gets the same folds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._arguments import require_seed
from betahat._core.columns import Codes
from betahat._design.design import Design
from betahat._design.keys import Keys
from betahat._design.rows import DesignChunk
from betahat._design.time.stamps import Stamps
from betahat._design.time.timing import Timing
from betahat._errors import BetahatError
from betahat._sources.chunk import Chunk, ColumnType, Labels, Request
from betahat._sources.columns import as_labels

MOST_FOLDS = 1000


def _scrambled(numbers: NDArray[Any], seed: int) -> NDArray[np.uint64]:
    """Those entries of the SplitMix64 sequence (Steele, Lea and Flood), which needs no state."""
    [state] = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    bits = numbers.astype(np.uint64) * 0x9E3779B97F4A7C15 + state
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31


@dataclass(frozen=True)
class Folds:
    """The user's options, checked; and then what `with_values` learns of the data."""

    folds: Any = 10  # how many, or the column that names them
    seed: int = 0
    keep_together: str | None = None
    forward: str | None = None
    start: int = 0  # the number of the first row
    values: Keys | None = None  # the ids to keep together, or the first time in each fold
    fold_of_value: Codes | None = None

    def __post_init__(self) -> None:
        is_count = isinstance(self.folds, Integral) and 2 <= int(self.folds) <= MOST_FOLDS
        if not (is_count or isinstance(self.folds, str)):
            raise BetahatError(
                f"folds= is a whole number from 2 to {MOST_FOLDS:,}, or a column's name. To leave "
                "out each of more rows in turn, use diagnostics.press()."
            )
        require_seed(self.seed)
        if self.columns[1:] or not all(isinstance(name, str) for name in self.columns):
            raise BetahatError("Name one column, in only one of folds=, keep_together=, forward=.")

    @property
    def columns(self) -> tuple[str, ...]:
        named = self.folds if isinstance(self.folds, str) else None
        return tuple(n for n in (named, self.keep_together, self.forward) if n is not None)

    def in_words(self, count: int) -> str:
        if isinstance(self.folds, str):
            return f"the {count} folds of {self.folds}"
        if self.forward:
            return f"{count} folds, going forward in {self.forward}"
        return f"{count} random folds" + f" of whole {self.keep_together} groups" * bool(
            self.columns
        )

    def request(self, design: Design) -> Request:
        """What the model and the folds read. The design must have the types of `columns`."""
        if self.forward:
            return design.request.plus(*Timing(self.forward).request(design.types)[:2])
        return design.request.plus(labels=self.columns)

    def _times(self, design: Design, chunk: Chunk) -> NDArray[Any]:
        return Stamps.of(replace(design, timing=Timing(self.columns[0])), chunk).values

    def values_in(self, design: Design, chunk: Chunk) -> Keys:
        """The distinct ids or times of the rows that are fitted."""
        if self.forward:
            times = self._times(design, chunk)
            codes, values = as_labels(times, ~np.isfinite(times))
        else:
            codes, values = chunk.labels[self.columns[0]]
        fitted = ~DesignChunk(design, chunk).with_gaps_marked().skip
        used = np.flatnonzero(np.bincount(codes[fitted] + 1)[1:])
        return Keys((Labels(np.arange(len(used)), values[used]),))

    def with_values(self, values: Keys) -> Folds:
        """Share out the ids at random, or the times in order, with as many in each fold."""
        needed = self.folds + bool(self.forward)  # The earliest times are only for training.
        if len(values) < needed:
            raise BetahatError(
                f"{self.folds} folds need {needed} different values of {self.columns[0]!r}, but "
                f"the fitted rows have {len(values)}. Ask for fewer folds."
            )
        order = values.order([ColumnType("number")])
        if self.forward:  # The folds are those of scikit-learn's TimeSeriesSplit.
            firsts = order[len(order) - len(order) // needed * np.arange(self.folds, 0, -1)]
            return replace(self, values=values.take(firsts))
        shuffled = _scrambled(np.arange(len(order)), self.seed).argsort()
        return replace(self, values=values.take(order), fold_of_value=shuffled % needed)

    def of_rows(self, design: Design, chunk: Chunk) -> Labels:
        """Each row's fold; -1 if it lacks the value that decides that."""
        if isinstance(self.folds, str):
            return chunk.labels[self.folds]
        names = np.arange(1, self.folds + 1)
        if self.values is None:
            # Each run of k rows is dealt to the k folds in a random order. That balances them
            # without knowing how many rows there are.
            before = (self.start + chunk.start) % self.folds
            runs = -(-(before + chunk.size) // self.folds)
            numbers = np.arange(runs * self.folds) + (self.start + chunk.start - before)
            dealt = _scrambled(numbers, self.seed).reshape(runs, self.folds).argsort()
            return Labels(dealt.ravel()[before : before + chunk.size], names)
        if self.fold_of_value is not None:
            found = self.values.find([chunk.labels[self.columns[0]]])
            return Labels(np.append(self.fold_of_value, -1)[found], names)
        [(firsts, values)], times = self.values.columns, self._times(design, chunk)
        codes = np.where(np.isfinite(times), values[firsts].searchsorted(times, "right"), -1)
        return Labels(codes, np.append(0, names))
