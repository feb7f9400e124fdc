"""The moments that the summary already holds, so that no rows need be read.

It has the sum of each of its columns and of the product of any two. The derivative of a polynomial
is a combination of polynomials of lower degree, so it has those too if the model does.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal, localcontext
from functools import cached_property
from itertools import compress, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from numpy.polynomial.polynomial import polyder

from betahat import _limits
from betahat._core.dd import DD
from betahat._core.levels import INDICATOR
from betahat._core.tolerances import EMPTY_CELL_SHARE
from betahat._design.design import Design, Piece, Product
from betahat._design.expressions.evaluate import ARITHMETIC
from betahat._formula import Node, transform_of
from betahat._formula.transforms.polynomials import Basis, Scale
from betahat._inference.effects.moments import Moment, Sums
from betahat._inference.effects.variables import moves_with
from betahat._inference.model import LinearModel

_DIGITS = 1000  # Each power of a far-off variable may cancel about 30.


class _LackingError(Exception):
    """The summary does not determine this moment."""


class _Family(NamedTuple):
    """The summary's columns that are one numeric column (or 1) times each cell of some factors."""

    factors: tuple[Node, ...]
    cells: list[tuple[str, ...]]
    columns: list[int]


def _unordered(pieces: Sequence[Piece]) -> frozenset[tuple[Piece, int]]:
    return frozenset(Counter(pieces).items())


def _polynomial(design: Design, piece: Piece, variable: Node) -> Any:
    """The piece as a polynomial in this variable alone, with decimal coefficients; else None."""
    node, transform = piece.node, transform_of(piece.node)
    if node == variable or node.kind == "number":
        return Polynomial([*map(Decimal, (0, 1) if node == variable else [node.value])])
    parts = [_polynomial(design, Piece(a), variable) for a in node.args if a.kind != "option"]
    if not parts or any(part is None for part in parts):
        return None
    first, *others = parts
    if isinstance(transform, Scale):
        rows = design.learnt.get(node, Basis()).coefficients(len(transform.columns) or 1)
        return sum(first**k * c for k, c in enumerate(rows[piece.number or 1]))
    if node.kind == "power" and node.args[1].value in range(1, _limits.DEGREE + 1):
        return first ** int(node.args[1].value)
    if node.joins(*ARITHMETIC):
        for symbol, other in zip(node.value, others, strict=True):
            if symbol == "/" and (other.degree() or not other.coef[0]):
                return None
            first = ARITHMETIC[symbol](first, other.coef[0] if symbol == "/" else other)
        return first
    if node.value == "-":
        return -first
    return first if transform.is_identity or node.kind == "group" else None


class SummaryMoments:
    """Answers a `Moment` by splitting each product into two columns that the summary crosses."""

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

    def _derivative(self, piece: Piece, variable: Node) -> list[tuple[DD, Product]]:
        """A polynomial's derivative on the model's own polynomials, by division from the top."""
        with localcontext(prec=_DIGITS):
            if (rest := _polynomial(self.design, piece, variable)) is None:
                raise _LackingError
            rest, terms = Polynomial(polyder(rest.coef)), []
            own = (p for p in self.design.products if rest.degree() and len(p) == 1)
            found = ((p, _polynomial(self.design, p[0], variable)) for p in own)
            lower: dict[int, tuple[Product, Any]] = {0: ((), Polynomial([Decimal(1)]))}
            lower |= {f.degree(): (p, f) for p, f in found if f is not None and f.degree()}
            while rest.coef.any():
                if rest.degree() not in lower:
                    raise _LackingError
                pieces, divisor = lower[rest.degree()]
                [multiple], rest = divmod(rest, divisor)
                high = float(multiple)
                terms.append((DD(high, float(multiple - Decimal(high))), pieces))
        return terms
