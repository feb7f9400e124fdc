"""Read a formula such as `beta_j = b_j * SD_y / SD_j`, and tie its symbols to a fit's numbers.

Formulas are written in Python's syntax, and parsed by `ast`. They are never executed.

| Write | For |
|---|---|
| `+ - * /`, `a**2`, `sqrt(a)` | arithmetic |
| `a @ b`, `transpose(a)`, `inverse(a)` | a product without a sign, and matrices |
| `SD_y`, `r_12`, `r_yj` | subscripts: the response y, a predictor's number, or an index j or k |
| `sum(k, a)`, `sum(k, a, j)` | the sum over the predictors k; the second leaves out predictor j |
| any other name or function | itself, with no value |
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from betahat._inference.derivation import Derivation
from betahat._report.explain.formula import Equation, Expr, symbol

Y = -1  # the response's place, after the predictors

_NUMBERED = {"y": Y, "1": 0, "2": 1, "3": 2}
_OPERATORS = {
    ast.Add: "plus",
    ast.Sub: "minus",
    ast.Mult: "times",
    ast.Div: "over",
    ast.MatMult: "beside",
}


class Symbols(Derivation):
    """A derivation whose figures have names in formulas."""

    @property
    def centred(self) -> bool:
        return self.estimate.model.intercept

    @property
    def spread(self) -> str:
        """What `SD` is shown as. Without an intercept it is a root mean square."""
        return "SD" if self.centred else "RMS"

    @property
    def parameters(self) -> int:
        """k, the number of coefficients, among which any absorbed effects count."""
        return self.estimate.model.nobs - self.estimate.model.df_resid

    @cached_property
    def _scalars(self) -> dict[str, float]:
        stats = self.estimate.stats
        return {
            "n": stats.nobs,
            "k": self.parameters,
            "W": self.weight,
            "R": stats.r,
            "SST": stats.sst,
            "SSM": stats.ssm,
            "SSE": stats.sse,
            "RMSE": stats.rmse,
            "sigma": stats.sigma,
            "SD_fitted": self.sd_fitted,
            "SD_residual": self.sd_residual,
            "beta_0": self.intercept,
        }

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        """The symbols that take a subscript for each of their axes."""
        return {
            "mean": self.mean,
            "SD": self.sd,
            "var": self.cov.diagonal(),
            "cov": self.cov,
            "r": self.r,
            "b": self.b,
            "beta": self.slopes,
            "slope": self.simple_slopes.T,
            "VIF": self.inflation,
            "SE": self.se,
            "t": self.t,
        }

    def subscript(self, j: int) -> str:
        return "y" if j == Y else "x" if self.p == 1 else str(j + 1)

    def letter(self, j: int) -> str:
        """A column's short name: y, x1, x2... or x if it is the only predictor."""
        return f"x{j + 1}" if j != Y and self.p > 1 else self.subscript(j)

    def _symbol(self, text: str, names: Mapping[str, Any]) -> Expr:
        name, _, indices = text.partition("_")
        value, where = self._scalars.get(text), tuple(map(names.get, indices))
        if name in self._arrays and where and None not in where:
            value = self._arrays[name][where]
        shown = [i if j is None else self.subscript(j) for i, j in zip(indices, where, strict=True)]
        # Two subscripts are run together, as in r_12, unless a predictor's number has two digits.
        between = "|" if name == "slope" else "," * (self.p > 9 and len(shown) == 2)
        subscript = between.join(shown)
        if name == "x" and subscript in ("x", "y"):  # a column that has a letter of its own
            return symbol(subscript)
        if self.p == 1:  # coefficients keep their numbers, and the only correlation needs none
            subscript = "" if name == "r" else subscript
            subscript = subscript.replace("x", "1") if name in ("beta", "SE", "t") else subscript
        return symbol(self.spread if name == "SD" else name, subscript, value)

    def _tree(self, node: ast.expr, names: Mapping[str, Any]) -> Expr:
        def trees(*nodes: ast.expr) -> tuple[Expr, ...]:
            return tuple(self._tree(each, names) for each in nodes)

        match node:
            case ast.Name(name) if isinstance(names.get(name), Expr):
                return names[name]
            case ast.Name(name):
                return self._symbol(name, names)
            case ast.BinOp(base, ast.Pow()):
                return Expr("square", trees(base))
            case ast.BinOp(left, operator, right):
                return Expr(_OPERATORS[type(operator)], trees(left, right))
            case ast.Call(ast.Name("sum"), [ast.Name(index), term, *omitted]):
                skipped = [names[ast.unparse(each)] for each in omitted]
                over = (j for j in range(self.p) if j not in skipped)
                terms = tuple(self._tree(term, {**names, index: j}) for j in over)
                subscript = "≠".join([index, *map(self.subscript, skipped)])
                return Expr("sum", trees(term), subscript=subscript, terms=terms)
            case ast.Call(ast.Name("sqrt" | "inverse" | "transpose" as kind), args):
                return Expr(kind, trees(*args))
            case ast.Call(ast.Name(name), args):
                return Expr("call", trees(*args), name)
        return Expr("number", text=ast.unparse(node))

    def parse(self, text: str, **names: int | Expr) -> Expr:
        """`names` give the predictor that an index stands for, or a part that is ready made."""
        return self._tree(ast.parse(text, mode="eval").body, _NUMBERED | names)

    def equation(self, text: str, label: str = "", /, **names: int | Expr) -> Equation:
        return Equation([self.parse(side, **names) for side in text.split(" = ")], label)
