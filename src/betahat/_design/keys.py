"""Match groups, such as clusters and absorbed levels, between chunks. There may be millions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from betahat._core.columns import Codes, Mask
from betahat._core.levels import combine_codes
from betahat._design.levels.coding import in_order
from betahat._sources.chunk import ColumnType, Labels, level_names
from betahat._sources.columns import as_labels
from betahat._sources.joining import stack


def renumbered(codes: Codes, places: ArrayLike) -> Codes:
    """`places[codes]`, where a code of -1 stays -1."""
    return np.append(places, -1).astype(np.int32).take(codes)


@dataclass(frozen=True, eq=False)
class Keys:
    """Distinct groups: each column has one entry per group."""

    columns: tuple[Labels, ...]

    @staticmethod
    def of(columns: Sequence[Labels], skip: Mask | None = None) -> tuple[Codes, Keys]:
        """Each row's group, and the groups; some may be empty. Skipped rows get arbitrary codes."""
        if len(columns) == 1:
            [(codes, values)] = columns
            return codes, Keys((Labels(np.arange(len(values), dtype=np.int32), values),))
        skip = np.zeros(len(columns[0].codes), bool) if skip is None else skip
        codes, parts = combine_codes(
            [c.codes for c in columns], [len(c.values) for c in columns], skip
        )
        return codes, Keys(tuple(Labels(p, c.values) for p, c in zip(parts, columns, strict=True)))

    @staticmethod
    def unite(parts: Sequence[Keys]) -> tuple[list[Codes], Keys]:
        """Where each part's groups are among the groups of all, and those groups."""
        codes, keys = Keys.of(
            [stack(column) for column in zip(*(p.columns for p in parts), strict=True)]
        )
        codes, keys = keys.without_empty(codes)
        return np.split(codes, list(accumulate(map(len, parts)))[:-1]), keys

    def without_empty(self, codes: Codes) -> tuple[Codes, Keys]:
        """Drop the groups that no row is in, and number the rows' groups again; -1 stays -1."""
        used = np.zeros(len(self) + 1, bool)
        used[codes] = True
        if (used := used[:-1]).all():
            return codes, self
        return renumbered(codes, used.cumsum() - 1), self.take(used)

    def __len__(self) -> int:
        return len(self.columns[0].codes)

    def take(self, groups: Any) -> Keys:
        return Keys(tuple(Labels(codes[groups], values) for codes, values in self.columns))

    def order(self, types: Sequence[ColumnType]) -> NDArray[np.intp]:
        """The groups in the order that levels have: as declared, else by value."""
        ranks = []
        for column, kind in zip(self.columns, types, strict=True):
            values = column.values
            if values.dtype == object or kind.levels:
                names = column.names()
                rank = {name: r for r, name in enumerate(in_order(set(names), kind.levels))}
                values = np.array([rank[name] for name in names])
            ranks.append(values[column.codes])
        return np.lexsort(ranks[::-1])

    def names(self) -> list[str]:
        """Each group's level; those of several columns are joined by colons."""
        columns = (level_names(values[codes]) for codes, values in self.columns)
        return list(map(":".join, zip(*columns, strict=True)))

    @cached_property
    def _finders(self) -> list[tuple[_Finder, _Finder]]:
        """For each column: of its values, and of its code joined to the earlier columns'."""
        finders, joint = [], np.zeros(len(self), np.int64)
        for column, (codes, values) in enumerate(self.columns, 1):
            joint = joint * len(values) + codes
            if column < len(self.columns):
                joint, distinct = as_labels(joint)
                joint = joint.astype(np.int64)
            else:
                distinct = joint
            finders.append((_Finder(values), _Finder(distinct)))
        return finders

    def find(self, columns: Sequence[Labels]) -> Codes:
        """Each row's group; -1 if it is missing or not among these."""
        if len(columns) == 1:
            [(codes, values)], [(of_value, of_code)] = columns, self._finders
            return renumbered(codes, of_code(of_value(values)))
        joint: Codes = np.zeros(len(columns[0].codes), np.int64)
        for (codes, values), (of_value, of_joint) in zip(columns, self._finders, strict=True):
            own = np.append(of_value(values), -1).take(codes)
            joint = of_joint(np.where((own < 0) | (joint < 0), -1, joint * of_value.size + own))
        return joint.astype(np.int32)


class _Finder:
    """Positions in an array of distinct values; -1 for other values."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.values, self.size = values, len(values)

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {text: position for position, text in enumerate(level_names(self.values))}

    @cached_property
    def _sorted(self) -> tuple[NDArray[np.intp], NDArray[Any]]:
        order = np.argsort(self.values, kind="stable")
        return order, self.values[order]

    def __call__(self, wanted: NDArray[Any]) -> NDArray[np.int64]:
        if object in (self.values.dtype, wanted.dtype) or not self.size:
            found = map(self._by_text.get, level_names(wanted), repeat(-1))
            return np.fromiter(found, np.int64, len(wanted))
        order, ascending = self._sorted
        if np.array_equal(wanted, ascending):
            return order
        slots = np.searchsorted(ascending, wanted).clip(max=self.size - 1)
        return np.where(ascending[slots] == wanted, order[slots], -1)
