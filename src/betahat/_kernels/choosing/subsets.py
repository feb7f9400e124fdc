"""Regressions on many subsets of some terms, by Givens rotations of one triangular factor.

A *node* is a list of terms that ends with the response, and the R of the QR factorisation of their
columns. Its last column gives the SSE of every leading part of the list. Its first few terms are
fixed, and it has a child for each of the others, which drops that term and fixes those before it.
Every subset then leads exactly one node: see Gatu and Kontoghiorghes (2006), "Branch-and-bound
algorithms for computing the best-subset regression models".

A term comes after its margins in every list, and is dropped along with any of them. Each column is
in units of its own rounding, so one that the earlier columns leave less than 1 of is collinear.

A *tree* is four arrays. Three have a slot for each node that is held: `triangles`, `layouts` (whose
rows are named in `subset_layout.py`) and `sse`. In the fourth, `needs[a, b]` says that b is a
margin of a.
"""

import math
from typing import Annotated, Any, TypeAlias

from betahat._kernels.choosing.subset_layout import (
    COLUMNS,
    COSTS,
    FIXED,
    LEADING,
    NEXT,
    PICKS,
    PIVOTS,
    RANKS,
    SIZE,
    SLOPES,
    SPARE,
    STACK,
    STARTS,
    STATE,
    TERMS,
)
from betahat._kernels.declare import (
    Floats1,
    Floats2,
    Floats3,
    Ints1,
    Ints3,
    Mask1,
    kernel,
    subroutine,
)

Mask2: TypeAlias = Annotated[Any, "bool", 2]
# A subset must beat another by more than rounding, or ties would all have to be searched.
_BETTER = 1 - 1e-12
_WORK = 10**7  # operations in one call, after which Python can notice Ctrl-C or the time


@kernel
def arrange(
    triangles: Floats3,
    layouts: Ints3,
    sse: Floats3,
    source: int,
    target: int,
    fixed: int,
    size: int,
) -> None:
    """A node of the source's first `fixed` terms, and then those at the target's `PICKS`."""
    old, new, was, now = triangles[source], triangles[target], layouts[source], layouts[target]
    for i in range(fixed + 1):
        for row in range(RANKS + 1):
            now[row, i] = was[row, i]
    now[STATE, SIZE], now[STATE, FIXED], now[STATE, NEXT] = size, fixed, size - 2
    rank, bottom, end = was[RANKS, fixed], was[RANKS, was[STATE, SIZE]], was[STARTS, fixed]
    for i in range(fixed, size):
        pick = now[PICKS, i]
        for column in range(was[STARTS, pick], was[STARTS, pick + 1]):
            now[COLUMNS, end] = column
            end += 1
        now[TERMS, i], now[STARTS, i + 1] = was[TERMS, pick], end
    columns = now[COLUMNS, was[STARTS, fixed] : end]
    for row in range(rank, bottom):
        copy = new[row, end - len(columns) :]
        for k in range(len(columns)):
            copy[k] = old[row, columns[k]]
    for i in range(fixed, size):
        for column in range(now[STARTS, i], now[STARTS, i + 1]):
            # Rotating neighbours, from the bottom up, keeps most of the zeros in later columns.
            for row in range(bottom - 1, rank, -1):
                if new[row, column]:
                    upper, lower = new[row - 1, column:end], new[row, column:end]
                    norm = math.sqrt(upper[0] ** 2 + lower[0] ** 2) + 1e-300
                    cos, sin = upper[0] / norm, lower[0] / norm
                    for k in range(len(upper)):
                        a, b = upper[k], lower[k]
                        upper[k], lower[k] = cos * a + sin * b, cos * b - sin * a
                    lower[0] = 0.0
            if rank < bottom:
                if abs(new[rank, column]) > 1:
                    now[PIVOTS, rank] = column
                    rank += 1
                else:
                    new[rank, column] = 0.0
        now[RANKS, i + 1] = rank
    total = 0.0
    for i in range(size - 1, fixed - 1, -1):
        for row in range(now[RANKS, i], now[RANKS, i + 1]):
            total += new[row, end - 1] ** 2
        sse[target, LEADING, i] = max(total, 1.0)


@subroutine
def _change(tree: Any, source: int, target: int, at: int, adds: bool) -> int:
    """Drop the term at a position, or add it alone to the fixed ones. Gives the number of terms."""
    triangles, layouts, sse, needs = tree
    terms, (size, fixed) = layouts[source, TERMS], layouts[source, STATE, :NEXT]
    end = fixed = fixed if adds else at
    for i in range(at, size):
        if (i == at or i == size - 1) if adds else (i > at and not needs[terms[i], terms[at]]):
            layouts[target, PICKS, end] = i
            end += 1
    arrange(triangles, layouts, sse, source, target, fixed, end)
    return end - 1


@kernel
def try_each(
    triangles: Floats3,
    layouts: Ints3,
    sse: Floats3,
    needs: Mask2,
    node: int,
    adds: bool,
    growth: float,
) -> None:
    """Set `COSTS`, for each term that is not fixed, to SSE * growth**rank after `_change`."""
    for at in range(layouts[node, STATE, FIXED], layouts[node, STATE, SIZE] - 1):
        size = _change((triangles, layouts, sse, needs), node, SPARE, at, adds)
        sse[node, COSTS, at] = sse[SPARE, LEADING, size] * growth ** layouts[SPARE, RANKS, size]


