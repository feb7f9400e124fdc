"""What absorbed effects add to a summary: every column's sum by level.

With one factor these sums are sufficient, so such fits update and merge as others do.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat import _limits
from betahat._core import row_sums
from betahat._core.column_map import ColumnMap
from betahat._core.columns import Codes, Columns
from betahat._core.dd import DD, Floats, bands, rounded
from betahat._core.levels import INDICATOR, FactorCells, LevelKey, mapped_cells
from betahat._core.moments import CentredMoments
from betahat._core.summary import Rounding, Summary, summarise
from betahat._design.design import Design
from betahat._design.keys import Keys, renumbered
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError


class EffectSums(NamedTuple):
    keys: Keys
    counts: NDArray[np.int64]  # of observations
    # Levels x (1, each numeric column, each of `cells`), summed times the weight. For each slope
    # there is one more table, summed times the weight and the slope's variable less its origin.
    tables: list[DD]
    cells: tuple[LevelKey, ...]
    origins: Floats  # Values near the variables' own, which keep dates from costing digits.

    @property
    def numeric(self) -> int:
        """The number of columns before the cells."""
        return self.tables[0].shape[1] - len(self.cells)

    def about(self, origins: Floats) -> list[DD]:
        """The tables with other origins."""
        plain, *others = self.tables
        gaps = DD(self.origins) - origins
        return [plain, *(table + plain * gaps[a] for a, table in enumerate(others))]

    def map(self, columns: ColumnMap) -> EffectSums:
        """The sums of new numeric columns, and of the same cells times those."""
        place = {key: self.numeric + j for j, key in enumerate(self.cells)}
        # INDICATOR and a map's constant are both -1, so adding 1 gives the column of ones.
        numeric = [{j + 1: times for j, times in own.items()} for own in columns.columns]
        cells = mapped_cells(place, columns)
        every = ColumnMap([{0: 1.0}, *numeric, *cells.values()])
        return self._replace(tables=[every(table.T).T for table in self.tables], cells=(*cells,))


class HeldRows(NamedTuple):
    """What several factors need of each row: how it links their levels."""

    codes: list[NDArray[np.int32]]
    roots: Floats | None  # of the weights
    responses: list[Floats]  # to take singletons out of the total sum of squares
    largest: Floats  # with weights, each numeric column's greatest magnitude
    variables: dict[int, DD]  # the numeric columns that have absorbed slopes

    @staticmethod
    def joined(parts: Sequence[HeldRows]) -> HeldRows:
        def columns(lists: Any) -> list[Any]:
            return [np.concatenate(column) for column in zip(*lists, strict=True)]

        roots = [part.roots for part in parts if part.roots is not None]
        return HeldRows(
            columns(part.codes for part in parts),
            np.concatenate(roots) if roots else None,
            columns(part.responses for part in parts),
            np.max([part.largest for part in parts], axis=0),
            {j: DD.concatenate([part.variables[j] for part in parts]) for j in parts[0].variables},
        )


class AbsorbedSums(NamedTuple):
    effects: Sequence[EffectSums]
    rows: Sequence[HeldRows] = ()  # only with several factors

    def merge(self, other: AbsorbedSums) -> AbsorbedSums:
        pairs = zip(self.effects, other.effects, strict=True)
        effects, places = zip(*map(_merge_sums, pairs), strict=True)
        rows = [
            held._replace(
                codes=[
                    renumbered(codes, at[side])
                    for at, codes in zip(places, held.codes, strict=True)
                ]
            )
            for side, part in enumerate((self, other))
            for held in part.rows
        ]
        return AbsorbedSums(effects, rows)

    def map(self, columns: ColumnMap) -> AbsorbedSums:
        return AbsorbedSums([effect.map(columns) for effect in self.effects])


def text_levels(design: Design, parts: Sequence[Summary]) -> dict[str, list[set[str]]]:
    """For each absorbed column of text, its levels in each part."""
    keys = [part.absorbed.effects[0].keys for part in parts if part.absorbed]
    return {
        name: [{*Keys((own.columns[j],)).names()} for own in keys]
        for names in design.absorbed
        for j, name in enumerate(names)
        if design.types[name].kind == "text"
    }


def _check_size(levels: int, columns: int) -> None:
    if levels * columns > _limits.ABSORBED_SUMS:
        raise BetahatError(
            f"{levels:,} absorbed levels times {columns:,} columns is past the limit of "
            f"{_limits.ABSORBED_SUMS:,} sums. Absorb the largest factors too, by moving "
            "them after the '|'."
        )


def _sums_by_level(weighted: Columns, blocks: Sequence[FactorCells], codes: Codes, size: int) -> DD:
    """One of `EffectSums.tables`."""
    tables = [row_sums.sums_by_code(weighted, np.zeros(len(weighted.values)), codes, size)]
    for block in blocks:
        values, cells = [weighted.values[m] for m in block.multipliers], len(block.cells)
        _check_size(size, cells * (1 + len(values)))
        joint = codes.astype(np.int64) * cells + block.codes
        table = row_sums.sums_by_code(
            weighted._replace(values=values), np.zeros(len(values)), joint, size * cells
        )
        tables.append(
            DD(*(part.reshape(size, cells * (1 + len(values))) for part in (table.hi, table.lo)))
        )
    return DD.concatenate(tables, axis=1) if blocks else tables[0]


def _weighted(columns: Columns, slopes: Sequence[int], origins: Floats) -> Iterator[Columns]:
    """The columns, scaled by the weight and then by the weight times each slope's variable."""
    weights = None if columns.scale is None else DD.of(columns.scale) * rounded(columns.scale)
    yield columns._replace(scale=weights)
    for variable in (DD.of(columns.values[j]) - origins[j] for j in slopes):
        yield columns._replace(scale=variable if weights is None else weights * variable)


