"""The functions that a formula may use, and the checks on their arguments."""

from dataclasses import replace
from typing import Any

from betahat import _limits
from betahat._errors import suggestion
from betahat._formula.syntax import Node, point_at

ELEMENTWISE = ("I", "log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "tan")
WHOLE_TERMS = ("C", "poly", "offset")
_ALIASES = {"factor": "C", "as.factor": "C", "ln": "log"}
_OPTIONS: dict[str, dict[str, object]] = {  # with their defaults
    **{name: {} for name in (*ELEMENTWISE, "center", "scale", "offset")},
    "poly": {"degree": 1.0, "raw": 0.0},
    "C": {"ref": None, "contrast": "treatment"},
}


def _literal(text: str, node: Node) -> object:
    if node.kind == "unary" and node.value == "-" and node.args[0].kind == "number":
        return -node.args[0].value
    if node.kind not in ("number", "text"):
        raise point_at(text, node.start, "This must be a plain number, or text in quotes.")
    return node.value


def _options(text: str, call: Node, function: str) -> dict[str, object]:
    options, given = dict(_OPTIONS[function]), set()
    for position, argument in enumerate(call.args[1:]):
        if argument.kind == "keyword":
            name, value = argument.value, argument.args[0]
        else:
            name, value = "degree" if function == "poly" and position == 0 else "", argument
        if name not in options or name in given:
            allowed = "".join(f", {option}=" for option in options)
            raise point_at(
                text, argument.start, f"Unexpected argument: use {function}(x{allowed})."
            )
        options[name] = _literal(text, value)
        given.add(name)
    if options.get("degree", 1) not in range(1, _limits.DEGREE + 1):
        problem = f"The degree must be a whole number from 1 to the limit of {_limits.DEGREE}."
    elif options.get("raw", 0) not in (0, 1):
        problem = "raw= is True or False."
    elif options.get("contrast", "sum") not in ("sum", "treatment"):
        problem = 'contrast= is "treatment" or "sum".'
    else:
        return options
    raise point_at(text, call.start, problem)


def option(call: Node, name: str) -> Any:
    """An option of a checked call."""
    return next(argument.value[1] for argument in call.args[1:] if argument.value[0] == name)


def checked(text: str, node: Node, whole_term: bool = True) -> Node:
    """Check an expression, and give each call its one name and all of its options."""
    problem = ""
    if node.kind == "call":
        function = _ALIASES.get(node.value, node.value)
        if function not in _OPTIONS:
            problem = f"Unknown function {function!r}. {suggestion(function, _OPTIONS)}"
        elif function in WHOLE_TERMS and not whole_term:
            problem = f"{function}() must be a predictor of its own, not part of an expression."
        elif (
            not node.args
            or node.args[0].kind == "keyword"
            or (function not in ELEMENTWISE and not node.columns())
        ):
            problem = f"{function}() needs a column, as in {function}(x)."
        else:
            options = (Node("option", item) for item in _options(text, node, function).items())
            return replace(
                node, value=function, args=(checked(text, node.args[0], False), *options)
            )
    elif node.is_comparison:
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
