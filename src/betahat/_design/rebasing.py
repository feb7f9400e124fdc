"""Give summaries the center(), scale() and poly() of all their rows, without seeing the rows.

The columns of one basis are linear in those of another, and a summary of polynomials up to some
degree holds all that is needed to learn the orthogonal ones. The small triangular algebra goes
through powers of x, which cancel ruinously, so it is done in long decimals.
"""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal, localcontext
from itertools import product, zip_longest
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import DD
from betahat._core.levels import INDICATOR, LevelSums
from betahat._core.moments import Moments
from betahat._core.summary import Summary
from betahat._design.basis import Basis
from betahat._design.design import Design, Piece, pieces
from betahat._errors import BetahatError
from betahat._formula import Node

Decimals: TypeAlias = NDArray[Any]
_Terms: TypeAlias = Sequence[tuple[NDArray[np.intp], DD]]  # row i = sum of weight[i] * row index[i]
_MOST_CANCELLATION = 1e19  # of squares; moments carry 31 digits

_decimals: Any = np.frompyfunc(Decimal, 1, 1)


def _long(degree: int) -> Any:
    return localcontext(prec=80 + 40 * degree)


def _polynomials(basis: Basis, degree: int) -> Decimals:
    """A row for 1 and for each column of the basis: its coefficients of 1, x, x**2..."""
    centre, factor = Decimal(basis.centre), Decimal(1 / basis.scale)
    rows = _decimals(np.eye(degree + 1))
    for k in range(degree):
        rows[k + 1] = (np.roll(rows[k], 1) - rows[k] * centre) * factor
        if basis.alphas:
            rows[k + 1] -= rows[k] * Decimal(basis.alphas[k])
        if basis.alphas and k:
            rows[k + 1] -= rows[k - 1] * Decimal(basis.norms[k] / basis.norms[k - 1])
    for k, norm in enumerate(basis.norms[1:], 1):
        rows[k] *= Decimal(norm**-0.5)
    return rows


def _inverse(lower: Decimals) -> Decimals:
    result = _decimals(np.eye(len(lower)))
    for k, row in enumerate(lower):
        result[k] = (result[k] - row[:k] @ result[:k]) / row[k]
    return result


def _sources(design: Design, node: Node) -> dict[int, tuple[int, list[int]]] | None:
    """For each column that has the transform: its degree, and the same column at each degree.

    Degree 0 is the column without it, or INDICATOR for a constant. None if one is lacking, or if
    the transform is part of some other function.
    """
    tops = (*design.variables, *design.targets)
    if any(node in top.walk() for top in tops if top != node):
        return None
    place = {frozenset(column): j for j, column in enumerate(design.numeric)}
    place[frozenset()] = INDICATOR
    ladder, found = [set[Piece](), *({piece} for piece in pieces(node))], {}
    for column, j in place.items():
        if own := {piece for piece in column if piece.node == node}:
            degree = ladder.index(own)
            steps = [column - own | step for step in ladder[: degree + 1]]
            if not all(step in place for step in steps):
                return None
            found[j] = degree, [place[step] for step in steps]
    for factor_set in design.factor_sets:
        held = {INDICATOR, *factor_set.multipliers}
        if not all(held.issuperset(found[j][1]) for j in held if j in found):
            return None
    return found


def can_rebase(design: Design, node: Node) -> bool:
    """Whether a summary holds the columns from which another basis of this transform follows."""
    is_nested = any(inner in design.learnt for inner in node.args[0].walk())
    return not is_nested and _sources(design, node) is not None


def _exact(values: DD) -> Decimals:
    return _decimals(values.hi) + _decimals(values.lo)


def _gram(moments: Moments) -> Decimals:
    """The summed products of 1 and the columns."""
    mean = np.concatenate([[Decimal(1)], _exact(moments.mean)])
    gram = np.outer(mean, mean) * _exact(moments.weight)
    gram[1:, 1:] += _exact(moments.cross)
    return gram


def _learnt(node: Node, powers: Decimals) -> Basis:
    """What `learning` finds in rows, from the summed products of their powers."""
    count, degree = powers[0, 0], len(powers) - 1
    centre = float(powers[0, 1] / count)
    variance = (powers[1, 1] - powers[0, 1] ** 2 / count) / max(count - 1, 1)
    spread = float(max(variance, Decimal(0)).sqrt())
    if node.value == "center" or spread <= 1e-20 * abs(centre):
        return Basis(centre)
    if node.value == "scale":
        return Basis(centre, spread)
    scaled = _polynomials(Basis(centre, spread), degree)
    gram, monic = scaled @ powers @ scaled.T, _decimals(np.eye(degree + 1))
    for k in range(degree):
        multiples = gram[k + 1 :, k, None] / gram[k, k]
        monic[k + 1 :] -= multiples * monic[k]
        gram[k + 1 :] -= multiples * gram[k]
    alphas = -np.diff([0, *monic[1:].diagonal()])
    return Basis(centre, spread, tuple(map(float, alphas)), tuple(map(float, gram.diagonal())))


