"""From whatever the user passed as data to a source."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from io import IOBase
from itertools import chain, count, islice
from typing import Any

import numpy as np

from betahat._errors import BetahatError
from betahat._sources.chunk import CellOptions, Precedent, Source
from betahat._sources.databases.query import Query
from betahat._sources.files.options import File, file
from betahat._sources.frames.tables import as_table, from_mapping, is_a, is_single, snapshot
from betahat._sources.stream import Tables
from betahat._sources.table import Table


def open_source(data: Any, hints: Sequence[str] = (), precedent: Precedent | None = None) -> Source:
    """A source of `data`. `hints` are names of columns that a file's header should have."""
    source = _source(data, hints, precedent)
    if precedent and source.options == CellOptions():
        source.options = precedent.options
    return source


def _source(data: Any, hints: Sequence[str], precedent: Precedent | None) -> Source:
    if isinstance(data, Source):
        return data
    if (table := as_table(data)) is not None:
        return table
    if _is_path(data):
        return _files([data], hints, precedent)
    if isinstance(data, Query):
        from betahat._sources.databases.source import QueryRows

        return QueryRows(data)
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
    return _collection(data, hints, precedent)


def _is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike | File)


def _files(paths: Iterable[Any], hints: Sequence[str], precedent: Precedent | None) -> Source:
    from betahat._sources.files.source import Files

    files = [path if isinstance(path, File) else file(path) for path in paths]
    return Files([each.after(precedent) for each in files] if precedent else files, hints)


def _collection(data: Iterable[Any], hints: Sequence[str], precedent: Precedent | None) -> Source:
    """A source from an iterable of paths, of rows given as dicts, or of tables."""
    items = iter(data)
    start = list(islice(items, 1))
    one_shot = items is data or not isinstance(data, Sized)
    items = chain(start, items)
    if start and _is_path(start[0]):
        return _files(items, hints, precedent)
    if not one_shot and start and _are_rows(data):
        names = dict.fromkeys(name for row in data for name in row)
        return from_mapping({name: [row.get(name) for row in data] for name in names})
    tables = map(partial(_member, one_shot), count(1), items)
    return Tables(tables if one_shot else list(tables))


def _are_rows(items: Iterable[Any]) -> bool:
    """Whether each item maps names to single values, and so is a row and not a table."""
    if not all(isinstance(item, dict | Mapping) for item in items):
        return False
    one_of_each_type = {type(cell): cell for item in items for cell in item.values()}
    return all(map(is_single, one_of_each_type.values()))


def _member(is_borrowed: bool, position: int, data: Any) -> Table:
    """One table of an iterable. It is copied if the iterator may reuse its memory."""
    frame = data if as_table(data) is not None else _foreign(data)
    if (table := as_table(snapshot(frame) if is_borrowed else frame)) is None:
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
    remedy = " For arrays without column names, use ols_arrays or score(X, y)." * isinstance(
        data, np.ndarray
    )
    return BetahatError(
        f"Cannot read data of type {type(data).__name__}. Pass a path, a pandas, Polars or Arrow "
        f"table, a dict of columns, a list of paths or of tables, or "
        f"betahat.sql(query, connection).{remedy}"
    )
