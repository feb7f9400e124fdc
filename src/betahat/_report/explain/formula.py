"""Formulas as trees, and equations that show a formula again with its numbers put in."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, reduce
from math import floor, isfinite, log10, nan
from typing import NamedTuple

from betahat._report.text import number

DIGITS = 4
_MOST_DIGITS = 15
_MOST_TERMS = 6  # of a sum that is written out


class Expr(NamedTuple):
    """A symbol, a number, or an operation on `args`. `notation.py` lists the operations."""

    kind: str
    args: tuple[Expr, ...] = ()
    text: str = ""  # a symbol's or a function's name, or a number's digits
    subscript: str = ""
    value: float | None = None  # the number that it stands for as a whole
    terms: tuple[Expr, ...] = ()  # what a sum over an index stands for


def symbol(name: str, subscript: str = "", value: float | None = None) -> Expr:
    return Expr("symbol", (), name, subscript, value)


def figure_text(value: float, digits: int = DIGITS) -> str:
    """A number as it is shown. Counts, and other short whole numbers, are exact."""
    if isinstance(value, int) or (abs(value) < 1e4 and value.is_integer()):
        return str(int(value))
    if 1e-13 < 1 - abs(value) < 1e-4:  # a fit that is nearly perfect must not look perfect
        digits = max(digits, 1 - floor(log10(1 - abs(value))))
    return number(value, digits)


def figure(value: float, digits: int = DIGITS) -> Expr:
    return Expr("number", (), figure_text(value, digits))


_ARITHMETIC: dict[str, Callable[..., float]] = {
    "plus": operator.add,
    "minus": operator.sub,
    "times": operator.mul,
    "over": lambda top, bottom: top / bottom if bottom else nan,
    "square": lambda base: base * base,
    "sqrt": lambda inner: inner**0.5 if inner >= 0 else nan,
    "others": float,
}


def evaluate(expr: Expr) -> float:
    """What a calculator gives; NaN if a symbol stands for no number."""
    if expr.kind == "number":
        return float(expr.text)
    if expr.value is not None:
        return float(expr.value)
    if expr.terms:
        return sum(map(evaluate, expr.terms))
    if expr.kind in _ARITHMETIC:
        return _ARITHMETIC[expr.kind](*map(evaluate, expr.args))
    return nan


def _joined(kind: str, terms: Sequence[Expr]) -> Expr:
    return reduce(lambda left, right: Expr(kind, (left, right)), terms)


def _filled_terms(terms: Sequence[Expr], digits: int) -> list[Expr]:
    """A long sum keeps its three largest terms, and the total of the others."""
    if len(terms) <= _MOST_TERMS:
        return [_filled(term, digits) for term in terms]
    ranked = sorted(terms, key=lambda term: -abs(evaluate(term)))
    rest = figure(sum(map(evaluate, ranked[3:])), digits)
    others = Expr("others", (rest,), f"{len(ranked) - 3:,} more terms")
    return [*_filled_terms(ranked[:3], digits), others]


def _filled(expr: Expr, digits: int) -> Expr:
    """The formula with numbers of so many digits in place of its symbols."""
    if expr.value is not None:
        return figure(expr.value, digits)
    if expr.terms:
        return _joined("plus", _filled_terms(expr.terms, digits))
    if expr.kind == "minus" and (terms := expr.args[1].terms):
        return _joined("minus", [_filled(expr.args[0], digits), *_filled_terms(terms, digits)])
    return expr._replace(args=tuple(_filled(arg, digits) for arg in expr.args))


@dataclass(frozen=True)
class Equation:
    """`sides[0] = sides[1] = ...`

    If the first side stands for a number, the last side follows in numbers, and then that result.
    The result is the fit's own, and the numbers get the digits that a calculator needs to reach it.
    """

    sides: Sequence[Expr]
    label: str = ""

    @property
    def value(self) -> float:
        return evaluate(self.sides[0])

    @cached_property
    def _working(self) -> Expr | None:
        """The last side in numbers; None if no digits of a float64 would lead to the value."""
        if not isfinite(self.value + evaluate(self.sides[-1])):
            return None
        printed = Decimal(figure_text(self.value))
        place = min(int(printed.as_tuple().exponent), printed.adjusted() - DIGITS + 1)
        target, last_digit = float(printed), 10.0**place * bool(printed)
        for digits in range(DIGITS, _MOST_DIGITS + 1):
            working = _filled(self.sides[-1], digits)
            if abs(evaluate(working) - target) <= last_digit:
                return working
        return None

    @property
    def cancels(self) -> bool:
        """Whether the numbers cancel so far that they are not shown."""
        has_numbers = isfinite(self.value + evaluate(self.sides[-1]))
        return has_numbers and self.value != 0 and self._working is None

    @property
    def chain(self) -> list[Expr]:
        """All that is shown, to be joined by equals signs."""
        if not isfinite(self.value):
            return list(self.sides)
        working = [self._working] if self._working and self._working.kind != "number" else []
        return [*self.sides, *working, figure(self.value)]
