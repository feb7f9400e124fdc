"""Equations and expressions in a fit's coefficients, from text such as `a = b, 2*town[Oslo] = 1`.

Names are matched against the fit's own, as they may hold any sign that a formula or a level can.
A pattern such as `town[*]` stands for several coefficients, and arithmetic applies to each in turn.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat import _limits
from betahat._core.columns import Mask
from betahat._core.dd import Floats
from betahat._errors import BetahatError, suggestion
from betahat._formula import parse_expression, point_at
from betahat._inference.tests.names import Names

CONSTANT = -1
_BASELINE = -2  # a coefficient that is 0 by definition
Linear: TypeAlias = dict[int, float]  # the multiple of each coefficient, and of CONSTANT

# Each operation's value, and its derivative in each operand.
_NONLINEAR: dict[str, Callable[..., tuple[Any, ...]]] = {
    "*": lambda a, b: (a * b, b, a),
    "/": lambda a, b: (a / b, 1 / b, -a / b / b),
    "^": lambda a, b: (a**b, b * a ** (b - 1), a**b * np.log(a)),
    "exp": lambda a: (np.exp(a), np.exp(a)),
    "log": lambda a: (np.log(a), 1 / a),
    "sqrt": lambda a: (np.sqrt(a), 0.5 / np.sqrt(a)),
    "abs": lambda a: (abs(a), np.sign(a)),
}
_SPACE = re.compile(r"\s*")
_NUMBER = re.compile(r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_QUOTED = re.compile(r"`((?:[^`]|``)*)`")
_AFTER_OPERAND = re.compile(r"\s*(?:[-+*/=,;)<>!^]|\Z)")


def _combination(operands: Sequence[Linear], multiples: Sequence[float]) -> Linear:
    total: Linear = {}
    for operand, multiple in zip(operands, multiples, strict=True):
        for key, value in operand.items():
            total[key] = total.get(key, 0.0) + multiple * value
    return total


def _is_number(operand: Linear) -> bool:
    return operand.keys() == {CONSTANT}


class _Parser:
    """Each rule gives a list, which has several entries only where a pattern does.

    Given `value_of`, which evaluates a combination at the fit, what is not linear is replaced by
    its tangent there. That is the delta method.
    """

    def __init__(
        self, text: str, names: Names, value_of: Callable[[Linear], float] | None = None
    ) -> None:
        if len(text) > _limits.FORMULA_LENGTH:
            raise BetahatError(
                f"The hypothesis has {len(text):,} characters; the limit is "
                f"{_limits.FORMULA_LENGTH:,}. Pass a matrix instead."
            )
        self.text, self.names, self.value_of, self.at, self.depth = text, names, value_of, 0, 0
        self.patterns: list[tuple[int, int, list[int]]] = []  # their places, and what they match
        self.places = {name: [_BASELINE] for name in names.baselines}
        for index, name in enumerate(names.coefficients):
            self.places.setdefault(name, []).append(index)
        self.lengths = sorted(set(map(len, self.places)))

    def skip_space(self) -> int:
        match = _SPACE.match(self.text, self.at)
        self.at = match.end() if match else self.at
        return self.at

    def accept(self, *symbols: str) -> str:
        start = self.skip_space()
        found = next((s for s in symbols if self.text.startswith(s, start)), "")
        self.at += len(found)
        return found

    def fail(self, problem: str) -> BetahatError:
        return point_at(self.text, self.at, problem)

    def equations(self) -> Iterator[Linear]:
        while True:
            sides = [self.sum()]
            while self.accept("==", "="):
                sides.append(self.sum())
            differences = [self.apply("-", self.at, *pair) for pair in pairwise(sides)]
            yield from chain(*(differences or sides))
            if not self.accept(",", ";"):
                break
        if self.text.startswith(("<", ">", "!"), self.at):
            raise self.fail("Only equalities can be tested, such as 'a = b'.")
        if self.at < len(self.text):
            raise self.fail("Expected '+', '-', '*', '/', '=' or ','.")

    def label(self, start: int, index: int) -> str:
        """The text since `start`, with each pattern replaced by its match of that index."""
        label = self.text[: self.at]
        for begin, end, places in reversed(self.patterns):
            if begin >= start:
                name = self.names.coefficients[places[index % len(places)]]
                label = label[:begin] + name + label[end:]
        return label[start:].rstrip()

    def constraints(self) -> Iterator[tuple[str, Linear, bool]]:
        """Each one's text, what it makes 0 or at least 0, and whether it is an inequality."""
        while True:
            first = start = self.skip_space()
            left = self.sum()
            while sign := self.accept("==", "=", ">=", "<="):
                middle, right = self.skip_space(), self.sum()
                sides = (right, left) if sign == "<=" else (left, right)
                for index, found in enumerate(self.apply("-", middle, *sides)):
                    yield self.label(start, index), found, sign in (">=", "<=")
                start, left = middle, right
            if start > first and self.at == len(self.text):
                return
            if start == first or not self.accept(",", ";"):
                raise self.fail("Expected '=', '>=' or '<=', as in 'a + b = 1, 0 <= c <= 1'.")

    def expressions(self) -> Iterator[tuple[str, Linear]]:
        """Each with its text, in which the coefficient that a pattern matched takes its place."""
        while True:
            start, self.patterns = self.skip_space(), []
            for index, found in enumerate(self.sum()):
                yield self.label(start, index), found
            if not self.accept(",", ";"):
                break
        if self.at < len(self.text):
            raise self.fail("Expected '+', '-', '*', '/' or ','. For an equation, use test().")

    def apply(self, operation: str, start: int, *operands: list[Linear]) -> list[Linear]:
        """An operation on each match of a pattern, or on the matches of two in step."""
        size = max(map(len, operands))
        if any(len(operand) not in (1, size) for operand in operands):
            raise point_at(
                self.text, start, "These patterns match unequal numbers of coefficients."
            )
        repeated = (operand * (size // len(operand)) for operand in operands)
        return list(map(partial(self.result, operation, start), *repeated))

    def result(self, operation: str, start: int, *operands: Linear) -> Linear:
        first, last = operands[0], operands[-1]
        if operation in ("+", "-"):
            return _combination(operands, (1, 1 if operation == "+" else -1))
        if operation == "/" and last == {CONSTANT: 0}:
            raise point_at(self.text, start, "This divides by zero.")
        if operation in ("*", "/") and _is_number(last):
            number = last[CONSTANT]
            return {key: x * number if operation == "*" else x / number for key, x in first.items()}
        if operation == "*" and _is_number(first):
            return _combination([last], [first[CONSTANT]])
        if self.value_of is None:
            problem = "This must be linear: multiply or divide only by numbers."
            raise point_at(self.text, start, f"{problem} For a ratio, use estimate().")
        values = np.array(list(map(self.value_of, operands)))
        value, *slopes = _NONLINEAR[operation](*values)
        slopes = [0 if _is_number(own) else x for own, x in zip(operands, slopes, strict=True)]
        return _combination([*operands, {CONSTANT: value - values @ slopes}], [*slopes, 1])

    def sum(self) -> list[Linear]:
        total = self.product()
        while sign := self.accept("+", "-"):
            total = self.apply(sign, self.skip_space(), total, self.product())
        return total

    def product(self) -> list[Linear]:
        total = self.signed()
        while operation := self.accept("*", "/"):
            total = self.apply(operation, self.skip_space(), total, self.signed())
        return total

    def signed(self) -> list[Linear]:
        self.depth += 1
        if self.depth > _limits.NESTING + 1:
            raise self.fail(f"This is nested too deeply; the limit is {_limits.NESTING} levels.")
        if not (operand := self.typed()):
            if sign := self.accept("-", "+"):
                operand = self.apply(sign, self.at, [{}], self.signed())
            else:
                operand = self.bracketed() if self.accept("(") else self.respelt()
        if self.accept("**", "^"):
            operand = self.apply("^", self.skip_space(), operand, self.signed())
        self.depth -= 1
        return operand

    def bracketed(self) -> list[Linear]:
        inner = self.sum()
        if not self.accept(")"):
            raise self.fail("Expected an operator or ')'.")
        return inner

    def call(self, function: str) -> list[Linear]:
        start, earlier = self.at, len(self.patterns)
        self.accept(f"{function}(")
        inner = self.bracketed()
        if function in _NONLINEAR:
            return self.apply(function, start, inner)
        del self.patterns[earlier:]
        return [_combination(inner, [1 / len(inner) if function == "mean" else 1] * len(inner))]

    def coefficient(self, name: str, end: int) -> list[Linear]:
        """A coefficient or a baseline; failing that, a pattern; failing that, a function."""
        if places := self.places.get(name) or self.synonyms(name):
            if places[1:]:
                raise self.fail(f"Several coefficients are named {name!r}. Pass a matrix instead.")
        elif places := self.names.matching(name):
            self.patterns.append((self.at, end, places))
        else:
            for function in ("mean", "sum", *(_NONLINEAR if self.value_of else ())):
                if self.text.startswith(f"{function}(", self.at):
                    return self.call(function)
            hint = suggestion(name[:100], self.names.coefficients)
            if self.names.matching(every := f"{name}[*]"):
                hint = f"For all of its columns, write {every!r}."
            raise self.fail(f"There is no coefficient {name[:100]!r}. {hint}")
        self.at = end
        return [{place: 1.0} for place in places]

    def synonyms(self, name: str) -> list[int]:
        """The coefficients that a formula reads alike, as it does I(x^2) and I(x ** 2)."""
        found = []
        with suppress(BetahatError):
            wanted = parse_expression(name)
            for index, other in enumerate(self.names.coefficients if "(" in name else ()):
                with suppress(BetahatError):
                    found += [index] * ("(" in other and parse_expression(other) == wanted)
        self.places[name] = found
        return found

    def typed(self) -> list[Linear]:
        """The number, or the name exactly as the fit spells it, that comes next."""
        text, start = self.text, self.skip_space()
        ends = {
            start + size
            for size in self.lengths
            if start + size <= len(text)
            and self.places.get(text[start : start + size])
            and _AFTER_OPERAND.match(text, start + size)
        }
        number = _NUMBER.match(text, start)
        if number and (not ends or _AFTER_OPERAND.match(text, number.end())):
            ends.add(number.end())
        if len(ends) > 1:
            name = text[start : max(ends)]
            raise self.fail(
                f"{name!r} could be one coefficient or arithmetic. Put names in `backticks`."
            )
        if number and number.end() in ends:
            self.at = number.end()
            return [{CONSTANT: float(number[0])}]
        return self.coefficient(text[start : max(ends)], max(ends)) if ends else []

    def respelt(self) -> list[Linear]:
        """A name in backticks, or one that runs to the next operator outside its brackets."""
        text, end, depth = self.text, self.at, 0
        if quoted := _QUOTED.match(text, end):
            return self.coefficient(quoted[1].replace("``", "`"), quoted.end())
        # A factor's name may itself hold an operator, as that of i(year - start) does.
        end += max((len(n) for n in self.names.levels if text.startswith(f"{n}[", end)), default=0)
        while end < len(text) and (depth > 0 or text[end] not in "+-*/=,;)<>!^"):
            depth += (text[end] in "([") - (text[end] in ")]")
            end += 1
        if end == self.at:
            raise self.fail("Expected a coefficient or a number.")
        name = text[self.at : end].rstrip()
        return self.coefficient(name, self.at + len(name))


def as_matrix(combinations: Sequence[Linear], coefficients: int) -> tuple[Floats, Floats]:
    """The multiples of the coefficients, with a row for each combination, and the constants."""
    if len(combinations) > _limits.COLUMNS:
        raise BetahatError(f"A hypothesis can have at most {_limits.COLUMNS:,} restrictions.")
    table = np.zeros((len(combinations), coefficients + 2))
    for row, combination in zip(table, combinations, strict=True):
        row[list(combination)] = list(combination.values())
    return table[:, :_BASELINE], table[:, CONSTANT]


def parse_equations(text: str, names: Names) -> tuple[Floats, Floats]:
    """R and q of `R @ coef = q`. An expression without '=' is set to zero."""
    matrix, constants = as_matrix([*_Parser(text, names).equations()], len(names.coefficients))
    return matrix, -constants


class Constraints(NamedTuple):
    """`matrix @ coef` equals `values`, or for an inequality, is no less."""

    labels: Sequence[str]
    matrix: Floats
    values: Floats
    is_inequality: Mask


def parse_constraints(text: str, names: Names) -> Constraints:
    labels, linear, is_inequality = zip(*_Parser(text, names).constraints(), strict=True)
    matrix, constants = as_matrix(linear, len(names.coefficients))
    return Constraints(labels, matrix, -constants, np.array(is_inequality))


def parse_expressions(
    text: str, names: Names, value_of: Callable[[Linear], float]
) -> list[tuple[str, Linear]]:
    """Each expression's label and its tangent at the fit, where `value_of` evaluates."""
    with np.errstate(all="ignore"):
        return list(_Parser(text, names, value_of).expressions())
