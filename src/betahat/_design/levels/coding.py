"""Choose the model's columns from the summary's, once the levels are known: R's contrasts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from betahat import _limits
from betahat._core.column_map import ColumnMap
from betahat._core.dd import DD, Floats
from betahat._core.levels import INDICATOR, LevelKey
from betahat._core.moments import CentredMoments
from betahat._core.summary import Summary
from betahat._design.design import Design, Piece, Product, factor_input, pieces, too_many_columns
from betahat._design.levels.regrouping import added_levels
from betahat._errors import BetahatError, suggestion
from betahat._formula import Node, Term, transform_of
from betahat._formula.syntax import as_tuple


class Factor(NamedTuple):
    name: str
    levels: tuple[str, ...]
    reference: str  # the baseline, or the level that sum contrasts leave out
    sum_coded: bool
    other_references: tuple[str, ...] = ()  # `i()` may have several

    @property
    def references(self) -> tuple[str, ...]:
        return (self.reference, *self.other_references)

    def columns(self, contrasts: bool) -> list[tuple[str, dict[str, float]]]:
        """Each column's name, and its value at each level where it is not 0."""
        summed = contrasts and self.sum_coded
        return [
            (
                f"{self.name}[{'sum:' * summed}{level}]",
                {level: 1.0} | ({self.reference: -1.0} if summed else {}),
            )
            for level in self.levels
            if not (contrasts and level in self.references)
        ]


class Predictor(NamedTuple):
    """A column of the model."""

    name: str
    term: int
    parts: Mapping[int, float]  # the summary's columns that add up to it; none for an empty cell
    columns: frozenset[str]  # the inputs that its numeric part is computed from
    numeric: int = INDICATOR  # that part, among the summary's columns
    levels: Mapping[Node, str] = {}  # the level that it is named for, of each factor in its term


@dataclass(frozen=True)
class Coding:
    """The predictors, without the intercept."""

    predictors: tuple[Predictor, ...]
    terms: tuple[str, ...]
    factors: Mapping[Node, Factor]
    contrasted: frozenset[Node]  # the factors whose reference level some term leaves out
    responses: tuple[int, ...]  # their columns in the summary
    keys: tuple[LevelKey, ...]
    rounding: Floats  # relative, of the inputs to each predictor and response

    @cached_property
    def inputs(self) -> list[frozenset[object]]:
        return [p.columns for p in self.predictors]

    @cached_property
    def columns(self) -> ColumnMap:
        """From the summary's columns to the predictors and then the responses."""
        return ColumnMap([p.parts for p in self.predictors] + [{y: 1.0} for y in self.responses])

    def moments(self, summary: Summary) -> CentredMoments:
        """The moments of the predictors and then the responses."""
        return summary.map(self.columns).numeric

    def of_numeric(self, values: Floats) -> Floats:
        """For each predictor and response, the value of its numeric column; 0 if it has none."""
        return np.append(values, 0)[[*(p.numeric for p in self.predictors), *self.responses]]

    def on_summary(self, matrix: DD) -> DD:
        """Rewrite combinations of the predictors and responses (rows) on the summary's columns."""
        width = self.responses[-1] + 1 + len(self.keys)
        return self.columns.transposed(width)(matrix.T).T


def in_order(levels: set[str], declared: Sequence[str]) -> tuple[str, ...]:
    """The declared levels first; then the rest by value if all are numbers, and else as text."""
    first = [level for level in declared if level in levels]
    rest = sorted(levels.difference(first))
    try:
        if all(isfinite(float(level)) for level in rest):
            rest.sort(
                key=lambda level: int(level) if level.lstrip("-").isdecimal() else float(level)
            )
    except ValueError:
        pass
    return (*first, *rest)


def has_chosen_reference(factor: Node) -> bool:
    return bool(as_tuple(transform_of(factor).options.get("ref")))


def has_fixed_columns(factor: Node) -> bool:
    """Whether this is an `i()`, which leaves out its `ref=` levels and no others in any model."""
    return factor.calls("i")


