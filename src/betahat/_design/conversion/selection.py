"""One design's columns in terms of another's: the same ones in any order, or sums of multiples."""

from __future__ import annotations

from typing import TypeAlias

from betahat._core.column_map import CONSTANT, BlockMap, ColumnMap, Combination
from betahat._core.dd import DD
from betahat._design.design import Design, FactorSet, Piece, Product, factor_input
from betahat._design.rows import label
from betahat._errors import BetahatError
from betahat._formula import Node, transform_of

_Linear: TypeAlias = dict[int, DD]  # Held columns, and the multiple of each.


class NotHeldError(BetahatError):
    """A term cannot be had from the held ones."""

    def __init__(self, term: str) -> None:
        super().__init__(
            f"{term} needs the rows: it is not among the columns of these moments, nor a sum of "
            f"multiples of them. Name it in moments(data, columns=[..., {term!r}])."
        )
        self.term = term


def _scaled(linear: _Linear, factor: DD) -> _Linear:
    return {column: multiple * factor for column, multiple in linear.items()}


def _combined(left: _Linear, operator: str, right: _Linear) -> _Linear | None:
    """`left operator right`; None unless that is linear too."""
    if operator in ("+", "-"):
        right = _scaled(right, DD.of(1.0 if operator == "+" else -1.0))
        return left | {j: left[j] + right[j] if j in left else right[j] for j in right}
    if operator == "*" and left.keys() == {CONSTANT}:
        return _scaled(right, left[CONSTANT])
    if operator == "*" and right.keys() == {CONSTANT}:
        return _scaled(left, right[CONSTANT])
    if operator == "/" and right.keys() == {CONSTANT} and right[CONSTANT].hi != 0:
        return _scaled(left, 1.0 / right[CONSTANT])
    return None


def _as_linear(held: Design, node: Node) -> _Linear | None:
    if (column := held.positions.get(frozenset([Piece(node)]))) is not None:
        return {column: DD.of(1.0)}
    if node.kind == "number":
        return {CONSTANT: DD.of(node.value)}
    if node.kind == "group" or transform_of(node).is_identity:
        return _as_linear(held, node.args[0])
    if node.kind not in ("unary", "chain"):
        return None
    operands: list[_Linear | None] = [{}] * (node.kind == "unary")  # -x is read as 0 - x.
    result, *rest = operands + [_as_linear(held, arg) for arg in node.args]
    for operator, operand in zip(node.value, rest, strict=True):
        if result is None or operand is None:
            return None
        result = _combined(result, operator, operand)
    return result


def _combination(held: Design, product: Product) -> Combination:
    if (column := held.positions.get(frozenset(product))) is not None:
        return {column: 1.0}
    if len(product) > 1 or (linear := _as_linear(held, product[0].node)) is None:
        raise NotHeldError(":".join(piece.node.label for piece in product))
    return linear


def _grouping(factor: Node) -> object:
    """What decides the level of each row, as opposed to how the levels are coded."""
    options = transform_of(factor).options
    pools = [options.get(name) for name in ("min_count", "keep")]
    return factor_input(factor), options.get("missing"), *pools, any(pools) and options["ref"]


def _block_map(held: Design, wanted: Design, factor_set: FactorSet) -> BlockMap:
    """The held set of the same factors, or else of the same inputs, as `g` is for `C(g)`."""
    factors, multipliers = factor_set
    sources = {held.positions.get(frozenset(wanted.numeric[m])) for m in multipliers}
    for identify in Node.bare, _grouping:
        needed = list(map(identify, factors))
        for number, own in enumerate(held.factor_sets):
            have = list(map(identify, own.factors))
            if set(have) == set(needed) and sources.issubset(own.multipliers):
                return BlockMap(number, list(map(have.index, needed)), multipliers)
    crossed = ":".join(node.label for node in factors)
    numeric = " + ".join(label(wanted.numeric[m]) for m in multipliers)
    numeric = f"({numeric})" if multipliers[1:] else numeric
    raise NotHeldError(f"{numeric}:{crossed}" if numeric else crossed)


def column_map(held: Design, wanted: Design) -> ColumnMap:
    """The map that turns a summary of the held design into one of the wanted design."""
    columns = [_combination(held, product) for product in wanted.numeric]
    blocks = [_block_map(held, wanted, factor_set) for factor_set in wanted.factor_sets]
    if len({block.source for block in blocks}) < len(blocks):
        raise BetahatError("This model has one factor in two spellings. Keep to one of them.")
    return ColumnMap(columns, blocks)
