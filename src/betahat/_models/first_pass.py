"""The first pass over the rows, which is the only one that a plain fit needs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from betahat._design.design import Design
from betahat._design.provenance import chunk_records
from betahat._design.rows import DesignChunk
from betahat._design.statistics import (
    SufficientStatistics,
    merge_statistics,
    summed_statistics,
    with_files,
)
from betahat._engines import fold
from betahat._engines.merges import merge_fields
from betahat._sources.chunk import Chunk, Source


def _chunk_statistics(designs: Sequence[Design], chunk: Chunk) -> list[SufficientStatistics]:
    """The blocks share their files, so only the first carries the record of them."""
    every = list(map(summed_statistics, DesignChunk.of_blocks(designs, chunk)))
    moments = [statistics.summary.numeric for statistics in every]
    files = chunk_records(designs[0].whole, chunk, every[0].rows, moments)
    return [every[0]._replace(files=files), *every[1:]]


def source_statistics(designs: Sequence[Design], source: Source) -> list[SufficientStatistics]:
    """The statistics of each block of responses, from one read of the data."""
    whole = designs[0].whole
    merge = partial(merge_fields, [partial(merge_statistics, design) for design in designs])
    request = whole.sized(whole.request, source)
    every = fold(source, request, partial(_chunk_statistics, designs), merge)
    files = with_files(whole, every[0], source).files
    return [statistics._replace(files=files) for statistics in every]
