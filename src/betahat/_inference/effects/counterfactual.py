"""The formula's columns, and their derivatives, in rows where some variables have been set."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from betahat import _limits
from betahat._core.dd import DD, rounded
from betahat._core.elementary import whole_power
from betahat._design.design import Design, Piece, Product, factor_input
from betahat._design.expressions.evaluate import Evaluator
from betahat._formula import Node, transform_of
from betahat._formula.transforms.choices import choose
from betahat._inference.effects.variables import Setting, moves_with
from betahat._sources.chunk import Chunk, Labels
from betahat._sources.columns import relabel


class Counterfactual(Evaluator):
    """A chunk under one setting for all its rows, or under a setting for each row."""

    def __init__(
        self, design: Design, chunk: Chunk, settings: Sequence[Setting], exact: bool
    ) -> None:
        numbers, labels, remainders = {**chunk.numbers}, {**chunk.labels}, {**chunk.remainders}
        self.levels: dict[Node, Labels] = {}
        known: dict[Node, Any] = {}
        for column in zip(*settings, strict=True):
            node, values = column[0][0], [value for _, value in column]
            positions = np.arange(len(values)).repeat(chunk.size // len(values))
            high, low = np.array([(v.number, v.remainder) for v in values]).T[:, positions]
            self.levels[node] = relabel(positions, [value.level for value in values])
            if node.kind != "name":
                known[node] = DD(high) if exact else high
                continue
            numbers[node.value], labels[node.value] = high, self.levels[node]
            remainders.pop(node.value, None)
            if low.any():
                remainders[node.value] = low
        chunk = replace(chunk, numbers=numbers, labels=labels, remainders=remainders)
        judge = Counterfactual(design, chunk, settings, exact=False) if exact else None
        super().__init__(design, chunk, exact)
        self._in_float64, self._known = judge, known

    @staticmethod
    def of_grid(design: Design, settings: Sequence[Setting]) -> Counterfactual:
        """A row for each setting, with no other columns."""
        return Counterfactual(design, Chunk(len(settings), {}), settings, exact=True)

    def labels(self, factor: Node) -> Labels:
        return self.levels.get(factor_input(factor)) or super().labels(factor)


def _times(a: Any, b: Any) -> Any:
    """A product in which 0 wins, since a branch that is not taken may be undefined."""
    if isinstance(b, float) and b == 1:
        return a
    return choose((rounded(a) != 0) & (rounded(b) != 0), a * b, 0.0)


def _power_rule(base: Any, power: Any) -> Any:
    """The derivative of `base ** power` in the base."""
    if np.ndim(power) == 0 and power in range(2, _limits.DEGREE + 1):
        return power * whole_power(base, int(power) - 1)
    return power * rounded(base) ** (power - 1)


def _derivative(evaluator: Evaluator, node: Node, variable: Node) -> Any:
    """The chain rule. A transform with several columns gives a list.

    Polynomials keep the evaluator's precision, as their terms may cancel. The rest is in float64.
    """
    if node == variable or not moves_with(node, variable):
        return float(node == variable)
    transform = transform_of(node)
    arguments = node.args[: transform.inputs] if node.kind == "call" else node.args
    values = [evaluator.value(argument) for argument in arguments]
    slopes = [_derivative(evaluator, argument, variable) for argument in arguments]
    if transform.columns and transform.is_monomial:
        powers = range(1, len(transform.columns) + 1)
        return [_times(_power_rule(values[0], k), slopes[0]) for k in powers]
    if node.kind == "call":
        partials = transform.derivatives([*map(rounded, values)], evaluator.design.learnt.get(node))
        if transform.columns:
            return [_times(column, slopes[0]) for column in partials[0]]
        return sum(map(_times, partials, slopes))
    if node.kind == "power":
        base, power = map(rounded, values)
        partials = [_power_rule(values[0], power), _times(np.log(base), base**power)]
        return sum(map(_times, partials, slopes))
    if node.kind != "chain":
        return -slopes[0] if node.value == "-" else slopes[0]
    total, slope = values[0], slopes[0]
    for symbol, value, own in zip(node.value, values[1:], slopes[1:], strict=True):
        if symbol == "*":
            total, slope = total * value, slope * value + total * own
        elif symbol == "/":
            total, slope = total / value, (slope - total / value * own) / value
        else:
            slope = slope + own if symbol == "+" else slope - own
    return slope


def columns(
    evaluator: Evaluator, products: Sequence[Product], variable: Node | None = None
) -> list[Any]:
    """Products of pieces or, given a variable, their derivatives by the product rule."""
    ones = np.ones(evaluator.chunk.size)
    if variable is None:
        return [evaluator.column(product) if product else ones for product in products]
    nodes = {piece.node for product in products for piece in product}
    slopes = {n: _derivative(evaluator, n, variable) for n in nodes if moves_with(n, variable)}

    def summand(product: Product, piece: Piece) -> Any:
        slope = slopes[piece.node][piece.number - 1] if piece.number else slopes[piece.node]
        others = tuple(other for other in product if other != piece)
        return (evaluator.column(others) if others else ones) * slope

    summands = ([summand(p, piece) for piece in p if piece.node in slopes] for p in products)
    return [reduce(operator.add, each) for each in summands]
