"""Formulas as users of R, patsy, fixest and Stata type them.

A spelling that has one meaning is rewritten in the syntax tree, so the rest of the package never
meets it. The others are refused with the spelling to use.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from math import inf

from betahat._formula.syntax import Node, point_at, quote

# These are constants only in an option or a list. Anywhere else they are columns.
_CONSTANTS = {"T": 1.0, "F": 0.0, "Inf": inf, "inf": inf, "np.inf": inf, "NULL": None, "None": None}
_SYNONYMS = {
    **dict.fromkeys(("factor", "as.factor", "as.character", "relevel"), "C"),
    **dict.fromkeys(("as.numeric", "as.double"), "I"),
    "where": "ifelse",
    "l": "lag",
    "f": "lead",
    "d": "diff",
}
_CONTRASTS = {
    **dict.fromkeys(("Treatment", "contr.treatment"), "treatment"),
    **dict.fromkeys(("Sum", "contr.sum"), "sum"),
}
_STATA = {
    r"i\.(.+)": r"C(\1)",
    r"i?b(\d+)\.(.+)": r"C(\2, ref=\1)",
    r"c\.(.+)": r"\1",
    r"l\.(.+)": r"lag(\1), with time= and unit=",
    r"l(\d+)\.(.+)": r"lag(\2, \1), with time= and unit=",
    r"f\.(.+)": r"lead(\1), with time= and unit=",
    r"f(\d+)\.(.+)": r"lead(\2, \1), with time= and unit=",
    r"d\.(.+)": r"diff(\1), with time= and unit=",
}


def _with_constants(node: Node) -> Node:
    if node.kind == "name" and node.value in _CONSTANTS:
        return replace(node, kind="constant", value=_CONSTANTS[node.value])
    return replace(node, args=tuple(map(_with_constants, node.args)))


def _keyword(name: str, value: Node) -> Node:
    return replace(value, kind="keyword", value=name, args=(value,))


def _factor(call: Node, column: Node, options: Iterable[Node]) -> Node:
    """`C(column, ...)`, with patsy's `Treatment("b")` and R's `contr.sum` as keywords."""
    arguments = list(column.args) if column.calls("C") else [column]
    for option in options:
        if option.kind in ("name", "call") and option.value in _CONTRASTS:
            contrast = replace(option, kind="text", value=_CONTRASTS[option.value], args=())
            references = (arg.args[0] if arg.kind == "keyword" else arg for arg in option.args)
            arguments += [_keyword("contrast", contrast), *(_keyword("ref", r) for r in references)]
        else:
            is_reference = call.value == "relevel" and option.kind != "keyword"
            arguments.append(_keyword("ref", option) if is_reference else option)
    return replace(call, value="C", args=tuple(arguments))


def _indicators(call: Node, factor: Node, rest: list[Node]) -> Node:
    """fixest's `i(period, treat, ref=5)` is the term `i(period, ref=5):treat`."""
    if not rest:
        return _factor(call, factor, ())  # fixest, too, then takes the first level as the baseline.
    if rest[0].kind == "keyword" and rest[0].value != "var":
        return call
    variable, *options = rest
    variable = variable.args[0] if variable.kind == "keyword" else variable
    if variable.kind not in ("name", "call"):
        variable = replace(variable, kind="call", value="I", args=(variable,))
        variable = replace(variable, label=f"I({variable.label})")
    label = f"i({', '.join(argument.spelling for argument in (factor, *options))})"
    indicators = replace(call, args=(factor, *options), label=label)
    return replace(call, kind="chain", value=(":",), args=(indicators, variable))


def respelt(node: Node) -> Node:
    """The tree in betahat's own spelling. Labels stay as they were written."""
    args = [respelt(arg) for arg in node.args]
    if node.kind != "call":
        return replace(node, args=tuple(args))
    args = [_with_constants(arg) if arg.kind in ("keyword", "list") else arg for arg in args]
    node, function = replace(node, args=tuple(args)), _SYNONYMS.get(node.value, node.value)
    match function, args:
        case "Q", [Node("text", name)]:
            return replace(node, kind="name", value=name, args=(), label=name)
        case "C", [Node("dot") as dot, *options] if options:
            return replace(dot, args=tuple(options))  # `with_dot_options` applies them.
        case "C", [column, *options]:
            return _factor(node, column, options)
        case "i", [factor, *rest]:
            return _indicators(node, factor, rest)
        case "%in%", [_, outer] if outer.columns():  # In R's formulas, this nests a term.
            return replace(node, kind="chain", value=(":",))
        # x == x is true unless x is missing, and %in% is never missing. That writes x twice, so
        # is.na() may not nest: the tree would double at each level.
        case "is.na", [x] if x.columns() and all(inner.value != "%in%" for inner in x.walk()):
            same = replace(node, kind="chain", value=("==",), args=(x, x))
            present = replace(node, value="%in%", args=(same, Node("number", 1.0)))
            absent = replace(node, kind="unary", value="!", args=(present,))
            return replace(node, value="I", args=(absent,))
        case "power", [_, _]:
            return replace(node, value="I", args=(replace(node, kind="power", value=None),))
        case "scale", [x, Node("keyword", "scale", (Node("constant" | "number", 0),))]:
            return replace(node, value="center", args=(x,))
        case "as.integer", [x] if x.is_comparison or x.is_connective:
            return replace(node, value="I")
        case "pmax" | "pmin", [first, *rest] if rest[1:] and rest[-1].kind != "keyword":
            return replace(node, args=(first, respelt(replace(node, args=tuple(rest)))))
        case "log", [x, Node("number", base) | Node("keyword", "base", (Node("number", base),))]:
            if base in (2, 10):
                return replace(node, value=f"log{base:.0f}", args=(x,))
    return replace(node, value=function)


def refuse_stata_operators(text: str, mentioned: Iterable[str], columns: Collection[str]) -> None:
    """`i.year` is a valid name, so only the data can show that no column is meant."""
    for name in mentioned:
        for form, spelling in _STATA.items() if name not in columns else ():
            if (found := re.fullmatch(form, name, re.IGNORECASE)) and found.groups()[-1] in columns:
                problem = f"There is no column {name!r}. If that is Stata's notation, write "
                raise point_at(text, text.find(name), problem + found.expand(spelling) + ".")


def backtick_advice(text: str, columns: Iterable[str]) -> str:
    """A line on a column such as Mkt-RF that the text has without the backticks that it needs."""
    for name in sorted(columns, key=len, reverse=True):
        is_candidate = name.strip() and name in text and quote(name) not in text
        if is_candidate and re.search(rf"(?<![\w.'\"]){re.escape(name)}(?![\w.])", text):
            return f"\nTo use the column {name!r}, put it in backticks: {quote(name)}."
    return ""
