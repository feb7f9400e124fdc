"""Check the expressions in a formula, and the arguments of the functions that they call."""

from dataclasses import replace
from itertools import zip_longest
from typing import Any

from betahat import _limits
from betahat._errors import listing
from betahat._formula.lags import without_shift
from betahat._formula.syntax import BACKTICKS, Node, as_tuple, point_at
from betahat._formula.transforms import ALIASES, TRANSFORMS, transform_of
from betahat._formula.transforms.shifts import Shift


def _literal(text: str, node: Node) -> Any:
    """An option's value: a number, text, None, or a flat tuple for a list or a range like 1:3."""
    node = node.bare()
    if node.kind in ("number", "text", "constant"):
        return node.value
    if node.kind in ("list", "unary", "chain"):
        match node.value, [_literal(text, arg) for arg in node.args]:
            case None, items if None not in items:
                return tuple(value for item in items for value in as_tuple(item))
            case "-", [float(number) | int(number)]:
                return -number
            case (":",), [float(first), float(last)] if 0 <= last - first < _limits.COLUMNS:
                return tuple(first + step for step in range(int(last - first) + 1))
    problem = "This must be a plain number, text in quotes, or a list of them such as [1, 2]."
    raise point_at(text, node.start, problem)


def _offer(unknown: str) -> str:
    """Only the same letters count as a typing error: `sinh` is close to `sin`, but is not it."""
    if unknown == "interaction":
        return "For an interaction, write a:b."
    if unknown == "is.na":
        return "It needs one column that may be missing, as in is.na(x)."
    known = sorted(filter(str.isidentifier, TRANSFORMS), key=str.lower)
    same = [name for name in known if sorted(name) == sorted(unknown.lower()) and name[1:]]
    return f"Did you mean {same[0]!r}?" if same else f"A formula has {listing(known, most=99)}."


def _checked_input(text: str, function: str, node: Node) -> Node:
    """`C()` may wrap a factor that stands alone otherwise, as in C(cut(x, [0, 1, 2]), ref=...)."""
    is_factor = node.calls(*TRANSFORMS) and transform_of(node).is_factor
    return checked(text, node, is_factor and function in ("C", "i", "lag", "lead"))


def _checked_call(text: str, call: Node, whole_term: bool) -> Node:
    function = ALIASES.get(call.value, call.value)
    if (kind := TRANSFORMS.get(function)) is None:
        raise point_at(text, call.start, f"Unknown function {function!r}. {_offer(function)}")
    if kind.is_whole_term and not whole_term:
        problem = f"{function}() must be a predictor of its own, not part of an expression."
        raise point_at(text, call.start, problem)
    inputs = [argument for argument in call.args[: kind.inputs] if argument.kind != "keyword"]
    usage = f"{function}({', '.join('xyz'[: kind.inputs])}"
    if len(inputs) < kind.inputs or (kind.needs_column and not call.columns()):
        raise point_at(text, call.start, f"{function}() needs a column, as in {usage}).")
    given: dict[str, object] = {}
    for argument, name in zip_longest(call.args[kind.inputs :], kind.positional):
        if argument is None:
            break
        value = argument
        if argument.kind == "keyword":  # R's `Boundary.knots` is `boundary_knots`.
            name, value = argument.value.lower().replace(".", "_"), argument.args[0]
        if name not in kind.defaults or name in given:
            allowed = "".join(f", {option}=" for option in kind.defaults)
            problem = f"Unexpected argument: use {usage}{allowed})."
            raise point_at(text, argument.start, problem)
        given[name] = _literal(text, value)
    options = (Node("option", item) for item in {**kind.defaults, **given}.items())
    arguments = (*(_checked_input(text, function, argument) for argument in inputs), *options)
    call = replace(call, value=function, args=arguments)
    if problem := kind(call).problem():
        raise point_at(text, call.start, problem)
    return without_shift(text, call, whole_term) if kind is Shift else call


def keeps_missing(node: Node) -> bool:
    """Whether this is a factor that has a level for the rows that lack a value."""
    return transform_of(node).options.get("missing") == "level"


def checked(text: str, node: Node, whole_term: bool = True) -> Node:
    """Check an expression, and give each call its one name and all of its options."""
    problem = ""
    if node.kind == "call":
        return _checked_call(text, node, whole_term)
    if node.is_comparison:
        if len(node.args) == 2:
            sides = (arg if arg.kind == "text" else checked(text, arg, False) for arg in node.args)
            return replace(node, args=tuple(sides))
        problem = "Compare two things at a time, as in (a < x) & (x < b)."
    elif node.joins(":"):
        problem = "Inside a function, multiply with '*', not ':'."
    elif node.kind == "text":
        problem = "Quotes are for levels, as in I(town == 'Oslo'). Put column names in `backticks`."
    elif node.kind == "dot":
        problem = "'.' stands for all other columns, so it cannot be used here."
    elif node.kind == "list":
        problem = "A list goes in an option, as in knots=[25, 40], or after %in%."
    elif node.kind == "index":
        problem = "Only absorbed effects take [], as in y ~ x | state[year]. " + BACKTICKS
    if problem:
        raise point_at(text, node.start, problem)
    return replace(node, args=tuple(checked(text, arg, False) for arg in node.args))
