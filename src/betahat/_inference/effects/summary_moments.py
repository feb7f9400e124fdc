"""The moments that the summary already holds, so that no rows need be read.

It has the sum of each of its columns and of the product of any two. The derivative of a polynomial
is a combination of polynomials of lower degree, so it has those too if the model does.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress, product
from math import inf, prod
from typing import NamedTuple

import numpy as np

from betahat._core.dd import DD
from betahat._core.levels import INDICATOR
from betahat._core.tolerances import EMPTY_CELL_SHARE, MOST_INTERPOLATION_CONDITION
from betahat._design.design import Piece, Product
from betahat._formula import Node, transform_of
from betahat._formula.transforms.polynomials import Scale
from betahat._inference.effects.counterfactual import Counterfactual, columns
from betahat._inference.effects.moments import Moment, Sums
from betahat._inference.effects.variables import Value, moves_with
from betahat._inference.model import LinearModel


class _LackingError(Exception):
    """The summary does not determine this moment."""


class _Family(NamedTuple):
    """The summary's columns that are one numeric column (or 1) times each cell of some factors."""

    factors: tuple[Node, ...]
    cells: list[tuple[str, ...]]
    columns: list[int]


def _unordered(pieces: Sequence[Piece]) -> frozenset[tuple[Piece, int]]:
    return frozenset(Counter(pieces).items())


def _degree(node: Node, variable: Node, number: int = 0) -> float:
    """The degree of a polynomial in this variable alone; infinite for anything else."""
    if node == variable or not node.columns():
        return float(node == variable)
    degrees, transform = [_degree(arg, variable) for arg in node.args], transform_of(node)
    if isinstance(transform, Scale) or transform.is_identity or node.kind == "group":
        return degrees[0] * max(number, 1)
    if node.kind == "power" and node.args[1].value in range(1, 21):
        return degrees[0] * node.args[1].value
    if node.kind in ("chain", "unary") and node.value[0] in ("+", "-"):
        return max(degrees)
    if node.kind == "chain" and node.value[0] in ("*", "/"):
        divides = any(
            d and symbol == "/" for symbol, d in zip(node.value, degrees[1:], strict=True)
        )
        return inf if divides else sum(degrees)
    return inf