def _held(rows: DesignChunk, columns: Columns, codes: list[Any], kept: Any) -> HeldRows:
    design, values = rows.design, columns.values
    responses = [rounded(y)[kept] for y in values[len(design.products) : len(design.numeric)]]
    roots, largest = None, np.zeros(len(values))
    if columns.scale is not None:
        roots = rounded(columns.scale)[kept]
        largest[:] = [np.abs(rounded(column)[kept], dtype=float).max() for column in values]
    variables = {j: DD.of(values[j][kept]) for slopes in design.slopes for j in slopes}
    return HeldRows(codes, roots, responses, largest, variables)


def summarise_rows(
    rows: DesignChunk, columns: Columns, rounding: Rounding | None = None, exact: bool = False
) -> Summary:
    """`summarise` with the chunk's factors, and with the sums by any absorbed levels."""
    design, blocks = rows.design, rows.blocks
    if not design.absorbed:
        return summarise(columns, blocks, rounding, exact=exact)
    groups = [
        Keys.of([rows.chunk.labels[name] for name in names], rows.skip) for names in design.absorbed
    ]
    by_effect: list[list[DD]] = []
    means = np.zeros(len(columns.values))

    def sum_levels(summed: Columns, in_float64: CentredMoments) -> Iterator[Floats]:
        nonlocal columns
        columns = summed  # Computed columns may now be in extended precision.
        means[:] = in_float64.mean.hi
        by_effect[:] = [
            [
                _sums_by_level(own, blocks, codes, len(keys))
                for own in _weighted(summed, slopes, means)
            ]
            for (codes, keys), slopes in zip(groups, design.slopes, strict=True)
        ]

        def within(table: Floats) -> Floats:
            weights = table[:, :1]
            totals = table[:, 1 : len(summed.values) + 1] - weights * means
            return in_float64.cross.hi - (totals / np.where(weights, weights, 1)).T @ totals

        return (within(tables[0].hi) for tables in by_effect)

    # Slopes may leave far less of a column than `within` shows, so they always get exact values.
    summary = summarise(columns, blocks, rounding, sum_levels, exact or any(design.slopes))
    if not by_effect:
        return summary
    cells = tuple(
        LevelKey(number, m, cell)
        for number, block in enumerate(blocks)
        for cell in block.cells
        for m in (INDICATOR, *block.multipliers)
    )
    kept = ~rows.skip if rows.skip.any() else slice(None)
    effects, held = [], []
    for (codes, keys), tables, slopes in zip(groups, by_effect, design.slopes, strict=True):
        codes, counts = codes[kept], tables[0].hi[:, 0]
        if rows.analytic is not None:
            counts = np.bincount(codes, None if rows.freq is None else rows.freq[kept], len(keys))
        counts = np.rint(counts).astype(np.int64)
        if not (used := counts > 0).all():
            keys, counts, tables = keys.take(used), counts[used], [table[used] for table in tables]
            codes = renumbered(codes, used.cumsum() - 1)
        effects.append(EffectSums(keys, counts, tables, cells, means[[*slopes]]))
        held.append(codes.astype(np.int32, copy=False))
    links = [_held(rows, columns, held, kept)] if effects[1:] else []
    return summary._replace(absorbed=AbsorbedSums(effects, links))


def _merge_sums(parts: Sequence[EffectSums]) -> tuple[EffectSums, list[Codes]]:
    places, keys = Keys.unite([part.keys for part in parts])
    cells = {
        key: j for j, key in enumerate(dict.fromkeys(key for part in parts for key in part.cells))
    }
    numeric, counts = parts[0].numeric, np.zeros(len(keys), np.int64)
    _check_size(len(keys), (numeric + len(cells)) * len(parts[0].tables))
    tables = [DD.zeros(len(keys), numeric + len(cells)) for _ in parts[0].tables]
    for part, at in zip(parts, places, strict=True):
        counts[at] += part.counts
        columns = [*range(numeric), *(numeric + cells[key] for key in part.cells)]
        for sums, own in zip(tables, part.about(parts[0].origins), strict=True):
            for band in bands(*own.shape):
                index = (at[band, None], columns) if cells else at[band]
                sums[index] = own[band] if part is parts[0] else sums[index] + own[band]
    return EffectSums(keys, counts, tables, tuple(cells), parts[0].origins), places
