"""A summary for each of some keys, from one pass: patterns of gaps, folds, or a few clusters.

Each key's rows are summed as a chunk of their own, so a summary may have any width and any factors,
and checks its own digits. That check survives merging but not subtraction: to leave a key out,
merge the others. Each key costs some Python in each chunk, which suits up to about a thousand of
them; `batch/groups.py` packs the moments of more into one array.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from betahat._core.batch.moments import Indices
from betahat._core.buffers import ColumnAddresses
from betahat._core.columns import Columns
from betahat._design.subset import take_rows
from betahat._kernels import kernels
from betahat._sources.chunk import Chunk

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


def rows_by_code(codes: NDArray[Any]) -> list[Indices]:
    """The rows of each distinct column of `codes`, an array of integers with a column per row."""
    order = np.lexsort(codes)
    return np.split(order, np.flatnonzero(np.diff(codes.take(order, axis=1)).any(axis=0)) + 1)


def _split(chunk: Chunk, parts: Sequence[Indices]) -> Iterator[Chunk]:
    """`take_rows` for each part. Taken one by one, each would read most of the chunk's memory."""
    floats = {name: own for name, own in chunk.numbers.items() if own.dtype == np.float64}
    rest = replace(chunk, numbers={n: own for n, own in chunk.numbers.items() if n not in floats})
    edges = list(accumulate(map(len, parts), initial=0))
    places = np.full(chunk.size, edges[-1])  # Rows in no part go to a spare place at the end.
    for rows, start in zip(parts, edges, strict=False):
        places[rows] = np.arange(start, start + len(rows))
    addresses = ColumnAddresses(Columns(list(floats.values()), np.zeros(0, bool)))
    dealt = np.empty((len(floats), edges[-1] + 1))
    kernels("choosing.dealing").deal(addresses.table, places, dealt)
    for rows, start in zip(parts, edges, strict=False):
        own, copies = take_rows(rest, rows), dealt[:, start : start + len(rows)]
        yield replace(own, numbers={**own.numbers, **dict(zip(floats, copies, strict=True))})


class Keyed(dict[K, T]):
    """Keys stay in the order in which they first occur, so merges do not depend on threads."""

    @staticmethod
    def of(
        chunk: Chunk,
        rows: Mapping[K, Indices],
        summarise: Callable[[K, Chunk], T],
        mapper: Callable[..., Iterable[T]] = map,
    ) -> Keyed[K, T]:
        """No row may be under two keys."""
        pairs = zip(rows, _split(chunk, list(rows.values())), strict=True)
        return Keyed(zip(rows, mapper(lambda pair: summarise(*pair), pairs), strict=True))

    def merge(self, other: Keyed[K, T], merge: Callable[[T, T], T]) -> Keyed[K, T]:
        shared = {key: merge(self[key], other[key]) for key in self.keys() & other.keys()}
        return Keyed(self | other | shared)
