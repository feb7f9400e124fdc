"""Sources that are a series of tables, of which only a few are in memory at once."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from betahat._errors import BetahatError
from betahat._sources.chunk import (
    Chunk,
    ColumnType,
    Part,
    Request,
    RowSelection,
    Source,
    even_slices,
)
from betahat._sources.columns import NUMBER
from betahat._sources.readings import Meanings
from betahat._sources.table import Table, pandas_table

T = TypeVar("T")


class Stream(Source):
    layout_options: tuple[str, ...] = ()  # those of `File` that its format has a use for

    @abstractmethod
    def known_type(self, name: str) -> ColumnType | None:
        """The type of a column, or None if all its cells are missing."""

    @abstractmethod
    def tables(self, request: Request, all_cells: bool) -> Iterator[Table]:
        """Tables with the requested columns, and with every other if `all_cells` is set."""

    def column_type(self, name: str) -> ColumnType:
        return self.known_type(name) or NUMBER

    def parts(self, request: Request) -> Iterator[Part]:
        return (part for table in self._placed(request, False) for part in table.parts(request))

    def with_cells(self, request: Request) -> Iterator[tuple[Chunk, Any]]:
        """Each chunk, with a Polars frame of all the input's columns for the same rows."""
        columns: list[str] = []
        for table in self._placed(request, True):
            for rows in even_slices(table.rows, request.rows):
                chunk, cells = table.chunk(request, rows), table.cells(rows)
                columns = columns or cells.columns
                if odd := set(columns) ^ set(cells.columns):
                    raise BetahatError(
                        f"Column {min(odd)!r} is in only some of the inputs (see {table.title}), "
                        "so their rows do not make one table. Pass them one at a time."
                    )
                yield chunk, cells[columns]

    def _placed(self, request: Request, all_cells: bool) -> Iterator[Table]:
        start, title, meanings = 0, "", Meanings(request)
        for table in self.tables(request, all_cells):
            if not table.is_from_file:  # Each file has options of its own.
                table.options = self.options
            if table.title != title:
                title = table.title
                meanings.check(table)
            table.start = start
            start += table.rows
            if table.rows or table.notes:
                yield table


class Once(Generic[T]):
    """An iterator that can be used once, but whose first items can be looked at beforehand."""

    def __init__(self, items: Iterator[T], weight: Callable[[T], int], most: int) -> None:
        self._items, self._weight, self._room = items, weight, most
        self._held: deque[T] = deque()
        self._used = False

    def peek(self) -> Iterator[T]:
        yield from list(self._held)
        while not self._used and self._room > 0 and (item := next(self._items, None)) is not None:
            self._held.append(item)
            self._room -= self._weight(item)
            yield item

    def __iter__(self) -> Iterator[T]:
        if self._used:
            raise BetahatError(
                "This needs a second pass over the data, but they came from a generator or a pipe, "
                "which can be read only once. Pass a list of tables or a file."
            )
        self._used = True
        while self._held:
            yield self._held.popleft()
        yield from self._items


def common_type(types: Sequence[ColumnType]) -> ColumnType | None:
    """The type of a column that comes in pieces of these types."""
    if not types:
        return None
    # Levels that are merely in sorted order leave room for others to come between them.
    declared = any(list(kind.levels) != sorted(kind.levels) for kind in types)
    orders = sorted((kind.levels for kind in types if declared), key=len, reverse=True)
    levels = tuple(dict.fromkeys(level for order in orders for level in order))
    return types[0]._replace(
        rounding=max(kind.rounding for kind in types),
        levels=levels,
        unit=max(kind.unit for kind in types),  # they have one unit, or none
        largest=max(kind.largest for kind in types),
        notation=next((kind.notation for kind in types if kind.notation), ""),
    )


class Tables(Stream):
    """A list or a generator of tables."""

    def __init__(self, tables: list[Table] | Iterator[Table]) -> None:
        self._tables: list[Table] | Once[Table]
        if isinstance(tables, list):
            self._tables, self.rows, self.in_memory = tables, sum(t.rows for t in tables), True
        else:
            self._tables = Once(tables, lambda table: table.rows * len(table.names), 1 << 24)
            self.rereadable = False
        first = next(self._early(), None)
        if first is None:
            raise BetahatError(
                "The data are empty: they hold no tables. A generator can be used only once."
            )
        self.names = first.names
        self._from_pandas = first.index is not None
        self._types: dict[str, ColumnType | None] = {}

    def _early(self) -> Iterator[Table]:
        return self._tables.peek() if isinstance(self._tables, Once) else iter(self._tables)

    def known_type(self, name: str) -> ColumnType | None:
        if name not in self._types:
            types = []
            for table in self._early():
                table.options = self.options
                kind = table.column_type(name)
                if kind not in types and not table.column(name).is_blank():
                    types.append(kind)
                    if not self.rereadable:
                        break
            # Whole numbers now say nothing about the tables still to come.
            self._types[name] = common_type(
                types if self.rereadable or not types else [*types, NUMBER]
            )
        return self._types[name]

    def tables(self, request: Request, all_cells: bool) -> Iterator[Table]:
        return iter(self._tables)

    def table(self, columns: Mapping[str, Any], rows: RowSelection = None) -> Any:
        if not self._from_pandas:
            return super().table(columns)
        indexes = [table.index for table in self._early()]
        if rows is None or not self.rereadable or any(index is None for index in indexes):
            return pandas_table(columns, None)
        return pandas_table(columns, indexes[0].append(indexes[1:])[rows])