def _levels(design: Design, node: Node, seen: set[str]) -> tuple[str, ...]:
    inner, last = factor_input(node), added_levels(design, node)
    if has_fixed_columns(node):  # Units that are never treated may have the event time Inf.
        last = ["-inf", "-Inf", "inf", "Inf"]
    listed = list(
        dict.fromkeys(map(design.level, as_tuple(transform_of(node).options.get("levels"))))
    )
    own = seen.difference(last)
    if listed and (unlisted := own.difference(listed)):
        raise BetahatError(
            f"{inner.label} has the level {min(unlisted)!r}, which levels= does not list. "
            "Add it, or leave out its rows with where=."
        )
    first = in_order(own, listed or design.declared_levels(inner))
    return (*first, *(level for level in last if level in seen))


def _factor(design: Design, node: Node, seen: set[str], sum_coded: bool) -> Factor:
    inner, options = factor_input(node), transform_of(node).options
    levels = _levels(design, node, seen)
    sum_coded = (sum_coded or options.get("contrast") == "sum") and not has_fixed_columns(node)
    # A text file keeps R's spelling of infinity as the name of that level.
    spelt = {level.lower(): level for level in seen & {"Inf", "-Inf"}}
    chosen = tuple(
        spelt.get(name, name) for name in map(design.level, as_tuple(options.get("ref")))
    )
    for reference in chosen:
        if reference not in seen:
            raise BetahatError(
                f"{inner.label} has no level {reference!r} in the rows used. "
                + suggestion(reference, levels)
            )
    first = chosen[0] if chosen else levels[-1 if sum_coded else 0]
    return Factor(inner.label, levels, first, sum_coded, chosen[1:])


def contrast_pattern(design: Design, factors: Mapping[Node, Factor]) -> list[set[Node]]:
    """For each term, the factors that get contrasts. The others get a column for every level.

    This is R's rule. A factor's margin is the term without that factor, and the factor gets
    contrasts if its margin is empty or lies within an earlier term. In a model with no intercept,
    the first factor keeps all its levels, and so stands in for the constant.

    `contrast="none"` keeps every level in any case, which suits a penalised fit.
    An `i()` takes no part in that rule, and its term is no margin for the terms that lack it.
    """
    terms_with: dict[tuple[Node, ...], set[int]] = {}
    pattern = []
    lacks_constant = lacked_constant = not design.formula.intercept
    for index, term in enumerate(design.formula.terms):
        if (endogenous := design.formula.endogenous) and index == endogenous.stop:
            # The instruments are coded as in the first stage, which has no endogenous terms.
            terms_with = {key: own.difference(endogenous) for key, own in terms_with.items()}
            lacks_constant = lacked_constant
        if index <= endogenous.start:
            lacked_constant = lacks_constant
        fixed = list(filter(has_fixed_columns, term))
        free = [node for node in term if node in factors and node not in fixed]
        chosen = set(filter(has_chosen_reference, fixed))
        for node in free:
            margins = [terms_with.get((other, *fixed), set()) for other in term if other != node]
            if not margins or set.intersection(*margins) or (index, node) in design.spanned:
                chosen.add(node)
        if lacks_constant and free:
            chosen.discard(free[0])
            lacks_constant = False
        pattern.append({n for n in chosen if transform_of(n).options.get("contrast") != "none"})
        for node in term:
            terms_with.setdefault((node, *fixed), set()).add(index)
    return pattern


def contrasted_booleans(design: Design) -> list[set[Node]]:
    """For each interaction, the booleans that are contrasts, as the term without them is there."""
    terms = {frozenset(term) for term in design.formula.terms}
    return [
        {node for node in term if design.is_boolean(node) and frozenset(term) - {node} in terms}
        for term in design.formula.terms
    ]


def levels_seen(design: Design, keys: Sequence[LevelKey]) -> dict[Node, set[str]]:
    seen: dict[Node, set[str]] = {}
    for block, factor_set in enumerate(design.factor_sets):
        cells = [key.cell for key in keys if key.block == block]
        for position, node in enumerate(factor_set.factors):
            seen.setdefault(node, set()).update(cell[position] for cell in cells)
    return seen


