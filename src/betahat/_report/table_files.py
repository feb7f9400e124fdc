"""Write a stream of tables as one CSV or Parquet file, in memory that does not grow with it."""

from __future__ import annotations

import gzip
import sys
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from queue import Full, Queue
from typing import IO, TYPE_CHECKING, Any

from betahat._errors import BetahatError
from betahat._files import PathLike, atomic_path
from betahat._report.text import plain
from betahat._threads import map_ahead

if TYPE_CHECKING:
    import polars as pl

_FORMULA = r"^(?:[\t\r]|\s*[=+@＝＋＠－-])"
_NUMBER = (
    r"(?i)^ *(?:-+|[+-](?:inf|infinity|nan|\p{Sc}? ?[.,]?[0-9][0-9.,'’\u00a0\u202f]*"
    r"(?: [0-9]{3}[0-9.,]*)*(?:e[+-]?[0-9]+)? ?[%\p{Sc}]?\**)) *$"
)
_SEPARATORS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t", ".tab": "\t"}


def is_parquet(path: PathLike | None) -> bool:
    return path is not None and Path(path).suffix.lower() in (".parquet", ".pq")


def write_tables(
    tables: Iterable[Any], path: PathLike | None = None, numbers: Container[str] = ()
) -> int:
    """Write Polars frames that have the same columns, and return the number of rows.

    The suffix chooses Parquet, CSV or TSV (the last two also with `.gz`); None or "-" is CSV on
    standard output. A file appears whole or not at all. In text, NaN is an empty cell.
    `numbers` names columns of text that was read as numbers, and so needs no check for formulas.
    """
    if path is None or path == "-":
        sys.stdout.flush()
        return _write_text(tables, numbers, sys.stdout.buffer, ",", sys.stdout.isatty())
    name = Path(path).name.lower()
    separator = _SEPARATORS.get(Path(name.removesuffix(".gz")).suffix)
    if separator is None and not is_parquet(path):
        raise BetahatError(f"The name {path} must end in .csv, .tsv, .csv.gz or .parquet.")
    with atomic_path(path) as draft, draft.open("wb") as file:
        if separator is None:
            return _write_parquet(iter(tables), file)
        if not name.endswith(".gz"):
            return _write_text(tables, numbers, file, separator)
        with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
            return _write_text(tables, numbers, packed, separator)


def as_text(cells: pl.Expr) -> pl.Expr:
    """An apostrophe before each cell that a spreadsheet would run; signed numbers are left."""
    import polars as pl

    runs = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return pl.when(runs).then("'" + cells).otherwise(cells)


def _for_spreadsheets(cells: pl.Series, terminal: bool) -> pl.Series:
    import polars as pl

    kind = cells.dtype
    if kind.is_float():
        return cells.fill_nan(None)
    if kind.is_nested() or kind in (pl.Binary, pl.Object):
        raise BetahatError(f"CSV cannot hold the column {cells.name!r} ({kind}). Write .parquet.")
    if kind == pl.Time:
        return cells.dt.to_string("%H:%M:%S%.f")
    if kind == pl.Duration:
        return cells.dt.to_string()
    if kind not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    cells = cells.cast(pl.String)
    # Parsing shows that a column holds only numbers sooner than matching does.
    parsed = ((part, part.cast(pl.Float64, strict=False)) for part in (cells.head(1), cells))
    if all(part.null_count() == numbers.null_count() for part, numbers in parsed):
        return cells
    safe = cells.to_frame("cell").select(as_text(pl.first())).to_series().alias(cells.name)
    return safe.map_elements(plain, pl.String) if terminal else safe


def _write_text(
    tables: Iterable[pl.DataFrame],
    numbers: Container[str],
    file: Any,
    separator: str,
    terminal: bool = False,
) -> int:
    import polars as pl

    def lines(table: pl.DataFrame, known: Container[str]) -> Any:
        safe = [
            c if c.name in known and c.dtype == pl.String else _for_spreadsheets(c, terminal)
            for c in table
        ]
        pieces: Any = _Pieces()
        pl.DataFrame(safe).write_csv(pieces, include_header=False, separator=separator)
        return pieces

    rows = 0
    formatted = map_ahead(lambda table: (table, lines(table, numbers)), tables)
    for position, (table, pieces) in enumerate(formatted):
        if not position:
            file.writelines(lines(pl.DataFrame([table.columns], orient="row"), ()))
        file.writelines(pieces)
        rows += table.height
    file.flush()
    return rows


class _Pieces(list[bytes]):
    """What Polars writes, kept so that a full disk or a closed pipe is Python's own error."""

    def write(self, piece: bytes) -> int:
        self.append(piece)
        return len(piece)

    def flush(self) -> None:
        pass


def _in_schema(table: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """A later table with the first one's types, if that changes no value."""
    import polars as pl

    def converted(column: pl.Series) -> pl.Series:
        kind = schema[column.name]
        with suppress(pl.exceptions.PolarsError):
            if (cast := column.cast(kind)).cast(column.dtype).equals(column):
                return cast
        raise BetahatError(
            f"The column {column.name!r} is {kind} at first and {column.dtype} later, which one "
            "Parquet file cannot hold. Write CSV, or pass the inputs one at a time."
        )

    return table.with_columns(converted(c) for c in table if c.dtype != schema[c.name])


def _write_parquet(tables: Iterator[pl.DataFrame], file: IO[bytes]) -> int:
    """Polars pulls the tables on a thread of its own, so errors and Ctrl-C stay on this one."""
    import polars as pl
    from polars.io.plugins import register_io_source

    first = next(tables, pl.DataFrame())
    queue: Queue[pl.DataFrame | None] = Queue(1)

    def pulled(*_: object) -> Iterator[pl.DataFrame]:
        while (table := queue.get()) is not None:
            yield table

    def hand_over(table: pl.DataFrame | None) -> None:
        while not sink.done():
            with suppress(Full):
                return queue.put(table, timeout=0.1)
        return None

    query, rows = register_io_source(pulled, schema=first.schema), 0
    with ThreadPoolExecutor(1, "betahat-write") as pool:
        sink = pool.submit(query.sink_parquet, file, compression="snappy")
        try:
            for table in chain([first], tables):
                hand_over(_in_schema(table, first.schema))
                rows += table.height
                if sink.done():
                    break
        finally:
            hand_over(None)
    try:
        sink.result()
    except pl.exceptions.PolarsError as error:
        raise BetahatError(f"Could not write Parquet: {error}") from error
    return rows
