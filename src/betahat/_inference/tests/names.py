"""The names that text may use for coefficients: their own, baseline levels, and patterns."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from betahat._errors import BetahatError, suggestion
from betahat._inference.model import INTERCEPT, LinearModel

# What picks levels in a pattern: [*], [<5], [>=5], or [1:4], which includes both ends.
_SELECTOR = re.compile(r"\[(\*|[<>][^\]]+|[^\]\[:]+:[^\]\[:]+)\]")
_ANY_LEVEL = r"\[((?:(?!\]:).)*)\]"  # It stops where the next variable of an interaction starts.
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def _ranks(level: str, bound: str, order: Sequence[str]) -> tuple[Any, Any]:
    """Both as numbers if they are, and otherwise their places among the factor's levels."""
    try:
        return float(level), float(bound)
    except ValueError:
        if bound not in order or level not in order:
            problem = f"A range of levels cannot end at {bound!r}, which is not one of them."
            raise BetahatError(f"{problem} {suggestion(bound, order)}") from None
        return order.index(level), order.index(bound)


def _is_selected(selector: str, level: str, order: Sequence[str]) -> bool:
    if selector == "*" or selector in (level, *order):
        return selector in ("*", level)
    conditions = (
        [selector] if selector[0] in "<>" else map(operator.add, (">=", "<="), selector.split(":"))
    )
    bounds = (re.split("([<>]=?)", condition, maxsplit=1)[1:] for condition in conditions)
    return all(_ORDERS[sign](*_ranks(level, bound.strip(), order)) for sign, bound in bounds)


class Names(NamedTuple):
    coefficients: Sequence[str]
    baselines: Collection[str] = ()  # what would name the columns that contrasts leave out
    levels: Mapping[str, Sequence[str]] = {}  # of each factor, in order

    @staticmethod
    def of(model: LinearModel) -> Names:
        factors, predictors = model.coding.factors, model.coding.predictors
        coded = {(p.term, node, level) for p in predictors for node, level in p.levels.items()}
        left_out = {
            (term, node): [
                own for own in factors[node].references if (term, node, own) not in coded
            ]
            for term, node in {(term, node) for term, node, _ in coded}
            if not factors[node].sum_coded
        }
        baselines = set()
        for p in predictors:
            choices = ([own, *left_out.get((p.term, node), ())] for node, own in p.levels.items())
            for chosen in product(*choices):
                name = p.name
                for (node, own), level in zip(p.levels.items(), chosen, strict=True):
                    factor = factors[node].name
                    name = name.replace(f"{factor}[{own}]", f"{factor}[{level}]")
                baselines.add(name)
        levels = {factor.name: factor.levels for factor in factors.values()}
        return Names(model.names, baselines.difference(model.names), levels)

    def matching(self, pattern: str) -> list[int]:
        """The coefficients that a pattern such as `period[<5]:treat` picks, in their order.

        As in a formula, `.` is all of them but the intercept.
        """
        if pattern == ".":
            return [j for j, name in enumerate(self.coefficients) if name != INTERCEPT]
        pieces = _SELECTOR.split(pattern)
        fixed, selectors = pieces[::2], pieces[1::2]
        orders = [self.levels.get(before.rpartition(":")[2], ()) for before in fixed[:-1]]
        shape = re.compile(_ANY_LEVEL.join(map(re.escape, fixed)), re.DOTALL)
        matches = enumerate(map(shape.fullmatch, self.coefficients if selectors else ()))
        return [
            j for j, m in matches if m and all(map(_is_selected, selectors, m.groups(), orders))
        ]
