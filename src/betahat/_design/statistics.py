"""All that a fit keeps of its rows: their summary, and an account of those left out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from betahat import _limits
from betahat._core.column_map import ColumnMap
from betahat._core.dd import Floats
from betahat._core.summary import OutOfRangeError, Summary
from betahat._design.absorbed.effect_sums import summarise_rows
from betahat._design.design import Design, Piece
from betahat._design.provenance import (
    FileRecord,
    Fingerprint,
    ModelFile,
    identified,
    joined,
    require_distinct,
)
from betahat._design.rows import DesignChunk, Omitted, too_many_levels
from betahat._design.subset import Subset
from betahat._sources.chunk import Source

# Frequencies shrink the standard errors but not the rounding of float64 sums, which must stay small
# beside them. So a chunk whose mean frequency is above this is summed in extended precision.
MOST_REPEATS_IN_FLOAT64 = 10


class Smearing(NamedTuple):
    """What it takes to undo the log of a response."""

    factor: float  # the mean of exp(residual)
    variance: float  # that estimating it adds to the log of a predicted mean


class SufficientStatistics(NamedTuple):
    summary: Summary
    rows: int  # that were used
    nobs: int  # the rows that were used, each counted as often as its frequency
    log_weights: float  # the sum of the logs of the analytic weights, for the likelihood
    omitted: Omitted
    spellings: frozenset[tuple[str, str]] = frozenset()  # (column, how it wrote a missing value)
    notes: tuple[str, ...] = ()  # from the source
    files: tuple[FileRecord, ...] = ()
    model_files: tuple[ModelFile, ...] = ()  # that these rows were loaded from
    input_error: Mapping[frozenset[Piece], float] = {}  # see `DesignChunk.input_error`
    smearing: Mapping[str, Smearing] = {}  # by response; only for model files, and lost in a merge

    def map(self, columns: ColumnMap) -> SufficientStatistics:
        absorbed = self.summary.absorbed and self.summary.absorbed.map(columns)
        summary = self.summary.map(columns)._replace(absorbed=absorbed)
        return self._replace(summary=summary, smearing={})

    def input_error_of(self, design: Design) -> Floats:
        return np.array(
            [self.input_error.get(frozenset(product), 0.0) for product in design.numeric]
        )

    @property
    def rows_read(self) -> int:
        return self.rows + self.omitted.total


def _level_room(design: Design) -> int:
    """The most columns that the design's factors may make."""
    return min(_limits.LEVEL_COLUMNS, _limits.COLUMNS - len(design.products))


def _check_width(design: Design, cells: Counter[int]) -> None:
    """Refuse too many columns, given the number of cells in each set of factors."""
    sets = design.factor_sets
    width = sum(size * (1 + len(sets[block].multipliers)) for block, size in cells.items())
    if width > _level_room(design):
        [(block, size)] = cells.most_common(1)
        raise too_many_levels(sets[block], size)


def summed_statistics(rows: DesignChunk) -> SufficientStatistics:
    """The statistics of one chunk. This is the function that the first pass maps over them."""
    design, chunk, blocks = rows.design, rows.chunk, rows.blocks
    most_columns = sum(len(block.cells) * (1 + len(block.multipliers)) for block in blocks)
    if most_columns > _level_room(design):  # Only then count the cells that have rows.
        used = (np.count_nonzero(np.bincount(block.codes[~rows.skip])) for block in blocks)
        _check_width(design, Counter(dict(enumerate(map(int, used)))))
    columns = rows.columns(weighted=True)
    exact = rows.freq is not None and np.nansum(rows.freq) > MOST_REPEATS_IN_FLOAT64 * chunk.size
    try:
        summary = summarise_rows(rows, columns, rows.rounding(), bool(exact))
    except OutOfRangeError as error:
        rows.omitted()  # A row that has no finite value is refused first, as the likelier cause.
        raise rows.out_of_range(error.column) from None
    omitted = rows.omitted()
    nobs = count = chunk.size - omitted.total
    kept = slice(None) if count == chunk.size else ~rows.skip
    if rows.freq is not None:
        nobs = int(rows.freq[kept].sum())
    log_weights = 0.0
    if rows.analytic is not None:
        logs = np.log(rows.analytic[kept])
        log_weights = float((logs if rows.freq is None else logs * rows.freq[kept]).sum())
    input_error = {} if all(design.plain) else rows.input_error(float(summary.numeric.weight.hi))
    return SufficientStatistics(
        summary,
        count,
        nobs,
        log_weights,
        omitted,
        rows.spellings,
        chunk.notes,
        input_error=input_error,
    )


def merge_statistics(
    design: Design, a: SufficientStatistics, b: SufficientStatistics
) -> SufficientStatistics:
    if a.summary.levels and b.summary.levels:
        keys = {(key.block, key.cell) for key in a.summary.levels.keys + b.summary.levels.keys}
        _check_width(design, Counter(block for block, _ in keys))
    return SufficientStatistics(
        a.summary.merge(b.summary),
        a.rows + b.rows,
        a.nobs + b.nobs,
        a.log_weights + b.log_weights,
        a.omitted.merge(b.omitted),
        a.spellings | b.spellings,
        tuple(dict.fromkeys(a.notes + b.notes)),
        joined(a.files, b.files),
        a.model_files + b.model_files,
        Counter(a.input_error) + Counter(b.input_error),
    )


def with_files(
    design: Design,
    statistics: SufficientStatistics,
    source: Source,
    fingerprint: Callable[[str], Fingerprint | None] = Fingerprint.of,
) -> SufficientStatistics:
    """The statistics of a whole source, with its files identified while they still exist."""
    if isinstance(source, Subset):
        return statistics._replace(files=source.files)
    if not statistics.files:
        return statistics
    files = tuple(identified(design, statistics.files, set(source.paths), fingerprint))
    require_distinct(files)
    return statistics._replace(files=files)
