"""Some of the rows of a chunk as a chunk, and one group's rows as a source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from betahat._core.batch.moments import Indices
from betahat._design.keys import Keys
from betahat._design.provenance import FileRecord
from betahat._sources.chunk import Chunk, ColumnType, Part, Request, RowSelection, Source


def _place(chunk: Chunk, rows: Indices, row: int) -> str:
    return chunk.place(int(rows[row]))


def take_rows(chunk: Chunk, rows: Indices, start: int = 0) -> Chunk:
    """A copy of these rows, which still names their places in the whole."""
    return replace(
        chunk,
        size=len(rows),
        numbers={name: values[rows] for name, values in chunk.numbers.items()},
        labels={name: own._replace(codes=own.codes[rows]) for name, own in chunk.labels.items()},
        remainders={name: values[rows] for name, values in chunk.remainders.items()},
        start=start,
        file="",  # Only all of a file's rows can identify it.
        locate=partial(_place, chunk, rows),
    )


class Subset(Source):
    """The rows of `whole` whose columns `by` hold the one group in `key`."""

    def __init__(
        self,
        whole: Source,
        by: tuple[str, ...],
        key: Keys,
        rows: int,
        files: tuple[FileRecord, ...],
    ) -> None:
        self.whole, self.by, self.key, self.rows, self.files = whole, by, key, rows, files
        self.names, self.paths, self.options = whole.names, whole.paths, whole.options
        self.in_memory, self.rereadable = whole.in_memory, whole.rereadable

    @property
    def keeps_order(self) -> bool:  # type: ignore[override]
        return self.whole.keeps_order

    def column_type(self, name: str) -> ColumnType:
        return self.whole.column_type(name)

    def zone(self, name: str) -> str:
        return self.whole.zone(name)

    def _chosen(self, request: Request) -> Iterator[tuple[Chunk, Indices]]:
        for part in self.whole.parts(request.plus(labels=self.by)):
            chunk = part()
            yield chunk, np.flatnonzero(self.key.find([chunk.labels[n] for n in self.by]) == 0)

    def parts(self, request: Request) -> Iterator[Part]:
        start = 0
        for chunk, rows in self._chosen(request):
            if len(rows):
                yield partial(take_rows, chunk, rows, start)
                start += len(rows)

    @cached_property
    def _positions(self) -> Indices:
        return np.concatenate([chunk.start + rows for chunk, rows in self._chosen(Request(()))])

    def table(self, columns: Mapping[str, Any], rows: RowSelection = None) -> Any:
        indexed = rows is not None and self.in_memory
        return self.whole.table(columns, self._positions[rows] if indexed else None)
