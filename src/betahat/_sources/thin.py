"""Tables and clean files, read whole."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from betahat._errors import BetahatError
from betahat._sources.chunk import (
    FLOAT64_ROUNDING,
    Chunk,
    ColumnType,
    Labels,
    Part,
    Request,
    Source,
    even_slices,
    level_name,
    polars_table,
)


class Table(Source):
    in_memory = True
    rows: int

    def __init__(self, columns: Mapping[str, Any], index: Any = None) -> None:
        self.columns, self.index, self.names = columns, index, list(columns)
        self.rows = len(next(iter(columns.values()), ()))

    def column_type(self, name: str) -> ColumnType:
        dtype = self.columns[name].dtype
        if dtype.kind in "OU":
            return ColumnType("text")
        rounding = np.finfo(dtype).eps / 2 if dtype.kind == "f" else 0.0
        return (
            ColumnType("time", FLOAT64_ROUNDING)
            if dtype.kind == "M"
            else ColumnType("number", float(rounding))
        )

    def parts(self, request: Request) -> Iterator[Part]:
        for rows in even_slices(self.rows, request.rows):
            yield lambda rows=rows: self._chunk(request, rows)  # type: ignore[misc]

    def _chunk(self, request: Request, rows: slice) -> Chunk:
        numbers, labels = {}, {}
        for name in request.numbers:
            cells = self.columns[name][rows]
            if cells.dtype.kind == "M":
                cells = (cells - np.datetime64(0, "D")) / np.timedelta64(1, "D")
            if cells.dtype.kind in "OU":
                raise BetahatError(f"Column {name!r} holds text, such as {cells[0]!r}.")
            numbers[name] = cells
        for name in request.labels:
            seen: dict[str, int] = {}
            codes = [
                -1 if cell is None or cell != cell else seen.setdefault(level_name(cell), len(seen))
                for cell in self.columns[name][rows].tolist()
            ]
            labels[name] = Labels(np.array(codes, np.intp), np.array(list(seen), object))
        return Chunk(rows.stop - rows.start, numbers, labels, start=rows.start)

    def table(self, columns: Mapping[str, Any], rows: Any = None) -> Any:
        if self.index is None:
            return polars_table(columns)
        import pandas as pd

        return pd.DataFrame(dict(columns), index=None if rows is None else self.index[rows])


def file(path: Any, sep: str = ",", **options: Any) -> Source:
    import polars as pl

    if str(path).endswith(".parquet"):
        return open_source(pl.read_parquet(path))
    return open_source(pl.read_csv(path, separator=sep, null_values="NA", infer_schema_length=None))


def open_source(data: Any, hints: Sequence[str] = ()) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return file(data)
    if isinstance(data, Mapping):
        return Table({name: np.asarray(cells) for name, cells in data.items()})
    if hasattr(data, "columns"):
        columns = {str(name): data[name].to_numpy() for name in data.columns}
        return Table(columns, getattr(data, "index", None))
    tables: list[Any] = [open_source(table, hints) for table in data]
    return Table({n: np.concatenate([t.columns[n] for t in tables]) for n in tables[0].names})
