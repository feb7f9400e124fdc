"""The average row of the design matrix, or of its derivative, at each point of a grid of settings.

A term's columns are products of its variables. Those that the setting decides are evaluated on the
grid alone, and only the product of the others is averaged over the rows. So a grid of any size
needs the same few moments, unless one expression mixes set and unset columns, as `I(x * z)` does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.levels import INDICATOR
from betahat._design.design import Piece, Product
from betahat._design.levels.coding import contrast_pattern, in_order
from betahat._formula import Node
from betahat._inference.effects.combinations import require_room
from betahat._inference.effects.counterfactual import Counterfactual, columns
from betahat._inference.effects.moments import NO_LEVEL, Moment, Sums, cell_sums, from_rows
from betahat._inference.effects.summary_moments import SummaryMoments
from betahat._inference.effects.variables import Setting, Value, leaves, moves_with, settings
from betahat._inference.estimate import Estimate
from betahat._inference.passes import require_source
from betahat._sources.chunk import Source


class Question(NamedTuple):
    grid: list[Setting]  # all of the same variables
    slope: Node | None = None  # the variable to differentiate in
    # If only differences in these variables are wanted, the terms without them can be left out.
    changing: frozenset[Node] = frozenset()


class _Term(NamedTuple):
    variables: tuple[Node, ...]
    places: list[int]  # among the predictors, after which comes the sum of the offsets
    products: list[Product]  # the numeric part of each column
    contrasted: frozenset[Node] = frozenset()


class _Summand(NamedTuple):
    """A term's columns, or one of the product rule's two halves of their derivative."""

    term: _Term
    decided: DD  # grid x columns: the product of the variables that the setting decides
    moments: list[Moment]  # of the others, at each point of the grid
    products: list[int]  # which of a moment's products each column has


class Population:
    """The rows to average over: the fitted ones in groups, or every combination of some levels."""

    def __init__(
        self,
        estimate: Estimate,
        source: Source | None,
        what: str,
        by: Sequence[Node] = (),
        balance: Mapping[Node, list[Value]] | None = None,
    ) -> None:
        self.estimate, self.source, self.what = estimate, source, what
        self.by, self.balance = by, balance
        self.model, self.design = estimate.model, estimate.model.design
        self.sums: dict[Moment, Sums] = {}

    def measure(self, moments: Sequence[Moment]) -> None:
        """Find these sums: from the summary where it has them, and all the others in one pass."""
        is_balanced = self.balance is not None
        known = self._balanced if is_balanced else SummaryMoments(self.model, self.by)
        found = {moment: known(moment) for moment in dict.fromkeys([Moment(), *moments])}
        self.sums |= {moment: sums for moment, sums in found.items() if sums is not None}
        if lacking := [moment for moment in found if moment not in self.sums]:
            source = require_source(self.source, f"For these variables, {self.what}")
            sums = from_rows(self.estimate, source, lacking, self.by)
            self.sums |= zip(lacking, sums, strict=True)

    def _balanced(self, moment: Moment) -> Sums | None:
        balance = self.balance or {}
        nodes = (*moment.factors, *(piece.node for own in moment.products for piece in own))
        stops = {*balance, *dict(moment.setting)}
        crossed = {node: balance[node] for node in leaves(nodes, stops) if node in balance}
        grid = [setting + moment.setting for setting in settings(crossed)]
        rows = Counterfactual.of_grid(self.design, grid)
        return cell_sums(rows, moment, columns(rows, moment.products, moment.slope))

    @cached_property
    def groups(self) -> list[tuple[str, ...]]:
        """The combinations of the `by` variables that have rows, in the order of their levels."""
        cells, ranks, factors = self.sums[Moment()].cells, [], self.model.coding.factors
        for place, node in enumerate(self.by):
            declared = factors[node].levels if node in factors else ()
            if self.source is not None and not declared and node.kind == "name":
                declared = self.source.column_type(node.value).levels
            order = in_order({cell[place] for cell in cells}, declared)
            ranks.append({level: rank for rank, level in enumerate(order)})
        return sorted(cells, key=lambda cell: [*map(dict.get, ranks, cell)])

    def means(
        self,
        moment: Moment,
        products: Sequence[int] = (0,),
        coded: Callable[[Node, Sequence[str]], Floats] | None = None,
    ) -> DD:
        """Groups x columns: the means of the products, times the factors' `coded` values."""
        cells, values = self.sums[moment]
        sums, start = values[:, np.add(products, 1)], len(self.by)
        for place, factor in enumerate(moment.factors, start):
            sums = sums * coded(factor, [cell[place] for cell in cells]) if coded else sums
        by_group = Sums([cell[:start] for cell in cells], DD.concatenate([values[:, :1], sums], 1))
        groups, totals = Sums.joined(by_group)
        places = {group: place for place, group in enumerate(groups)}
        totals = totals[[places[group] for group in self.groups]]
        return totals[:, 1:] / totals[:, :1]

    @cached_property
    def _terms(self) -> list[_Term]:
        design, coding = self.design, self.model.coding
        pattern = contrast_pattern(design, coding.factors)
        terms = [
            _Term(term, [], [], frozenset(contrasted))
            for term, contrasted in zip(design.formula.terms, pattern, strict=True)
        ]
        for place, predictor in enumerate(coding.predictors):
            term, numeric = terms[predictor.term], predictor.numeric
            term.places.append(place)
            term.products.append(() if numeric == INDICATOR else design.numeric[numeric])
        offsets = [_Term((n,), [self.model.p], [(Piece(n),)]) for n in design.formula.offsets]
        return [term for term in terms if term.places] + offsets

    def _coded(self, term: _Term, node: Node, levels: Sequence[str]) -> Floats:
        """Levels x the term's columns: a factor's contrasts, and NaN for a level it never had."""
        factor, predictors = self.model.coding.factors[node], self.model.coding.predictors
        number = {level: index for index, level in enumerate(factor.levels)}
        given = np.array([number.get(level, -1) for level in levels])[:, None]
        values = 1.0 * (given == [number[predictors[j].levels[node]] for j in term.places])
        if factor.sum_coded and node in term.contrasted:
            values -= given == number[factor.reference]
        return np.where(given < 0, np.nan, values)

    def _summands(self, question: Question) -> Iterator[_Summand]:
        """Split each term into what the grid decides, and the moments that the rest needs.

        The derivative of (decided x free) has two summands, with the slope on one side in each.
        """
        grid, slope, changing = question
        rows, stops = Counterfactual.of_grid(self.design, grid), dict(grid[0]).keys()
        for term in self._terms:
            if changing and changing.isdisjoint(leaves(term.variables, stops)):
                continue
            decided = [v for v in term.variables if stops >= set(leaves([v], stops))]
            free = [v for v in term.variables if v not in decided]
            for on_grid, on_rows in dict.fromkeys([(slope, None), (None, slope)]):
                if slope and not any(moves_with(v, slope) for v in (decided if on_grid else free)):
                    continue
                own, others = (
                    [tuple(p for p in product if p.node in side) for product in term.products]
                    for side in (decided, free)
                )
                values = DD.concatenate([DD.of(c)[None] for c in columns(rows, own, on_grid)]).T
                for factor in filter(self.design.is_factor, decided):
                    labels = rows.labels(factor)
                    values *= self._coded(term, factor, [*labels.names(), NO_LEVEL])[labels.codes]
                products, mixed = tuple(dict.fromkeys(others)), set(leaves(free, stops))
                moment = Moment(tuple(filter(self.design.is_factor, free)), products, on_rows)
                moments = [
                    moment._replace(setting=tuple(item for item in point if item[0] in mixed))
                    for point in grid
                ]
                yield _Summand(term, values, moments, [*map(products.index, others)])

    def averages(self, questions: Sequence[Question], extra: Sequence[Moment] = ()) -> list[DD]:
        """For each question, grid x groups x (the predictors, and then the sum of the offsets)."""
        plans = [list(self._summands(question)) for question in questions]
        self.measure([*extra, *(m for plan in plans for part in plan for m in part.moments)])
        require_room(self.model, sum(len(q.grid) for q in questions) * len(self.groups))
        results = []
        for question, plan in zip(questions, plans, strict=True):
            total = DD.zeros(len(question.grid), len(self.groups), self.model.p + 1)
            for term, decided, moments, products in plan:
                coded = partial(self._coded, term)
                means = {m: self.means(m, products, coded)[None] for m in dict.fromkeys(moments)}
                stacked = DD.concatenate([means[m] for m in (moments if len(means) > 1 else means)])
                total[:, :, term.places] += stacked * decided[:, None]
            results.append(total)
        return results