@kernel
def record(
    layouts: Ints3, sse: Floats3, node: int, growth: float, least: Floats1, chosen: Mask2
) -> None:
    """Keep any of a node's leading subsets that is the best so far.

    `least` and `chosen` have an entry for each size, and a last for the least SSE * growth**rank.
    """
    layout = layouts[node]
    for size in range(layout[STATE, FIXED], min(layout[STATE, SIZE], len(least) - 1)):
        own = sse[node, LEADING, size]
        for entry, score in (size, own), (len(least) - 1, own * growth ** layout[RANKS, size]):
            if score < least[entry]:
                least[entry], chosen[entry] = score * _BETTER, False
                for term in layout[TERMS, :size]:
                    chosen[entry, term] = True


@kernel
def price(triangles: Floats3, layouts: Ints3, sse: Floats3, node: int, curvature: Floats1) -> None:
    """Set `COSTS` so that dropping any terms raises the SSE by at least the sum of theirs.

    Moving the slopes by d raises it by d'X'X d, which is at least sum(curvature * d²). The slopes
    come from back-substitution, and slot 0 says where each term's curvatures are.
    """
    triangle, layout, slopes = triangles[node], layouts[node], sse[node, SLOPES]
    size, fixed = layout[STATE, :NEXT]
    y = layout[STARTS, size - 1]
    slopes[:y] = 0.0
    for i in range(size - 2, fixed - 1, -1):
        cost, offset = 0.0, layouts[0, STARTS, layout[TERMS, i]] - layout[STARTS, i]
        for row in range(layout[RANKS, i + 1] - 1, layout[RANKS, i] - 1, -1):
            column, rest = layout[PIVOTS, row], triangle[row, y]
            for later in range(y - 1, column, -1):
                rest -= triangle[row, later] * slopes[later]
            slopes[column] = rest / triangle[row, column]
            cost += curvature[offset + column] * slopes[column] ** 2
        sse[node, COSTS, i] = cost


@kernel
def branch_and_bound(
    triangles: Floats3,
    layouts: Ints3,
    sse: Floats3,
    needs: Mask2,
    curvature: Floats1,
    growth: float,
    least: Floats1,
    chosen: Mask2,
    every: Floats1,
    top: Ints1,
    unsettled: Mask1,
) -> None:
    """Go on with a depth-first search for a moment. `top[0]` is the slot of the current node.

    A subset of a child has at least the node's SSE, plus the cost of the dropped term, plus the
    least costs of as many more as it lacks. A child is skipped if that beats no record.

    If `every` is not empty, it gets each subset's SSE at the subset's bits, in place of records.
    If `unsettled` is not, the search goes no deeper, and marks the records that could still fall.
    """
    node, work, most = top[0], 0, len(least) - 2
    while node >= STACK and work < _WORK:
        layout, costs = layouts[node], sse[node, COSTS]
        layout[STATE, NEXT] -= 1
        size, fixed, at = layout[STATE, :3]
        if at < fixed:
            node -= 1
            continue
        # Each later term that adds to the rank here does so in any subset too.
        rank = layout[RANKS, at]
        for i in range(at + 1, size - 1):
            rank += layout[RANKS, i + 1] > layout[RANKS, i]
        bound, penalty = sse[node, LEADING, size - 1] + costs[at], growth**rank
        is_promising = False
        for terms in range(size - 2, at, -1):
            for entry, score in (terms, bound), (most + 1, bound * penalty):
                if terms <= most and score < least[entry]:
                    is_promising, unsettled[entry : entry + 1] = True, True
            bound += costs[terms]
            penalty /= growth
        for i in range(at, size - 2):  # The costs from `at` on are kept in falling order.
            costs[i], costs[i + 1] = max(costs[i], costs[i + 1]), min(costs[i], costs[i + 1])
        if len(unsettled) or not is_promising:
            continue
        size = _change((triangles, layouts, sse, needs), node, node + 1, at, False)
        node += 1
        work += (layouts[node, STARTS, size] - layout[STARTS, at] + 20) ** 2
        if not len(every):
            record(layouts, sse, node, growth, least, chosen)
            price(triangles, layouts, sse, node, curvature)
            continue
        bits = 0
        for i in range(size):
            bits += 1 << layouts[node, TERMS, i]
            if i >= at:
                every[bits] = sse[node, LEADING, i + 1]
    top[0] = node


@kernel
def shapley(every: Floats1, orders: Floats2, shares: Floats1) -> None:
    """Average each term's fall in SSE over the orders whose every leading subset has an SSE.

    `orders` is filled with the number of ways to reach each subset, and to go on from it to all.
    """
    before, after = orders[0], orders[1]
    before[0] = after[-1] = 1.0
    for bits in range(len(every)):
        for term in range(len(shares)):
            if every[bits] and bits >> term & 1:
                before[bits] += before[bits ^ 1 << term]
    for bits in range(len(every) - 1, 0, -1):
        for term in range(len(shares)):
            rest = bits ^ 1 << term
            if rest < bits and every[rest]:
                after[rest] += after[bits]
                shares[term] += (
                    before[rest] * after[bits] / before[-1] * (every[rest] - every[bits])
                )
