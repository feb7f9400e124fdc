"""Sums for the columns that factors make, gathered by code instead of from dummy columns.

Each such column is the indicator of a cell (a level, or a combination of levels), alone or times
one numeric column. Every cell is kept, so contrasts can be chosen when the model is solved.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, combinations_with_replacement, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.column_map import CONSTANT, ColumnMap, Combination
from betahat._core.columns import Codes, Columns, Mask
from betahat._core.dd import DD, Floats
from betahat._core.moments import CentredMoments, add_outer
from betahat._core.row_sums import sums_by_code

INDICATOR = CONSTANT  # the multiplier of a plain indicator
_DENSE_CELLS = 4096  # up to here, empty cells cost less than finding them


class LevelKey(NamedTuple):
    block: int
    multiplier: int  # a numeric column, or INDICATOR
    cell: tuple[str, ...]


class FactorCells(NamedTuple):
    """One chunk's cells of a set of factors, and the numeric columns that they multiply."""

    codes: Codes
    cells: Sequence[tuple[str, ...]]
    multipliers: tuple[int, ...]


def combine_codes(
    codes: Sequence[Codes], sizes: Sequence[int], skip: Mask
) -> tuple[Codes, list[NDArray[np.intp]]]:
    """Code each combination of codes; also give, for each input, its code in each combination.

    Skipped rows get arbitrary codes, and some combinations may have no rows.
    """
    if len(codes) > 2:
        head, parts = combine_codes(codes[:-1], sizes[:-1], skip)
        joint, (first, last) = combine_codes([head, codes[-1]], [len(parts[0]), sizes[-1]], skip)
        return joint, [*(part[first] for part in parts), last]
    cells, joint = prod(sizes), codes[0]
    if len(codes) == 2:
        wide: Any = np.int32 if cells < 2**31 else np.int64
        joint = joint.astype(wide) * sizes[1] + codes[1]
    if cells <= _DENSE_CELLS:
        present = np.arange(cells)
    elif cells <= 16 * len(skip):
        seen = np.zeros(cells, bool)
        seen[joint[~skip]] = True
        present = np.flatnonzero(seen)
        joint = (seen.cumsum(dtype=np.int32) - 1).take(joint, mode="clip")
    else:
        present, inverse = np.unique(joint[~skip], return_inverse=True)
        joint = np.zeros(len(skip), np.int32)
        joint[~skip] = inverse
    return joint, [present] if len(codes) == 1 else list(np.divmod(present, max(sizes[1], 1)))


def _pair_codes(first: NDArray[Any], second: NDArray[Any], size: int) -> NDArray[np.int64]:
    """One number for each pair of columns, whichever of the two comes first."""
    return np.minimum(first, second) * size + np.maximum(first, second)


def mapped_cells(place: Mapping[LevelKey, int], columns: ColumnMap) -> dict[LevelKey, Combination]:
    """Each cell times each new numeric column, as a combination of the old columns' places."""
    multiples = [*columns.columns, {INDICATOR: 1.0}]  # INDICATOR, -1, points at the last.
    return {
        LevelKey(block, multiplier, tuple(cell[i] for i in order)): {
            place[LevelKey(source, j, cell)]: times for j, times in multiples[multiplier].items()
        }
        for block, (source, order, multipliers) in enumerate(columns.blocks)
        for multiplier in (INDICATOR, *multipliers)
        for own, kind, cell in place
        if (own, kind) == (source, INDICATOR)
    }


