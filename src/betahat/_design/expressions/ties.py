"""Equality among values computed from times and long integers, which float64 cannot judge.

They are computed in extended precision, and are equal if the rounding of the inputs covers the gap.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.tolerances import EXTENDED_ROUNDING, SHORTEST_TIME_DAYS
from betahat._formula import Node
from betahat._sources.cells.dates import NANOSECONDS_PER_DAY, TIME_ROUNDING
from betahat._sources.chunk import FLOAT64_ROUNDING, ColumnType


class Ties(NamedTuple):
    exact: Callable[[Node], DD]
    types: Mapping[str, ColumnType]

    def _slack(self, node: Node) -> Any:
        """A bound on how far a value may be from what it stands for."""
        size = np.abs(self.exact(node).hi)
        if node.kind == "text" or (node.kind == "name" and self.types[node.value].kind == "time"):
            return TIME_ROUNDING * (size + SHORTEST_TIME_DAYS)
        if node.kind in ("name", "number"):
            rounding = self.types[node.value].rounding if node.kind == "name" else FLOAT64_ROUNDING
            return rounding * size * (size % 1 > 0)
        if node.kind in ("group", "unary") or node.calls("I", "abs"):
            return self._slack(node.args[0])
        if not node.joins("+", "-", "*", "/"):
            return FLOAT64_ROUNDING * size
        size, slack = np.abs(self.exact(node.args[0]).hi), self._slack(node.args[0])
        for symbol, operand in zip(node.value, node.args[1:], strict=True):
            other, own = np.abs(self.exact(operand).hi), self._slack(operand)
            if symbol == "*":
                size, slack = size * other, slack * other + own * size
            elif symbol == "/":
                size, slack = size / other, (slack + own * size / other) / other
            else:
                size, slack = size + other, slack + own
        return slack + EXTENDED_ROUNDING * size

    def gap(self, left: Node, right: Node) -> Floats:
        """`left - right`, and 0 where they tie."""
        gap = (self.exact(left) - self.exact(right)).hi
        return np.where(np.abs(gap) <= self._slack(left) + self._slack(right), 0.0, gap)

    def level(self, node: Node) -> Floats:
        """The same float64 for values that tie with the same number of nanoseconds."""
        value, per_day = self.exact(node), float(NANOSECONDS_PER_DAY)
        nearest = DD(np.rint((value * per_day).hi)) / per_day
        return np.where(np.abs((value - nearest).hi) <= self._slack(node), nearest.hi, value.hi)
