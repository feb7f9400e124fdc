"""A table in memory: named columns, cut into chunks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from betahat._errors import BetahatError, suggestion
from betahat._sources.cells.missing_codes import masked_labels, masked_numbers
from betahat._sources.cells.similar_levels import folded
from betahat._sources.cells.style import Dialect, Unreadable, read_level
from betahat._sources.cells.text_column import TextColumn
from betahat._sources.chunk import (
    ISO,
    CellError,
    CellOptions,
    Chunk,
    ColumnType,
    Labels,
    Part,
    Request,
    RowSelection,
    Source,
    even_slices,
    polars_table,
)
from betahat._sources.columns import ArrayColumn, Column, Numbers, Unusable, relabel


class Table(Source):
    """Columns that are opened, by position, when they are first asked for."""

    in_memory = True
    rows: int
    # A table that is a piece of a larger source says where it belongs.
    start = 0
    title = "the data"
    is_from_file = False
    notes: tuple[str, ...] = ()
    locate: Callable[[int], str] | None = None
    index: Any = None  # of a pandas frame
    screen: Callable[["Table", slice, Chunk], None] | None = None  # is shown each chunk

    def __init__(
        self,
        names: Sequence[str],
        rows: int,
        open_column: Callable[[int], Column],
        cells: Any = None,
    ) -> None:
        """`cells` gives a slice of the rows as a Polars frame, so that a file can be copied."""
        self.names, self.rows, self.cells = names, rows, cells
        self._open_column = open_column
        self._positions = {name: position for position, name in enumerate(names)}
        self.columns: dict[str, Column] = {}

    def column(self, name: str) -> Column:
        if (column := self.columns.get(name)) is None:
            if name not in self._positions or len(self._positions) < len(self.names):
                require_columns([name], self.names, self.title)
            try:
                column = self._open_column(self._positions[name])
            except Unusable as fault:
                raise fault.naming(name) from None
            column = self.columns[name] = _under_options(column, self.rows, self.options)
        return column

    def column_type(self, name: str) -> ColumnType:
        try:
            return self.column(name).type()
        except Unusable as fault:
            raise fault.naming(name) from None

    def parts(self, request: Request) -> Iterator[Part]:
        return (partial(self.chunk, request, rows) for rows in even_slices(self.rows, request.rows))

    def chunk(self, request: Request, rows: slice) -> Chunk:
        numbers, labels, remainders, spellings = {}, {}, {}, {}
        notes = () if rows.start else self.notes
        chunk = Chunk(rows.stop - rows.start, {}, start=self.start + rows.start)
        if self.is_from_file:
            chunk.file = self.title
        if locate := self.locate:
            chunk.locate = lambda row: locate(rows.start + row)
        try:
            for name in request.numbers:
                column = self.column(name)
                numbers[name], left_out, words, unit = self._numbers(name, rows)
                if left_out is not None:
                    remainders[name] = left_out
                if words:
                    spellings[name] = words
                if unit:
                    percent = "; 1% was read as 0.01" if unit == "%" else ""
                    notes += (f"The numbers in {name} are in {unit}{percent}.",)
                if column.is_numbers_in_text:
                    notes += (f"The text in {name} was read as numbers.",)
            for name in request.labels:
                labels[name], words = self._labels(name, rows)
                if words:
                    spellings[name] = words
        except Unreadable as fault:
            cell = fault.cell if len(fault.cell) <= 60 else fault.cell[:57] + "..."
            if cell.casefold() == name.casefold():
                fault.reason = "as if the header were repeated. Use table=, or names= and comment=."
            message = f"Column {name!r} has {cell!r} at {chunk.place(fault.row)}, {fault.reason}"
            raise CellError(message, name) from None
        except Unusable as fault:
            raise fault.naming(name) from None
        chunk.numbers, chunk.labels, chunk.remainders = numbers, labels, remainders
        chunk.spellings, chunk.notes = spellings, notes
        if self.screen:
            self.screen(self, rows, chunk)
        return chunk

    def _numbers(self, name: str, rows: slice) -> Numbers:
        column, words = self.column(name), self.options.missing_in(name)
        numbers = column.numbers(rows)
        return masked_numbers(numbers, column, words) if words else numbers

    def _labels(self, name: str, rows: slice) -> tuple[Labels, frozenset[str]]:
        column = self.column(name)
        labels, words = column.labels(rows)
        if self.options.na:
            labels, words = masked_labels(
                labels, words, column, rows, self.options.missing_in(name)
            )
        if name in self.options.dated and column.type().notation == ISO:
            assert isinstance(column, TextColumn)  # Every spelling of an instant is one level.
            levels = [read_level(cell, column.style, column.dialect) for cell in labels.names()]
            labels = relabel(labels.codes, levels)
        elif self.options.similar_levels == "merge" and column.type().kind == "text":
            labels = relabel(labels.codes, list(map(folded, labels.names())))
        return labels, words

    def table(self, columns: Mapping[str, Any], rows: RowSelection = None) -> Any:
        if self.index is None:
            return polars_table(columns)
        return pandas_table(columns, None if rows is None else self.index[rows])


def _under_options(column: Column, size: int, options: CellOptions) -> Column:
    """A typed table's text is read with the options too, and so are dates such as 20240131."""
    if isinstance(column, TextColumn) and not column.dialect.in_file:
        column.dialect = Dialect(options)
    elif options.date_format and column.type().kind == "number" and isinstance(column, ArrayColumn):
        digits = TextColumn(size, column.labels_as_text, Dialect(options))
        return digits if digits.style.date_format else column
    return column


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