class LevelSums(NamedTuple):
    keys: tuple[LevelKey, ...]
    sums: DD  # of weight * column
    cross: DD  # centred cross-products with the numeric columns
    pairs: NDArray[np.int64]  # 2 x pairs of these columns that share a row...
    products: DD  # ...and their uncentred cross-products

    @staticmethod
    def empty(numeric: int) -> LevelSums:
        nothing = DD.zeros(0)
        return LevelSums((), nothing, DD.zeros(0, numeric), np.zeros((2, 0), np.int64), nothing)

    def recentred(self, old_mean: DD, new_mean: DD) -> LevelSums:
        return self._replace(cross=add_outer(self.cross, self.sums, old_mean - new_mean))

    def merge(self, other: LevelSums) -> LevelSums:
        """Add sums that are centred alike, matching their columns by key."""
        place = {key: index for index, key in enumerate(dict.fromkeys(self.keys + other.keys))}
        moved, size = np.array([place[key] for key in other.keys], np.int64), len(place)
        own, both = np.arange(len(self.keys)), np.hstack([self.pairs, moved[other.pairs]])
        pairs, slots = np.unique(_pair_codes(both[0], both[1], size), return_inverse=True)
        own_slots, other_slots = np.split(slots, [self.pairs.shape[1]])

        def added(
            count: int, mine: DD, at: NDArray[np.int64], theirs: DD, to: NDArray[np.int64]
        ) -> DD:
            result = DD.zeros(count, *mine.shape[1:])
            result[at] = mine
            result[to] += theirs
            return result

        return LevelSums(
            tuple(place),
            added(size, self.sums, own, other.sums, moved),
            added(size, self.cross, own, other.cross, moved),
            np.array(np.divmod(pairs, max(size, 1))),
            added(len(pairs), self.products, own_slots, other.products, other_slots),
        )

    def map(self, columns: ColumnMap) -> LevelSums:
        """The sums of each cell times the new numeric columns.

        The last term of each multiplier must be a different old column, and the others must be
        multipliers of the same block. Two new columns then share a row if their last terms do.
        """
        place, size = {key: index for index, key in enumerate(self.keys)}, len(self.keys)
        new = mapped_cells(place, columns)
        by_level, position = ColumnMap([*new.values()]), np.full(size, -1)
        position[[[*terms][-1] for terms in new.values()]] = range(len(new))
        pairs = position[self.pairs]
        first, second = pairs = pairs[:, pairs.min(axis=0) >= 0]
        # The product of two sums is the sum of the products of their terms. A column that has
        # run out of terms gets the multiple 0, so it does not matter which pair it finds.
        terms = []
        for step in by_level.steps:
            sources, times = np.zeros(len(new), np.int64), DD.zeros(len(new))
            sources[step.targets], times[step.targets] = step.sources, step.multiples
            terms.append((sources, times))
        codes, products = _pair_codes(self.pairs[0], self.pairs[1], size), DD.zeros(len(first))
        ascending = codes.argsort()
        for (left, a), (right, b) in product(terms, repeat=2):
            found = codes[ascending].searchsorted(_pair_codes(left[first], right[second], size))
            products += self.products[ascending.take(found, mode="clip")] * a[first] * b[second]
        cross = columns(by_level(self.cross).T).T
        return LevelSums(tuple(new), by_level(self.sums), cross, pairs, products)

    def joint_moments(self, numeric: CentredMoments, columns: Sequence[int]) -> CentredMoments:
        """The moments of chosen columns, numbered with the numeric ones first and then these."""
        width, chosen = len(numeric.mean.hi), np.asarray(columns, np.intp)
        mean = DD.concatenate([numeric.mean, self.sums / numeric.weight])[chosen]
        cross, is_level = DD.zeros(len(chosen), len(chosen)), chosen >= width
        position = np.full(len(self.keys), -1)
        position[chosen[is_level] - width] = np.flatnonzero(is_level)
        first, second = position[self.pairs]
        wanted = (first >= 0) & (second >= 0)
        first, second = first[wanted], second[wanted]
        cross[first, second] = cross[second, first] = self.products[wanted]
        cross = add_outer(cross, mean * -numeric.weight, mean)
        strip = DD.concatenate([numeric.cross, self.cross])[chosen[:, None], chosen[~is_level]]
        cross[:, ~is_level], cross[~is_level] = strip, strip.T
        return CentredMoments(numeric.weight, mean, cross)

    def squares(self) -> Floats:
        """Each column's uncentred sum of squares."""
        own, result = self.pairs[0] == self.pairs[1], np.zeros(len(self.keys))
        result[self.pairs[0, own]] = self.products.hi[own]
        return result

    def within_blocks(self, cross: Floats) -> Iterator[Floats]:
        """What is left of the numeric columns' cross-products within each block's cells."""
        blocks = np.array([key.block if key.multiplier == INDICATOR else -1 for key in self.keys])
        for block in range(blocks.max() + 1):
            totals, weights = self.cross.hi[blocks == block], self.sums.hi[blocks == block]
            yield cross - (totals.T / weights) @ totals


def level_sums(columns: Columns, shift: Floats, blocks: Sequence[FactorCells]) -> LevelSums:
    """One chunk's sums in extended precision, centred at `shift`."""
    weights = None if columns.scale is None else DD.of(columns.scale) * DD.of(columns.scale)

    def weighted(multiplier: int) -> Columns:
        if multiplier == INDICATOR:
            return columns._replace(scale=weights)
        column = columns.values[multiplier]
        return columns._replace(scale=column if weights is None else weights * DD.of(column))

    def unshifted_sums(table: DD, multiplier: int) -> DD:
        if multiplier == INDICATOR:
            return table[:, 0]
        return table[:, multiplier + 1] + table[:, 0] * shift[multiplier]

    keys: list[LevelKey] = []
    tables, pairs, products = [], [], []
    index = {}  # (block, multiplier) -> each cell's place in `keys`
    for number, block in enumerate(blocks):
        multipliers, size = (INDICATOR, *block.multipliers), len(block.cells)
        sums = {m: sums_by_code(weighted(m), shift, block.codes, size) for m in multipliers}
        used = np.flatnonzero(sums[INDICATOR].hi[:, 0])
        for multiplier in multipliers:
            index[number, multiplier] = np.zeros(size, np.int64)
            index[number, multiplier][used] = len(keys) + np.arange(len(used))
            keys += [LevelKey(number, multiplier, block.cells[cell]) for cell in used.tolist()]
            tables.append(sums[multiplier][used])
        for a, b in combinations_with_replacement(multipliers, 2):
            pairs.append([index[number, a][used], index[number, b][used]])
            products.append(unshifted_sums(sums[a], b)[used])
    for (left, first), (right, second) in combinations(enumerate(blocks), 2):
        sizes = [len(first.cells), len(second.cells)]
        codes, cells = combine_codes([first.codes, second.codes], sizes, columns.skip)
        values = [columns.values[multiplier] for multiplier in second.multipliers]
        for a in INDICATOR, *first.multipliers:
            unshifted = weighted(a)._replace(values=values), np.zeros(len(values))
            table = sums_by_code(*unshifted, codes, len(cells[0]))
            if a == INDICATOR:
                used = np.flatnonzero(table.hi[:, 0])
            for slot, b in enumerate((INDICATOR, *second.multipliers)):
                pairs.append([index[left, a][cells[0][used]], index[right, b][cells[1][used]]])
                products.append(table[used, slot])
    table = DD.concatenate(tables)
    return LevelSums(
        tuple(keys), table[:, 0], table[:, 1:], np.hstack(pairs), DD.concatenate(products)
    )
