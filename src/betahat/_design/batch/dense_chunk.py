"""A chunk with every column written out, factors too: what grouped and rolling fits read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat import _limits
from betahat._core.batch.moments import RowTable, Weighted
from betahat._core.batch.sums import Mapper
from betahat._core.columns import Codes, Column, Mask
from betahat._core.dd import DD, Floats, rounded
from betahat._core.levels import INDICATOR, FactorCells, LevelKey, LevelSums
from betahat._core.moments import CentredMoments
from betahat._core.summary import LARGEST, SMALLEST, Summary
from betahat._design.design import Design
from betahat._design.expressions.evaluate import exceeds_float64
from betahat._design.keys import renumbered
from betahat._design.levels.coding import Coding, code
from betahat._design.provenance import chunk_records
from betahat._design.rows import DesignChunk
from betahat._design.statistics import SufficientStatistics
from betahat._errors import BetahatError

_NO_SUMMARY = Summary(CentredMoments.empty(0))


def in_key_order(design: Design, keys: Iterable[LevelKey]) -> tuple[LevelKey, ...]:
    """The distinct columns that factors make, if there are not too many."""
    ordered = tuple(sorted(set(keys)))
    if (width := len(design.numeric) + len(ordered)) > _limits.BATCH_COLUMNS:
        raise BetahatError(
            f"The formula has {width:,} columns or more, counting each level of its factors; "
            f"grouped and rolling fits take {_limits.BATCH_COLUMNS}. Use fewer, or move a factor "
            "to by=."
        )
    return ordered


def coding_for(design: Design, keys: tuple[LevelKey, ...]) -> Coding:
    levels = LevelSums.empty(0)._replace(keys=keys) if keys else None
    return code(design, _NO_SUMMARY._replace(levels=levels))


def _is_ordinary(column: NDArray[Any]) -> bool:
    """Whether one reading shows that a column is finite, with its largest value in range."""
    if column.dtype.kind != "f":
        return True
    return len(column) * SMALLEST**2 <= float(np.einsum("i,i", column, column)) <= LARGEST**2


def _values(rows: DesignChunk) -> list[Column]:
    """The numeric columns, after marking in `rows.skip` where they are not finite.

    A few rows can be far worse conditioned than their chunk, so what is computed is always exact.
    """
    design, numbers = rows.design, rows.chunk.numbers
    views = [
        None if name and exceeds_float64(rows.chunk, name) else name
        for name in design.plain[: rows.width]
    ]
    exact = rows.exact_evaluator
    pairs = zip(views, design.numeric, strict=False)
    values = [exact.column(product) if name is None else numbers[name] for name, product in pairs]
    doubtful = {j: rounded(v) for j, v in enumerate(values) if not _is_ordinary(rounded(v))}
    for column in doubtful.values():
        rows.skip |= ~np.isfinite(column)
    for j, column in doubtful.items() if rows.fitting else ():
        size = float(np.abs(column).max(where=~rows.skip, initial=0))
        if size and not SMALLEST <= size <= LARGEST:
            raise rows.out_of_range(j)
    return values


def _where(chosen: Mask, column: Column) -> Column:
    if isinstance(column, DD):
        return DD(np.where(chosen, column.hi, 0), np.where(chosen, column.lo, 0))
    return np.where(chosen, column, 0)


class DenseChunk(NamedTuple):
    values: list[Column]  # the numeric columns
    blocks: list[FactorCells]  # whose codes are -1 where a predictor is missing
    skip: Mask
    weights: Floats | None
    freq: Floats | None
    offset: Floats | float
    statistics: SufficientStatistics  # of the rows, as if unweighted; it has no summary

    @staticmethod
    def of(rows: DesignChunk) -> DenseChunk:
        """Write out the columns, and refuse any row that a single fit would refuse."""
        design, chunk, blocks = rows.design, rows.chunk, rows.blocks
        values = _values(rows)
        offset = sum((rows.evaluator.settled(node) for node in design.formula.offsets), 0.0)
        if design.formula.offsets:
            rows.skip |= ~np.isfinite(offset)
        omitted, view = rows.omitted(), rows
        if blocks and rows.fitting and rows.skip.any():  # a row without a response can be predicted
            view = DesignChunk(design, chunk, fitting=False)
            blocks = view.blocks
        blocks = [block._replace(codes=np.where(view.skip, -1, block.codes)) for block in blocks]
        used = chunk.size - omitted.total
        files = chunk_records(design, chunk, used) if rows.fitting else ()
        statistics = SufficientStatistics(
            _NO_SUMMARY, used, used, 0.0, omitted, rows.spellings, chunk.notes, files
        )
        statistics = statistics._replace(input_error=rows.input_error(used))
        return DenseChunk(values, blocks, rows.skip, rows.weights, rows.freq, offset, statistics)

    @property
    def is_exact(self) -> bool:
        return any(isinstance(column, DD) for column in self.values)

    def copy(self) -> DenseChunk:
        weights, freq = (None if own is None else own.copy() for own in (self.weights, self.freq))
        return self._replace(values=[v.copy() for v in self.values], weights=weights, freq=freq)

    def take_columns(self, numeric: list[int]) -> DenseChunk:
        return self._replace(values=[self.values[j] for j in numeric])

    def level_keys(self) -> list[LevelKey]:
        """The columns that factors make in the rows used."""
        return [
            LevelKey(number, multiplier, block.cells[cell])
            for number, block in enumerate(self.blocks)
            for cell in np.flatnonzero(np.bincount(block.codes[~self.skip])).tolist()
            for multiplier in (INDICATOR, *block.multipliers)
        ]

    def cells(self, keys: Sequence[LevelKey]) -> list[Codes]:
        """For each block, the place of each row's cell among the indicators in `keys`, or -1."""
        indicators = (key for key in keys if key.multiplier == INDICATOR)
        place = {(key.block, key.cell): index for index, key in enumerate(indicators)}
        cells = []
        for number, block in enumerate(self.blocks):
            by_code = [place.get((number, cell), -1) for cell in block.cells]
            cells.append(renumbered(block.codes, by_code))
        return cells

    def columns(self, keys: Sequence[LevelKey]) -> list[Column]:
        """The numeric columns, and then those of `keys`."""
        places = [{cell: code for code, cell in enumerate(b.cells)} for b in self.blocks]
        columns = list(self.values)
        for block, multiplier, cell in keys:
            inside = self.blocks[block].codes == places[block].get(cell, -2)
            columns.append(
                inside if multiplier == INDICATOR else _where(inside, columns[multiplier])
            )
        return columns

    def coded(self, coding: Coding) -> list[Column]:
        """The predictors and then the responses, which are zeros if they were not read."""
        absent = [np.zeros(len(self.skip), bool)] * (coding.responses[-1] + 1 - len(self.values))
        columns = self._replace(values=self.values + absent).columns(coding.keys)
        if coding.columns.selection is not None:
            return [columns[j] for j in coding.columns.selection]
        coded = coding.columns(DD.concatenate([DD.of(column)[None] for column in columns]))
        return [coded[j] if self.is_exact else coded.hi[j] for j in range(coded.shape[0])]

    def weighted(self, columns: Sequence[Column]) -> Weighted:
        return Weighted(columns, self.skip, self.weights, self.freq)

    def table(self, columns: Sequence[Column]) -> RowTable:
        return RowTable.of(self.weighted(columns))


def joined_table(
    chunks: Sequence[DenseChunk],
    columns_of: Callable[[DenseChunk], list[Column]],
    width: int,
    each: Mapper,
) -> RowTable:
    """One table of the rows of all the chunks. `columns_of` gives `width` columns of each."""
    *starts, size = accumulate((len(chunk.skip) for chunk in chunks), initial=0)
    table = RowTable.blank(size, width, any(chunk.is_exact for chunk in chunks))

    def fill(index: int) -> None:
        table.fill(starts[index], chunks[index].weighted(columns_of(chunks[index])))

    list(each(fill, range(len(chunks))))
    return table
