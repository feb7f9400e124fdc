"""Polars queries, run in batches: lazy frames, and scans of Parquet and Arrow files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial

import polars as pl

from betahat._errors import BetahatError
from betahat._sources.cells.text_column import FactorColumn
from betahat._sources.chunk import ColumnType, Request, are_ids, even_slices
from betahat._sources.columns import Column
from betahat._sources.files.arrow_schema import categorical_columns, declared_levels
from betahat._sources.forks import require_polars
from betahat._sources.frames.tables import from_polars
from betahat._sources.row_order import split_plan
from betahat._sources.stream import Stream
from betahat._sources.table import Table, require_columns
from betahat._sources.text.header import resolve_names
from betahat._threads import map_ahead

_SAMPLE_ROWS = 1000
_SPOTS, _STRIDE = 64, 997  # the first rows, and the step to others, that show an order of rows
_BATCH_ROWS, _BATCH_CELLS = 1 << 17, 1 << 23  # the usual rows of a batch, and the most cells
_WINDOW_CELLS = 1 << 21  # in one query of an Arrow file
_DECIMAL_DIGITS = 38  # the most that Polars can read
_FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
_MOVES_ROWS = re.compile(r"maintain_order: false|SELECT .*\.(unique|value_counts)\(\)").search
_IS_UNSUPPORTED = re.compile(
    "LogicalType|not (yet )?(supported|implemented)|import from|dictionary key .* -1 ", re.I
).search


class Lazy(Stream):
    title = "the lazy frame"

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
        except _FAILURES as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise BetahatError(self._failure(cause)) from error

    def _failure(self, cause: str) -> str:
        return f"Could not read {self.title}: {cause}."

    @cached_property
    def keeps_order(self) -> bool:  # type: ignore[override]
        with self._refusing():
            plan = self._query.explain(optimized=False)
            if re.search(r"\.(shuffle|sample\w*)\(|SAMPLE", plan):  # a seed would not be shown
                first = self._query.head(_SPOTS)
                if not first.collect().equals(first.collect()):
                    return False
            sort, others = split_plan(plan, "SORT BY")
            if self._moves_rows(others):
                return False
            step = sort.partition("\n")[0]
            # Ties come out alike from the same input, unless only the first rows are picked out.
            is_stable = "maintain_order: true" in step or "SLICE" not in others
            if not sort or (is_stable and not self._moves_rows(sort)):
                return True
            keys = set(re.findall(r'[\[ ]col\("(.*?)"\)', step))
            if not keys or not keys <= set(self._header) or re.search(r'"\)[^,\]]', step):
                return False
            return self._query.select(pl.struct(*keys).is_unique().all()).collect().item()

    def _moves_rows(self, steps: str) -> bool:
        if _MOVES_ROWS(steps):
            return True
        if not re.search(r"(?<!ASOF) JOIN:", steps):
            return False
        # The plan does not show a join's maintain_order, but the serialised query has it.
        with suppress(*_FAILURES):  # as for a Python function that cannot be pickled
            unordered = self._query.serialize().count(b"maintain_order\xa4None")
            return unordered > steps.count("ASOF JOIN:")
        return True

    def _table(self, frame: pl.DataFrame, names: list[str]) -> Table:
        return from_polars(frame, names)

    def _select(self, names: Sequence[str]) -> pl.LazyFrame:
        require_columns(names, self._header, self.title)
        return self._query.select(pl.nth([self._header.index(name) for name in names] or [0]))

    def known_type(self, name: str) -> ColumnType | None:
        if name not in self._types:
            require_columns([name], self._header, self.title)
            kind = self._kinds[self._header.index(name)]
            _require_readable(name, kind, self.title)
            sample = pl.DataFrame(schema={name: kind})
            # The cells decide the type of text, and pandas saves a column of no values as floats.
            is_open = kind in (pl.String, pl.Null, pl.Object, pl.Binary) or self._starts_blank(name)
            if is_open or self.options.date_format:
                with self._refusing():
                    sample = self._select([name]).drop_nulls().head(_SAMPLE_ROWS).collect()
            table = self._table(sample, [name])
            table.options = self.options
            self._types[name] = None if is_open and not table.rows else table.column_type(name)
        return self._types[name]

    def _starts_blank(self, name: str) -> bool:
        return False

    def _has_ids(self, names: Sequence[str]) -> bool:
        return False  # A look at the first rows could run most of the query.

    def tables(self, request: Request, all_cells: bool) -> Iterator[Table]:
        names = list(dict.fromkeys(request.numbers + request.labels))
        query = self._select(names)
        if all_cells:
            query, names = self._query, self._header
        for name, kind in zip(self._header, self._kinds, strict=True):
            if name in names:
                _require_readable(name, kind, self.title)
        with self._refusing():
            rows = request.rows if self._has_ids(request.labels) else min(request.rows, _BATCH_ROWS)
            for frame in self._frames(query, len(names), rows):
                yield self._table(frame, names)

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
            if cells.dtype != pl.Object and not self._spots.setdefault(cells.name, cells).equals(
                cells
            ):
                self.keeps_order = False


def _require_readable(name: str, kind: pl.DataType, title: str) -> None:
    if isinstance(kind, pl.Decimal) and (kind.precision or 0) > _DECIMAL_DIGITS:
        raise BetahatError(
            f"Column {name!r} of {title} holds decimals of more than {_DECIMAL_DIGITS} digits, "
            "which Polars cannot read. Save it as floats, or pass a table that pyarrow has read."
        )


class Scan(Lazy):
    """A Parquet or Arrow file."""

    keeps_order = True
    rows: int

    def __init__(self, source: str | bytes, start: bytes, title: str, hints: Sequence[str]) -> None:
        self.title, self._is_parquet = title, start.startswith(b"PAR1")
        with self._refusing():
            query = _scan(source, start)
            self.rows = query.select(pl.len()).collect().item()
            categorical = categorical_columns(source, start)
        super().__init__(query)
        self._stored, self._header = self._header, resolve_names(self._header, hints, title)
        self.names = list(filter(None, self._header))
        self._levels = {  # of the categories that Polars reads as plain numbers or times
            name: declared_levels(source, start, was)
            for name, was, kind in zip(self._header, self._stored, self._kinds, strict=True)
            if was in categorical and (kind.is_numeric() or kind.is_temporal())
        }

    def _failure(self, cause: str) -> str:
        if _IS_UNSUPPORTED(cause):
            return (
                f"Polars cannot open {self.title}: it does not support one of its columns, such as "
                "an INTERVAL, a VARIANT or numeric categories with gaps. Save the file without "
                "that column, or read it with pyarrow and pass that table."
            )
        return f"{super()._failure(cause)} The file may be damaged or cut short."

    def _table(self, frame: pl.DataFrame, names: list[str]) -> Table:
        plain = from_polars(frame, names)

        def column(position: int) -> Column:
            values = plain.column(name := names[position])
            if name not in self._levels:
                return values
            return FactorColumn(plain.rows, values.labels_as_text, self._levels[name])

        return Table(names, plain.rows, column, plain.cells) if self._levels else plain

    def _has_ids(self, names: Sequence[str]) -> bool:
        sample = self._select(names).head(_SAMPLE_ROWS).collect() if names else ()
        return any(are_ids(cells.n_unique(), len(cells)) for cells in sample)

    @cached_property
    def _first_floats(self) -> pl.DataFrame:
        with self._refusing():
            return self._query.select(pl.col(pl.Float64)).head(1).collect()

    def _starts_blank(self, name: str) -> bool:
        """Whether it is a column of floats whose first cell is missing."""
        stored = self._stored[self._header.index(name)]
        return stored in self._first_floats and self._first_floats[stored].has_nulls()

    def _frames(self, query: pl.LazyFrame, width: int, rows: int) -> Iterator[pl.DataFrame]:
        if self._is_parquet:
            most = min(rows, _BATCH_CELLS // max(width, 1))
            return query.collect_batches(chunk_size=most)
        # Polars maps an Arrow file, and one query for all of it would keep every page resident.
        windows = even_slices(self.rows, _WINDOW_CELLS // max(width, 8) + 1)
        return map_ahead(lambda window: query[window].collect(), windows)


def _scan(source: str | bytes, start: bytes) -> pl.LazyFrame:
    """A query for the rows of a file whose first bytes are `start`."""
    if start.startswith(b"ARROW1"):
        return pl.scan_ipc(source, glob=False, hive_partitioning=False)
    if not start.startswith(b"PAR1"):
        return pl.read_ipc_stream(source).lazy()
    scan = partial(pl.scan_parquet, source, glob=False, hive_partitioning=False)
    schema, wider = (query := scan()).collect_schema(), dict[str, pl.DataType]()
    # Polars reads Spark's INT96 times as nanoseconds, which end in 2262, unless it is asked for
    # microseconds. It refuses that for a column that really is stored in nanoseconds.
    for name, kind in schema.items():
        if isinstance(kind, pl.Datetime) and kind.time_unit == "ns":
            trial = {name: pl.Datetime("us", kind.time_zone)}
            with suppress(pl.exceptions.SchemaError):
                scan(schema=trial, extra_columns="ignore").head(1).collect()
                wider |= trial
    return scan(schema={**schema, **wider}) if wider else query
