"""Sums of products of the formula's columns within cells, from the rows of one pass."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat._core.columns import Codes, Columns, Mask
from betahat._core.dd import DD, Floats
from betahat._core.levels import combine_codes
from betahat._core.row_sums import sums_by_code
from betahat._design.design import Piece, Product
from betahat._design.expressions.evaluate import Evaluator
from betahat._design.rows import DesignChunk
from betahat._formula import Node
from betahat._inference.effects.counterfactual import Counterfactual, columns
from betahat._inference.effects.variables import Setting
from betahat._inference.estimate import Estimate
from betahat._inference.passes import fold_rows
from betahat._sources.chunk import Labels, Source
from betahat._sources.columns import code_cells

NO_LEVEL = "\0"  # of a row that a setting has moved outside all of a factor's bins


class Moment(NamedTuple):
    """A request for the weighted sums of some products, in each cell of some factors."""

    factors: tuple[Node, ...] = ()
    products: tuple[Product, ...] = ((),)  # The empty product is 1.
    slope: Node | None = None  # If given, the products' derivatives in this variable are summed.
    setting: Setting = ()  # which every row is given first


# The fitted values less any offset. Its product is no column, so only the rows can give it.
FITTED = Moment(products=((Piece(Node("fitted")),),))


class Sums(NamedTuple):
    """A moment's answer. Each cell lists the levels of the `by` variables and then the factors'."""

    cells: list[tuple[str, ...]]
    values: DD  # cells x (the weight, and then each product)

    @staticmethod
    def joined(*parts: Sums) -> Sums:
        """Add up the entries that are for the same cell."""
        codes, cells = code_cells([cell for part in parts for cell in part.cells])
        values = DD.concatenate([part.values for part in parts])
        own = [values[:, j] for j in range(values.shape[1])]
        return Sums(cells, _totals(own, None, codes, len(cells), np.zeros(len(codes), bool))[:, 1:])


def _totals(values: list[Any], weights: Floats | None, codes: Codes, count: int, skip: Mask) -> DD:
    """Each code's weight and weighted sums. The sums are NaN if one of its rows is not finite."""
    marked, nothing = skip.copy(), np.zeros(len(values))
    totals = sums_by_code(Columns(values, marked, weights), nothing, codes, count)
    if len(undefined := codes[marked & ~skip]):
        totals[:, 0] = _totals([], weights, codes, count, skip)[:, 0]
        totals[undefined, 1:] = np.nan
    return totals


def cell_sums(
    evaluator: Evaluator,
    moment: Moment,
    values: list[Any],
    groups: Sequence[Labels] = (),
    weights: Floats | None = None,
    skip: Mask | None = None,
) -> Sums:
    """Sum the values over the evaluator's rows, within the groups and the moment's factors."""
    size = evaluator.chunk.size
    skip = np.zeros(size, bool) if skip is None else skip
    factors = [*groups, *map(evaluator.labels, moment.factors)]
    codes, cells = np.zeros(size, np.int32), [()]
    if factors:
        names = [[NO_LEVEL, *labels.names()] for labels in factors]
        codes, parts = combine_codes([f.codes + 1 for f in factors], [*map(len, names)], skip)
        levels = ([own[code] for code in part] for own, part in zip(names, parts, strict=True))
        cells = list(zip(*levels, strict=True))
    totals = _totals(values, weights, codes, len(cells), skip)
    used = np.flatnonzero(totals.hi[:, 0])
    return Sums([cells[j] for j in used], totals[used])


def _chunk_sums(
    moments: Sequence[Moment],
    by: Sequence[Node],
    exact: bool,
    response: int,
    rows: DesignChunk,
    residuals: Floats,
) -> list[Sums]:
    groups = [rows.evaluator.labels(node) for node in by]
    skip = np.logical_or.reduce([rows.skip, *(labels.codes < 0 for labels in groups)])
    found = []
    for moment in moments:
        evaluator = rows.exact_evaluator if exact else rows.evaluator
        if moment.setting:
            evaluator = Counterfactual(rows.design, rows.chunk, [moment.setting], exact)
        if moment == FITTED:
            values = [evaluator.value(rows.design.targets[response]) - residuals[response]]
        else:
            values = columns(evaluator, moment.products, moment.slope)
        found.append(cell_sums(evaluator, moment, values, groups, rows.weights, skip))
    return found


def _merge(first: list[Sums], second: list[Sums]) -> list[Sums]:
    return list(map(Sums.joined, first, second))


def from_rows(
    estimate: Estimate, source: Source, moments: Sequence[Moment], by: Sequence[Node]
) -> list[Sums]:
    """All the moments from one pass, in extended precision if the model's terms cancel."""
    model = estimate.model
    exact = model.residualiser.exact or isinstance(model.solution.whitener, DD)
    function = partial(_chunk_sums, moments, by, exact, estimate.response)
    width = max(len(moment.products) for moment in moments)
    labels = [node.value for node in by if node.kind == "name"]
    return fold_rows(model, source, function, _merge, width, labels)
