"""All that a fit keeps of its rows: their summary, and an account of those left out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat import _limits
from betahat._core.dd import Floats
from betahat._core.many_responses import summarise_apart
from betahat._core.summary import OutOfRangeError, Summary, summarise
from betahat._design.design import Design, Piece
from betahat._design.provenance import (
    FileRecord,
    Fingerprint,
    ModelFile,
    chunk_records,
    identified,
    joined,
    require_distinct,
)
from betahat._design.rows import Omitted, Rows, too_many_levels
from betahat._design.subset import Subset
from betahat._sources.chunk import Chunk, Source

_FEW_REPEATS = 10  # of a row, on average


class Tally(NamedTuple):
    summary: Summary
    rows: int  # used
    nobs: int  # the same, but counting frequencies
    log_weights: float  # summed, for the likelihood
    omitted: Omitted
    spellings: frozenset[tuple[str, str]] = frozenset()  # (column, how it wrote a missing value)
    notes: tuple[str, ...] = ()  # from the source
    files: tuple[FileRecord, ...] = ()
    model_files: tuple[ModelFile, ...] = ()  # that these rows were loaded from
    blur: Mapping[frozenset[Piece], float] = {}  # see `Rows.blur`

    def blur_of(self, design: Design) -> Floats:
        return np.array([self.blur.get(frozenset(product), 0.0) for product in design.numeric])

    @property
    def rows_read(self) -> int:
        return self.rows + self.omitted.incomplete + self.omitted.weightless


def _check_width(design: Design, cells: Counter[int]) -> None:
    """Refuse too many columns, given the number of cells in each set of factors."""
    sets = design.factor_sets
    width = sum(size * (1 + len(sets[block].multipliers)) for block, size in cells.items())
    if width + len(design.products) > _limits.COLUMNS:
        [(block, size)] = cells.most_common(1)
        raise too_many_levels(sets[block], size)


def tally_rows(rows: Rows, summariser: Callable[..., Summary] = summarise) -> Tally:
    design, chunk, blocks = rows.design, rows.chunk, rows.blocks
    most_columns = sum(len(block.cells) * (1 + len(block.multipliers)) for block in blocks)
    if most_columns > _limits.COLUMNS // 2:  # only then count the cells that have rows
        used = (np.count_nonzero(np.bincount(block.codes[~rows.skip])) for block in blocks)
        _check_width(design, Counter(dict(enumerate(map(int, used)))))
    columns = rows.columns(weighted=True)
    # Repeats shrink the standard errors, but not the rounding that is judged beside them.
    exact = rows.freq is not None and np.nansum(rows.freq) > _FEW_REPEATS * chunk.size
    try:
        summary = summariser(columns, blocks, rows.rounding(), exact=exact)
    except OutOfRangeError as error:
        rows.omitted()
        raise rows.out_of_range(error.args[0]) from None
    omitted = rows.omitted()
    nobs = count = chunk.size - omitted.incomplete - omitted.weightless
    kept = slice(None) if count == chunk.size else ~rows.skip
    if rows.freq is not None:
        nobs = int(rows.freq[kept].sum())
    log_weights = 0.0
    if rows.analytic is not None:
        logs = np.log(rows.analytic[kept])
        log_weights = float((logs if rows.freq is None else logs * rows.freq[kept]).sum())
    files = chunk_records(design, chunk, count, summary.numeric)
    blur = {} if all(design.plain) else rows.blur(float(summary.numeric.weight.hi))
    return Tally(
        summary, count, nobs, log_weights, omitted, rows.spellings, chunk.notes, files, (), blur
    )


def tally_chunk(design: Design, chunk: Chunk) -> Tally:
    summariser = partial(summarise_apart, len(design.products)) if design.apart else summarise
    return tally_rows(Rows(design, chunk), summariser)


def merge_tallies(design: Design, a: Tally, b: Tally) -> Tally:
    if a.summary.levels and b.summary.levels:
        keys = {(key.block, key.cell) for key in a.summary.levels.keys + b.summary.levels.keys}
        _check_width(design, Counter(block for block, _ in keys))
    return Tally(
        a.summary.merge(b.summary, design.apart),
        a.rows + b.rows,
        a.nobs + b.nobs,
        a.log_weights + b.log_weights,
        a.omitted.merge(b.omitted),
        a.spellings | b.spellings,
        tuple(dict.fromkeys(a.notes + b.notes)),
        joined(a.files, b.files),
        a.model_files + b.model_files,
        Counter(a.blur) + Counter(b.blur),
    )


def with_files(
    design: Design,
    tally: Tally,
    source: Source,
    fingerprint: Callable[[str], Fingerprint | None] = Fingerprint.of,
) -> Tally:
    """The tally of a whole source, with its files identified while they are still there."""
    if isinstance(source, Subset):
        return tally._replace(files=source.files)
    if not tally.files:
        return tally
    files = tuple(identified(design, tally.files, set(source.paths), fingerprint))
    require_distinct(files)
    return tally._replace(files=files)
