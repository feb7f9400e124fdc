"""The part of a formula that names instruments, as fixest writes it: `y ~ x | firm | d ~ z`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from betahat._formula.syntax import Node, point_at

SPELLING = "For instruments, write y ~ x | d ~ z or y ~ x | firm | d ~ z."

_Term = tuple[Node, ...]


def split_endogenous(text: str, right: Node, instruments: Node) -> tuple[Node, Node]:
    """The right side without its last part, and that part, which lists the endogenous terms."""
    if instruments.joins("|") or not right.joins("|") or len(right.args) > 3:
        problem = f"{SPELLING} With no other predictors, write y ~ 1 | d ~ z."
        raise point_at(text, instruments.start, problem)
    *rest, endogenous = right.args
    for node in (*endogenous.walk(), *instruments.walk()):
        if node.kind == "dot" or node.calls("offset"):
            raise point_at(text, node.start, "This belongs before the first '|'.")
    return replace(right, value=("|",), args=tuple(rest)) if rest[1:] else rest[0], endogenous


def excluded_instruments(
    text: str,
    responses: Sequence[Node],
    exogenous: Sequence[_Term],
    endogenous: Sequence[_Term],
    instruments: Sequence[_Term],
) -> list[_Term]:
    """The instruments that are not predictors too. Every exogenous predictor is one anyway."""
    for own in endogenous:
        for term in (*exogenous, *instruments):
            if {*own} <= {*term}:
                name, other = (":".join(node.label for node in each) for each in (own, term))
                problem = (
                    f"{name} is endogenous, so {other} cannot be exogenous or an instrument. Write "
                    "all that involves it before the second '~', as in y ~ x | d + d:x ~ z + z:x."
                )
                raise point_at(text, term[0].start, problem)
    for term in (*endogenous, *instruments):
        if len(term) == 1 and term[0] in responses:
            raise point_at(text, term[0].start, f"{term[0].label} cannot also be the response.")
    included = set(map(frozenset, exogenous))
    return [term for term in instruments if frozenset(term) not in included]