def learnt_from(design: Design, node: Node, parts: Sequence[tuple[Basis, Summary]]) -> Basis | None:
    """The basis of all the rows of unweighted summaries; None if they lack its own columns."""
    if (pieces(node)[0],) not in design.numeric:
        return None
    columns = [design.numeric.index((piece,)) for piece in pieces(node)]
    with _long(degree := len(columns)):
        undone = [_inverse(_polynomials(basis, degree)) for basis, _ in parts]
        grams = [_gram(summary.numeric.take(columns)) for _, summary in parts]
        basis = _learnt(node, np.sum([u @ g @ u.T for u, g in zip(undone, grams, strict=True)], 0))
        if basis.norms:
            new = _polynomials(basis, degree)[1:]
            pairs = zip(undone, grams, strict=True)
            reach = max(((new @ u) ** 2 @ gram.diagonal()).max() for u, gram in pairs)
            if min(basis.norms) <= 0 or reach > _MOST_CANCELLATION:
                raise BetahatError(
                    f"The new rows lie too far from the earlier ones to extend {node.label} "
                    "accurately. Fit them on their own and merge the models, or fit all the rows."
                )
    return basis


def _terms(sums: Sequence[Sequence[tuple[int, Decimal]]]) -> _Terms:
    terms = []
    for step in zip_longest(*sums, fillvalue=(0, Decimal(0))):
        index, weights = (np.array(values) for values in zip(*step, strict=True))
        high = weights.astype(float)
        terms.append((index, DD(high, (weights - _decimals(high)).astype(float))))
    return terms


def _combined(terms: _Terms, rows: DD) -> DD:
    total = DD.zeros(*rows.shape)
    for index, weight in terms:
        total += (rows[index].T * weight).T
    return total


def _rebased_levels(
    levels: LevelSums, columns: _Terms, recipes: dict[int, list[tuple[int, Decimal]]]
) -> LevelSums:
    place, size = {key: at for at, key in enumerate(levels.keys)}, len(levels.keys)
    terms = _terms(
        [
            [(place[key._replace(multiplier=j)], weight) for j, weight in recipes[key.multiplier]]
            for key in levels.keys
        ]
    )
    codes = levels.pairs.min(axis=0) * size + levels.pairs.max(axis=0)
    order, products = codes.argsort(), DD.zeros(len(codes))
    first, second = levels.pairs
    for (left, a), (right, b) in product(terms, repeat=2):
        pair = np.sort([left[first], right[second]], axis=0)
        # Padding finds some other pair, and has the weight 0.
        found = order.take(np.searchsorted(codes[order], pair[0] * size + pair[1]), mode="clip")
        products += levels.products[found] * a[first] * b[second]
    cross = _combined(columns, _combined(terms, levels.cross).T).T
    return levels._replace(sums=_combined(terms, levels.sums), cross=cross, products=products)


def rebased(summary: Summary, design: Design, node: Node, old: Basis, new: Basis) -> Summary:
    """The summary that the same rows would have had under another basis of one transform."""
    if old == new:
        return summary
    with _long(top := len(pieces(node))):
        change = _polynomials(new, top) @ _inverse(_polynomials(old, top))
    width = len(design.numeric)
    recipes = {j: [(j, Decimal(1))] for j in range(INDICATOR, width)}
    for j, (degree, columns) in (_sources(design, node) or {}).items():
        recipes[j] = list(zip(columns, change[degree], strict=False))
    with _long(0):
        terms = _terms([recipes[j] for j in range(width)])
        centred = [(index, weight * (index != INDICATOR)) for index, weight in terms]
        weight, mean, cross = summary.numeric
        with_one = DD.concatenate([mean, DD(np.ones(1))])  # where INDICATOR, -1, points
        mean = sum((with_one[index] * factor for index, factor in terms), DD.zeros(width))
        numeric = Moments(weight, mean, _combined(centred, _combined(centred, cross).T))
        return Summary(
            numeric, summary.levels and _rebased_levels(summary.levels, centred, recipes)
        )
