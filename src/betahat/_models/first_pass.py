"""The first pass over the rows, which is the only one that a plain fit needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from betahat._design.design import Design
from betahat._design.provenance import FileRecord, chunk_records, joined
from betahat._design.rows import DesignChunk
from betahat._design.statistics import (
    SufficientStatistics,
    merge_statistics,
    summed_statistics,
    with_files,
)
from betahat._engines import fold
from betahat._sources.chunk import Chunk, Source

T = TypeVar("T")
# The sums of each block of responses, and the records of the files that they came from.
Sums = tuple[list[T], tuple[FileRecord, ...]]


class FirstPass(NamedTuple, Generic[T]):
    """One read of the data that sums the rows for every block of responses.

    `of_rows` gives one block's sums for a chunk, and `merge_block` merges two such. A model may sum
    more than the sufficient statistics, so `statistics_in` picks those out of its sums.
    """

    designs: Sequence[Design]
    of_rows: Callable[[DesignChunk], T]
    merge_block: Callable[[Design, T, T], T]
    statistics_in: Callable[[T], SufficientStatistics]

    def _of_chunk(self, chunk: Chunk) -> Sums[T]:
        parts = list(map(self.of_rows, DesignChunk.of_blocks(self.designs, chunk)))
        every = list(map(self.statistics_in, parts))
        moments = [statistics.summary.numeric for statistics in every]
        return parts, chunk_records(self.designs[0].whole, chunk, every[0].rows, moments)

    def _merge(self, a: Sums[T], b: Sums[T]) -> Sums[T]:
        return list(map(self.merge_block, self.designs, a[0], b[0])), joined(a[1], b[1])

    def over(self, source: Source) -> Sums[T]:
        whole = self.designs[0].whole
        parts, files = fold(source, whole.sized(whole.request, source), self._of_chunk, self._merge)
        first = self.statistics_in(parts[0])._replace(files=files)
        return parts, with_files(whole, first, source).files


def _itself(statistics: SufficientStatistics) -> SufficientStatistics:
    return statistics


def source_statistics(designs: Sequence[Design], source: Source) -> list[SufficientStatistics]:
    """The statistics of each block of responses."""
    parts, files = FirstPass(designs, summed_statistics, merge_statistics, _itself).over(source)
    return [statistics._replace(files=files) for statistics in parts]
