"""One or more files as a single source."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, islice, pairwise
from typing import Any

import numpy as np

from betahat._errors import BetahatError
from betahat._sources import text_runs
from betahat._sources.blocks import BLOCK_BYTES
from betahat._sources.chunk import ColumnType, Labels, Part, Request
from betahat._sources.columns import NUMBER, relabel
from betahat._sources.delimited import Delimited
from betahat._sources.fields import POLARS_BYTES
from betahat._sources.formats import open_file, whole_text
from betahat._sources.header import resolve_names
from betahat._sources.options import File
from betahat._sources.paths import SMALL_BYTES, Entry, expand
from betahat._sources.readings import Readings
from betahat._sources.stream import Stream, common_type, read_ahead
from betahat._sources.style import Dialect, Style, judge
from betahat._sources.table import Table
from betahat._sources.text_column import TextColumn, type_of

_FOLDER_NAMES = Dialect(in_file=True)
_FILE_BYTES = 1 << 16  # a slower reader loses as much on each file as on this many bytes


class Files(Stream):
    """Each file may have a layout and a column order of its own.

    Small ones come in runs, which are read on other threads and make one table if they are alike.
    """

    def __init__(self, files: Sequence[File], hints: Sequence[str]) -> None:
        self._entries: list[tuple[Entry, File]] = []
        for file in files:
            options = replace(file, patterns=())
            self._entries += ((entry, options) for path in file.patterns for entry in expand(path))
        entries = [entry for entry, _ in self._entries]
        _require_distinct(entries)
        self.paths = [str(entry.path) for entry in entries if entry.path and entry.state]
        self.rereadable = len(self.paths) == len(entries)
        self._size = total = sum(entry.size for entry in entries)
        self._bulk = total + _FILE_BYTES * (len(entries) - 1)
        first = open_file(*self._entries[0], hints, self._bulk)
        if first.rows == 0 and len(entries) == 1:
            raise _no_rows(entries[0])
        self._kept = {0: first}
        self._hints = list(dict.fromkeys([*hints, *first.names]))
        keys = list(dict.fromkeys(key for entry in entries for key in entry.partitions))
        named = zip(resolve_names(keys, hints, "The folder"), keys, strict=True)
        self._keys = {name: key for name, key in named if name not in first.names}
        self._key_styles = {
            name: judge([[e.partitions.get(key) or "" for e in entries]], _FOLDER_NAMES)
            for name, key in self._keys.items()
        }
        self.names = [*first.names, *self._keys]
        if first.rows is not None:
            self.rows = first.rows * total // entries[0].size if entries[0].size else first.rows

    def _reader(self, position: int) -> Stream:
        entry, options = self._entries[position]
        entry.require_unchanged()
        reader = self._kept.get(position) or open_file(entry, options, self._hints, self._bulk)
        if entry.state is None:  # a pipe cannot be opened again
            self._kept[position] = reader
        return reader

    def known_type(self, name: str) -> ColumnType | None:
        if name in self._keys:
            return type_of(self._key_styles[name])
        types = (self._reader(at).known_type(name) for at in range(len(self._entries)))
        kind = next(filter(None, types), None)
        # Whole numbers in one file say nothing about the next.
        return (
            common_type([kind, NUMBER])
            if kind and kind.kind == "number" and len(self._entries) > 1
            else kind
        )

    def may_group_by_points(self) -> bool:
        """Whether 1.200 may be over a thousand in the first file."""
        if not isinstance(first := self._kept[0], Delimited):
            return False
        mark = first.dialect.decimal or first.dialect.other_columns_mark()
        return mark == "," or not (mark or first.dialect.point_likely)

    def parts(self, request: Request) -> Iterator[Part]:
        if len(self._entries) == 1:
            yield from super().parts(request)
            return
        readings = Readings(request)
        for table in self._placed(request, False):
            readings.check(table)
            yield from (partial(readings.checked, table, part) for part in table.parts(request))

    def tables(self, request: Request, all_cells: bool) -> Iterator[Table]:
        total, files = 0, len(self._entries)
        gathers = not all_cells and self._bulk > POLARS_BYTES
        runs = _runs(self._entries) if gathers else [range(at, at + 1) for at in range(files)]
        each = read_ahead if gathers and self.rereadable else map
        for tables in each(partial(self._run_tables, request, all_cells), runs):
            for table in tables:
                total += table.rows
                yield table
        if not total:
            raise _no_rows(self._entries[-1][0])

    def _run_tables(self, request: Request, all_cells: bool, run: range) -> Iterable[Table]:
        """One table that is read at once, or else those of each file, the later ones as needed."""
        first = self._reader(run[0]) if len(run) > 1 else None
        with suppress(BetahatError):  # the file at fault raises it again, in its turn
            if first and (table := self._together(first, run, self._stored(request))):
                return [table]
        others = (self.file_tables(at, request, all_cells) for at in run[1:])
        tables = chain(self.file_tables(run[0], request, all_cells, first), *others)
        is_short = (
            self._entries[run[0]][0].size <= BLOCK_BYTES
        )  # longer ones have their own threads
        return chain(list(islice(tables, is_short)), tables)

    def _together(self, first: Stream, run: range, request: Request) -> Table | None:
        entries, options = [self._entries[at][0] for at in run], self._entries[run[0]][1]
        if isinstance(first, Delimited):
            texts = (partial(whole_text, entry, options) for entry in entries)
            found = text_runs.together(
                first, texts, lambda at: self._reader(run[at]), request, self._size
            )
            place = partial(_line_of, first.text.layout.body_line + 1)
        else:
            found = first.together([str(entry.path) for entry in entries], request)
            place = partial(_row_of, 0)
        if not found:
            return None
        table, sizes = found
        starts = list(accumulate(sizes, initial=0))

        def locate(row: int) -> str:
            at = bisect_right(starts, row) - 1
            return place(entries[at].title, row - starts[at])

        for entry in entries:
            entry.require_unchanged()
        table.locate = locate
        self._attribute(table, entries, sizes)
        return table

    def _stored(self, request: Request) -> Request:
        """The part of a request that is in the files, and not in their folders' names."""
        return request._replace(
            numbers=tuple(name for name in request.numbers if name not in self._keys),
            labels=tuple(name for name in request.labels if name not in self._keys),
        )

    def file_tables(
        self, position: int, request: Request, all_cells: bool = False, reader: Stream | None = None
    ) -> Iterator[Table]:
        """The tables of one of the files; `reader` is that file, if it is open already."""
        entry, done = self._entries[position][0], 0
        values = {name: entry.partitions.get(key) for name, key in self._keys.items()}
        for table in (reader or self._reader(position)).tables(self._stored(request), all_cells):
            table.locate = table.locate or partial(_row_of, done, entry.title)
            self._attribute(table, [entry], [table.rows])
            if values:
                table.cells = partial(_with_constants, table.cells, values)
            done += table.rows
            yield table
        entry.require_unchanged()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": {}}  # a worker opens the files for itself

    def _attribute(self, table: Table, entries: list[Entry], sizes: list[int]) -> None:
        """Say which files the rows are from, and add the columns that their folders name."""
        table.title = entries[0].title
        table.origins = [(entry.title, size) for entry, size in zip(entries, sizes, strict=True)]
        for name, key in self._keys.items():
            values = [entry.partitions.get(key) for entry in entries]
            table.columns[name] = _repeated(values, sizes, self._key_styles[name])


