"""Groups whose rows are held in memory, so that each can be read without reading the others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from betahat._core.batch.moments import Indices, sorted_by_code
from betahat._core.columns import Codes
from betahat._design.keys import Keys
from betahat._design.provenance import FileRecord
from betahat._design.subset import Subset, take_rows
from betahat._sources.chunk import Chunk, Labels, Part, Request, Source, even_slices
from betahat._sources.columns import as_labels


def rows_of_each(groups: Codes, count: int) -> list[Indices]:
    """The rows with each of `count` codes. A row with -1 is in no group."""
    order, edges = sorted_by_code(groups, count)
    return np.split(order, edges[1:-1])


def _own_levels(column: Labels) -> Labels:
    """A fit pays for every level that a chunk names, so those of other groups are dropped."""
    codes, used = as_labels(column.codes, column.codes < 0)
    return Labels(codes, column.values[used])


class HeldGroup(Subset):
    """The rows `positions` of `held`, a chunk of all of `whole`. Other columns are read again."""

    def __init__(
        self,
        whole: Source,
        by: tuple[str, ...],
        key: Keys,
        held: Chunk,
        positions: Indices,
        files: tuple[FileRecord, ...] = (),
    ) -> None:
        super().__init__(whole, by, key, len(positions), files)
        self.held, self.positions, self.rereadable = held, positions, True

    def _chunk(self, rows: slice) -> Chunk:
        chunk = take_rows(self.held, self.positions[rows], rows.start)
        return replace(chunk, labels={n: _own_levels(own) for n, own in chunk.labels.items()})

    def parts(self, request: Request) -> Iterator[Part]:
        if {*request.numbers} - {*self.held.numbers} or {*request.labels} - {*self.held.labels}:
            return super().parts(request)
        runs = even_slices(len(self.positions), request.rows)
        return (partial(self._chunk, rows) for rows in runs)
