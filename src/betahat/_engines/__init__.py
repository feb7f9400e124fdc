"""The fold: map a function over a source's chunks and merge the results. No statistics here."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

import numpy as np

from betahat._core.dd import Floats
from betahat._engines.jobs import Job
from betahat._engines.partitioned import Partitioned, PartitionedFrame
from betahat._engines.progress import Bar, choices
from betahat._engines.threads import merge_in_order, ordered_map
from betahat._errors import BetahatError
from betahat._sources import open_source
from betahat._sources.chunk import Chunk, Part, Precedent, Request, Source
from betahat._sources.frames.tables import is_a
from betahat._sources.row_order import require_order

__all__ = ["OnWorkers", "fold", "map_chunks", "open_data", "row_outputs", "side_by_side"]

T = TypeVar("T")

_DISTRIBUTED = ("dask.dataframe", "pyspark.sql")


class OnWorkers(NamedTuple):
    """Files for the workers of the current Dask client to read."""

    files: Any


def _open(data: Any, hints: Sequence[str], precedent: Precedent | None) -> Source:
    if isinstance(data, OnWorkers):
        from betahat._engines.on_dask import DaskFiles

        return DaskFiles(open_source(data.files, hints, precedent))
    if is_a(data, "dask.dataframe", "DataFrame"):
        from betahat._engines.on_dask import DaskFrame

        return DaskFrame(data, precedent)
    if is_a(data, "pyspark.pandas", "DataFrame"):
        data = data.to_spark()
    if is_a(data, "pyspark.sql", "DataFrame"):
        from betahat._engines.on_spark import SparkFrame

        return SparkFrame(data, precedent)
    is_list = isinstance(data, list | tuple) and len(data) > 0
    if is_list and any(is_a(data[0], library, "DataFrame") for library in _DISTRIBUTED):
        raise BetahatError("Join the frames first, with concat in Dask or unionByName in Spark.")
    return open_source(data, hints, precedent)


def open_data(
    data: Any,
    hints: Sequence[str] = (),
    progress: bool | None = None,
    precedent: Precedent | None = None,
) -> Source:
    """Any supported data as a source; `hints` are the columns that will be asked for."""
    source = _open(data, hints, precedent)
    if progress is not None:
        choices[source] = bool(progress)
    return source


def map_chunks(
    source: Source, request: Request, function: Callable[[Chunk], T]
) -> Generator[T, None, None]:
    """A function of each chunk, in row order."""
    if isinstance(source, Partitioned):
        yield from source.map_chunks(request, function)
        return

    def run(part: Part) -> tuple[int, T]:
        chunk = part()
        return chunk.size, function(chunk)

    with closing(ordered_map(run, source.parts(request))) as results, Bar(source) as bar:
        for rows, result in results:
            bar.advance(rows)
            yield result


def fold(
    source: Source,
    request: Request,
    function: Callable[[Chunk], T],
    merge: Callable[[T, T], T],
    numbered: bool = False,
) -> T:
    """Apply a function to each chunk, and merge the results into one.

    `merge` gets the earlier rows first. The order of the merges depends only on the chunks, so the
    rounding, and with it the result, does not depend on the number of threads. `numbered` is for
    a function that uses `Chunk.start`; a cluster must then count its partitions' rows first.
    """
    if isinstance(source, Partitioned):
        result = source.fold(request, function, merge, numbered)
    else:
        # Unless it is closed, a traceback would keep the threads and the bar going.
        with closing(map_chunks(source, request, function)) as results:
            result = merge_in_order(results, merge)
    if result is None:
        raise BetahatError("The data has no rows.")
    return result


def side_by_side(parts: Iterable[Floats], outputs: int, rows: int | None) -> Floats:
    """Join chunks' outputs x rows arrays; in place when the number of rows is known."""
    if rows is None:
        return np.concatenate([np.empty((outputs, 0)), *parts], axis=1)
    result, start = np.empty((outputs, rows)), 0
    for part in parts:
        room = result[:, start : start + part.shape[1]]
        room[:], start = part[:, : room.shape[1]], start + part.shape[1]
    return result


def row_outputs(
    source: Source,
    request: Request,
    function: Callable[[Chunk], Floats],
    names: Sequence[str],
    flags: Sequence[str] = (),
) -> Any:
    """Outputs x rows from a function that gives that for each chunk.

    For a Dask or Spark frame it is that engine's lazy column, or columns, with these `names`;
    those among `flags` are boolean there.
    """
    if isinstance(source, PartitionedFrame):
        return source.lazy_outputs(Job(source.reader(request), request, function), names, flags)
    parts = map_chunks(source, request, function)
    outputs = side_by_side(parts, len(names), source.rows if source.in_memory else None)
    require_order(source)
    return outputs
