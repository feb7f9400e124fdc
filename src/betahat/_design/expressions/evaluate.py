"""Compute a formula's expressions on a chunk, in float64 or in extended precision."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core import elementary
from betahat._core.columns import Column
from betahat._core.dd import DD, rounded
from betahat._design.design import Design, Piece, Product, factor_input
from betahat._design.expressions.calendar import local_days, zone_of
from betahat._design.expressions.dates import not_a_date, with_utc_dates
from betahat._design.expressions.ties import Ties
from betahat._design.levels.regrouping import regrouped
from betahat._errors import BetahatError
from betahat._formula import Node, transform_of
from betahat._formula.transforms.choices import choose
from betahat._formula.transforms.steps import equalities
from betahat._sources.chunk import Chunk, Labels
from betahat._sources.columns import as_numbers, split_integers

ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def is_long_integer(values: NDArray[Any]) -> bool:
    """Whether the type holds whole numbers that float64 does not."""
    return values.dtype.kind in "iu" and values.itemsize == 8


def exceeds_float64(chunk: Chunk, name: str) -> bool:
    values = chunk.numbers[name]
    if is_long_integer(values):
        return max(int(values.max(initial=0)), -int(values.min(initial=0))) > 2**53
    return name in chunk.remainders


def any_exceeds_float64(chunk: Chunk, names: Iterable[str]) -> bool:
    """Of the columns among these that are read as numbers."""
    return any(name in chunk.numbers and exceeds_float64(chunk, name) for name in names)


def _finite_or(values: Any, others: Any) -> Any:
    return np.where(np.isfinite(values), values, others)


def _compare(symbol: str, a: Any, b: Any) -> Any:
    return np.where(np.isnan(a) | np.isnan(b), np.nan, _COMPARISONS[symbol](a, b))


def _connect(symbol: str, a: Any, b: Any) -> Any:
    """R's three-valued logic: one false side settles `&`, and one true side settles `|`."""
    decisive = float(symbol == "|")
    a, b = _compare("!=", a, 0.0), _compare("!=", b, 0.0)
    # Otherwise each side is the other truth value or NaN, and the maximum passes on a NaN.
    return np.where((a == decisive) | (b == decisive), decisive, np.maximum(a, b))


def written_days(text: str) -> DD:
    """A date that a formula spells out, as days since 1970 in UTC."""
    try:
        moment = np.datetime64(text)
    except ValueError:
        raise not_a_date(text) from None
    days, rest, *_ = as_numbers(np.array([moment]))
    return DD(days[0], np.float64(0) if rest is None else rest[0])


