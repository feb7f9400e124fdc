"""Text to a syntax tree, with R's precedence."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from betahat import _limits
from betahat._errors import BetahatError
from betahat._formula.lagged_name import Lagged

BACKTICKS = "Put a column name with such signs in `backticks`."
COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
_NAME = r"(?:[^\W\d]|\.(?!\d))(?:[\w.]|[^\x00-\x7f\s\u2010-\u206f\u2200-\u22ff\xd7])*"
_is_name = re.compile(_NAME).fullmatch
_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    | (?P<word>{_NAME})
    | (?P<name>`(?:[^`]|``)*`)
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<symbol>\*\*|%in%|[=!<>]=|[-+*/:^()\[\]~|&,=<>!])
    | (?P<end>\Z)
    | (?P<other>.))""",
    re.VERBOSE | re.DOTALL,
)
_TRUTHS = {"True": 1.0, "TRUE": 1.0, "False": 0.0, "FALSE": 0.0}
_LEVELS = ({"|"}, {"&"}, COMPARISONS, {"+", "-"}, {"*", "/"}, {"%in%"}, {":"})  # loosest first


@dataclass(frozen=True)
class Node:
    """Nodes are equal if they mean the same, however they were spelt.

    kind     value                       args
    name     the column
    number   a float, or a long int
    text     a string
    constant T, F, Inf or NULL in an option
    dot                                  the options of `C(., ...)`
    group                                what is in the brackets
    unary    "-", "+" or "!"             the operand
    power                                base, exponent
    chain    the operators between...    ...operands of one precedence
    call     the function                the arguments
    list                                 the items of `[a, b]`, `c(a, b)` or `(a, b)`
    index                                `state` and then `year`, of `state[year]`
    keyword  its name                    its value
    option   (name, value); `checked` turns a call's later arguments into these
    """

    kind: str
    value: Any = None
    args: tuple[Node, ...] = ()
    label: str = field(default="", compare=False)
    start: int = field(default=0, compare=False)
    end: int = field(default=0, compare=False)

    def walk(self) -> Iterator[Node]:
        """Every node, inner ones first."""
        for arg in self.args:
            yield from arg.walk()
        yield self

    def columns(self) -> list[str]:
        return list(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))

    def bare(self) -> Node:
        return self.args[0].bare() if self.kind == "group" else self

    @property
    def spelling(self) -> str:
        """The label, with any backticks that it needs in a formula."""
        return quote(self.value) if self.kind == "name" else self.label

    def calls(self, *functions: str) -> bool:
        return self.kind == "call" and self.value in functions

    def joins(self, *operators: str) -> bool:
        """Whether it is a chain that starts with one of these. The rest share its precedence."""
        return self.kind == "chain" and self.value[0] in operators

    @property
    def is_sum(self) -> bool:
        return self.joins("+", "-")

    @property
    def is_comparison(self) -> bool:
        return self.joins(*COMPARISONS)

    @property
    def is_connective(self) -> bool:
        return self.joins("&", "|")


def quote(column: str) -> str:
    """A column's name as a formula spells it."""
    plain = _is_name(column) and column != "." and column not in _TRUTHS
    return column if plain or isinstance(column, Lagged) else "`" + column.replace("`", "``") + "`"


def as_tuple(option: Any) -> tuple[Any, ...]:
    """The values of an option that may be a list, one value, or None."""
    return option if isinstance(option, tuple) else () if option is None else (option,)