def _runs(entries: list[tuple[Entry, File]]) -> list[range]:
    """Consecutive small files with the same options, about a block of them at a time."""
    starts, room, previous = [], 0, None
    for at, (entry, options) in enumerate(entries):
        is_small = entry.state is not None and entry.size <= SMALL_BYTES
        if not (is_small and room > 0 and options == previous):
            starts.append(at)
            room, previous = BLOCK_BYTES * is_small, options
        room -= entry.size
    return [range(*span) for span in pairwise([*starts, len(entries)])]


def _no_rows(entry: Entry) -> BetahatError:
    return BetahatError(f"There are no rows of data in {entry.title}, only a header.")


def _require_distinct(entries: list[Entry]) -> None:
    seen, times = set(), Counter(entry.state for entry in entries)
    for entry in (entry for entry in entries if times[entry.state] > 1):
        if (path := entry.path and entry.path.resolve()) in seen:
            raise BetahatError(
                f"The data name {entry.title} twice, which would count its rows twice. "
                "Name each file once."
            )
        seen.add(path)


def _row_of(before: int, title: str, row: int) -> str:
    return f"row {before + row} (counting from 0) of {title}"


def _line_of(first: int, title: str, row: int) -> str:
    return f"line {first + row} of {title}"


def _repeated(values: list[str | None], sizes: list[int], style: Style) -> TextColumn:
    def code(rows: slice) -> Labels:
        codes, names = relabel(np.arange(len(values)), values)
        ends = np.cumsum([0, *sizes]).clip(rows.start, rows.stop)
        return Labels(codes.repeat(np.diff(ends)), names)

    return TextColumn(sum(sizes), code, _FOLDER_NAMES, style)


def _with_constants(cells: Any, values: dict[str, str | None], rows: slice) -> Any:
    import polars as pl

    constants = (pl.lit(value, pl.String).alias(name) for name, value in values.items())
    return cells(rows).with_columns(constants)
