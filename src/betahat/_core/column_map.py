"""New columns that are linear in old ones: contrasts, subsets, new orders and changes of basis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat._core.dd import DD

CONSTANT = -1  # Stands for a column of ones among the old columns.
Combination: TypeAlias = Mapping[int, DD | float]  # Old columns, and the multiple of each.


class BlockMap(NamedTuple):
    """Where the level columns of one set of factors come from."""

    source: int  # The old block with the same factors.
    order: Sequence[int]  # The position of each factor in that block's cells.
    multipliers: Sequence[int]  # The new numeric columns that the cells multiply.


class Step(NamedTuple):
    """`new[targets] += multiples * old[sources]`, in which no target occurs twice."""

    targets: list[int]
    sources: list[int]
    multiples: DD


def _as_array(numbers: Sequence[DD | float]) -> DD:
    return DD(*np.reshape([(n.hi, n.lo) for n in map(DD.of, numbers)], (-1, 2)).T)


@dataclass(frozen=True)
class ColumnMap:
    """A sparse matrix in extended precision, with a row for each new column.

    `blocks` matters only to `Summary.map`: it lists the sets of factors that stay factors.
    """

    columns: Sequence[Combination]
    blocks: Sequence[BlockMap] = ()

    @cached_property
    def selection(self) -> list[int] | None:
        """The old column that each new one is, if each is simply one of those."""
        is_simple = all([*column.values()] == [1.0] for column in self.columns)
        return [j for column in self.columns for j in column] if is_simple else None

    @cached_property
    def steps(self) -> list[Step]:
        """The first term of every column, then the second of those that have one, and so on."""
        terms = (
            [(new, old, multiple) for old, multiple in column.items() if old != CONSTANT]
            for new, column in enumerate(self.columns)
        )
        steps = (zip(*filter(None, step), strict=True) for step in zip_longest(*terms))
        return [Step([*new], [*old], _as_array(multiples)) for new, old, multiples in steps]

    @property
    def constants(self) -> DD:
        return _as_array([column.get(CONSTANT, 0.0) for column in self.columns])

    def __call__(self, array: DD) -> DD:
        """Turn a row for each old column into a row for each new one, without the constants."""
        if self.selection is not None:
            return array[self.selection]
        result = DD.zeros(len(self.columns), *array.shape[1:])
        for targets, sources, multiples in self.steps:
            result[targets] += (array[sources].T * multiples).T
        return result

    def transposed(self, width: int) -> ColumnMap:
        """The map that rewrites coefficients of the new columns on the `width` old ones."""
        uses: list[dict[int, DD | float]] = [{} for _ in range(width)]
        for new, column in enumerate(self.columns):
            for old, multiple in column.items():
                uses[old][new] = multiple
        return ColumnMap(uses)
