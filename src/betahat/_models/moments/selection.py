"""Get one design's summary out of another's: pick its columns, or add up multiples of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from betahat._core.dd import DD
from betahat._core.levels import INDICATOR, LevelKey, LevelSums
from betahat._core.moments import Moments
from betahat._core.summary import Summary
from betahat._design.design import Design, FactorSet, Piece, Product, factor_input
from betahat._design.rows import label
from betahat._errors import BetahatError
from betahat._formula import Node

_ONE = -1  # stands for the constant among the columns
Blend: TypeAlias = dict[int, DD]  # held columns and their multiples


class NotHeldError(BetahatError):
    """A term cannot be had from the held ones."""

    def __init__(self, term: str) -> None:
        super().__init__(
            f"{term} needs the rows: it is not among the columns of these moments, nor a sum of "
            f"multiples of them. Name it in moments(data, columns=[..., {term!r}])."
        )
        self.term = term


def _scaled(blend: Blend, factor: DD) -> Blend:
    return {column: multiple * factor for column, multiple in blend.items()}


def _combined(left: Blend, operator: str, right: Blend) -> Blend | None:
    if operator in ("+", "-"):
        right = _scaled(right, DD.of(1.0 if operator == "+" else -1.0))
        return left | {j: left[j] + right[j] if j in left else right[j] for j in right}
    if operator == "*" and {_ONE} in (left.keys(), right.keys()):
        return _scaled(right, left[_ONE]) if left.keys() == {_ONE} else _scaled(left, right[_ONE])
    if operator == "/" and right.keys() == {_ONE} and right[_ONE].hi != 0:
        return _scaled(left, 1.0 / right[_ONE])
    return None


@dataclass(frozen=True)
class Selection:
    held: Design
    wanted: Design

    @cached_property
    def _columns(self) -> dict[frozenset[Piece], int]:
        memo = self.held.memo
        if "columns" not in memo:
            memo["columns"] = {frozenset(product): j for j, product in enumerate(self.held.numeric)}
        return memo["columns"]

    def _blend(self, node: Node) -> Blend | None:
        if (column := self._columns.get(frozenset([Piece(node)]))) is not None:
            return {column: DD.of(1.0)}
        if node.kind == "number":
            return {_ONE: DD.of(node.value)}
        if node.kind == "group" or (node.kind == "call" and node.value in ("I", "offset")):
            return self._blend(node.args[0])
        if node.kind not in ("unary", "chain"):
            return None
        operands: list[Blend | None] = [{}] * (node.kind == "unary")
        result, *rest = operands + [self._blend(arg) for arg in node.args]
        for operator, operand in zip(node.value, rest, strict=True):
            if result is None or operand is None:
                return None
            result = _combined(result, operator, operand)
        return result

    def _source_of(self, product: Product) -> int | Blend:
        if (column := self._columns.get(frozenset(product))) is not None:
            return column
        if len(product) > 1 or (blend := self._blend(product[0].node)) is None:
            raise NotHeldError(":".join(piece.node.label for piece in product))
        return blend

    @cached_property
    def sources(self) -> list[int | Blend]:
        """For each wanted numeric column, the held one that it is, or its blend of them."""
        return [self._source_of(product) for product in self.wanted.numeric]

    def _rows(self, array: DD, constant: float = 0.0) -> DD:
        """The wanted columns' rows of an array that has one for each held column."""
        result = array[[source if isinstance(source, int) else 0 for source in self.sources]]
        for row, source in enumerate(self.sources):
            if not isinstance(source, int):
                terms = (m * (constant if j == _ONE else array[j]) for j, m in source.items())
                result[row] = sum(terms, DD.zeros(*array.shape[1:]))
        return result

    def _block(self, wanted: FactorSet) -> tuple[int, Sequence[int], dict[int, int]]:
        """The held block, the order of its factors, and its multipliers' new numbers."""
        inputs, sources = list(map(factor_input, wanted.factors)), self.sources
        for number, held in enumerate(self.held.factor_sets):
            have = list(map(factor_input, held.factors))
            found = {s: m for m in wanted.multipliers if isinstance(s := sources[m], int)}
            if (
                set(have) == set(inputs)
                and len(found) == len(wanted.multipliers)
                and found.keys() <= set(held.multipliers)
            ):
                return number, list(map(have.index, inputs)), found | {INDICATOR: INDICATOR}
        crossed = ":".join(node.label for node in wanted.factors)
        numeric = " + ".join(label(self.wanted.numeric[m]) for m in wanted.multipliers)
        numeric = f"({numeric})" if wanted.multipliers[1:] else numeric
        raise NotHeldError(f"{numeric}:{crossed}" if numeric else crossed)

    def _levels(self, levels: LevelSums | None) -> LevelSums | None:
        blocks = [self._block(factor_set) for factor_set in self.wanted.factor_sets]
        if len({number for number, *_ in blocks}) < len(blocks):
            raise BetahatError("This model has one factor in two spellings. Keep to one of them.")
        if levels is None or not blocks:
            return None
        keys = {
            place: LevelKey(block, multipliers[key.multiplier], tuple(key.cell[i] for i in order))
            for block, (number, order, multipliers) in enumerate(blocks)
            for place, key in enumerate(levels.keys)
            if key.block == number and key.multiplier in multipliers
        }
        # A pair is stored with the earlier block or multiplier first, which merging relies on.
        chosen = sorted(keys, key=lambda place: keys[place][:2])
        position = np.full(len(levels.keys), -1)
        position[chosen] = np.arange(len(chosen))
        pairs = np.sort(position[levels.pairs], axis=0)
        return LevelSums(
            tuple(keys[place] for place in chosen),
            levels.sums[chosen],
            self._rows(levels.cross[chosen].T).T,
            pairs[:, pairs[0] >= 0],
            levels.products[pairs[0] >= 0],
        )

    def of(self, summary: Summary) -> Summary:
        weight, mean, cross = summary.numeric
        if len(held := [s for s in self.sources if isinstance(s, int)]) == len(self.sources):
            numeric = summary.numeric.take(held)
        else:
            numeric = Moments(weight, self._rows(mean, 1.0), self._rows(self._rows(cross).T))
        return Summary(numeric, self._levels(summary.levels))
