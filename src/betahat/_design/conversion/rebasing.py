"""Give a summary another state of a learnt transform, such as poly(), without seeing its rows."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

from betahat._core.column_map import CONSTANT, BlockMap, ColumnMap, Combination
from betahat._core.dd import DD
from betahat._design.design import Design, Piece, pieces
from betahat._formula import Node, transform_of


def _sources(design: Design, node: Node) -> dict[int, list[int]] | None:
    """For each column that has the transform: that column at each degree from 0 up to its own.

    At degree 0 it is the column without the transform, or a constant. None if the design lacks one
    of them, or if the transform is part of some other function.
    """
    tops = (*design.variables, *design.targets)
    if any(node in top.walk() for top in tops if top != node):
        return None
    place = design.positions | {frozenset[Piece](): CONSTANT}
    degrees, found = [set[Piece](), *({piece} for piece in pieces(node))], {}
    for j, column in enumerate(map(frozenset, design.numeric)):
        if own := {piece for piece in column if piece.node == node}:
            lower = [column - own | degree for degree in degrees[: degrees.index(own)]]
            if not all(each in place for each in lower):
                return None
            found[j] = [*(place[each] for each in lower), j]
    for factor_set in design.factor_sets:
        held = {CONSTANT, *factor_set.multipliers}
        if not all(held.issuperset(found[j]) for j in held if j in found):
            return None
    return found


def can_rebase(design: Design, node: Node) -> bool:
    """Whether a summary holds the columns from which those of another state follow."""
    is_nested = any(inner in design.learnt for inner in node.args[0].walk())
    return (
        transform_of(node).is_convertible and not is_nested and _sources(design, node) is not None
    )


def _extended(number: Decimal) -> DD:
    return DD(high := float(number), float(number - Decimal(high)))


def rebasing_map(design: Design, node: Node, old: Any, new: Any) -> ColumnMap:
    """The design's columns under the new state of a transform, from those under the old one."""
    change = transform_of(node).change_of_basis(old, new)
    columns: list[Combination] = [{j: 1.0} for j in range(len(design.numeric))]
    for j, sources in (_sources(design, node) or {}).items():
        columns[j] = dict(zip(sources, map(_extended, change[len(sources) - 1]), strict=False))
    sets = enumerate(design.factor_sets)
    return ColumnMap(columns, [BlockMap(n, range(len(s.factors)), s.multipliers) for n, s in sets])