class SummaryMoments:
    def __init__(self, model: LinearModel, by: Sequence[Node]) -> None:
        self.model, self.design, self.by = model, model.design, tuple(by)
        self.summary = model.statistics.summary

    def __call__(self, moment: Moment) -> Sums | None:
        """The moment's sums, or None if they need the rows."""
        factors, width = self.by + moment.factors, 1 + len(moment.products)
        try:
            if moment.setting:
                raise _LackingError
            parts = []
            for place, pieces in enumerate([(), *moment.products]):
                for multiple, own in self._terms(pieces, moment.slope if place else None):
                    cells, sums = self._sums(factors, own)
                    parts.append(Sums(cells, DD.zeros(len(cells), width)))
                    parts[-1].values[:, place] = sums * multiple
        except _LackingError:
            return None
        cells, values = Sums.joined(*parts)
        used = values.hi[:, 0] > EMPTY_CELL_SHARE * self.summary.numeric.weight.hi
        return Sums(list(compress(cells, used)), values[used])

    @cached_property
    def _families(self) -> dict[frozenset[tuple[Piece, int]], dict[int, _Family]]:
        """By their numeric pieces, and then by their block of factors."""
        found: dict[frozenset[tuple[Piece, int]], dict[int, _Family]] = defaultdict(dict)
        found[_unordered(())][-1] = _Family((), [()], [INDICATOR])
        # The summary also counts any singletons that absorbing left out.
        if self.model.fitted_rows != self.model.statistics.rows:
            return found
        numeric = (*self.design.numeric, ())  # INDICATOR, -1, points at the last.
        for column, pieces in enumerate(self.design.numeric):
            found[_unordered(pieces)][-1] = _Family((), [()], [column])
        for column, key in enumerate(self.model.coding.keys, len(self.design.numeric)):
            empty = _Family(self.design.factor_sets[key.block].factors, [], [])
            family = found[_unordered(numeric[key.multiplier])].setdefault(key.block, empty)
            family.cells.append(key.cell)
            family.columns.append(column)
        return found

    @cached_property
    def _column_sums(self) -> DD:
        """The sum of each column, and last, at INDICATOR, the total weight."""
        weight, mean, _ = self.summary.numeric
        levels = [self.summary.levels.sums] if self.summary.levels else []
        return DD.concatenate([mean * weight, *levels, DD(np.ones(1)) * weight])

    def _pairs(self, pieces: Product) -> Iterator[tuple[_Family, _Family]]:
        """Each two families whose numeric parts multiply to these pieces."""
        for chosen in product((False, True), repeat=len(pieces)):
            halves = (compress(pieces, [c == side for c in chosen]) for side in (False, True))
            first, second = (self._families[_unordered([*half])].values() for half in halves)
            yield from product(first, second)

    def _sums(self, factors: tuple[Node, ...], pieces: Product) -> tuple[list[tuple[str, ...]], DD]:
        """The sums of one product by cell. A cell may be listed several times."""
        able = [(a, b) for a, b in self._pairs(pieces) if {*a.factors, *b.factors} >= {*factors}]
        if not able:
            raise _LackingError
        first, second = min(
            able, key=lambda pair: prod(2 * len(f.cells) - (f.columns == [INDICATOR]) for f in pair)
        )
        places = [(first.factors + second.factors).index(factor) for factor in factors]
        both = (a + b for a, b in product(first.cells, second.cells))
        cells = [tuple(cell[place] for place in places) for cell in both]
        if [INDICATOR] in (first.columns, second.columns):
            return cells, self._column_sums[max(first.columns, second.columns)]
        chosen = sorted({*first.columns, *second.columns})
        left, right = (np.searchsorted(chosen, f.columns) for f in (first, second))
        products = self.summary.moments(chosen).about_zero()
        return cells, products[left.repeat(len(right)), np.tile(right, len(left))]

    def _terms(
        self, pieces: Product, variable: Node | None
    ) -> Iterator[tuple[DD | float, Product]]:
        """The product, or its derivative in a variable, as multiples of products."""
        if variable is None:
            yield 1.0, pieces
        for piece in pieces:
            if variable and moves_with(piece.node, variable):
                others = tuple(other for other in pieces if other != piece)
                yield from ((c, own + others) for c, own in self._derivative(piece, variable))

    def _derivative(self, piece: Piece, variable: Node) -> Iterator[tuple[DD | float, Product]]:
        """A polynomial's derivative on the model's own polynomials, found by interpolation."""
        degree = _degree(piece.node, variable, piece.number)
        if degree == inf:
            raise _LackingError
        basis: list[Product] = [()]
        points = np.zeros(1)
        if degree > 1:
            own = (p[0] for p in self.design.products if len(p) == 1)
            lower = {_degree(p.node, variable, p.number): (p,) for p in own}
            if not lower.keys() >= set(range(1, int(degree))):
                raise _LackingError
            basis += [lower[k] for k in range(1, int(degree))]
            # The points lie among the data, whose place the polynomial of degree 1 gives away.
            moments, column = self.summary.numeric, self.design.products[basis[1]]
            spread = np.sqrt(moments.cross.hi[column, column] / moments.weight.hi)
            [line] = columns(self._at(variable, [0.0, 1.0]), basis[1:2])
            wanted = moments.mean[column] + spread * np.linspace(-2, 2, len(basis))
            points = ((wanted - line[0]) / (line[1] - line[0])).hi
        grid = self._at(variable, points.tolist())
        [slopes] = columns(grid, [(piece,)], variable)
        matrix = DD.concatenate([DD.of(column)[None] for column in columns(grid, basis)])
        size = np.abs(matrix.hi).max(axis=1)
        scaled = matrix.hi.T / size
        if not np.isfinite(scaled).all() or np.linalg.cond(scaled) > MOST_INTERPOLATION_CONDITION:
            raise _LackingError
        multiples = DD.zeros(len(basis))
        for _ in range(3):  # The later rounds are iterative refinement.
            gaps = (slopes - (matrix * multiples[:, None]).sum()).hi
            multiples += np.linalg.solve(scaled, gaps) / size
        return ((multiples[k], own) for k, own in enumerate(basis))

    def _at(self, variable: Node, points: list[float]) -> Counterfactual:
        return Counterfactual.of_grid(self.design, [((variable, Value(x, "", x)),) for x in points])
