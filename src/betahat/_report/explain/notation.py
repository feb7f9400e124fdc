"""One formula in three notations: plain text, LaTeX and MathML."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from betahat._report.explain.formula import Expr
from betahat._report.markup import latex_number

_SUM, _PRODUCT, _POWER, _ATOM = range(4)  # how tightly a formula holds together
_GREEK = {"beta": "β", "sigma": "σ"}


class Notation(NamedTuple):
    name: Callable[[str], str]
    digits: Callable[[str], str]
    column: int  # of _FORMS
    stacks: bool  # whether a fraction bar groups what is above and below it

    def form(self, kind: str, *operands: str) -> str:
        return _FORMS[kind][self.column].format(*operands)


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


def _mathml_digits(digits: str) -> str:
    mantissa, _, exponent = digits.partition("e")
    typeset = f"<mn>{mantissa}</mn>"
    if exponent:
        power = f"<msup><mn>10</mn><mn>{int(exponent)}</mn></msup>"
        typeset = f"<mrow>{typeset}<mo>×</mo>{power}</mrow>"
    return typeset.replace("-", "−")


# fmt: off
_FORMS = {  #     text            LaTeX                    MathML
    "plus":      ("{} + {}",     "{} + {}",               "<mrow>{}<mo>+</mo>{}</mrow>"),
    "minus":     ("{} - {}",     "{} - {}",               "<mrow>{}<mo>−</mo>{}</mrow>"),
    "times":     ("{} * {}",     r"{} \cdot {}",          "<mrow>{}<mo>·</mo>{}</mrow>"),
    "beside":    ("{} {}",       r"{} \, {}",
                  "<mrow>{}<mtext>&#8201;</mtext>{}</mrow>"),
    "over":      ("{} / {}",     r"\frac{{{}}}{{{}}}",    "<mfrac>{}{}</mfrac>"),
    "square":    ("{}^2",        "{}^2",                  "<msup>{}<mn>2</mn></msup>"),
    "inverse":   ("{}^-1",       "{}^{{-1}}",             "<msup>{}<mn>−1</mn></msup>"),
    "transpose": ("{}'",         r"{}^\top",              "<msup>{}<mtext>T</mtext></msup>"),
    "sqrt":      ("sqrt({})",    r"\sqrt{{{}}}",          "<msqrt>{}</msqrt>"),
    "group":     ("({})",        r"\left({}\right)",      "<mrow><mo>(</mo>{}<mo>)</mo></mrow>"),
    "subscript": ("{}_{}",       "{}_{{{}}}",             "<msub>{}{}</msub>"),
    "subsquare": ("{}_{}^2",     "{}_{{{}}}^2",           "<msubsup>{}{}<mn>2</mn></msubsup>"),
    "comma":     ("{}, {}",      "{}, {}",                "<mrow>{}<mo>,</mo>{}</mrow>"),
    "call":      ("{}({})",      r"{}\left({}\right)",
                  "<mrow>{}<mrow><mo>(</mo>{}<mo>)</mo></mrow></mrow>"),
    "sum":       ("sum_{}({})",  r"\sum_{{{}}} {}",
                  "<mrow><munder><mo>∑</mo>{}</munder>{}</mrow>"),
    "others":    ("{} [{}]",     r"\underbrace{{{}}}_{{\text{{{}}}}}",
                  "<munder>{}<mtext>{}</mtext></munder>"),
}
# fmt: on


TEXT = Notation(lambda name: name.replace("≠", "!="), str, 0, stacks=False)
LATEX = Notation(_latex_name, latex_number, 1, stacks=True)
MATHML = Notation(_mathml_name, _mathml_digits, 2, stacks=True)


def _tightness(expr: Expr, notation: Notation) -> int:
    if expr.kind == "number":
        return _PRODUCT if "e" in expr.text and notation.stacks else _ATOM
    if expr.kind in ("plus", "minus"):
        return _SUM
    if expr.kind in ("times", "beside", "over", "sum"):
        return _PRODUCT
    return _POWER if expr.kind in ("square", "inverse", "transpose") else _ATOM


def _operand(expr: Expr, notation: Notation, least: int, leads: bool = False) -> str:
    """In brackets if it binds less tightly than `least`, or is a negative number after a sign."""
    if _tightness(expr, notation) < least or (not leads and expr.text.startswith("-")):
        return notation.form("group", write(expr, notation))
    return write(expr, notation, leads)


def write(expr: Expr, notation: Notation, leads: bool = True) -> str:
    """The formula, with the brackets it needs; only if it `leads` may it start with a minus."""
    form, name = notation.form, notation.name
    match expr:
        case Expr("number", _, digits):
            return notation.digits(digits)
        case Expr("symbol", _, text, subscript):
            return form("subscript", name(text), name(subscript)) if subscript else name(text)
        case Expr("square", [Expr("symbol", _, text, subscript)]) if subscript:
            return form("subsquare", name(text), name(subscript))
        case Expr("square" | "inverse" | "transpose" as kind, [base]):
            return form(kind, _operand(base, notation, _ATOM))
        case Expr("call", args, text):
            inner = [write(arg, notation) for arg in args]
            return form("call", name(text), form("comma", *inner) if inner[1:] else inner[0])
        case Expr("sum", [term], _, subscript):
            return form("sum", name(subscript), write(term, notation))
        case Expr("others", [total], text):
            return form("others", _operand(total, notation, _PRODUCT), text)
        case Expr(kind, args) if kind == "sqrt" or (kind == "over" and notation.stacks):
            return form(kind, *(write(arg, notation) for arg in args))
    left = _operand(expr.args[0], notation, _tightness(expr, notation), leads)
    right = _operand(expr.args[1], notation, _POWER if expr.kind == "over" else _PRODUCT)
    return form(expr.kind, left, right)


def pieces(expr: Expr, notation: Notation) -> list[str]:
    """The formula cut before each outer + and -, where a line may break."""
    if expr.kind not in ("plus", "minus"):
        return [write(expr, notation)]
    nothing = "<mrow></mrow>" if notation is MATHML else ""  # keeps the sign's spacing
    last = notation.form(expr.kind, nothing, _operand(expr.args[1], notation, _PRODUCT))
    return [*pieces(expr.args[0], notation), last.strip()]
