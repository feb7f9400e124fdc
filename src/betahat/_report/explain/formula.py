"""Formulas that are written once, in Python's operators, and can have their numbers put in."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, reduce
from math import floor, isfinite, log10, nan

from betahat._report.text import number

DIGITS = 4
_MOST_DIGITS = 15
_MOST_TERMS = 6  # of a sum that is written out


@dataclass(slots=True)  # never changed; freezing would make each of thousands slower to build
class Expr:
    """A symbol, a number, or an operation on `args`. `notation` lists the operations."""

    kind: str
    args: tuple[Expr, ...] = ()
    text: str = ""  # a symbol's or a function's name, or a number's digits
    index: str = ""  # a subscript
    value: float | None = None  # what a symbol stands for
    terms: tuple[Expr, ...] = ()  # what a sum over an index stands for

    def __add__(self, other: Expr | int) -> Expr:
        return Expr("plus", (self, _expr(other)))

    def __sub__(self, other: Expr | int) -> Expr:
        return Expr("minus", (self, _expr(other)))

    def __rsub__(self, other: int) -> Expr:
        return _expr(other) - self

    def __mul__(self, other: Expr) -> Expr:
        return Expr("times", (self, other))

    def __rmul__(self, other: int) -> Expr:
        return _expr(other) * self

    def __matmul__(self, other: Expr) -> Expr:
        return Expr("beside", (self, other))

    def __truediv__(self, other: Expr) -> Expr:
        return Expr("over", (self, other))

    @property
    def squared(self) -> Expr:
        return Expr("square", (self,))

    @property
    def T(self) -> Expr:
        return Expr("transpose", (self,))

    @property
    def inverse(self) -> Expr:
        return Expr("inverse", (self,))


def symbol(name: str, index: str = "", value: float | None = None) -> Expr:
    return Expr("symbol", (), name, index, value)


def figure_text(value: float, digits: int = DIGITS) -> str:
    """A number as it is shown; counts, and other short whole numbers, are exact."""
    if isinstance(value, int):
        return str(int(value))
    value = float(value)  # NumPy's scalars are slow
    if abs(value) < 1e4 and value.is_integer():
        return str(int(value))
    if 1e-13 < 1 - abs(value) < 1e-4:  # a fit that is nearly perfect must not look perfect
        digits = max(digits, 1 - floor(log10(1 - abs(value))))
    return number(value, digits)


def figure(value: float, digits: int = DIGITS) -> Expr:
    return Expr("number", (), figure_text(value, digits))


def _expr(value: Expr | int) -> Expr:
    return value if isinstance(value, Expr) else figure(value)


def root(inner: Expr) -> Expr:
    return Expr("root", (inner,))


def call(name: str, *args: Expr) -> Expr:
    return Expr("call", args, name)


def added(terms: Sequence[Expr]) -> Expr:
    return sum(terms[1:], terms[0])


def total(index: str, pattern: Expr, terms: Sequence[Expr] = ()) -> Expr:
    """The sum of `pattern` over an index, which stands for the sum of `terms`."""
    return Expr("total", (pattern,), index=index, terms=tuple(terms))


def standing_for(expr: Expr, value: float) -> Expr:
    """A formula that is filled in whole, with one number."""
    return replace(expr, value=value)


_OPERATIONS: dict[str, Callable[..., float]] = {
    "plus": operator.add,
    "minus": operator.sub,
    "times": operator.mul,
    "over": lambda top, bottom: top / bottom if bottom else nan,
    "square": lambda base: base * base,
    "root": lambda inner: inner**0.5 if inner >= 0 else nan,
    "others": float,
}


def evaluate(expr: Expr) -> float:
    """What a calculator gives; NaN if a symbol stands for no number."""
    if expr.kind == "number":
        return float(expr.text)
    if expr.value is not None:
        return float(expr.value)
    if expr.kind == "total":
        return sum(map(evaluate, expr.terms)) if expr.terms else nan
    if expr.kind in _OPERATIONS:
        return _OPERATIONS[expr.kind](*map(evaluate, expr.args))
    return nan


def _filled_terms(terms: Sequence[Expr], digits: int) -> list[Expr]:
    """A long sum keeps its largest terms, and the total of the others."""
    if len(terms) <= _MOST_TERMS:
        return [filled(term, digits) for term in terms]
    ranked = sorted(terms, key=lambda term: -abs(evaluate(term)))
    rest = figure(sum(map(evaluate, ranked[3:])), digits)
    others = Expr("others", (rest,), f"{len(ranked) - 3:,} more terms")
    return [*_filled_terms(ranked[:3], digits), others]


def filled(expr: Expr, digits: int) -> Expr:
    """The formula with numbers in place of its symbols."""
    if expr.value is not None:
        return figure(expr.value, digits)
    if expr.terms:
        return added(_filled_terms(expr.terms, digits))
    if expr.kind == "minus" and (terms := expr.args[1].terms):
        return reduce(operator.sub, _filled_terms(terms, digits), filled(expr.args[0], digits))
    args = tuple([filled(arg, digits) for arg in expr.args])
    return Expr(expr.kind, args, expr.text, expr.index)


@dataclass(frozen=True)
class Equation:
    """`sides[0] = sides[1] = ...`; then, given a value, the last side in numbers, and that value.

    The value is the fit's own. The numbers get the digits that a calculator needs to reach it.
    """

    sides: tuple[Expr, ...]
    value: float | None = None
    label: str = ""

    @cached_property
    def working(self) -> Expr | None:
        """The last side in numbers; None if no digits of a float64 would lead to the value."""
        if self.value is None or not isfinite(self.value) or not isfinite(evaluate(self.sides[-1])):
            return None
        printed = Decimal(figure_text(self.value))
        place = min(int(printed.as_tuple().exponent), printed.adjusted() - DIGITS + 1)
        target, last_digit = float(printed), 10.0**place * bool(printed)
        for digits in range(DIGITS, _MOST_DIGITS + 1):
            working = filled(self.sides[-1], digits)
            if abs(evaluate(working) - target) <= last_digit:
                return working
        return None

    @property
    def cancels(self) -> bool:
        """Whether the numbers cancel so far that they are not shown."""
        return bool(self.value) and self.working is None and isfinite(evaluate(self.sides[-1]))

    @cached_property
    def chain(self) -> list[Expr]:
        """All that is shown, to be joined by equals signs."""
        if self.value is None:
            return list(self.sides)
        working = self.working
        steps = [working] if working is not None and working.kind != "number" else []
        return [*self.sides, *steps, figure(self.value)]


def equation(*sides: Expr, value: float | None = None, label: str = "") -> Equation:
    """An equation whose value, unless it is given, is that of its first side, if that has one."""
    return Equation(sides, sides[0].value if value is None else value, label)
