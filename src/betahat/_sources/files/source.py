"""One or more files as a single source."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat._errors import BetahatError
from betahat._sources.cells.style import Dialect, Style, judge
from betahat._sources.cells.text_column import TextColumn, type_of
from betahat._sources.cells.zones import common_zone
from betahat._sources.chunk import TIMES_IN_TEXT, ColumnType, Labels, Request
from betahat._sources.columns import NUMBER, relabel
from betahat._sources.files.formats import LAYOUT_OPTIONS, open_file
from betahat._sources.files.options import File
from betahat._sources.files.paths import Entry, expand, partition_keys, require_no_table_log
from betahat._sources.files.screening import Screen
from betahat._sources.stream import Stream, common_type
from betahat._sources.table import Table
from betahat._sources.text.delimited import Delimited
from betahat._sources.text.header import resolve_names

_FOLDER_NAMES = Dialect(in_file=True)
# A reader is chosen by the total size. Python's reader is slower than Polars by about as much on
# each further file as on this many further bytes.
_FILE_BYTES = 1 << 16


class Files(Stream):
    """Each file may have a layout and a column order of its own."""

    def __init__(self, files: Sequence[File], hints: Sequence[str]) -> None:
        self._entries: list[tuple[Entry, File]] = []
        for file in files:
            options = replace(file, patterns=())
            self._entries += ((entry, options) for path in file.patterns for entry in expand(path))
        entries = [entry for entry, _ in self._entries]
        _require_distinct(entries)
        require_no_table_log(entries)
        self.options = files[0].cells
        self._screened: set[tuple[str, str]] = set()
        self.paths = [str(entry.path) for entry in entries if entry.path and entry.state]
        self.rereadable = len(self.paths) == len(entries)
        total = sum(entry.size for entry in entries)
        self._bulk = total + _FILE_BYTES * (len(entries) - 1)
        first = open_file(*self._entries[0], hints, self._bulk)
        if first.rows == 0 and len(entries) == 1:
            raise _no_rows(entries[0])
        self._kept = {0: first}
        self._hints = list(dict.fromkeys([*hints, *first.names]))
        self._require_usable_options(files)
        keys = partition_keys(entries, hints)
        named = zip(resolve_names(keys, hints, "The folder"), keys, strict=True)
        self._keys = {name: key for name, key in named if name not in first.names}
        self._key_styles = {
            name: judge([[e.partitions.get(key) or "" for e in entries]], _FOLDER_NAMES)
            for name, key in self._keys.items()
        }
        self.names = [*first.names, *self._keys]
        if first.rows is not None:
            self.rows = first.rows * total // entries[0].size if entries[0].size else first.rows

    def _require_usable_options(self, files: Sequence[File]) -> None:
        """Refuse an option that none of the files it was given for has a use for."""
        for file in files:
            options = replace(file, patterns=())
            own = [at for at, (_, each) in enumerate(self._entries) if each == options]
            for option, purpose in LAYOUT_OPTIONS.items():
                readers = (self._reader(at).layout_options for at in own)
                if getattr(file, option) not in ("", None) and not any(
                    option in r for r in readers
                ):
                    raise BetahatError(
                        f"The {option}= option is for {purpose}, and "
                        f"{self._entries[own[0]][0].title} is not one. Leave it out."
                    )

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
        if kind and kind.notation in TIMES_IN_TEXT and len(self._entries) > 1:
            # Each file may have the same periods, as in a panel.
            return ColumnType("text", notation=kind.notation)
        # Whole numbers in one file say nothing about the next.
        return (
            common_type([kind, NUMBER])
            if kind and kind.kind == "number" and len(self._entries) > 1
            else kind
        )

    def zone(self, name: str) -> str:
        if name in self._keys:
            return super().zone(name)
        readers = map(self._reader, range(len(self._entries)))
        return common_zone(reader.zone(name) for reader in readers if reader.known_type(name))

    def may_group_by_points(self) -> bool:
        """Whether 1.200 may be over a thousand in the first file."""
        if not isinstance(first := self._kept[0], Delimited):
            return False
        mark = first.dialect.decimal or first.dialect.other_columns_mark()
        return mark == "," or not (mark or first.dialect.point_likely)

    def tables(self, request: Request, all_cells: bool) -> Iterator[Table]:
        total = yield from self.file_tables(0, request, all_cells, len(self._entries))
        if not total:
            raise _no_rows(self._entries[-1][0])

    def _stored(self, request: Request) -> Request:
        """The part of a request that is in the files, and not in their folders' names."""
        return request._replace(
            numbers=tuple(name for name in request.numbers if name not in self._keys),
            labels=tuple(name for name in request.labels if name not in self._keys),
        )

    def file_tables(
        self, start: int, request: Request, all_cells: bool = False, files: int = 1
    ) -> Generator[Table, None, int]:
        """The tables of some of the files, screened together. It returns their number of rows."""
        first, options = self._entries[start]
        title = first.title + " and the files after it" * (files > 1)
        screen, total = Screen(title, options.precedent, self._screened), 0
        for position in range(start, start + files):
            for table in self._tables_of(position, request, all_cells):
                table.screen = screen
                total += table.rows
                yield table
        screen.finish(total)
        return total

    def _tables_of(self, position: int, request: Request, all_cells: bool) -> Iterator[Table]:
        """The tables of one file, with the columns that its folders name, as in `year=2020/`."""
        (entry, options), done = self._entries[position], 0
        values = {name: entry.partitions.get(key) for name, key in self._keys.items()}
        for table in self._reader(position).tables(self._stored(request), all_cells):
            table.locate = table.locate or partial(_row_of, done, entry.title)
            table.title, table.is_from_file = entry.title, True
            table.options = options.cells
            for name, value in values.items():
                table.columns[name] = _repeated(value, table.rows, self._key_styles[name])
            if values:
                table.cells = partial(_with_constants, table.cells, values)
            done += table.rows
            yield table
        entry.require_unchanged()

    def __getstate__(self) -> dict[str, Any]:
        """Without the open readers, since a worker opens the files for itself."""
        return {**vars(self), "_kept": {}, "_screened": set()}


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


def _repeated(value: str | None, size: int, style: Style) -> TextColumn:
    def code(rows: slice) -> Labels:
        return relabel(np.zeros(len(range(size)[rows]), np.int32), [value])

    return TextColumn(size, code, _FOLDER_NAMES, style)


def _with_constants(cells: Any, values: dict[str, str | None], rows: slice) -> Any:
    import polars as pl

    constants = (pl.lit(value, pl.String).alias(name) for name, value in values.items())
    return cells(rows).with_columns(constants)