def code(design: Design, summary: Summary, sum_contrasts: bool = False) -> Coding:
    """The model's columns; `sum_contrasts` recodes factors and booleans for type 3 tests."""
    keys = summary.levels.keys if summary.levels else ()
    seen = levels_seen(design, keys)
    factors = {node: _factor(design, node, seen[node], sum_contrasts) for node in seen}
    pattern = contrast_pattern(design, factors)
    width = len(design.numeric)
    place = {key: width + index for index, key in enumerate(keys)}
    predictors: list[Predictor] = []
    centred = contrasted_booleans(design) if sum_contrasts else [set()] * len(pattern)
    for index, (term, contrasted) in enumerate(zip(design.formula.terms, pattern, strict=True)):
        choices = [factors[n].columns(n in contrasted) if n in factors else pieces(n) for n in term]
        if len(predictors) + prod(map(len, choices)) > _limits.COLUMNS:
            what = f"{term_label(term)} has {prod(map(len, choices)):,} columns"
            raise too_many_columns(what, "Leave it out, or absorb it after a '|'.")
        predictors += _term_predictors(design, index, choices, place, centred[index])
    if not predictors and not design.formula.intercept:
        raise BetahatError("The model has no intercept and no predictors: there is nothing to fit.")
    terms = tuple(map(term_label, design.formula.terms))
    responses = tuple(range(len(design.products), width))
    inputs = [p.columns for p in predictors] + [design.inputs[y] for y in responses]
    rounding = np.array(
        [max((design.types[n].rounding for n in names), default=0) for names in inputs]
    )
    return Coding(
        tuple(predictors), terms, factors, frozenset().union(*pattern), responses, keys, rounding
    )


def _multiplied_out(design: Design, numeric: Product, centred: set[Node]) -> dict[int, float]:
    """The product with `b - 1/2` for each centred boolean `b`, as multiples of numeric columns."""
    choices = [(piece, None) if piece.node in centred else (piece,) for piece in numeric]
    products = (tuple(filter(None, chosen)) for chosen in product(*choices))
    return {
        design.products[rest] if rest else INDICATOR: (-0.5) ** (len(numeric) - len(rest))
        for rest in products
    }


def _term_predictors(
    design: Design,
    index: int,
    choices: Sequence[Sequence[Piece] | Sequence[tuple[str, dict[str, float]]]],
    place: Mapping[LevelKey, int],
    centred: set[Node],
) -> list[Predictor]:
    """A column for each way to pick one of the `choices` of every variable in a term."""
    crossed = tuple(filter(design.is_factor, design.formula.terms[index]))
    block = next((i for i, s in enumerate(design.factor_sets) if s.factors == crossed), None)
    predictors = []
    for backwards in product(*choices[::-1]):  # the first variable changes fastest
        chosen: Any = backwards[::-1]
        numeric = tuple(choice for choice in chosen if isinstance(choice, Piece))
        contrasts: list[Any] = [choice for choice in chosen if not isinstance(choice, Piece)]
        multiplier = design.products[numeric] if numeric else INDICATOR
        parts = columns = _multiplied_out(design, numeric, centred)
        if block is not None:
            parts, cells = {}, product(*(values.items() for _, values in contrasts))
            for cell, (column, multiple) in product(cells, columns.items()):
                key = LevelKey(block, column, tuple(level for level, _ in cell))
                if key in place:
                    parts[place[key]] = multiple * prod(sign for _, sign in cell)
        else:
            parts.pop(INDICATOR, None)  # The intercept takes up a constant.
        name = ":".join(c.label if isinstance(c, Piece) else c[0] for c in chosen)
        inputs = design.inputs[multiplier] if numeric else frozenset()
        levels = {node: next(iter(own)) for node, (_, own) in zip(crossed, contrasts, strict=True)}
        predictors.append(Predictor(name, index, parts, inputs, multiplier, levels))
    return predictors


def term_label(term: Term) -> str:
    return ":".join(node.label for node in term)
