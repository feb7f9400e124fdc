"""Checks that need all the rows of the files: codes for missing values, and levels spelt twice."""

from collections import defaultdict
from itertools import chain
from threading import Lock

from betahat._sources.cells.missing_codes import Extremes, is_settled, require_no_codes
from betahat._sources.cells.similar_levels import Spellings
from betahat._sources.cells.text_column import FactorColumn, TextColumn
from betahat._sources.chunk import Chunk, Precedent
from betahat._sources.readings import ValuedLevels
from betahat._sources.table import Table


class Screen:
    """Is shown every chunk of one pass, and refuses data that would silently be misread.

    A level that is spelt twice is refused as soon as both spellings are seen. Whether -999 is a
    code depends on the range of the whole column, so that is judged at the end. Chunks arrive from
    any thread and in any order, so the end is whichever call accounts for the last row.
    """

    def __init__(self, title: str, precedent: Precedent, passed: set[tuple[str, str]]) -> None:
        """`passed` has each (column, "numbers" or "labels") that an earlier pass has cleared."""
        self._title, self._precedent, self._passed = title, precedent, passed
        self._extremes: dict[str, Extremes] = defaultdict(Extremes)
        self._levels: dict[str, tuple[Spellings, ValuedLevels]] = {}
        self._spellings: set[str] = set()  # of missing values
        self._lock, self._balance = Lock(), 0

    def __call__(self, table: Table, rows: slice, chunk: Chunk) -> None:
        extremes = {
            name: Extremes.of(values)
            for name, values in chunk.numbers.items()
            if not is_settled(name, table.options.na)
            and (name, "numbers") not in self._passed
            and table.column_type(name).kind != "time"
        }
        with self._lock:
            self._spellings.update(table.options.na or chain(*chunk.spellings.values()))
            for name, found in extremes.items():
                self._extremes[name].add(found)
            for name, labels in chunk.labels.items():
                column = table.column(name)
                is_new = (name, "labels") not in self._passed
                if (
                    is_new
                    and isinstance(column, TextColumn)
                    and not isinstance(column, FactorColumn)
                ):
                    self._add_levels(name, column, rows, labels.values.tolist(), table)
            self._count(chunk.size)

    def _add_levels(
        self, name: str, column: TextColumn, rows: slice, levels: list[str], table: Table
    ) -> None:
        """Compare a chunk's levels with those seen so far. The caller holds the lock."""
        spellings, valued = self._levels.setdefault(name, (Spellings(name), ValuedLevels(name)))
        style, earlier = column.style, self._precedent.types.get(name)
        if style.kind != "number":
            by_value = style.kind in ("boolean", "time") and not style.ambiguous
            # Multiplying a list by a truth value keeps it or empties it.
            valued.add(levels * by_value, levels * (not by_value), levels * style.ambiguous)
        if table.options.similar_levels:
            return
        # A prediction needs no check of words, as it refuses any level that the fit lacks.
        if style.kind == "text" and not self._precedent.is_for_prediction:
            spellings.add_words(levels)
        elif style.kind == "number" and column.dialect.in_file and not _are_whole(levels):
            was_trimmed = earlier is not None and earlier.form == "trimmed"
            spellings.add_numbers(column.code(rows).values.tolist(), was_trimmed)

    def finish(self, rows: int) -> None:
        """Say how many rows the pass has, once that is known."""
        with self._lock:
            self._count(-rows)

    def _count(self, rows: int) -> None:
        """Keep the balance of rows screened less rows in the pass, and judge them when it is 0.

        Each chunk adds its rows and `finish` subtracts the total, which may happen in either order.
        """
        self._balance += rows
        if rows and not self._balance:
            require_no_codes(self._extremes, self._spellings, self._title)
            self._passed.update((name, "numbers") for name in self._extremes)
            self._passed.update((name, "labels") for name in self._levels)


def _are_whole(levels: list[str]) -> bool:
    """Whether no level has a fraction, so that 1.1 and 1.10 cannot both occur."""
    return not levels or not isinstance(levels[0], str) or "." not in "".join(levels)
