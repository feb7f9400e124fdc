"""The first pass over the rows, which is the only one that a plain fit needs."""

from functools import partial

from betahat._design.design import Design
from betahat._design.statistics import (
    SufficientStatistics,
    chunk_statistics,
    merge_statistics,
    with_files,
)
from betahat._engines import fold
from betahat._sources.chunk import Source


def source_statistics(design: Design, source: Source) -> SufficientStatistics:
    """One pass over the rows."""
    request = design.sized(design.request, source)
    summarise = partial(chunk_statistics, design)
    statistics = fold(source, request, summarise, partial(merge_statistics, design))
    return with_files(design, statistics, source)
