"""From a database's types to those that the other sources have."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from betahat._sources.cells.style import MISSING
from betahat._sources.frames.numpy_columns import spell

# What to select for a column, by the description of its Arrow field. The first match holds.
_SELECTIONS = {
    "'numeric'": "{}",  # PostgreSQL's NUMERIC arrives as text, for `_numeric` to read
    "'money'": "CAST({} AS numeric)",  # or it would arrive in cents
    # UUIDs, JSON, shapes, padded CHAR, and nested types that Polars cannot hold
    "extension|union<|<.*month_day|'record'|'bpchar'": "CAST({} AS text)",
    "^month": "extract(epoch FROM {}) / 86400",  # intervals, in days like every other time
    "^date|^timestamp": "CASE WHEN isfinite({0}) THEN {0} END",  # 'infinity' is no day
    "^SQLite": "nullif({}, '')",  # Its import of CSV stores an empty cell as text in any column.
    "": "{}",
}
are_numbers = re.compile(r"double|int\d|decimal|.*'numeric'").match


def selection(kind: str, column: str) -> str:
    template = next(sql for pattern, sql in _SELECTIONS.items() if re.search(pattern, kind))
    return f"{template.format(column)} AS {column}"


def arrow_frames(reader: Any) -> Iterator[pl.DataFrame]:
    for batch in filter(len, reader):
        yield pl.DataFrame(list(map(_as_declared, pl.DataFrame(batch), batch.columns)))


def _as_declared(cells: pl.Series, array: Any) -> pl.Series:
    if cells.dtype == pl.Categorical:  # DuckDB's ENUM, whose dictionary has the levels in order
        return cells.cast(pl.Enum(pl.Series(array.dictionary)))
    return _numeric(cells) if isinstance(cells.dtype, pl.Extension) else cells


def _numeric(cells: pl.Series) -> pl.Series:
    """Floats, unless they are whole numbers that a float would round, as long ids are."""
    cells = cells.ext.storage()
    floats = cells.cast(pl.Float64)
    if (floats.abs() >= 2**53).any():
        whole = cells.cast(pl.Int128, strict=False)
        return whole if whole.null_count() == cells.null_count() else floats
    return floats


def sqlite_frames(cursor: Any, rows: int) -> Iterator[pl.DataFrame]:
    while batch := cursor.fetchmany(rows):
        yield pl.DataFrame(list(map(_of_any_types, zip(*batch, strict=True))))


def _of_any_types(cells: Sequence[Any]) -> pl.Series:
    """In SQLite each cell has its own type. Numbers among words become text, with every digit."""
    if len(kinds := set(map(type, cells)) - {type(None)}) > 1:
        if kinds == {int, float}:
            return pl.Series(cells, dtype=pl.Float64)
        if gaps := set(MISSING).intersection(cells):
            return _of_any_types([None if cell in gaps else cell for cell in cells])
        cells = list(map(spell, cells))
    return pl.Series(cells)
