"""From whatever the user passed as data to a source."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from io import IOBase
from itertools import chain, count, islice
from typing import Any

import numpy as np

from betahat._errors import BetahatError
from betahat._sources.chunk import Precedent, Source
from betahat._sources.frames import as_table, from_mapping, is_a, is_single
from betahat._sources.options import File, file
from betahat._sources.stream import Tables
from betahat._sources.table import Table


def open_source(data: Any, hints: Sequence[str] = (), precedent: Precedent | None = None) -> Source:
    """A source of `data`. `hints` are names of columns that a file's header should have."""
    if isinstance(data, Source):
        return data
    if (table := as_table(data)) is not None:
        return table
    if _is_path(data):
        return _files([data], hints)
    if is_a(data, "polars", "LazyFrame"):
        from betahat._sources.lazy import Lazy

        return Lazy(data)
    is_collection = isinstance(data, list | tuple | Iterator) or is_a(
        data, "pyarrow", "RecordBatchReader"
    )
    if not is_collection and (frame := _foreign(data)) is not None:
        return open_source(frame)
    if is_single(data) or hasattr(data, "dtype") or isinstance(data, IOBase):
        raise _not_data(data)
    return _collection(data, hints)


def _is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike | File)


def _files(paths: Iterable[Any], hints: Sequence[str]) -> Source:
    from betahat._sources.files import Files

    return Files([path if isinstance(path, File) else file(path) for path in paths], hints)


def _collection(data: Iterable[Any], hints: Sequence[str]) -> Source:
    items = iter(data)
    start = list(islice(items, 1))
    one_shot = items is data or not isinstance(data, Sized)
    items = chain(start, items)
    if start and _is_path(start[0]):
        return _files(items, hints)
    if not one_shot and start and _are_rows(data):
        names = dict.fromkeys(name for row in data for name in row)
        return from_mapping({name: [row.get(name) for row in data] for name in names})
    tables = map(_member, count(1), map(_snapshot, items) if one_shot else items)
    return Tables(tables if one_shot else list(tables))


def _are_rows(items: Iterable[Any]) -> bool:
    if not all(isinstance(item, dict | Mapping) for item in items):
        return False
    one_of_each_type = {type(cell): cell for item in items for cell in item.values()}
    return all(map(is_single, one_of_each_type.values()))


def _snapshot(data: Any) -> Any:
    """A generator may refill its arrays while their earlier contents still wait to be summed."""
    if isinstance(data, Mapping):
        return {name: _snapshot(cells) for name, cells in data.items()}
    return data.copy() if isinstance(data, np.ndarray) or is_a(data, "pandas", "Series") else data


def _member(position: int, data: Any) -> Table:
    table = as_table(data)
    if table is None and (table := as_table(_foreign(data))) is None:
        raise BetahatError(
            f"Item {position} of the data is of type {type(data).__name__}. Each item must be a "
            "table in memory, or all must be paths."
        )
    table.title = f"table {position}"
    return table


def _foreign(data: Any) -> Any:
    """A frame of another library, as one that is read natively; None if it is no frame."""
    if hasattr(data, "dtype"):  # a single column
        return None
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        if frame.implementation.is_polars():
            return frame.to_native()
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        native = frame.to_native()
        return native if as_table(native) is not None else frame.to_arrow()
    if hasattr(data, "__arrow_c_stream__"):
        import polars as pl

        return pl.DataFrame(data)
    return None


def _not_data(data: object) -> BetahatError:
    remedy = " For arrays without column names, use ols_arrays." * isinstance(data, np.ndarray)
    return BetahatError(
        f"Cannot read data of type {type(data).__name__}. Pass a path, a pandas, Polars or Arrow "
        f"table, a dict of columns, or a list of paths or of tables.{remedy}"
    )
