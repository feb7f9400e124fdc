"""The rows of a text file as they were written, for copying them to another."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from betahat._sources.columns import ParsedColumn
from betahat._sources.forks import polars_runs
from betahat._sources.table import distinct_names
from betahat._sources.text.blocks import read_regular
from betahat._sources.text.fields import Fields
from betahat._sources.text.records import Record


class Written:
    """A block, of which `fields` were read. Call it for a frame of all the cells of some rows."""

    def __init__(
        self,
        block: bytes,
        sep: str,
        header: Sequence[str],
        fields: Fields | None,
        records: Callable[[], list[Record]],
    ) -> None:
        self.sep, self.header, self._records = sep, header, records
        # Closures, as a cache of bound methods would keep the block until garbage is collected.
        self._frame = cache(partial(_all_cells, block, sep, len(header), fields))
        self.unsplit = cache(partial(_unsplit, block, sep, len(header), fields))

    def __call__(self, rows: slice) -> Any:
        import polars as pl

        names = distinct_names(self.header)
        if (frame := self._frame()) is not None:
            return frame[rows].rename(lambda at: names[int(at)])
        written = [[cell or None for cell in row.cells] for row in self._records()[rows]]
        return pl.DataFrame(written, dict.fromkeys(names, pl.String), orient="row")


class Lines(NamedTuple):
    """Stands in for a frame of cells, and splits the lines only if that proves necessary."""

    written: Written
    rows: slice
    added: Sequence[Any] = ()  # series

    @property
    def columns(self) -> list[str]:
        return [*distinct_names(self.written.header), *(series.name for series in self.added)]

    @property
    def height(self) -> int:
        return int(self.rows.stop - self.rows.start)

    def hstack(self, series: Sequence[Any]) -> "Lines":
        return self._replace(added=[*self.added, *series])

    def frame(self) -> Any:
        return self.written(self.rows).hstack(list(self.added))

    def unsplit(self, sep: str) -> tuple[Any, list[Any]] | None:
        """The lines, and their columns that are not just numbers; None if they need rewriting."""
        if sep != self.written.sep or not (found := self.written.unsplit()):
            return None
        return found[0][self.rows], [column[self.rows] for column in found[1]]


def _all_cells(block: bytes, sep: str, width: int, fields: Fields | None) -> Any:
    if not fields or not polars_runs():
        return None
    frame = read_regular(block, sep, width, dict.fromkeys(range(width), False))
    return frame if frame is not None and frame.height == fields.size else None


def _unsplit(
    block: bytes, sep: str, width: int, fields: Fields | None
) -> tuple[Any, list[Any]] | None:
    if not fields or width == 1 or b'"' in block or not polars_runs():
        return None
    # With no quote in the block, splitting at quotes leaves each line whole.
    if (frame := read_regular(block, '"', 1, {0: False})) is None:
        return None
    lines = frame.to_series()
    if b"\r" in block and lines.str.contains("\r", literal=True).any():
        return None
    numbers = {
        at
        for at, column in fields.columns.items()
        if isinstance(column, ParsedColumn) and all(word[0].isalnum() for word in column.spellings)
    }
    if len(numbers) == width:
        return lines, []
    words = read_regular(block, sep, width, dict.fromkeys({*range(width)} - numbers, False))
    return None if words is None else (lines, words.get_columns())
