"""Polars queries, run in batches: lazy frames, and scans of Parquet and Arrow files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import polars as pl

from betahat._errors import BetahatError
from betahat._sources.chunk import ColumnType, Request, even_slices
from betahat._sources.forks import require_polars
from betahat._sources.frames import from_polars
from betahat._sources.header import resolve_names
from betahat._sources.row_groups import group_sizes
from betahat._sources.stream import Stream, read_ahead
from betahat._sources.table import Table, require_columns

_SAMPLE_ROWS = 1000
_SPOTS, _STRIDE = 64, 997  # the first rows, and the step to others, that show an order of rows
_WINDOW_CELLS = 1 << 21
# One query for all of a small file costs less than planning several.
_SMALL_BYTES, _SMALL_ROWS = 1 << 18, 1 << 15
_CELLS_PER_FOOTER_BYTE = 200  # decoding cells is far quicker than walking a footer in Python


class Lazy(Stream):
    title = "the lazy frame"
    advice = ""

    def __init__(self, query: pl.LazyFrame) -> None:
        self._query = query
        with self._refusing():
            schema = query.collect_schema()
        self.names = self._header = schema.names()
        self._kinds = schema.dtypes()
        self._types: dict[str, ColumnType | None] = {}
        self._spots: dict[str, pl.Series] = {}  # a few cells of each column, as they first came

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        require_polars(self.title)
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise BetahatError(f"Could not read {self.title}: {cause}.{self.advice}") from error

    def _select(self, names: Sequence[str]) -> pl.LazyFrame:
        require_columns(names, self._header, self.title)
        return self._query.select(pl.nth([self._header.index(name) for name in names] or [0]))

    def known_type(self, name: str) -> ColumnType | None:
        if name not in self._types:
            require_columns([name], self._header, self.title)
            kind = self._kinds[self._header.index(name)]
            sample = pl.DataFrame(schema={name: kind})
            if is_text := kind in (pl.String, pl.Null, pl.Object, pl.Binary):
                with self._refusing():
                    sample = self._select([name]).drop_nulls().head(_SAMPLE_ROWS).collect()
            is_blank = is_text and sample.is_empty()
            self._types[name] = None if is_blank else from_polars(sample, [name]).column_type(name)
        return self._types[name]

    def tables(self, request: Request, all_cells: bool) -> Iterator[Table]:
        names = list(dict.fromkeys(request.numbers + request.labels))
        query = self._select(names)
        if all_cells:
            query, names = self._query, self._header
        with self._refusing():
            for frame in self._frames(query, len(names), request.rows):
                yield from_polars(frame, names)

    def _frames(self, query: pl.LazyFrame, width: int, rows: int) -> Iterator[pl.DataFrame]:
        start, spots = 0, []
        for frame in query.collect_batches(chunk_size=rows):
            early = range(min(len(frame), max(_SPOTS - start, 0)))
            chosen = sorted({*early, *range(-start % _STRIDE, len(frame), _STRIDE)})
            spots += [frame[chosen]] if chosen else []
            start += len(frame)
            yield frame
        for cells in pl.concat(spots) if spots else ():
            if cells.dtype.is_numeric():  # sums may round otherwise each time
                cells = cells.cast(pl.Float64).round_sig_figs(6)
            if cells.dtype != pl.Object:
                self.keeps_order &= self._spots.setdefault(cells.name, cells).equals(cells)


class Scan(Lazy):
    """A Parquet or Arrow file."""

    advice = " The file may be damaged or cut short."
    rows: int

    def __init__(
        self, source: str | bytes, size: int, start: bytes, title: str, hints: Sequence[str]
    ) -> None:
        self.title, self._is_parquet = title, start.startswith(b"PAR1")
        self._is_stream = not start.startswith((b"PAR1", b"ARROW1"))
        self._parquet_path = source if self._is_parquet and isinstance(source, str) else ""
        with self._refusing():
            query = pl.read_ipc_stream(source).lazy() if self._is_stream else self._scan(source)
            first = query.head(_SMALL_ROWS).collect() if 0 < size <= _SMALL_BYTES else None
            self._whole = first if first is not None and len(first) < _SMALL_ROWS else None
            if self._whole is None:
                self.rows = query.select(pl.len()).collect().item()
            else:
                query, self.rows = self._whole.lazy(), len(self._whole)
        super().__init__(query)
        self._header = resolve_names(self._header, hints, title)
        self.names = list(filter(None, self._header))

    def known_type(self, name: str) -> ColumnType | None:
        kind = super().known_type(name)
        if self._whole is not None and kind and kind.kind == "number":  # as pandas saves no values
            cells = self._whole.to_series(self._header.index(name))
            return None if cells.null_count() == len(cells) else kind
        return kind

    def _scan(self, source: Any, **options: Any) -> pl.LazyFrame:
        scan: Any = pl.scan_parquet if self._is_parquet else pl.scan_ipc
        return scan(source, glob=False, hive_partitioning=False, **options)

    def tables(self, request: Request, all_cells: bool) -> Iterator[Table]:
        if self._whole is None:
            return super().tables(request, all_cells)
        require_columns(request.numbers + request.labels, self._header, self.title)
        return iter([from_polars(self._whole, self._header)])

    def _frames(self, query: pl.LazyFrame, width: int, rows: int) -> Iterator[pl.DataFrame]:
        # One query for the whole file would read far ahead, and keep every mapped page resident.
        groups = group_sizes(self._parquet_path, self.rows * width // _CELLS_PER_FOOTER_BYTE)
        rows = max(_WINDOW_CELLS // max(width, 8), 1)
        if sum(groups) != self.rows:
            groups = [piece.stop - piece.start for piece in even_slices(self.rows, rows)]
        # Large groups fill the cores by themselves, and several at once would fill the memory.
        each = map if max(groups, default=0) > rows else read_ahead
        return each(lambda window: query[window].collect(), _windows(groups, rows // 4, rows * 8))


def _windows(groups: list[int], least: int, most: int) -> Iterator[slice]:
    """Runs of whole groups, if their sizes allow it."""
    start, total = 0, sum(groups)
    for end in accumulate(groups):
        if end - start >= least or end == total:
            for piece in even_slices(end - start, most):
                yield slice(start + piece.start, start + piece.stop)
            start = end
