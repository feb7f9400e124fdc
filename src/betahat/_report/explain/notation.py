"""One formula in three notations: plain text, LaTeX and MathML."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from betahat._report.explain.formula import Expr

_SUM, _PRODUCT, _POWER, _ATOM = range(4)  # how tightly a formula holds together
_GREEK = {"beta": "β", "sigma": "σ"}


class Notation(NamedTuple):
    name: Callable[[str], str]
    digits: Callable[[str], str]
    forms: Mapping[str, str]  # how each operation writes its operands
    stacks: bool  # whether a fraction bar groups what is above and below it


def _is_word(name: str) -> bool:
    """As opposed to a letter, or a run of indices such as `jk` or `y|1`."""
    return name.isalpha() and len(name) > (1 if name.isupper() else 2)


def _latex_name(name: str) -> str:
    if name in _GREEK:
        return "\\" + name
    return rf"\mathrm{{{name}}}" if _is_word(name) else name.replace("≠", r" \ne ")


def _mathml_name(name: str) -> str:
    if _is_word(name):
        return f"<mi>{_GREEK.get(name, name)}</mi>"
    parts = [
        f"<mn>{part}</mn>" if part.isdecimal() else f"<mi>{part}</mi>"
        for part in re.findall(r"\d+|.", name)
    ]
    return f"<mrow>{''.join(parts)}</mrow>" if parts[1:] else parts[0]


def _latex_digits(digits: str) -> str:
    mantissa, _, exponent = digits.partition("e")
    return rf"{mantissa} \times 10^{{{int(exponent)}}}" if exponent else digits


def _mathml_digits(digits: str) -> str:
    mantissa, _, exponent = digits.replace("-", "−").partition("e")
    if not exponent:
        return f"<mn>{mantissa}</mn>"
    power = str(int(exponent.replace("−", "-"))).replace("-", "−")
    return f"<mrow><mn>{mantissa}</mn><mo>×</mo><msup><mn>10</mn><mn>{power}</mn></msup></mrow>"


# fmt: off
_FORMS = {
    "plus":      ("{} + {}",     "{} + {}",               "<mrow>{}<mo>+</mo>{}</mrow>"),
    "minus":     ("{} - {}",     "{} - {}",               "<mrow>{}<mo>−</mo>{}</mrow>"),
    "times":     ("{} * {}",     r"{} \cdot {}",          "<mrow>{}<mo>·</mo>{}</mrow>"),
    "beside":    ("{} {}",       r"{} \, {}",
                  "<mrow>{}<mtext>&#8201;</mtext>{}</mrow>"),
    "over":      ("{} / {}",     r"\frac{{{}}}{{{}}}",    "<mfrac>{}{}</mfrac>"),
    "square":    ("{}^2",        "{}^2",                  "<msup>{}<mn>2</mn></msup>"),
    "inverse":   ("{}^-1",       "{}^{{-1}}",             "<msup>{}<mn>−1</mn></msup>"),
    "transpose": ("{}'",         r"{}^\top",              "<msup>{}<mtext>T</mtext></msup>"),
    "root":      ("sqrt({})",    r"\sqrt{{{}}}",          "<msqrt>{}</msqrt>"),
    "group":     ("({})",        r"\left({}\right)",      "<mrow><mo>(</mo>{}<mo>)</mo></mrow>"),
    "subscript": ("{}_{}",       "{}_{{{}}}",             "<msub>{}{}</msub>"),
    "subsquare": ("{}_{}^2",     "{}_{{{}}}^2",           "<msubsup>{}{}<mn>2</mn></msubsup>"),
    "comma":     ("{}, {}",      "{}, {}",                "<mrow>{}<mo>,</mo>{}</mrow>"),
    "call":      ("{}{}",        "{}{}",                  "<mrow>{}{}</mrow>"),
    "total":     ("sum_{}({})",  r"\sum_{{{}}} {}",
                  "<mrow><munder><mo>∑</mo>{}</munder>{}</mrow>"),
    "others":    ("{} [{}]",     r"\underbrace{{{}}}_{{\text{{{}}}}}",
                  "<munder>{}<mtext>{}</mtext></munder>"),
}
# fmt: on


def _forms(column: int) -> dict[str, str]:
    return {kind: forms[column] for kind, forms in _FORMS.items()}


TEXT = Notation(lambda name: name.replace("≠", "!="), str, _forms(0), stacks=False)
LATEX = Notation(_latex_name, _latex_digits, _forms(1), stacks=True)
MATHML = Notation(_mathml_name, _mathml_digits, _forms(2), stacks=True)


def _tightness(expr: Expr, notation: Notation) -> int:
    if expr.kind == "number":
        return _PRODUCT if "e" in expr.text and notation.stacks else _ATOM
    if expr.kind in ("plus", "minus"):
        return _SUM
    if expr.kind in ("times", "beside", "over", "total"):
        return _PRODUCT
    return _POWER if expr.kind in ("square", "inverse", "transpose") else _ATOM


def _operand(expr: Expr, notation: Notation, least: int, leads: bool = False) -> str:
    if _tightness(expr, notation) < least or (not leads and expr.text.startswith("-")):
        return notation.forms["group"].format(write(expr, notation))
    return write(expr, notation, leads)


def write(expr: Expr, notation: Notation, leads: bool = True) -> str:
    """The formula, with the brackets it needs; only if it `leads` may it start with a minus."""
    forms, args, kind = notation.forms, expr.args, expr.kind
    match kind:
        case "number":
            return notation.digits(expr.text)
        case "symbol" if not expr.index:
            return notation.name(expr.text)
        case "symbol":
            kind, parts = "subscript", [notation.name(expr.text), notation.name(expr.index)]
        case "square" if args[0].kind == "symbol" and args[0].index:
            kind, parts = "subsquare", [notation.name(args[0].text), notation.name(args[0].index)]
        case "call":
            inner = [write(arg, notation) for arg in args]
            listed = forms["comma"].format(*inner) if inner[1:] else inner[0]
            parts = [notation.name(expr.text), forms["group"].format(listed)]
        case "total":
            parts = [notation.name(expr.index), write(args[0], notation)]
        case "others":
            parts = [_operand(args[0], notation, _PRODUCT), expr.text]
        case "root" | "over" if notation.stacks or kind == "root":
            parts = [write(arg, notation) for arg in args]
        case "square" | "inverse" | "transpose":
            parts = [_operand(args[0], notation, _ATOM)]
        case _:
            left = _SUM if kind in ("plus", "minus") else _PRODUCT
            right = _POWER if kind == "over" else _PRODUCT
            parts = [_operand(args[0], notation, left, leads), _operand(args[1], notation, right)]
    return forms[kind].format(*parts)


def pieces(expr: Expr, notation: Notation) -> list[str]:
    """The formula cut before each outer + and -, where a line may break."""
    if expr.kind not in ("plus", "minus"):
        return [write(expr, notation)]
    nothing = "<mrow></mrow>" if notation is MATHML else ""  # keeps the sign's spacing
    last = notation.forms[expr.kind].format(nothing, _operand(expr.args[1], notation, _PRODUCT))
    return [*pieces(expr.args[0], notation), last.strip()]
