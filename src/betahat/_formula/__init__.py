"""From the text of a formula to its terms. A formula is data: nothing in it is ever run."""

from betahat._formula.syntax import Node, parse_expression, point_at, quote
from betahat._formula.terms import Formula, Term, expand, mentioned
from betahat._formula.transforms import transform_of

__all__ = [
    "Formula",
    "Node",
    "Term",
    "expand",
    "mentioned",
    "parse_expression",
    "point_at",
    "quote",
    "transform_of",
]
