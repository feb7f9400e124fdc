"""The frames of each library, recognised without importing any that the user has not."""

import sys
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from betahat._errors import BetahatError, count
from betahat._sources.chunk import IndexName
from betahat._sources.columns import Column
from betahat._sources.frames.numpy_columns import array_of, numpy_column
from betahat._sources.table import Table

_LIBRARIES = ("pandas", "polars", "pyarrow")


def is_a(data: object, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(data, tuple([getattr(module, c) for c in classes]))


def as_table(data: Any) -> Table | None:
    """The table of a frame that is in memory; None for anything else."""
    if is_a(data, "pandas", "DataFrame"):
        return _from_pandas(data)
    if is_a(data, "polars", "DataFrame"):
        return from_polars(data)
    if is_a(data, "pyarrow", "Table", "RecordBatch"):
        return Table(data.column_names, data.num_rows, lambda at: _column(data.column(at)))
    if isinstance(data, Mapping):
        return from_mapping(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return from_mapping({name: data[name] for name in data.dtype.names})
    return None


def snapshot(data: Any) -> Any:
    """A copy of a table or a column that shares no memory with it.

    A generator may refill its memory while earlier contents still wait to be summed. The copies
    that the libraries offer all share Arrow's buffers, so those are gathered row by row.
    """
    if isinstance(data, Mapping):
        return {name: snapshot(cells) for name, cells in data.items()}
    if _library(data) in ("polars", "pyarrow") and hasattr(data, "__len__"):
        rows = np.arange(len(data))
        return data[rows] if _library(data) == "polars" else data.take(rows)
    if is_a(data, "pandas", "DataFrame"):
        data = data.copy()
        for at, kind in enumerate(data.dtypes):
            if is_a(kind, "pandas", "ArrowDtype"):
                data.isetitem(at, snapshot(data.iloc[:, at]).array)
        return data
    if is_a(data, "pandas", "Series") and is_a(data.dtype, "pandas", "ArrowDtype"):
        return type(data)(snapshot(data.array.__arrow_array__()), data.index, data.dtype)
    if hasattr(data, "__array__"):
        return data.copy() if hasattr(data, "copy") else np.array(data)
    return data


def _from_pandas(frame: Any) -> Table:
    frame = frame.copy(deep=False)  # Later changes to the user's frame leave this one alone.
    labels = frame.columns.tolist()
    is_flat = frame.columns.is_unique and all(isinstance(label, str) for label in labels)
    levels = [name for name in frame.index.names if isinstance(name, str) and name not in labels]

    def column(position: int) -> Column:
        if position >= len(labels):
            return _column(frame.index.get_level_values(levels[position - len(labels)]))
        # Looking a column up by its name takes half as long as by its position.
        return _column(frame[labels[position]] if is_flat else frame.iloc[:, position])

    table = Table([*map(str, labels), *map(IndexName, levels)], len(frame), column)
    table.index = frame.index
    return table


def from_polars(frame: Any, names: list[str] | None = None) -> Table:
    from betahat._sources.frames.polars_columns import polars_column

    frame = frame.clone()
    return Table(
        names or frame.columns,
        frame.height,
        lambda position: polars_column(frame.to_series(position)),
        lambda rows: frame.slice(rows.start, rows.stop - rows.start),
    )


def from_mapping(data: Mapping[Any, Any]) -> Table:
    """A dict of columns. A single value stands for a column of that value."""
    names = list(map(str, data))
    series = [cells for cells in data.values() if is_a(cells, "pandas", "Series")]
    if not all(cells.index.equals(series[0].index) for cells in series):
        raise BetahatError(
            "The pandas inputs have different indexes, so their rows may not match. "
            "Align them, or pass .to_numpy() to match rows by position."
        )
    arrays = [_array(name, cells) for name, cells in zip(names, data.values(), strict=True)]
    lengths = {name: len(a) for name, a in zip(names, arrays, strict=True) if not is_single(a)}
    first, rows = next(iter(lengths.items()), ("", int(bool(names))))
    for name, length in lengths.items():
        if length != rows:
            raise BetahatError(
                f"{first} has {count(rows, 'row')} but {name} has {length:,}. "
                "All columns must be equally long."
            )
    arrays = [np.broadcast_to(array_of([a]), rows) if is_single(a) else a for a in arrays]
    return Table(names, rows, lambda position: _column(arrays[position]))


def is_single(cells: object) -> bool:
    return isinstance(cells, str | bytes) or not isinstance(cells, Iterable)


def _array(name: str, cells: Any) -> Any:
    if isinstance(cells, np.ndarray) and not cells.ndim:
        return cells[()]
    if is_a(cells, "pandas", "Series"):
        return cells.copy(deep=False)
    if getattr(cells, "ndim", 1) > 1 or isinstance(cells, Mapping | Set):
        raise BetahatError(f"Column {name!r} must be a list or a one-dimensional array.")
    if is_single(cells) or isinstance(cells, np.ndarray) or _library(cells) in _LIBRARIES:
        return cells
    return np.asarray(cells) if hasattr(cells, "__array__") else array_of(list(cells))


def _library(cells: object) -> str:
    return type(cells).__module__.partition(".")[0]


def _column(array: Any) -> Column:
    if isinstance(array, np.ndarray):
        return numpy_column(array)
    if _library(array) == "polars":
        from betahat._sources.frames.polars_columns import polars_column

        return polars_column(array)
    if _library(array) == "pyarrow":
        from betahat._sources.frames.arrow_columns import arrow_column

        return arrow_column(array)
    from betahat._sources.frames.pandas_columns import pandas_column

    return pandas_column(array)
