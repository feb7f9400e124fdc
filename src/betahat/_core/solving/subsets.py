"""Searches among subsets of the terms. `_kernels/choosing/subsets.py` describes the tree."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from time import monotonic
from typing import NamedTuple

import numpy as np

from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats, rounded
from betahat._core.solving.solver import CollinearityFloor, Solution, solve
from betahat._core.tolerances import EXACT_FIT_SHARE, SMALLEST_SHARE
from betahat._kernels import kernels
from betahat._kernels.choosing import subset_layout as at


class Regressions(NamedTuple):
    """The regressions of one response on subsets of some terms."""

    cross: DD  # of the predictors, and then the response
    floor: CollinearityFloor
    rows: int
    columns: Sequence[Sequence[int]]  # each term's predictors
    needs: Mask  # [a, b] says that b is a margin of a, and so comes before it

    def solve(self, terms: Sequence[int], exact: bool = False) -> tuple[list[int], Solution]:
        """The predictors of some terms, and their solution."""
        own, y = [j for term in terms for j in self.columns[term]], len(self.floor.inputs)
        cross = self.cross[np.ix_([*own, y], [*own, y])]
        return own, solve(cross, len(own), self.floor.take(own, [y]), self.rows, exact)

    def solve_each(self, subsets: Sequence[Sequence[int]]) -> tuple[DD, Floats, Floats]:
        """The slopes (predictors x subsets), the SSE and the rank of subsets in rising size.

        A chain of nested subsets needs one solve. In the order in which its terms join, each subset
        is the leading columns, so it has the leading effects and leaves the others in its SSE.
        Only a solve in extended precision gives the small effects of a tight fit their digits.
        """
        slopes, left = DD.zeros(len(self.floor.inputs), len(subsets)), dict(enumerate(subsets))
        sse, ranks = np.zeros((2, len(subsets)))
        while left:
            order, widths = dict[int, None](), {}
            for place, terms in [*left.items()]:
                if order.keys() <= set(terms):
                    order |= dict.fromkeys(left.pop(place))
                    widths[place] = [sum(len(self.columns[term]) for term in terms)]
            (own, found), chain = self.solve([*order], exact=True), [*widths]
            has = (np.arange(len(own)) < [*widths.values()]).T
            slopes[np.ix_(own, chain)] = DD.of(found.whitener).T @ (found.effects * has)
            sse[chain], ranks[chain] = found.sse + found.effects.T**2 @ ~has, has[found.kept].sum(0)
        return slopes, sse * (sse > EXACT_FIT_SHARE * self.cross.hi[-1, -1]), ranks


class Found(NamedTuple):
    # For each size, the subset with the least SSE. Last, that with the least SSE * growth**rank.
    subsets: list[list[int]]
    unsettled: Mask  # which of those a search that ran out of time has not proved


class Tree:
    """Nodes of a search that goes `depth` deep. Their SSEs are in units of `unit`."""

    def __init__(self, regressions: Regressions, depth: int = 1) -> None:
        cross, floor, _, columns, needs = regressions
        self.terms, self.needs, self.kernels = len(columns), needs, kernels("choosing.subsets")
        own, whole = regressions.solve(range(self.terms))
        # R comes from the extended solve, so its rounding to float64 costs the digits that QR of
        # the rows would, and not twice as many.
        factor = np.triu(whole.whiten(cross[np.ix_(own, own)]))
        is_unique = whole.kept.copy()  # whether every solution gives a column the same slope
        for column, weights, partners, _ in whole.dependencies:
            factor[:, column] = factor[:, partners] @ weights[[*partners]]
            is_unique[[*partners]] = False
        factor = np.column_stack([factor, whole.effects])[whole.kept]
        factor = np.vstack([factor, np.append(np.zeros(len(own)), np.sqrt(whole.sse))])
        rounding = np.maximum(floor.squares, SMALLEST_SHARE * cross.hi.diagonal())[[*own, -1]]
        scale = np.sqrt(np.where(rounding > 0, rounding, inf))
        self.unit = rounding[-1]
        self.inverse = rounded(whole.whitener) * is_unique * np.sqrt(rounding[:-1])
        slots, width = at.STACK + depth + 1, max(len(own), self.terms) + 3
        self.triangles = np.empty((slots, *factor.shape))
        self.triangles[1] = factor / scale
        self.layouts = np.zeros((slots, at.STATE + 1, width), np.int64)
        self.sse = np.zeros((slots, 3, width))
        self.arrays = self.triangles, self.layouts, self.sse, np.pad(needs, (0, 1))
        layout = self.layouts[1]
        layout[at.TERMS], layout[at.RANKS, 1:] = range(width), len(factor)
        layout[at.STARTS, 1 : self.terms + 2] = np.cumsum([*map(len, columns), 1])
        layout[at.STATE, at.SIZE] = self.terms + 1
        self._arrange(1, 0, 0, range(self.terms + 1))

    def _arrange(self, source: int, target: int, fixed: int, picks: Sequence[int]) -> None:
        self.layouts[target, at.PICKS, fixed : fixed + len(picks)] = picks
        self.kernels.arrange(*self.arrays[:3], source, target, fixed, fixed + len(picks))

    def start(self, order: Sequence[int], fixed: int = 0) -> Floats:
        """Put the terms in an order at the foot of the stack. Gives each leading subset's SSE."""
        self._arrange(0, at.STACK, 0, [*order, self.terms])
        self.layouts[at.STACK, at.STATE, at.FIXED] = fixed
        return self.sse[at.STACK, at.LEADING, : self.terms + 1]

    def steps(self, kept: list[int], most: int, adds: bool, growth: float) -> list[int]:
        """An order whose leading subsets are the steps, each to the least SSE * growth**rank."""
        inside, outside = [*kept], list[int]()
        free = [term for term in range(self.terms) if term not in kept]
        self.start(inside + free, len(kept))
        node, spare = at.STACK, at.STACK + 1
        while free and not (adds and len(inside) == most):
            self.kernels.try_each(*self.arrays, node, adds, growth)
            # A term may join only after its margins, and leave only after those that contain it.
            is_blocked = self.needs[np.ix_(free, free)].any(axis=1 if adds else 0)
            costs = self.sse[node, at.COSTS, len(inside) :][: len(free)]
            best = int(np.where(is_blocked, inf, costs).argmin())
            picks = [*range(len(inside), len(inside) + len(free) + 1)]
            moved = picks.pop(best)
            self._arrange(node, spare, len(inside), [moved, *picks] if adds else picks)
            (inside if adds else outside).append(free.pop(best))
            node, spare = spare, node
            self.layouts[node, at.STATE, at.FIXED] = len(inside)
        return inside + free + outside[::-1]

    def _curvature(self) -> Floats:
        """A diagonal that X'X exceeds: 1 / (L V_jj), for V the inverse of X'X.

        L is the largest eigenvalue of the slopes' correlations, raised to allow for rounding. The
        columns of a dependency can stand in for each other at no cost, so they get 0.
        """
        variances = np.vecdot(self.inverse.T, self.inverse.T)
        variances[variances == 0] = inf
        return 1 / (variances * (np.linalg.norm(self.inverse / np.sqrt(variances), 2) ** 2 + 1e-4))

    def _branch(
        self, growth: float, least: Floats, chosen: Mask, every: Floats, end: float
    ) -> Mask:
        """Search until the time `end`. Gives the records that might still fall."""
        top, curvature = np.array([at.STACK]), self._curvature()
        self.kernels.price(*self.arrays[:3], at.STACK, curvature)
        unsettled, is_late = np.zeros(len(least), bool), False
        while top[0] >= at.STACK:
            # The kernel takes an array of marks that is not empty as the signal to stop.
            marks = unsettled if is_late else unsettled[:0]
            self.kernels.branch_and_bound(
                *self.arrays, curvature, growth, least, chosen, every, top, marks
            )
            is_late = monotonic() > end
        return unsettled

    def search(self, method: str, kept: list[int], most: int, growth: float, end: float) -> Found:
        """`least` and `chosen` are the records: one for each size, and one for the criterion."""
        least, chosen = np.full(most + 2, inf), np.zeros((most + 2, self.terms), bool)
        unsettled = np.zeros(most + 2, bool)
        # Steps by the criterion come first. They do not count for the sizes, which go by SSE.
        for by in dict.fromkeys([growth, 1.0]):
            least[:-1] = inf
            for adds in {"forward": [True], "backward": [False], "best": [True, False]}[method]:
                self.start(self.steps(kept, most, adds, by), len(kept))
                self.kernels.record(self.layouts, self.sse, at.STACK, growth, least, chosen)
        if method == "best":
            # The steps gave records to beat. They also left first the terms that matter most, so
            # that the largest subtrees have the highest bounds.
            least[:-1][: len(kept) + 2] = 0  # The first step forward tried every term.
            unsettled = self._branch(growth, least, chosen, np.zeros(0), end)
        subsets = [np.flatnonzero(own).tolist() for own in chosen[len(kept) :]]
        return Found(subsets, unsettled[len(kept) :])

    def shapley(self, order: list[int]) -> Floats:
        """Each term's mean fall in SSE, over all the orders in which it follows its margins."""
        # `every` gets each subset's SSE, at the number whose bits are its terms.
        every, shares = np.zeros(1 << self.terms), np.zeros(self.terms)
        every[np.cumsum([0, *(1 << term for term in order)])] = self.start(order)
        self._branch(1.0, np.full(self.terms + 2, inf), self.needs, every, inf)
        self.kernels.shapley(every, np.zeros((2, len(every))), shares)
        return shares
