"""`where=`: the condition that a row must meet to be fitted."""

from __future__ import annotations

from dataclasses import replace

from betahat._design.design import Design
from betahat._errors import BetahatError
from betahat._formula import Node, parse_expression, transform_of
from betahat._formula.functions import checked
from betahat._formula.spellings import respelt


def condition(where: str | None) -> Node | None:
    """The checked expression. Brackets around all of it are dropped, as they change nothing."""
    if where is None:
        return None
    if not isinstance(where, str):
        raise BetahatError('where= is a condition in quotes, such as "age > 30".')
    try:
        node = parse_expression(where)
    except BetahatError as error:  # Most often it is written as for pandas' query() or for SQL.
        raise BetahatError(
            f"{error}\nA condition tests with ==, !=, <, > and %in%, and joins with &, | and !."
        ) from None
    return checked(where, respelt(node), whole_term=False).bare()


def condition_columns(where: str | None) -> tuple[str, ...]:
    return tuple(node.columns()) if (node := condition(where)) else ()


def filtered(design: Design, where: str | None) -> Design:
    """The design with the condition. Its types must include those of the condition's columns."""
    if (node := condition(where)) is None:
        return design
    if not (node.columns() and design.is_boolean(node)):
        raise BetahatError(
            f"where= must be true or false for each row, and {node.label} is not. "
            "Compare a column with something, as in treated == 1."
        )
    if learnt := [inner.label for inner in node.walk() if transform_of(inner).is_learnt]:
        raise BetahatError(
            f"{learnt[0]} is learnt from the rows that where= keeps, so it cannot choose them. "
            "Use fixed numbers."
        )
    return replace(design, where=node)
