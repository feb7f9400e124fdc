"""The keys of groups as users write and read them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core.batch.moments import Indices
from betahat._sources.chunk import ColumnType, Labels
from betahat._sources.numpy_columns import spell


def key_values(column: Labels, kind: ColumnType) -> Any:
    """A key as a column of a table: with dates and whole numbers as such, and None if missing."""
    values: NDArray[Any] = column.values
    if values.dtype == object and kind.kind != "text":
        with suppress(ValueError, OverflowError):
            if kind.kind == "time":
                times = values.astype(str).astype("M8")
                coarse = np.datetime_data(times.dtype)[0] in ("h", "m", "s")
                times = times.astype("M8[us]") if coarse else times
                return np.append(times, np.array("NaT", "M8[D]"))[column.codes]
            if ((whole := values.astype(np.int64)).astype(str) == values).all():
                values = whole
    if values.dtype == object or (column.codes < 0).any():
        return np.append(values.astype(object), np.array([None]))[column.codes].tolist()
    return values[column.codes]


def spelt_key(key: Any) -> tuple[str, ...]:
    """A user's key, or tuple of keys, in the one spelling that levels have."""
    parts = key if isinstance(key, tuple | list) else (key,)
    return tuple(spell(getattr(part, "start_time", part)) or "" for part in parts)  # of a Period


def spelt_keys(
    columns: Iterable[Labels], rows: Indices | slice = slice(None)
) -> Iterator[tuple[str, ...]]:
    """The key of each of `rows`, as `spelt_key` would give it."""
    names = (np.array(column.names(), object)[column.codes[rows]] for column in columns)
    return zip(*names, strict=True)


def json_key(values: Any) -> Any:
    """A column of keys with its times in ISO 8601."""
    if isinstance(values, list) or values.dtype.kind != "M":
        return values
    return np.where(np.isnat(values), np.array(None), np.datetime_as_string(values).astype(object))
