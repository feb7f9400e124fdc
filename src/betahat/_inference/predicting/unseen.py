"""New rows with levels that the fit never saw: finding them, and predicting their average."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats
from betahat._core.levels import INDICATOR, LevelKey
from betahat._design.absorbed.effects import Lookups
from betahat._design.design import Design
from betahat._design.levels.coding import Coding
from betahat._design.levels.regrouping import added_levels
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError
from betahat._formula import Node
from betahat._inference.model import LinearModel
from betahat._inference.predicting.extrapolation import departures


def _new_cells(projection: Projection, rows: DesignChunk) -> set[LevelKey]:
    """The levels, and combinations of levels, that have no estimate."""
    cells = ((number, cell) for number, block in enumerate(rows.blocks) for cell in block.cells)
    return {LevelKey(number, INDICATOR, cell) for number, cell in cells} - {*projection.coding.keys}


def _rows_in(cells: set[LevelKey], rows: DesignChunk) -> Mask:
    found = np.zeros(rows.chunk.size, bool)
    for number, block in enumerate(rows.blocks):
        if any(chosen := [LevelKey(number, INDICATOR, cell) in cells for cell in block.cells]):
            found |= np.take(chosen, block.codes, mode="clip")
    return found


def _split_pairs(lookups: Lookups, rows: DesignChunk) -> Iterator[tuple[int, Any, Any]]:
    """The later effects that fall into several connected components with the first one.

    For the first effect and for that one, it gives each level's component, and then each row's,
    which is -1 if the level is unseen.
    """
    for later, roots in enumerate(lookups.components, 1):
        if roots.any():
            pair = lookups.effects[0], lookups.effects[later]
            levels = np.split(roots, [len(pair[0].keys)])
            found = (np.append(own, -1)[e.codes(rows)] for own, e in zip(levels, pair, strict=True))
            yield later, levels, tuple(found)


def empty_levels(design: Design, coding: Coding) -> set[tuple[Node, str]]:
    """The levels `other` and `missing` that the formula asks for, but no fitted row needed."""
    added = ((node, level) for node in coding.factors for level in added_levels(design, node))
    return {(node, level) for node, level in added if level not in coding.factors[node].levels}


def unseen_rows(projection: Projection, rows: DesignChunk, only_empty: bool = False) -> Mask:
    """The rows that `projection` would refuse for their levels, or only for its `empty_levels`."""
    cells, factors = _new_cells(projection, rows), projection.coding.factors
    empty, excused = empty_levels(rows.design, projection.coding), set()
    for key in cells if only_empty else ():
        pairs = zip(rows.design.factor_sets[key.block].factors, key.cell, strict=True)
        new = {(node, level) for node, level in pairs if level not in factors[node].levels}
        if new and new <= empty:
            excused.add(key)
    masks = [_rows_in(cells - excused, rows)]
    if lookups := projection.effects:
        masks += [(effect.codes(rows) < 0) | effect.lacks_slope(rows) for effect in lookups.effects]
        masks += [first != own for _, _, (first, own) in _split_pairs(lookups, rows)]
    refused = np.logical_or.reduce(masks)
    return (_rows_in(excused, rows) & ~refused if only_empty else refused) & ~rows.skip


def _average_effects(lookups: Lookups, rows: DesignChunk) -> Floats:
    """The sum of each row's absorbed effects, with the mean effect for an unseen level.

    Only sums within one connected component are identified. So a new firm in a known industry gets
    the mean of that industry's firms.
    """
    total = np.zeros((len(lookups.tables[0].hi), rows.chunk.size))
    pairs, components = list(_split_pairs(lookups, rows)), dict[int, Any]()
    for later, levels, (first, own) in pairs:
        components |= {0: (levels[0], own), later: (levels[1], first)}
        total[:, np.where(first < 0, len(pairs) > 1, (own >= 0) & (own != first))] = np.nan
    for index, (effect, table) in enumerate(zip(lookups.effects, lookups.tables, strict=True)):
        codes, counts = effect.codes(rows), effect.counts
        of_level, of_row = components.get(index, (np.zeros(len(counts), int), -1))
        for output, values in zip(total, table.hi, strict=True):
            means = np.bincount(of_level, counts * values) / np.bincount(of_level, counts)
            means = np.append(means, np.average(values, weights=counts))  # -1 takes the last.
            output += np.where(codes < 0, means[of_row], values[codes])
    return total


@dataclass(frozen=True)
class Average:
    """The mean of a row's predictions at the fitted levels, in proportion to their weights.

    It is NaN unless the fit determines it, whichever columns were dropped as collinear.
    """

    shares: Mapping[Node, Mapping[str, float]]
    departures: Projection | None

    @staticmethod
    def of(model: LinearModel) -> Average:
        if any(effect.slopes for effect in model.implicit_factors):
            raise BetahatError("Absorbed slopes have no average level here. Set unseen= to 'nan'.")
        shares: dict[Node, dict[str, float]] = {}
        if levels := model.statistics.summary.levels:
            sets, total = model.design.factor_sets, float(model.moments.weight.hi)
            blocks = {node: at for at, own in enumerate(sets) for node in own.factors}
            for key, weight in zip(levels.keys, levels.sums.hi.tolist(), strict=True):
                for node, level in zip(sets[key.block].factors, key.cell, strict=True):
                    if key.multiplier == INDICATOR and key.block == blocks[node]:
                        own = shares.setdefault(node, {})
                        own[level] = own.get(level, 0) + weight / total
        return Average(shares, None if model.implicit_factors else departures(model))

    def _extended(self, projection: Projection, rows: DesignChunk) -> Projection:
        """The projection with an entry for each new cell: the mean of those that it stands for."""
        places = {key: index for index, key in enumerate(projection.coding.keys)}
        keys, columns, unknown = list(places), [], set()
        for key in _new_cells(projection, rows):
            factors, multipliers = rows.design.factor_sets[key.block]
            pairs = zip((self.shares[node] for node in factors), key.cell, strict=True)
            mixes = [{level: 1.0} if level in shares else shares for shares, level in pairs]
            cells = [key._replace(cell=cell) for cell in product(*mixes)]
            if not all(cell in places for cell in cells):
                unknown.add(key)
                continue
            weights = list(map(prod, product(*(mix.values() for mix in mixes))))
            for multiplier in INDICATOR, *multipliers:
                at = [places[cell._replace(multiplier=multiplier)] for cell in cells]
                keys.append(key._replace(multiplier=multiplier))
                columns.append((projection.levels[:, at] * np.array(weights)).T.sum()[:, None])
        rows.leave_out(_rows_in(unknown, rows))
        coding = replace(projection.coding, keys=tuple(keys))
        levels = DD.concatenate([projection.levels, *columns], axis=1)
        return replace(projection, coding=coding, levels=levels, effects=None)

    def __call__(self, projection: Projection, rows: DesignChunk) -> Floats:
        values = self._extended(projection, rows)(rows)
        if projection.effects:
            values += _average_effects(projection.effects, rows)
        if self.departures:
            departures = self._extended(self.departures, rows)(rows)
            values[:, (np.abs(departures) > 1).any(axis=0)] = np.nan
        return values