class Evaluator:
    """The values of one chunk. Call it with NumPy's floating-point warnings off."""

    def __init__(
        self,
        design: Design,
        chunk: Chunk,
        exact: bool = False,
        judge: Evaluator | None = None,  # decides the comparisons, in place of this one
        stretch: float = 1.0,  # multiplies the formula's fractions, to see how much they matter
    ) -> None:
        self.design, self.chunk, self.exact, self.stretch = design, chunk, exact, stretch
        self._in_float64 = Evaluator(design, chunk) if exact else judge
        self._known: dict[Node, Any] = {}

    @property
    def in_float64(self) -> Evaluator:
        """The evaluator in float64. Storing `self` would be a cycle, which keeps chunks alive."""
        return self._in_float64 or self

    def input(self, name: str) -> Column:
        """An input column, not copied."""
        values = self.chunk.numbers[name]
        if self.exact and name in self.chunk.remainders:
            return DD(np.asarray(values, np.float64), self.chunk.remainders[name])
        if self.exact and exceeds_float64(self.chunk, name):
            return DD(*split_integers(values))
        return values

    def column(self, product: Product) -> Column:
        values = reduce(operator.mul, map(self._piece, product))
        if self.exact and not (sound := np.isfinite(values.hi + values.lo)).all():
            # Extended precision has no infinities, so limits such as exp(-1/0) = 0 need float64.
            return choose(sound, values, self.in_float64.column(product))
        return values

    def labels(self, factor: Node) -> Labels:
        return regrouped(self.design, factor, self._input_labels(factor_input(factor)))

    def _input_labels(self, inner: Node) -> Labels:
        if inner.kind == "name":
            return self.chunk.labels[inner.value]
        values = self.settled(inner)
        finite = np.isfinite(values)
        if names := self.design.declared_levels(inner):
            return Labels(np.where(finite, values, -1).astype(np.int32), np.array(names, object))
        levels = np.unique(values[finite])
        return Labels(np.where(finite, np.searchsorted(levels, values), -1), levels)

    def value(self, node: Node) -> Any:
        if node not in self._known:
            value = self._compute(node)
            self._known[node] = (
                DD.of(value) if self.exact and not isinstance(value, list) else value
            )
        return self._known[node]

    def _piece(self, piece: Piece) -> Any:
        value = self.value(piece.node)
        value = value[piece.number - 1] if piece.number else value
        return DD.of(value) if self.exact else value

    def _compute(self, node: Node) -> Any:
        match node.kind:
            case "name":
                values = self.input(node.value)
                return values if isinstance(values, DD) else np.asarray(values, np.float64)
            case "number" if self.exact and isinstance(node.value, int):
                high = np.float64(node.value)
                return DD(high, np.float64(node.value - int(high)))
            case "number":
                return np.float64(node.value * self.stretch if node.value % 1 else node.value)
            case "text":
                return written_days(node.value) if self.exact else written_days(node.value).hi
            case "group":
                return self.value(node.args[0])
            case "unary" if node.value == "!":
                return _compare("==", self.in_float64.value(node.args[0]), 0.0)
            case "unary":
                return -self.value(node.args[0]) if node.value == "-" else self.value(node.args[0])
            case "power":
                return self._power(*map(self.value, node.args))
            case "call" if transform_of(node).is_step:  # judged in one way, as comparisons are
                return self._in_float64.value(node) if self._in_float64 else self._step(node)
            case "call":
                transform = transform_of(node)
                inputs = [self.value(argument) for argument in node.args[: transform.inputs]]
                return transform.evaluate(inputs, self.design.learnt.get(node))
        if self.design.compares_labels(node):
            return self._same_labels(node)
        # Truth is judged in one way for both precisions, so that they split the rows alike.
        if node.is_comparison:
            return self.in_float64._comparison(with_utc_dates(node, self.design.types))
        if node.is_connective:
            return reduce(partial(_connect, node.value[0]), map(self.in_float64.value, node.args))
        result, *operands = map(self.value, node.args)
        for symbol, operand in zip(node.value, operands, strict=True):
            result = ARITHMETIC[symbol](result, operand)
        return result

    def _step(self, node: Node) -> Any:
        transform, argument = transform_of(node), node.args[0].bare()
        if tests := equalities(node):
            return 1.0 * self._is_any(tests)
        if transform.reads_calendar:
            zone = zone_of(node, self.design.types)
            values = local_days(
                Evaluator(self.design, self.chunk, exact=True).value(argument), zone
            )
        else:
            values = self.settled(argument).astype(self._stored_type(argument), copy=False)
        return transform.evaluate([values], self.design.learnt.get(node))

    def _is_any(self, tests: list[Node]) -> Any:
        """Whether any of these tests of one value for equality is true. As in R, a gap is not."""
        if all(map(self.design.compares_labels, tests)):
            labels = self.chunk.labels[tests[0].args[0].value]
            wanted = {self.design.level(test.args[1].value) for test in tests}
            return np.array([*map(wanted.__contains__, labels.names()), False])[labels.codes]
        return reduce(operator.or_, (self._compute(test) == 1 for test in tests))

    def _stored_type(self, node: Node) -> Any:
        rounding = self.design.types[node.value].rounding if node.kind == "name" else 0
        return {2.0**-24: np.float32, 2.0**-11: np.float16}.get(rounding, np.float64)

    def _comparison(self, node: Node) -> Any:
        left, right = self._comparable(node, *map(self.value, node.args))
        if ties := self._ties(node):
            gap = ties.gap(*node.args)  # which has no infinities
            left, right = _finite_or(gap, left), _finite_or(0 * gap, right)
        return _compare(node.value[0], left, right)

    def _ties(self, node: Node) -> Ties | None:
        """None if float64 holds all that the node is computed from."""
        if not any_exceeds_float64(self.chunk, node.columns()):
            return None
        return Ties(Evaluator(self.design, self.chunk, exact=True).value, self.design.types)

    def settled(self, node: Node) -> Any:
        """The value in float64, in which equal durations are equal."""
        values, ties = self.in_float64.value(node), self.in_float64._ties(node)
        return values if ties is None else _finite_or(ties.level(node), values)

    def _comparable(self, comparison: Node, *sides: Any) -> list[Any]:
        """Round a number as the column beside it was: float32's 0.2 equals 0.2."""
        names = [side.bare() for side in comparison.args if side.bare().kind == "name"]
        if len(names) != 1 or all(map(np.ndim, sides)):
            return list(sides)
        rounding, number = self.design.types[names[0].value].rounding, min(sides, key=np.ndim)
        if not rounding and 2**53 <= abs(number) < 2**64 and comparison.value[0] in ("==", "!="):
            raise BetahatError(
                f"In {comparison.label}, put so long a number in quotes to match it exactly."
            )
        kind = self._stored_type(names[0])
        return [side if np.ndim(side) else np.float64(kind(side)) for side in sides]

    def _same_labels(self, node: Node) -> Any:
        ids: dict[str, int] = {}

        def identify(side: Node) -> Any:
            if side.kind == "text":
                return ids.setdefault(self.design.level(side.value), len(ids))
            labels = self.chunk.labels[side.value]
            known = [ids.setdefault(name, len(ids)) for name in labels.names()]
            return np.array([*known, np.nan])[labels.codes]

        return _compare(node.value[0], *map(identify, node.args))

    def _power(self, base: Any, exponent: Any) -> Any:
        power = rounded(exponent)
        if np.ndim(power) == 0 and 1 <= abs(power) <= 1024 and power % 1 == 0:
            return elementary.whole_power(base, int(power))
        result = np.power(rounded(base), power)
        if self.exact:
            return elementary.exp(exponent * elementary.log(abs(base))).rescaled(np.sign(result))
        return result
