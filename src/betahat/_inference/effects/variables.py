"""A model's variables, as opposed to its terms, and the values that a question may give them.

A variable is a node of the formula. Usually it is a column of the data, which may enter many terms.
A step such as `cut(x, ..)` or `x > 0` is a variable of its own, since it has no slope in x.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from math import isfinite, isnan, nan
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat._arguments import listed
from betahat._core.tolerances import BINARY_COLUMN_ERROR
from betahat._design.design import Piece, factor_input
from betahat._design.expressions.dates import with_utc_dates
from betahat._design.expressions.evaluate import written_days
from betahat._errors import BetahatError, suggestion
from betahat._formula import Node, parse_expression, transform_of
from betahat._formula.functions import checked
from betahat._formula.spellings import respelt
from betahat._inference.model import LinearModel

BINARY = ("0", "1")
_CROSSED = re.compile(r"(?:`[^`]*`|[^:])+").findall


class Value(NamedTuple):
    """What a variable is set to. A column may be read both as a level and as a number."""

    shown: Any
    level: str
    number: float
    remainder: float = 0.0  # of a time, which float64 alone does not hold

    @property
    def name(self) -> str:
        return f"{self.shown:.12g}" if isinstance(self.shown, float) else str(self.shown)

    @property
    def key(self) -> object:
        """What is equal however the value was written."""
        return self.level if isnan(self.number) else self[2:]


Setting: TypeAlias = tuple[tuple[Node, Value], ...]


def is_column(node: Node) -> bool:
    return node.kind == "name"


def is_step(node: Node) -> bool:
    """Whether it is constant between jumps in its inputs."""
    transform = transform_of(node)
    is_logical = node.is_comparison or node.is_connective or node.value == "!"
    return not is_column(node) and (is_logical or transform.is_step or transform.is_factor)


def leaves(nodes: Iterable[Node], stops: Container[Node] = ()) -> Iterator[Node]:
    """The columns that the nodes are computed from, without looking inside any of `stops`."""
    for node in nodes:
        yield from [node] if is_column(node) or node in stops else leaves(node.args, stops)


def moves_with(node: Node, variable: Node) -> bool:
    """Whether a node has a slope in a variable."""
    if node == variable or is_column(node) or is_step(node):
        return node == variable
    return any(moves_with(argument, variable) for argument in node.args)


def _variables_in(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in map(factor_input, nodes):
        yield from [node] if is_column(node) or is_step(node) else _variables_in(node.args)


def is_binary(mean: float, mean_square: float) -> bool:
    """Whether these moments are those of a column that holds both 0 and 1, and nothing else."""
    return 0 < mean < 1 and abs(mean_square - mean) <= BINARY_COLUMN_ERROR * mean


def settings(values: Mapping[Node, list[Value]]) -> list[Setting]:
    """Every combination of the values. The first variable changes slowest."""
    return [tuple(zip(values, chosen, strict=True)) for chosen in product(*values.values())]


@dataclass(frozen=True)
class Variables:
    model: LinearModel

    @cached_property
    def predictors(self) -> tuple[Node, ...]:
        """What the terms with coefficients multiply. That leaves out any instruments."""
        terms = self.model.design.formula.terms
        return tuple(dict.fromkeys(n for p in self.model.coding.predictors for n in terms[p.term]))

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.predictors + self.model.design.formula.offsets

    @cached_property
    def factors(self) -> dict[Node, Node]:
        """The factor that takes its levels from each variable."""
        return {factor_input(node): node for node in self.model.coding.factors}

    @cached_property
    def all(self) -> list[Node]:
        """The variables, in the formula's order, but for steps that only regroup some levels."""
        found = dict.fromkeys(_variables_in(self.predictors))
        discrete = {node for node in found if is_column(node) and self.levels(node)}
        return [v for v in found if is_column(v) or not discrete.issuperset(leaves([v]))]

    def levels(self, variable: Node) -> tuple[str, ...]:
        """The levels of a factor, a boolean or a 0/1 column; none for other numbers."""
        model, design = self.model, self.model.design
        if variable in self.factors:
            return model.coding.factors[self.factors[variable]].levels
        if design.is_boolean(variable):
            return BINARY
        if (column := design.positions.get(frozenset([Piece(variable)]))) is None:
            return ()
        moments = model.statistics.summary.numeric
        mean_square = moments.squares()[column] / moments.weight.hi
        return BINARY * bool(is_binary(moments.mean.hi[column], mean_square))

    def baseline(self, variable: Node) -> str:
        factor = self.model.coding.factors.get(self.factors.get(variable, variable))
        return factor.reference if factor and not factor.sum_coded else self.levels(variable)[0]

    @cached_property
    def absorbed(self) -> tuple[Node, ...]:
        """The columns that the absorbed intercepts and slopes depend on."""
        formula = self.model.design.formula
        return tuple(leaves(chain(*formula.absorbed, *formula.slopes)))

    def find(self, name: object) -> Node | None:
        """The column or step of the formula that has this name, however it is spelt."""
        nodes = [node for top in self.inputs + self.absorbed for node in top.walk()]
        meant = [node for node in nodes if is_column(node) and node.value == str(name)]
        with suppress(BetahatError):
            own = factor_input(checked(str(name), respelt(parse_expression(str(name))))).bare()
            # C(g) stands for g, and I(x > 0) for its step.
            meant += [own.args[0].bare() if transform_of(own).is_identity else own]
        variables = (node for own in meant for node in nodes if node == own)
        return next((node for node in variables if is_column(node) or is_step(node)), None)

    def named(self, name: object) -> Node:
        if (node := self.find(name)) is None:
            known = suggestion(str(name), (variable.label for variable in self.all))
            raise BetahatError(f"The model has no variable {name!r}. {known}")
        return node

    def crossed(self, names: Any) -> list[Node]:
        """The variables that one name or several stand for. `a:b` is both `a` and `b`."""
        parts = ([name] if self.find(name) else _CROSSED(str(name)) for name in listed(names))
        return list(map(self.named, chain(*parts)))

    def standing_for(self, variable: Node) -> list[Node]:
        """The variable itself, or the steps in it if it enters the model only through those."""
        steps = [node for node in self.all if variable in leaves([node])]
        return steps if steps and variable not in steps else [variable]

    def value(self, variable: Node, given: Any) -> Value:
        """Check a value that the user wrote for a variable."""
        design, given = self.model.design, given.item() if isinstance(given, np.number) else given
        kind = design.types[variable.value] if variable.kind == "name" else None
        level = design.level(bool(given) if isinstance(given, np.bool_) else given)
        if design.is_boolean(variable):
            level = {"true": "1", "false": "0"}.get(level.lower(), level)
        levels = self.levels(variable)
        if level not in levels and (variable in self.factors or design.is_boolean(variable)):
            problem = f"{variable.label} has no level {level!r} in the rows used."
            raise BetahatError(f"{problem} {suggestion(level, levels)}")
        if kind and kind.form == "date" and not isinstance(given, Real):
            return Value(level if levels else given, level, *self._days(variable, str(given)))
        try:
            number = float(level)
        except ValueError:
            number = nan
        is_text = variable in self.factors or (kind and kind.kind == "text")
        if not (isfinite(number) or is_text):
            raise BetahatError(f"{variable.label} is a number, so it cannot be set to {given!r}.")
        return Value(level if is_text or level in levels else number, level, number)

    def _days(self, variable: Node, date: str) -> tuple[float, float]:
        """A date in the column's time zone, as days since 1970 and their remainder."""
        comparison = Node("chain", ("==",), (variable, Node("text", date)))
        utc = with_utc_dates(comparison, self.model.design.types).args[1].value
        try:
            days = written_days(utc)
        except BetahatError:
            problem = f"{variable.label} is a date, so write it as '2024-01-31', not {date!r}."
            raise BetahatError(problem) from None
        return float(days.hi), float(days.lo)

    def values(self, variable: Node, given: Sequence[Any] = ()) -> list[Value]:
        """The given values, or else all the levels."""
        values = [self.value(variable, each) for each in given or self.levels(variable)]
        # A column of a table has one type, and a 0/1 column may also be set to a share.
        are_alike = len({type(value.shown) for value in values}) == 1
        return values if are_alike else [value._replace(shown=value.name) for value in values]

    def at(self, at: Any) -> dict[Node, list[Value]]:
        """The values that `at=` gives each variable."""
        if at is None:
            return {}
        is_dict = isinstance(at, Mapping)
        given = {self.named(name): listed(at[name]) for name in at} if is_dict else {}
        if not (is_dict and all(given.values())):
            raise BetahatError("at= gives variables one value or more, as in {'age': [30, 50]}.")
        return {variable: self.values(variable, given[variable]) for variable in given}

    def groups(self, by: Any) -> list[Node]:
        """What `by=` names: factors or steps of the model, or any columns of the data."""
        nodes = (self.find(name) or Node("name", name, (), name) for name in map(str, listed(by)))
        steps = (step for node in nodes for step in self.standing_for(node))
        return [self.factors.get(node, node) for node in dict.fromkeys(steps)]
