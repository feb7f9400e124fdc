"""A summary for each of some keys, from one pass: patterns of gaps, folds, or a few clusters.

Each key's rows are summed as a chunk of their own, so a summary may have any width and any factors,
and checks its own digits. That check survives merging but not subtraction: to leave a key out,
merge the others. Each key costs some Python in each chunk, which suits up to about a thousand of
them; `batch/groups.py` packs the moments of more into one array.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from betahat._core.batch.moments import Indices
from betahat._design.subset import take_rows
from betahat._sources.chunk import Chunk

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


def rows_by_code(codes: NDArray[Any]) -> list[Indices]:
    """The rows of each distinct column of `codes`, an array of integers with a column per row."""
    order = np.lexsort(codes)
    return np.split(order, np.flatnonzero(np.diff(codes.take(order, axis=1)).any(axis=0)) + 1)


class Keyed(dict[K, T]):
    """Keys stay in the order in which they first occur, so merges do not depend on threads."""

    @staticmethod
    def of(
        chunk: Chunk, rows: Mapping[K, Indices], summarise: Callable[[K, Chunk], T]
    ) -> Keyed[K, T]:
        return Keyed({key: summarise(key, take_rows(chunk, own)) for key, own in rows.items()})

    def merge(self, other: Keyed[K, T], merge: Callable[[T, T], T]) -> Keyed[K, T]:
        shared = {key: merge(self[key], other[key]) for key in self.keys() & other.keys()}
        return Keyed(self | other | shared)
