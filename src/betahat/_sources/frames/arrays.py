"""Positional arrays as named columns, without copying them."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from betahat._errors import BetahatError
from betahat._sources.chunk import Chunk, ColumnType, Part, Request, Source, even_slices
from betahat._sources.columns import array_type, as_labels
from betahat._sources.frames.tables import from_mapping

_TYPES = {np.dtype(t): array_type(np.dtype(t)) for t in ("f8", "f4", "i8", "i4", "bool")}


class _Arrays(Source):
    """Columns that are fit for a chunk as they are, which spares small fits a table's checks."""

    in_memory = True
    rows: int

    def __init__(self, columns: Mapping[str, Any], rows: int) -> None:
        self.columns, self.names, self.rows = columns, list(columns), rows

    def column_type(self, name: str) -> ColumnType:
        return _TYPES[self.columns[name].dtype]

    def parts(self, request: Request) -> Iterator[Part]:
        if self.options.na:
            table = from_mapping(self.columns)
            table.options = self.options
            return table.parts(request)
        return (
            partial(self._chunk, request, rows) for rows in even_slices(self.rows, request.rows)
        )

    def _chunk(self, request: Request, rows: slice) -> Chunk:
        numbers = {name: self.columns[name][rows] for name in request.numbers}
        labels = {name: as_labels(self.columns[name][rows]) for name in request.labels}
        return Chunk(rows.stop - rows.start, numbers, labels, start=rows.start)


def _is_pandas(data: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.Series | pandas.DataFrame)


def is_positional(data: Any) -> bool:
    """Whether this is bare numbers, as opposed to named columns or a list of files or tables."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is None
    if isinstance(data, list | tuple) and data:
        return isinstance(data[0], int | float | np.number | list | tuple | np.ndarray)
    return False


def split_columns(what: str, data: Any) -> tuple[list[Any], list[str] | None]:
    """The columns of a vector, matrix or data frame, and their names if it has any."""
    if hasattr(data, "npartitions") or hasattr(data, "sparkSession"):
        raise BetahatError(f"{what} is distributed. Pass the whole frame to ols() with a formula.")
    if hasattr(data, "columns") and not hasattr(data, "column_names"):
        labels = list(data.columns)
        if len(set(labels)) < len(labels):
            raise BetahatError(f"{what} has columns with the same name. Rename them.")
        named = all(isinstance(label, str) for label in labels)
        return [data[label] for label in labels], labels if named else None
    if isinstance(getattr(data, "name", None), str) or _is_pandas(data):
        return [data], [data.name] if data.name and isinstance(data.name, str) else None
    if hasattr(data, "toarray"):
        raise BetahatError(f"{what} is sparse. Pass {what}.toarray(), or use factors in a formula.")
    if type(data) is not np.ndarray and isinstance(data, np.ma.MaskedArray):  # np.ma loads slowly
        data = np.ma.filled(data.astype(np.float64), np.nan)
    try:
        array = np.asarray(data)
    except ValueError:
        raise BetahatError(f"The rows of {what} differ in length.") from None
    if array.ndim not in (1, 2):
        raise BetahatError(f"{what} must have one or two dimensions, not the shape {array.shape}.")
    return [array] if array.ndim == 1 else list(array.T), None


def one_column(what: str, data: Any) -> Any:
    columns, _ = split_columns(what, data)
    if len(columns) != 1:
        raise BetahatError(f"{what} must be one column, not {len(columns)}.")
    return columns[0]


def table_of(columns: Mapping[str, Any]) -> Any:
    """Columns as one table for `open_source`; a pandas one if any of them is."""
    (first, length), *others = ((name, len(values)) for name, values in columns.items())
    for name, other in others:
        if other != length:
            raise BetahatError(f"{first} has {length:,} rows but {name} has {other:,}.")
    if all(type(values) is np.ndarray and values.dtype in _TYPES for values in columns.values()):
        return _Arrays(columns, length)
    indexes = [values.index for values in columns.values() if _is_pandas(values)]
    if not indexes:
        return columns
    if not all(index.equals(indexes[0]) for index in indexes):
        raise BetahatError(
            "The pandas inputs have different indexes, so their rows may not match. "
            "Align them, or pass .to_numpy() to match rows by position."
        )
    return sys.modules["pandas"].DataFrame(columns, copy=False)


def by_position(data: Any, names: Sequence[str]) -> Any:
    """Bare numbers as a table with the given columns."""
    columns, _ = split_columns("The new data", data)
    if len(columns) != len(names):
        raise BetahatError(
            f"The model has {len(names)} input columns, but the array has {len(columns)}. "
            "Give one row per case; a single case is [[a, b, ...]]."
        )
    return table_of(dict(zip(names, columns, strict=True)))
