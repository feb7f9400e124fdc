"""Arrays and frames that are so plainly numbers that they need no checking beforehand."""

from typing import Any

import numpy as np

from betahat._sources.chunk import ColumnType
from betahat._sources.columns import NUMBER, WHOLE
from betahat._sources.frames.tables import is_a

_SINGLE = ColumnType("number", 2.0**-24)
TYPES = {np.dtype("f8"): NUMBER, np.dtype("f4"): _SINGLE} | {
    np.dtype(code): WHOLE for code in "?bhilqBHILQ"
}


def plain_numbers(data: Any, dimensions: tuple[int, ...]) -> Any:
    """The data as an array, if they are plain numbers of a right shape; otherwise None."""
    if type(data) is not np.ndarray:
        if is_a(data, "pandas", "DataFrame", "Series"):
            kinds = set(data.dtypes.tolist()) if data.ndim == 2 else {data.dtype}
            if kinds and all(isinstance(kind, np.dtype) and kind in TYPES for kind in kinds):
                data = data.to_numpy(np.result_type(*kinds))
        elif is_a(data, "polars", "DataFrame", "Series"):
            kinds = set(data.dtypes) if hasattr(data, "columns") else {data.dtype}
            data = data.to_numpy() if all(kind.is_numeric() for kind in kinds) else None
    is_plain = type(data) is np.ndarray and data.dtype in TYPES
    return data if is_plain and data.ndim in dimensions and data.size else None


def column_names(data: Any) -> tuple[str, ...] | None:
    """The names of a frame's columns or of a series, if they are all distinct text."""
    if type(data) is np.ndarray:
        return None
    is_frame = hasattr(data, "columns") and getattr(data, "ndim", 2) == 2
    labels: Any = data.columns if is_frame else [getattr(data, "name", None)]
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    named = set(map(type, labels)) == {str} and len(set(labels)) == len(labels)
    return tuple(labels) if named else None


def column_types(array: Any, given: Any) -> tuple[ColumnType, ...]:
    """The types of an array's columns. One that was float32 in a frame keeps that rounding."""
    common = TYPES[array.dtype]
    if array is given or array.shape[1] == 1 or not hasattr(given, "dtypes"):
        return (common,) * array.shape[1]
    kinds = list(given.dtypes)
    single = {kind for kind in set(kinds) if str(kind).lower() == "float32"}
    return tuple(_SINGLE if kind in single else common for kind in kinds)
