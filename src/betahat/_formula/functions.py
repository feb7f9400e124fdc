"""Check the expressions in a formula, and the arguments of the functions that they call."""

from dataclasses import replace
from itertools import zip_longest

from betahat._errors import suggestion
from betahat._formula.syntax import Node, point_at
from betahat._formula.transforms import ALIASES, TRANSFORMS


def _literal(text: str, node: Node) -> object:
    if node.kind == "unary" and node.value == "-" and node.args[0].kind == "number":
        return -node.args[0].value
    if node.kind not in ("number", "text"):
        raise point_at(text, node.start, "This must be a plain number, or text in quotes.")
    return node.value


def _checked_call(text: str, call: Node, whole_term: bool) -> Node:
    function = ALIASES.get(call.value, call.value)
    if (kind := TRANSFORMS.get(function)) is None:
        problem = f"Unknown function {function!r}. {suggestion(function, TRANSFORMS)}"
        raise point_at(text, call.start, problem)
    if kind.is_whole_term and not whole_term:
        problem = f"{function}() must be a predictor of its own, not part of an expression."
        raise point_at(text, call.start, problem)
    inputs = [argument for argument in call.args[: kind.inputs] if argument.kind != "keyword"]
    if len(inputs) < kind.inputs or (kind.needs_column and not call.columns()):
        raise point_at(text, call.start, f"{function}() needs a column, as in {function}(x).")
    given: dict[str, object] = {}
    for argument, name in zip_longest(call.args[kind.inputs :], kind.positional):
        if argument is None:
            break
        name, value = (
            (argument.value, *argument.args) if argument.kind == "keyword" else (name, argument)
        )
        if name not in kind.defaults or name in given:
            allowed = "".join(f", {option}=" for option in kind.defaults)
            problem = f"Unexpected argument: use {function}(x{allowed})."
            raise point_at(text, argument.start, problem)
        given[name] = _literal(text, value)
    options = (Node("option", item) for item in {**kind.defaults, **given}.items())
    arguments = (*(checked(text, argument, False) for argument in inputs), *options)
    call = replace(call, value=function, args=arguments)
    if problem := kind(call).problem():
        raise point_at(text, call.start, problem)
    return call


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
    elif node.kind == "chain" and node.value[0] == ":":
        problem = "Inside a function, multiply with '*', not ':'."
    elif node.kind == "text":
        problem = "Quotes are for levels, as in I(town == 'Oslo'). Put column names in `backticks`."
    elif node.kind == "dot":
        problem = "'.' stands for all other columns, so it cannot be used here."
    if problem:
        raise point_at(text, node.start, problem)
    return replace(node, args=tuple(checked(text, arg, False) for arg in node.args))
