"""A table in memory: named columns, cut into chunks."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from betahat._errors import BetahatError, suggestion
from betahat._sources.chunk import (
    CellError,
    Chunk,
    ColumnType,
    Part,
    Request,
    Rows,
    Source,
    even_slices,
    polars_table,
)
from betahat._sources.columns import Column, Unusable
from betahat._sources.style import Unreadable


class Table(Source):
    """Columns that are opened, by position, when they are first asked for."""

    in_memory = True
    rows: int
    # A table that is a piece of a larger source says where it belongs.
    start = 0
    title = "the data"
    origins: Sequence[tuple[str, int]] = ()
    notes: tuple[str, ...] = ()
    locate: Callable[[int], str] | None = None
    index: Any = None  # of a pandas frame

    def __init__(
        self,
        names: Sequence[str],
        rows: int,
        open_column: Callable[[int], Column],
        cells: Callable[[slice], Any],
    ) -> None:
        self.names, self.rows, self.cells = names, rows, cells
        self._open_column = open_column
        self._positions = {name: position for position, name in enumerate(names)}
        self.columns: dict[str, Column] = {}

    def column(self, name: str) -> Column:
        if (column := self.columns.get(name)) is None:
            if name not in self._positions or len(self._positions) < len(self.names):
                require_columns([name], self.names, self.title)
            try:
                column = self.columns[name] = self._open_column(self._positions[name])
            except Unusable as fault:
                raise fault.naming(name) from None
        return column

    def column_type(self, name: str) -> ColumnType:
        try:
            return self.column(name).type()
        except Unusable as fault:
            raise fault.naming(name) from None

    def slices(self, request: Request) -> list[slice]:
        return even_slices(self.rows, request.rows)

    def parts(self, request: Request) -> Iterator[Part]:
        return (partial(self.chunk, request, rows) for rows in self.slices(request))

    def with_cells(self, request: Request) -> Iterator[tuple[Chunk, Any]]:
        return ((self.chunk(request, rows), self.cells(rows)) for rows in self.slices(request))

    def chunk(self, request: Request, rows: slice) -> Chunk:
        numbers, labels, remainders, spellings = {}, {}, {}, {}
        notes = () if rows.start else self.notes
        chunk = Chunk(rows.stop - rows.start, {}, start=self.start + rows.start)
        if self.origins:
            chunk.origins = list(_within(self.origins, rows)) or self.origins[:1]
        if locate := self.locate:
            chunk.locate = lambda row: locate(rows.start + row)
        try:
            for name in request.numbers:
                numbers[name], left_out, words, unit = self.column(name).numbers(rows)
                if left_out is not None:
                    remainders[name] = left_out
                if words:
                    spellings[name] = words
                if unit:
                    notes += (_unit_note(name, unit),)
            for name in request.labels:
                labels[name], words = self.column(name).labels(rows)
                if words:
                    spellings[name] = words
        except Unreadable as fault:
            cell = fault.cell if len(fault.cell) <= 60 else fault.cell[:57] + "..."
            if cell.casefold() == name.casefold():
                fault.reason = "as if the header were repeated. Pass each table as its own file."
            message = f"Column {name!r} has {cell!r} at {chunk.place(fault.row)}, {fault.reason}"
            raise CellError(message, name) from None
        except Unusable as fault:
            raise fault.naming(name) from None
        chunk.numbers, chunk.labels, chunk.remainders = numbers, labels, remainders
        chunk.spellings, chunk.notes = spellings, notes
        return chunk

    def table(self, columns: Mapping[str, Any], rows: Rows = None) -> Any:
        if self.index is None:
            return polars_table(columns)
        return pandas_table(columns, None if rows is None else self.index[rows])


def _unit_note(name: str, unit: str) -> str:
    return f"The numbers in {name} are in {unit}{'; 1% was read as 0.01' * (unit == '%')}."


def units_in(notes: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each column with its unit. A model file has them only in its notes."""
    found = (re.fullmatch(r"The numbers in (.+) are in ([^ ;]+)(; .*)?\.", note) for note in notes)
    return ((each[1], each[2]) for each in found if each)


def _within(origins: Iterable[tuple[str, int]], rows: slice) -> Iterator[tuple[str, int]]:
    start = 0
    for title, size in origins:
        if (shared := min(start + size, rows.stop) - max(start, rows.start)) > 0:
            yield title, shared
        start += size


def pandas_table(columns: Mapping[str, Any], index: Any) -> Any:
    import pandas as pd

    return pd.DataFrame(dict(columns), index=index)


def require_columns(wanted: Iterable[str], names: Sequence[str], title: str) -> None:
    """Refuse a name that no column has, or that several have."""
    for name in wanted:
        if (times := names.count(name)) > 1:
            raise BetahatError(
                f"{times} columns of {title} are named {name!r}. Rename all but one."
            )
        if not times:
            raise BetahatError(f"There is no column {name!r} in {title}. {suggestion(name, names)}")


def distinct_names(names: Sequence[str]) -> list[str]:
    """Names that a Polars frame accepts: a repeated one gets its position."""
    distinct: list[str] = []
    for position, name in enumerate(names, 1):
        while name in distinct:
            name = f"{name}_{position}"
        distinct.append(name)
    return distinct
