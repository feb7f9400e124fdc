"""How far computed columns may be from what they stand for, measured on a sample of the rows.

A product of powers keeps the relative rounding of its inputs. Other transforms need not:
`x - 273.15` and `log(x)` can be far smaller than `x`, but carry all of its rounding.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats, rounded
from betahat._core.tolerances import DIFFERENCE_STEP, MOST_ARITHMETIC_ROUNDINGS
from betahat._design.design import Design, Product
from betahat._design.expressions.evaluate import Evaluator, any_exceeds_float64
from betahat._design.subset import take_rows
from betahat._formula import Node, transform_of
from betahat._sources.chunk import FLOAT64_ROUNDING, Chunk

_SAMPLE = 64  # rows


class _Shape(NamedTuple):
    is_monomial: bool
    is_compound: bool  # a rounded value goes into a step where it may cancel
    has_fraction: bool  # among its numbers, which is then rounded too


def _is_monomial(node: Node) -> bool:
    match node.kind:
        case "call":
            return transform_of(node).is_monomial and _is_monomial(node.args[0])
        case "power":
            return not node.args[1].columns() and _is_monomial(node.args[0])
        case "chain" if not node.joins("*", "/"):
            return not node.is_sum  # What remains is a condition, which is 0 or 1.
    return all(map(_is_monomial, node.args))


def _steps(node: Node) -> int:
    """The operations that round."""
    if node.kind == "chain":
        return len(node.value)
    return node.kind == "power" or (node.kind == "call" and not transform_of(node).is_identity)


@lru_cache(maxsize=4096)
def _shape(product: Product) -> _Shape:
    tops = [piece.node for piece in product]
    others = [top for top in tops if not _is_monomial(top)]
    return _Shape(
        not others,
        any(sum(map(_steps, top.walk())) > 1 for top in others),
        any(n.kind == "number" and n.value % 1 for top in others for n in top.walk()),
    )


def _root_mean_square(values: Floats) -> float:
    values = values[np.isfinite(values)]
    return float(np.sqrt(values @ values / max(len(values), 1)))


class RoundingProbe:
    """The rounding errors of computed columns, measured on evenly spaced rows of a chunk."""

    def __init__(self, design: Design, chunk: Chunk) -> None:
        self.design, self.rows = design, np.arange(0, chunk.size, max(1, chunk.size // _SAMPLE))
        self.chunk = take_rows(chunk, self.rows)
        self.exact = Evaluator(design, self.chunk, exact=True)
        self.in_float64 = self.exact.in_float64

    def arithmetic_error(self, column: int) -> float:
        """The root mean square of what float64 loses beyond a last rounding."""
        product, inputs = self.design.numeric[column], self.design.inputs[column]
        shape = _shape(product)
        if shape.is_monomial or not (shape.is_compound or any_exceeds_float64(self.chunk, inputs)):
            return 0.0
        return _root_mean_square(
            (DD.of(self.exact.column(product)) - self.in_float64.column(product)).hi
        )

    def cancels(self, column: int) -> bool:
        """Whether float64 leaves the column itself short of digits, as in `end - start`."""
        if not (error := self.arithmetic_error(column)):
            return False
        size = _root_mean_square(rounded(self.exact.column(self.design.numeric[column])))
        return error > MOST_ARITHMETIC_ROUNDINGS * FLOAT64_ROUNDING * size

    def _response_to(self, product: Product, nudged: Evaluator, rounding: float) -> Floats:
        change = np.subtract(nudged.column(product), self.in_float64.column(product))  # type: ignore[arg-type]
        return (change * (rounding / DIFFERENCE_STEP)) ** 2

    def input_noise(self, column: int, skip: Mask) -> float:
        """The typical square of the error that rounded inputs and numbers cause."""
        design, chunk, product = self.design, self.chunk, self.design.numeric[column]
        shape, squares = _shape(product), np.zeros(chunk.size)
        if shape.is_monomial:
            return 0.0
        for name in design.inputs[column] & chunk.numbers.keys():
            if rounding := design.types[name].rounding:
                numbers = {
                    **chunk.numbers,
                    name: np.multiply(chunk.numbers[name], 1 + DIFFERENCE_STEP, dtype=float),
                }
                nudged = Evaluator(design, replace(chunk, numbers=numbers), judge=self.in_float64)
                squares += self._response_to(product, nudged, rounding)
        if shape.has_fraction:
            nudged = Evaluator(design, chunk, judge=self.in_float64, stretch=1 + DIFFERENCE_STEP)
            squares += self._response_to(product, nudged, FLOAT64_ROUNDING)
        # A quantile, because near a pole of the transform one row would dominate a mean.
        squares = np.sort(squares[np.isfinite(squares) & ~skip[self.rows]])
        return float(squares[len(squares) * 3 // 4]) if len(squares) else 0.0
