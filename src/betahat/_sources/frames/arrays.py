"""Positional arrays as named columns, without copying them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from betahat._errors import BetahatError
from betahat._sources.frames.tables import from_mapping, is_a
from betahat._sources.table import Table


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
    if isinstance(getattr(data, "name", None), str) or is_a(data, "pandas", "Series"):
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


def table_of(columns: Mapping[str, Any]) -> Table:
    """Columns as one table, whose results are for pandas if any of the columns is a Series."""
    table = from_mapping(columns)
    indexes = (cells.index for cells in columns.values() if is_a(cells, "pandas", "Series"))
    table.index = next(indexes, None)
    return table


def by_position(data: Any, names: Sequence[str]) -> Table:
    """Bare numbers as a table with the given columns."""
    columns, _ = split_columns("The new data", data)
    if len(columns) != len(names):
        raise BetahatError(
            f"The model has {len(names)} input columns, but the array has {len(columns)}. "
            "Give one row per case; a single case is [[a, b, ...]]."
        )
    return table_of(dict(zip(names, columns, strict=True)))
