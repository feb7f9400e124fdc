"""The fold: map a function over a source's chunks and merge the results. No statistics here."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from betahat._core.dd import Floats
from betahat._engines.threads import fold, map_chunks
from betahat._sources import open_source
from betahat._sources.chunk import Chunk, Request, Source

__all__ = ["fold", "map_chunks", "open_data", "row_outputs", "side_by_side"]


def open_data(data: Any, hints: Sequence[str] = (), progress: bool | None = None) -> Source:
    """Any supported data as a source; `hints` are the columns that will be asked for."""
    return open_source(data, hints)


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
    source: Source, request: Request, function: Callable[[Chunk], Floats], names: Sequence[str]
) -> Any:
    """Outputs x rows from a function that gives that for each chunk."""
    parts = map_chunks(source, request, function)
    return side_by_side(parts, len(names), source.rows if source.in_memory else None)
