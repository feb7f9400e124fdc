"""The functions that a formula may call. To add one, subclass `Transform` and list it here."""

from betahat._formula.syntax import Node
from betahat._formula.transforms import choices, plain, polynomials, splines, steps
from betahat._formula.transforms.shifts import Shift
from betahat._formula.transforms.transform import Transform

TRANSFORMS: dict[str, type[Transform]] = {
    "I": plain.Identity,
    **dict.fromkeys(("log", "log2", "log10", "log1p", "exp"), plain.Elementwise),
    "sqrt": plain.SquareRoot,
    "abs": plain.Absolute,
    **dict.fromkeys(("sin", "cos", "tan", "asinh"), plain.Elementwise),
    "center": polynomials.Center,
    "scale": polynomials.Scale,
    "offset": plain.Offset,
    "poly": polynomials.Poly,
    "bs": splines.BSpline,
    "ns": splines.NaturalSpline,
    "cut": steps.Cut,
    **dict.fromkeys(("floor", "ceiling"), steps.Whole),
    "round": steps.Round,
    **dict.fromkeys(("year", "month", "weekday"), steps.Calendar),
    "%in%": steps.Membership,
    "ifelse": choices.IfElse,
    **dict.fromkeys(("pmax", "pmin"), choices.Extreme),
    **dict.fromkeys(("lag", "lead", "diff"), Shift),
    "C": plain.Categorical,
    "i": plain.Indicators,
}
ALIASES = {"ln": "log", "ceil": "ceiling", "arcsinh": "asinh", "maximum": "pmax", "minimum": "pmin"}


def transform_of(node: Node) -> Transform:
    """The transform that a checked node calls. Any other node gets the defaults of `Transform`."""
    return (TRANSFORMS[node.value] if node.kind == "call" else Transform)(node)
