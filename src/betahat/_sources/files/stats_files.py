"""Stata, SPSS and SAS files, through pyreadstat."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._errors import BetahatError
from betahat._sources.chunk import ColumnType, Request
from betahat._sources.columns import Column
from betahat._sources.files.stats_times import clock_of, clock_text
from betahat._sources.frames.numpy_columns import array_of, numpy_column, spell
from betahat._sources.stream import Stream
from betahat._sources.table import Table, require_columns
from betahat._sources.text.header import resolve_names

READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_BATCH_CELLS = 1 << 21
_SAMPLE_ROWS = 1000
_BYTES = "iso-8859-1"  # gives each byte a character, so it can read any text


class _Undecoded(str):
    """Text that is not valid in its file's encoding, with a character for each byte."""


class StatsFile(Stream):
    def __init__(
        self, path: str, reader: str, title: str, hints: Sequence[str], encoding: str = ""
    ) -> None:
        self._path, self._reader, self.title = path, reader, title
        if encoding and reader == "read_por":
            raise BetahatError(f"{title} has a character table of its own. Leave out encoding=.")
        self._encoding = encoding and codecs.lookup(encoding).name.replace("_", "-")
        about, decode = self._read(metadataonly=True)[1:]
        self._shown = dict(
            zip(
                map(decode, about.column_names), about.original_variable_types.values(), strict=True
            )
        )
        self._storage = dict(zip(self._shown, about.readstat_variable_types.values(), strict=True))
        self._value_labels = {
            decode(stored): {decode(code): decode(label) for code, label in labels.items()}
            for stored, labels in about.variable_value_labels.items()
        }
        # A column is asked for by its name as pyreadstat reads it, which depends on the encoding.
        self._spellings = {
            decode(name): {
                name,
                decode(name),
                decode(name).encode(encoding or "utf-8", "replace").decode(_BYTES),
            }
            for name in about.column_names
        }
        self.names = resolve_names(list(self._shown), hints, title)
        self._stored = dict(zip(self.names, self._shown, strict=True))
        self.rows = about.number_rows
        # Text is left until it is asked for, as it may not be readable.
        numeric = [stored for stored, kind in self._storage.items() if kind != "string"]
        self._heads = self._cells(numeric, 0, _SAMPLE_ROWS) if numeric else {}

    def _read(self, **options: Any) -> tuple[dict[str, list[Any]], Any, Callable[[Any], Any]]:
        """The cells, the metadata, and a function that finishes decoding any text in them.

        One bad byte in any label stops pyreadstat. The text is then read as bytes, and decoded
        piece by piece, so that only a column that is used can be at fault.
        """
        try:
            import pyreadstat
        except ImportError:
            raise BetahatError(
                f"Reading {self.title} needs pyreadstat: pip install 'betahat[stats-files]'."
            ) from None
        read = getattr(pyreadstat, self._reader)
        options |= {"output_format": "dict", "disable_datetime_conversion": True}
        for encoding, decode in (self._encoding, _as_read), (_BYTES, self._decoded):
            try:
                chosen = {"encoding": encoding} if encoding and self._reader != "read_por" else {}
                data, about = read(self._path, **chosen, **options)
                return data, about, decode
            except UnicodeDecodeError:
                continue
            except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
                # pyreadstat knows fewer names of encodings than Python does.
                if not re.search("requested encoding|unsupported character set", str(error)):
                    raise BetahatError(
                        f"Could not read {self.title}: {error}. The file may be damaged or cut "
                        "short."
                    ) from error
        raise BetahatError(
            f"The long text (strL) in {self.title} is not valid UTF-8. Convert the file with "
            "Stata's unicode translate, or drop that column."
        )

    def _decoded(self, cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        try:
            return cell.encode(_BYTES).decode(self._encoding or "utf-8")
        except UnicodeError:
            return _Undecoded(cell)

    def _cells(self, columns: list[str], start: int, size: int) -> dict[str, list[Any]]:
        wanted = [name for stored in columns for name in self._spellings[stored]]
        data, _, decode = self._read(usecols=wanted, row_offset=start, row_limit=size)
        # These formats have no missing text but the empty string.
        return {
            decode(name): [decode(cell) or None for cell in cells]
            if self._storage[decode(name)] == "string"
            else cells
            for name, cells in data.items()
        }

    def _head(self, stored: str) -> list[Any]:
        if stored not in self._heads:
            self._heads |= self._cells([stored], 0, _SAMPLE_ROWS)
        return self._heads[stored]

    def _is_factor(self, stored: str) -> bool:
        """Whether value labels name every value in the first rows of a column."""
        values = {cell for cell in self._head(stored) if spell(cell) is not None}
        return bool(values) and values <= self._value_labels[stored].keys()

    def _times(self, stored: str, cells: list[Any]) -> NDArray[Any] | None:
        """The dates or durations that the cells count, if their format says that they do."""
        clock = clock_of(self._reader, self._shown[stored] or "")
        if clock is None or self._storage[stored] == "string":
            return None
        return clock.times(np.array(cells, float))

    def _column(self, name: str, cells: list[Any]) -> Column:
        stored = self._stored[name]
        labels, is_text = self._value_labels.get(stored, {}), self._storage[stored] == "string"
        is_factor = bool(labels) and self._is_factor(stored)
        texts = chain(labels.values() if is_factor else (), cells if is_text else ())
        if odd := next((text for text in texts if isinstance(text, _Undecoded)), None):
            raise BetahatError(
                f"Column {name!r} of {self.title} has text that is not valid in its encoding, such "
                f"as {odd[:60].encode(_BYTES, 'replace')!r}. Give the right one, such as "
                "encoding='cp1252' (--encoding)."
            )
        if (times := self._times(stored, cells)) is not None and not is_factor:
            if (wild := _wild(times, cells)) is not None:
                raise BetahatError(
                    f"Column {name!r} of {self.title} has the time format {self._shown[stored]}, "
                    f"but holds {wild:g}, which is outside the years 1 to 9999. Correct that "
                    "value, or the format."
                )
            return numpy_column(times)
        codes = numpy_column(array_of(cells))
        if is_factor or (labels and not is_text):
            from betahat._sources.files.value_labels import LabelledColumn

            na = None if self.options.na is None else self.options.missing_in(name)
            return LabelledColumn(codes, cells, labels, is_factor, na)
        return codes

    def _copy(self, stored: str, cells: list[Any]) -> list[Any]:
        """A column to write out again. It stays as it is stored unless all of it makes sense."""
        times = self._times(stored, cells)
        if times is None or _wild(times, cells) is not None:
            return cells
        return [clock_text(t) if isinstance(t, timedelta) else t for t in times.tolist()]

    def _table(self, data: dict[str, list[Any]], names: list[str]) -> Table:
        def column(position: int) -> Column:
            return self._column(names[position], data[self._stored[names[position]]])

        def cells(rows: slice) -> Any:
            import polars as pl

            copies = {key: self._copy(key, data[key][rows]) for key in data}
            return pl.DataFrame(copies, strict=False).fill_nan(None)

        table = Table(names, len(next(iter(data.values()))), column, cells)
        table.options = self.options
        return table

    def known_type(self, name: str) -> ColumnType | None:
        require_columns([name], self.names, self.title)
        stored = self._stored[name]
        head = self._table({stored: self._head(stored)}, [name])
        for table in chain([head], self.tables(Request((name,)), False)):
            if not table.column(name).is_blank():
                kind = table.column_type(name)
                is_single = self._storage[stored] == "float" and kind.kind != "time"
                return kind._replace(rounding=2.0**-24) if is_single else kind
        return None

    def tables(self, request: Request, all_cells: bool) -> Iterator[Table]:
        names = list(dict.fromkeys(request.numbers + request.labels))
        require_columns(names, self.names, self.title)
        stored = [
            self._stored[name] for name in (self.names if all_cells else names or self.names[:1])
        ]
        size = max(1, _BATCH_CELLS // len(stored))
        for start in count(0, size):
            if self.rows and start >= self.rows:
                return
            yield (table := self._table(self._cells(stored, start, size), names))
            if table.rows < size:
                return


def _as_read(cell: Any) -> Any:
    return cell


def _wild(times: NDArray[Any], cells: list[Any]) -> float | None:
    """The first number that gave no time."""
    lost = (cells[row] for row in np.flatnonzero(np.isnat(times)))
    return next((cell for cell in lost if spell(cell) is not None), None)
