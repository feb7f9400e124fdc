"""The pass that absorbed effects need: the usual moments, and every column's sum by level."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat import _limits
from betahat._core import row_sums
from betahat._core.columns import Codes, Columns
from betahat._core.dd import DD, Floats, bands, rounded
from betahat._core.levels import INDICATOR, LevelKey
from betahat._core.moments import CentredMoments
from betahat._core.summary import summarise
from betahat._design.design import Design
from betahat._design.keys import Keys
from betahat._design.rows import DesignChunk
from betahat._design.statistics import SufficientStatistics, merge_statistics, summed_statistics
from betahat._errors import BetahatError


class EffectSums(NamedTuple):
    keys: Keys
    counts: NDArray[np.int64]  # of observations
    sums: DD  # levels x (weight, weight * each numeric column, weight * each of `cells`)
    cells: tuple[LevelKey, ...]


class HeldRows(NamedTuple):
    """What several factors need of each row: how it links their levels."""

    codes: list[NDArray[np.int32]]
    weights: Floats | None
    responses: list[Floats]  # to take singletons out of the total sum of squares
    largest: Floats  # with weights, each numeric column's greatest magnitude


class AbsorbedStatistics(NamedTuple):
    statistics: SufficientStatistics
    effects: list[EffectSums]
    rows: list[HeldRows]


def _check_size(levels: int, columns: int) -> None:
    if levels * columns > _limits.ABSORBED_SUMS:
        raise BetahatError(
            f"{levels:,} absorbed levels times {columns:,} columns is past the limit of "
            f"{_limits.ABSORBED_SUMS:,} sums. Absorb the largest factors too, by moving "
            "them after the '|'."
        )


def _sums_by_level(
    rows: DesignChunk, columns: Columns, codes: Codes, size: int
) -> tuple[DD, tuple[LevelKey, ...]]:
    scale = columns.scale
    weighted = columns._replace(scale=None if scale is None else DD.of(scale) * rounded(scale))
    tables = [row_sums.sums_by_code(weighted, np.zeros(rows.width), codes, size)]
    keys: list[LevelKey] = []
    for number, block in enumerate(rows.blocks):
        values, cells = [columns.values[m] for m in block.multipliers], len(block.cells)
        _check_size(size, cells * (1 + len(values)))
        joint = codes.astype(np.int64) * cells + block.codes
        table = row_sums.sums_by_code(
            weighted._replace(values=values), np.zeros(len(values)), joint, size * cells
        )
        tables.append(
            DD(*(part.reshape(size, cells * (1 + len(values))) for part in (table.hi, table.lo)))
        )
        keys += [
            LevelKey(number, m, cell)
            for cell in block.cells
            for m in (INDICATOR, *block.multipliers)
        ]
    return DD.concatenate(tables, axis=1) if keys else tables[0], tuple(keys)


def absorbed_chunk(rows: DesignChunk) -> AbsorbedStatistics:
    design, chunk = rows.design, rows.chunk
    groups = [
        Keys.of([chunk.labels[name] for name in names], rows.skip) for names in design.absorbed
    ]
    tables: list[tuple[DD, tuple[LevelKey, ...]]] = []

    def sum_levels(columns: Columns, in_float64: CentredMoments) -> Iterator[Floats]:
        tables[:] = [_sums_by_level(rows, columns, codes, len(keys)) for codes, keys in groups]

        def within(table: Floats) -> Floats:
            weights = table[:, :1]
            totals = table[:, 1 : rows.width + 1] - weights * in_float64.mean.hi
            return in_float64.cross.hi - (totals / np.where(weights, weights, 1)).T @ totals

        return (within(table.hi) for table, _ in tables)

    statistics = summed_statistics(rows, partial(summarise, sum_groups=sum_levels))
    if not statistics.rows:
        return AbsorbedStatistics(statistics, [], [])
    kept = slice(None) if statistics.rows == chunk.size else ~rows.skip
    effects, held = [], []
    for (codes, keys), (sums, cells) in zip(groups, tables, strict=True):
        codes, counts = codes[kept], sums.hi[:, 0]
        if rows.analytic is not None:
            counts = np.bincount(codes, None if rows.freq is None else rows.freq[kept], len(keys))
        counts = np.rint(counts).astype(np.int64)
        if not (used := counts > 0).all():
            keys, counts, sums = keys.take(used), counts[used], sums[used]
            codes = (used.cumsum() - 1)[codes]
        effects.append(EffectSums(keys, counts, sums, cells))
        held.append(codes.astype(np.int32, copy=False))
    if len(effects) == 1:
        return AbsorbedStatistics(statistics, effects, [])
    values = rows.values()
    responses = [rounded(y)[kept] for y in values[len(design.products) :]]
    weights, largest = None, np.zeros(len(values))
    if rows.weights is not None:
        weights = rows.weights[kept]
        largest[:] = [np.abs(rounded(column)[kept], dtype=float).max() for column in values]
    return AbsorbedStatistics(statistics, effects, [HeldRows(held, weights, responses, largest)])


def _merge_sums(parts: Sequence[EffectSums]) -> tuple[EffectSums, list[Codes]]:
    places, keys = Keys.unite([part.keys for part in parts])
    cells = {
        key: j for j, key in enumerate(dict.fromkeys(key for part in parts for key in part.cells))
    }
    numeric = parts[0].sums.shape[1] - len(parts[0].cells)
    counts = np.zeros(len(keys), np.int64)
    for part, at in zip(parts, places, strict=True):
        counts[at] += part.counts
    if not (used := counts > 0).all():
        keys, counts, renumbered = keys.take(used), counts[used], used.cumsum() - 1
        places = [renumbered[at] for at in places]
    _check_size(len(keys), numeric + len(cells))
    sums = DD.zeros(len(keys), numeric + len(cells))
    for part, at in zip(parts, places, strict=True):
        columns = [*range(numeric), *(numeric + cells[key] for key in part.cells)]
        for band in bands(*part.sums.shape):
            index = (at[band, None], columns) if cells else at[band]
            sums[index] = part.sums[band] if part is parts[0] else sums[index] + part.sums[band]
    return EffectSums(keys, counts, sums, tuple(cells)), places


def merge_absorbed(
    design: Design, a: AbsorbedStatistics, b: AbsorbedStatistics
) -> AbsorbedStatistics:
    statistics = merge_statistics(design, a.statistics, b.statistics)
    if not a.effects or not b.effects:
        return (a if a.effects else b)._replace(statistics=statistics)
    effects, places = zip(*map(_merge_sums, zip(a.effects, b.effects, strict=True)), strict=True)
    rows = [
        held._replace(
            codes=[
                at[side].astype(np.int32).take(codes)
                for at, codes in zip(places, held.codes, strict=True)
            ]
        )
        for side, part in enumerate((a, b))
        for held in part.rows
    ]
    return AbsorbedStatistics(statistics, list(effects), rows)
