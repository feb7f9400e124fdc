"""Linear equations in a fit's coefficients, from text such as `a = b, 2*town[Oslo] = 1`.

Names are matched against the fit's own, as they may hold any sign that a formula or a level can.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TypeAlias

from betahat import _limits
from betahat._errors import BetahatError, suggestion
from betahat._formula import parse_expression, point_at

CONSTANT = -1
Linear: TypeAlias = dict[int, float]  # the multiple of each coefficient, and of CONSTANT

_SPACE = re.compile(r"\s*")
_NUMBER = re.compile(r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_QUOTED = re.compile(r"`((?:[^`]|``)*)`")
_AFTER_OPERAND = re.compile(r"\s*(?:[-+*/=,;)<>!^]|\Z)")


def _add(total: Linear, other: Linear, sign: float) -> Linear:
    for key, value in other.items():
        total[key] = total.get(key, 0.0) + sign * value
    return total


class _Parser:
    def __init__(self, text: str, names: Sequence[str]) -> None:
        self.text, self.names, self.at, self.depth = text, names, 0, 0
        self.places: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self.places.setdefault(name, []).append(index)
        self.lengths = sorted(set(map(len, names)))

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

    def equations(self) -> list[Linear]:
        found: list[Linear] = []
        while True:
            sides = [self.sum()]
            while self.accept("==", "="):
                sides.append(self.sum())
            found += [_add(dict(a), b, -1) for a, b in pairwise(sides)] or sides
            if not self.accept(",", ";"):
                break
        if self.text.startswith(("<", ">", "!"), self.at):
            raise self.fail("Only equalities can be tested, such as 'a = b'.")
        if self.at < len(self.text):
            raise self.fail("Expected '+', '-', '*', '/', '=' or ','.")
        return found

    def sum(self) -> Linear:
        total = self.product()
        while sign := self.accept("+", "-"):
            _add(total, self.product(), 1 if sign == "+" else -1)
        return total

    def product(self) -> Linear:
        scale, operator, variable = 1.0, "*", None
        while operator:
            start, factor = self.skip_space(), self.signed()
            is_number = len(factor) == 1 and CONSTANT in factor
            if operator in ("**", "^") or not (is_number or (operator == "*" and not variable)):
                problem = "A hypothesis must be linear: multiply or divide only by numbers."
                raise point_at(self.text, start, problem)
            if not is_number:
                variable = factor
            elif operator == "*":
                scale *= factor[CONSTANT]
            elif factor[CONSTANT]:
                scale /= factor[CONSTANT]
            else:
                raise point_at(self.text, start, "This divides by zero.")
            operator = self.accept("**", "^", "*", "/")
        return _add({}, variable or {CONSTANT: 1.0}, scale)

    def signed(self) -> Linear:
        if operand := self.typed():
            return operand
        if not (opening := self.accept("-", "+", "(")):
            return self.respelt()
        self.depth += 1
        if self.depth > _limits.NESTING:
            raise self.fail(f"This is nested too deeply; the limit is {_limits.NESTING} levels.")
        inner = self.sum() if opening == "(" else self.signed()
        if opening == "(" and not self.accept(")"):
            raise self.fail("Expected an operator or ')'.")
        self.depth -= 1
        return _add({}, inner, -1) if opening == "-" else inner

    def coefficient(self, name: str, end: int) -> Linear:
        places = self.places.get(name) or self.synonyms(name)
        if not places:
            hint = suggestion(name[:100], self.names)
            raise self.fail(f"There is no coefficient {name[:100]!r}. {hint}")
        if places[1:]:
            raise self.fail(f"Several coefficients are named {name!r}. Pass a matrix instead.")
        self.at = end
        return {places[0]: 1.0}

    def synonyms(self, name: str) -> list[int]:
        """The coefficients that a formula reads alike, as it does I(x^2) and I(x ** 2)."""
        found = []
        with suppress(BetahatError):
            wanted = parse_expression(name)
            for index, other in enumerate(self.names if "(" in name else ()):
                with suppress(BetahatError):
                    found += [index] * ("(" in other and parse_expression(other) == wanted)
        self.places[name] = found
        return found

    def typed(self) -> Linear | None:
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
            return {CONSTANT: float(number[0])}
        return self.coefficient(text[start : max(ends)], max(ends)) if ends else None

    def respelt(self) -> Linear:
        """A name in backticks, or one that runs to the next operator outside its brackets."""
        text, end, depth = self.text, self.at, 0
        if quoted := _QUOTED.match(text, end):
            return self.coefficient(quoted[1].replace("``", "`"), quoted.end())
        while end < len(text) and (depth > 0 or text[end] not in "+-*/=,;)<>!^"):
            depth += (text[end] in "([") - (text[end] in ")]")
            end += 1
        if end == self.at:
            raise self.fail("Expected a coefficient or a number.")
        return self.coefficient(text[self.at : end].rstrip(), end)


def parse_equations(text: str, names: Sequence[str]) -> list[Linear]:
    """Each equation as a combination that it sets to zero. One without '=' is set to zero."""
    if len(text) > _limits.FORMULA_LENGTH:
        raise BetahatError(
            f"The hypothesis has {len(text):,} characters; the limit is "
            f"{_limits.FORMULA_LENGTH:,}. Pass a matrix instead."
        )
    return _Parser(text, names).equations()
