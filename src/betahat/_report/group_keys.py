"""The keys of groups as users write and read them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, timedelta, tzinfo
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core.batch.moments import Indices
from betahat._design.batch.wall_clock import wall_clock
from betahat._sources.cells.zones import as_tzinfo
from betahat._sources.chunk import ColumnType, Labels
from betahat._sources.frames.numpy_columns import spell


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


def shown_zone(name: str) -> tzinfo:
    """The zone in which to show times; UTC if the rules of their own are not known."""
    return as_tzinfo(name) or UTC


def in_iso_8601(times: NDArray[np.datetime64], zone: str) -> NDArray[np.str_]:
    """Times that are held in UTC; if they have a zone, on its clock and with its offset."""
    if not zone:
        return np.datetime_as_string(times)
    times = times.astype(np.promote_types(times.dtype, "M8[s]"))
    local = wall_clock(times, shown_zone(zone))
    distinct, inverse = np.unique((local - times).astype("m8[m]"), return_inverse=True)
    minutes = [offset // timedelta(minutes=1) if offset else 0 for offset in distinct.tolist()]
    offsets = [f"{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" for m in minutes]
    is_whole = (np.isnat(local) | (local == local.astype("M8[s]"))).all()
    written = np.datetime_as_string(local, unit="s" if is_whole else None)
    return np.char.add(written, np.array(offsets, str)[inverse])


def json_key(values: Any, zone: str) -> Any:
    """A column of keys with its times in ISO 8601."""
    if isinstance(values, list) or values.dtype.kind != "M":
        return values
    return np.where(np.isnat(values), np.array(None), in_iso_8601(values, zone).astype(object))


def with_zones(table: Any, zones: Sequence[str]) -> Any:
    """A pandas or Polars table whose first columns, which hold UTC, are shown in these zones."""
    for name, zone in zip(table.columns, zones, strict=False):
        if zone and hasattr(table, "index"):
            table[name] = table[name].dt.tz_localize(UTC).dt.tz_convert(shown_zone(zone))
        elif zone:
            import polars as pl

            times = table[name].cast(pl.Datetime) if table[name].dtype == pl.Date else table[name]
            in_utc = times.dt.replace_time_zone("UTC")
            table = table.with_columns(in_utc.dt.convert_time_zone(_polars_zone(zone)))
    return table


def _polars_zone(name: str) -> str:
    """Polars knows a fixed offset only in whole hours, under a name with the opposite sign."""
    zone = shown_zone(name)
    if (offset := zone.utcoffset(None)) is None:
        return name
    hours, rest = divmod(offset, timedelta(hours=1))
    return f"Etc/GMT{-hours:+}" if hours and not rest and -12 <= hours <= 14 else "UTC"
