"""The first pass over the rows, which is the only one that a plain fit needs."""

from functools import partial

from betahat._design.design import Design
from betahat._design.tally import Tally, merge_tallies, tally_chunk, with_files
from betahat._engines import fold
from betahat._sources.chunk import Source


def tally_source(design: Design, source: Source) -> Tally:
    """One pass over the rows."""
    request = design.sized(design.request, source)
    tally_one = partial(tally_chunk, design)
    tally = fold(source, request, tally_one, partial(merge_tallies, design))
    return with_files(design, tally, source)