def point_at(text: str, position: int, problem: str) -> BetahatError:
    """An error that shows its place in the text."""
    start = max(0, position - 50)
    excerpt = "".join(c if c.isprintable() else " " for c in text[start : position + 22])
    lead = "..." if start else ""
    return BetahatError(f"{problem}\n  {lead}{excerpt}\n  {' ' * (len(lead) + position - start)}^")


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > _limits.FORMULA_LENGTH:
            raise BetahatError(
                f"The formula has {len(text):,} characters; the limit is "
                f"{_limits.FORMULA_LENGTH:,}. Use `.` for all other columns."
            )
        self.text, self.depth, self.end = text, 0, 0
        self.token = self._scan()

    def _scan(self) -> _Token:
        match = _TOKEN.match(self.text, self.end)
        assert match is not None
        assert match.lastgroup is not None
        token = _Token(match.lastgroup, match[match.lastgroup], match.start(match.lastgroup))
        if token.kind == "other":
            problem = f"Unexpected {token.text!r}. {BACKTICKS}"
            if token.text in "`'\"":
                problem = f"This {token.text} is never closed."
            elif token.text == "#":
                problem += " For Stata's a#b write a:b, and for a##b write a*b."
            raise point_at(self.text, token.start, problem)
        return token

    def take(self) -> _Token:
        token, self.end = self.token, self.token.start + len(self.token.text)
        self.token = self._scan()
        return token

    def accept(self, *symbols: str) -> bool:
        found = self.token.kind == "symbol" and self.token.text in symbols
        if found:
            self.take()
        return found

    def fail(self, wanted: str) -> BetahatError:
        token = self.token
        problem = f"Expected {wanted}, but " + (
            "nothing follows." if token.kind == "end" else f"found {token.text[:40]!r}."
        )
        if token.kind in ("word", "number"):
            problem += " Put a name that has spaces or starts with a digit in `backticks`."
        return point_at(self.text, token.start, problem)

    def node(self, kind: str, value: Any, args: list[Node], start: int) -> Node:
        return Node(kind, value, tuple(args), self.text[start : self.end], start, self.end)

    def nested(self, parse: Callable[[], Node]) -> Node:
        self.depth += 1
        if self.depth > _limits.NESTING:
            problem = f"This is nested too deeply; the limit is {_limits.NESTING} levels."
            raise point_at(self.text, self.token.start, problem)
        node = parse()
        self.depth -= 1
        return node

    def expression(self, level: int = 0) -> Node:
        if level == len(_LEVELS):
            return self.signed()
        start = self.token.start
        if _LEVELS[level] is COMPARISONS and self.accept("!"):
            return self.node("unary", "!", [self.nested(lambda: self.expression(level))], start)
        operands, operators = [self.expression(level + 1)], []
        while self.token.kind == "symbol" and self.token.text in _LEVELS[level]:
            operators.append(self.take().text)
            operands.append(self.expression(level + 1))
        if "%in%" in operators:
            return self.node("call", "%in%", operands, start)
        return self.node("chain", tuple(operators), operands, start) if operators else operands[0]

    def signed(self) -> Node:
        _, sign, start = self.token
        if self.accept("-", "+"):
            return self.node("unary", sign, [self.nested(self.signed)], start)
        base = self.atom()
        if self.accept("["):
            base = self.node("index", None, [base, *self.arguments("]")], start)
        if self.accept("**", "^"):
            return self.node("power", None, [base, self.nested(self.signed)], start)
        return base

    def atom(self) -> Node:
        kind, text, start = self.token
        if self.accept("("):
            inner = self.nested(self.expression)
            if self.accept(","):
                return self.node("list", None, [inner, *self.arguments()], start)
            if not self.accept(")"):
                raise self.fail("an operator or ')'")
            return self.node("group", None, [inner], start)
        if self.accept("["):
            return self.node("list", None, self.arguments("]"), start)
        if kind in ("symbol", "end"):
            raise self.fail("a column, a number or a function")
        self.take()
        if kind == "number" and text.isdecimal() and len(text) < 30 and int(text) != float(text):
            return self.node("number", int(text), [], start)  # float64 would lose its last digits
        if kind == "number" or text in _TRUTHS:
            return self.node("number", _TRUTHS[text] if text in _TRUTHS else float(text), [], start)
        if kind == "text":
            return self.node("text", text[1:-1], [], start)
        if kind == "word" and self.accept("("):
            if text == "c":
                return self.node("list", None, self.arguments(), start)
            function = text.removeprefix("np.").removeprefix("numpy.")
            return self.node("call", function, self.arguments(), start)
        if text == ".":
            return self.node("dot", None, [], start)
        name = text[1:-1].replace("``", "`") if kind == "name" else text
        return Node("name", name, (), name, start, self.end)

    def arguments(self, closing: str = ")") -> list[Node]:
        arguments: list[Node] = []
        while not self.accept(closing):
            if arguments and not self.accept(","):
                raise self.fail(f"an operator, ',' or '{closing}'")
            argument = self.nested(self.expression)
            if argument.kind == "name" and self.accept("="):
                value = self.nested(self.expression)
                argument = self.node("keyword", argument.value, [value], argument.start)
            arguments.append(argument)
        return arguments

    def require_end(self) -> None:
        if self.token.kind != "end":
            raise self.fail("an operator such as '+'")


def parse_expression(text: str) -> Node:
    parser = _Parser(text)
    node = parser.expression()
    parser.require_end()
    return node


def _carets_as_colons(node: Node) -> Node:
    """Among absorbed effects, `a^b` is fixest's spelling of `a:b`."""
    node = replace(node, args=tuple(map(_carets_as_colons, node.args)))
    if node.kind == "power" and node.args[1].columns():
        return replace(node, kind="chain", value=(":",))
    return node


def parse_formula(text: str) -> tuple[Node, Node, Node | None]:
    """The two sides of `response ~ predictors`, and the instruments if a second `~` follows.

    In `y ~ x | firm | d ~ z`, the right side is the chain `x | firm | d`, which ends with the
    endogenous variables.
    """
    parser = _Parser(text)
    if "~" not in text or parser.token.text == "~":
        raise BetahatError(
            f"A formula reads `response ~ predictors`, such as 'y ~ x + z'; got {text[:80]!r}."
        )
    left = parser.expression()
    if not parser.accept("~"):
        raise parser.fail("'~'")
    if left.kind == "list":  # fixest lists several responses as c(y1, y2).
        left = replace(left, kind="call", value="cbind")
    right = parser.expression()
    instruments = parser.expression() if parser.accept("~") else None
    parser.require_end()
    if right.joins("|") and len(right.args) > 1 + bool(instruments):
        predictors, effects, *rest = right.args
        right = replace(right, args=(predictors, _carets_as_colons(effects), *rest))
    return left, right, instruments
