"""What only all the rows of some files can show: missing-value codes, and levels spelt twice."""

from collections import defaultdict
from threading import Lock

from betahat._sources.cells.missing_codes import Extremes, require_no_codes
from betahat._sources.cells.similar_levels import Spellings
from betahat._sources.cells.text_column import FactorColumn, TextColumn
from betahat._sources.chunk import Chunk, Precedent
from betahat._sources.readings import ValuedLevels
from betahat._sources.table import Table


class Screen:
    """One pass. Chunks arrive from any thread, and the call that completes the rows judges them."""

    def __init__(self, title: str, precedent: Precedent, passed: set[tuple[str, str]]) -> None:
        """`passed` has the columns, each with its role, that an earlier pass has cleared."""
        self._title, self._precedent, self._passed = title, precedent, passed
        self._extremes: dict[str, Extremes] = defaultdict(Extremes)
        self._levels: dict[str, tuple[Spellings, ValuedLevels]] = {}
        self._spellings: set[str] = set()  # of missing values
        self._lock, self._balance = Lock(), 0

    def __call__(self, table: Table, rows: slice, chunk: Chunk) -> None:
        extremes = {
            name: Extremes.of(values)
            for name, values in chunk.numbers.items()
            if table.options.na is None
            and (name, "numbers") not in self._passed
            and table.column_type(name).kind != "time"
        }
        with self._lock:
            self._spellings.update(*chunk.spellings.values())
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
        spellings, valued = self._levels.setdefault(name, (Spellings(name), ValuedLevels(name)))
        style, earlier = column.style, self._precedent.types.get(name)
        if style.kind != "number":
            is_valued = style.kind in ("boolean", "time") and not style.ambiguous
            valued.add(levels * is_valued, levels * (not is_valued), levels * style.ambiguous)
        if table.options.similar_levels:
            return
        if style.kind == "text" and not self._precedent.is_for_prediction:
            spellings.add_words(levels)  # a prediction refuses any level that the fit lacks
        elif style.kind == "number" and column.dialect.in_file and not _are_whole(levels):
            was_trimmed = earlier is not None and earlier.form == "trimmed"
            spellings.add_numbers(column.code(rows).values.tolist(), was_trimmed)

    def finish(self, rows: int) -> None:
        """Say how many rows the pass has, once that is known."""
        with self._lock:
            self._count(-rows)

    def _count(self, rows: int) -> None:
        self._balance += rows
        if rows and not self._balance:
            require_no_codes(self._extremes, self._spellings, self._title)
            self._passed.update((name, "numbers") for name in self._extremes)
            self._passed.update((name, "labels") for name in self._levels)


def _are_whole(levels: list[str]) -> bool:
    return not levels or not isinstance(levels[0], str) or "." not in "".join(levels)
