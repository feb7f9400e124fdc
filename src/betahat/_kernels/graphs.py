"""Loops over the graph of absorbed levels, in which each row joins its levels."""

from typing import Any

import numpy as np

from betahat._kernels.declare import (
    Codes1,
    Codes2,
    Floats1,
    Floats2,
    Ints1,
    Ints2,
    Mask1,
    helper,
    kernel,
)

# Rounding in the sums on either side of a weaker link would swamp what the link itself says.
_WEAKEST_LINK = 1e-24


@helper
def _find_root(roots: Any, node: int) -> Any:
    while roots[node] != node:
        roots[node] = roots[roots[node]]  # Halving the path shortens later searches.
        node = roots[node]
    return node


@kernel
def join_components(first: Codes1, second: Codes1, partners: Codes1, roots: Codes1) -> None:
    """Union-find on the second factor's levels; `roots` ends as the lowest in each component.

    Each level of the first factor stands for its entry in `partners`: the first that it meets.
    """
    count = len(roots)
    for row in range(len(first)):
        if count == 1:  # All are joined, so any level will do as a partner.
            break
        if partners[first[row]] < 0:
            partners[first[row]] = second[row]
        a, b = _find_root(roots, partners[first[row]]), _find_root(roots, second[row])
        if a != b:
            roots[max(a, b)], count = min(a, b), count - 1
    for node in range(len(roots)):
        roots[node] = roots[roots[node]]


@kernel
def peel_singletons(
    codes: Codes2, counts: Ints1, left: Ints1, dropped: Mask1, waiting: Ints1
) -> None:
    """Mark the rows that are alone in a level, again and again, lowering `counts` to match.

    `codes` is factors x rows, with the levels of all factors in one numbering. `left` is the sum
    of each level's row numbers, so when one row is left in a level, it is that row.
    `waiting` is room for a stack of levels.
    """
    size = 0
    for level in range(len(counts)):
        if counts[level] == 1:
            waiting[size], size = level, size + 1
    while size:
        size -= 1
        if counts[waiting[size]] == 1:
            row = left[waiting[size]]
            dropped[row] = True
            for factor in range(len(codes)):
                level = codes[factor, row]
                counts[level] -= 1
                left[level] -= row
                if counts[level] == 1:
                    waiting[size], size = level, size + 1


@helper
def _sort_by(items: Any, count: int, keys: Any) -> None:
    """Shell's sort of the first `count` items by their keys; Numba's own sort allocates."""
    gap = count
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for place in range(gap, count):
            item, to = items[place], place
            while to >= gap and keys[items[to - gap]] > keys[item]:
                items[to], to = items[to - gap], to - gap
            items[to] = item


@kernel
def approximate_cholesky(
    ends: Ints2, weights: Floats1, masses: Floats1, uniforms: Floats1, lists: Ints2, sums: Floats2,
    starts: Ints1, others: Ints1, shares: Floats1, pivots: Floats1,
) -> None:  # fmt: skip
    """Factor a graph's Laplacian approximately (Kyng and Sachdeva, 2016), node by node.

    Eliminating a node joins all of its neighbours. A random tree with the same expectation stands
    in for that clique, so the graph never grows, and the factor is a good preconditioner.

    `ends` has each edge's earlier and later node. It is used up, as are the edges' `weights` and
    the nodes' `masses`; `lists` and `sums` are work space. The factor is the last four arrays, in
    compressed columns. If `others` is too short for it, `starts[-1]` is left at -1.
    """
    # Each edge waits in the linked list of its earlier node, whose place in `ends` holds the link.
    link, far = ends[0], ends[1]
    head, slots, neighbours, summed, running = lists[0], lists[1], lists[2], sums[0], sums[1]
    head[:] = -1
    starts[0], starts[-1] = 0, -1
    for edge in range(len(weights)):
        node = link[edge]
        link[edge], head[node] = head[node], edge
    for node in range(len(pivots)):
        edge, degree, start, pivot = head[node], 0, starts[node], 0.0
        while edge >= 0:
            if summed[far[edge]] == 0:
                neighbours[degree], slots[degree], degree = far[edge], edge, degree + 1
            summed[far[edge]] += weights[edge]
            edge = link[edge]
        if start + degree > len(others):
            return
        starts[node + 1] = start + degree
        _sort_by(neighbours, degree, summed)
        for i in range(degree):
            running[i] = pivot = pivot + summed[neighbours[i]]
        for i in range(degree):
            a, heavier = neighbours[i], pivot - running[i]
            others[start + i], shares[start + i] = a, summed[a] / pivot
            if i < degree - 1:  # Join it to a heavier neighbour, drawn in proportion to weight.
                draw = running[i] + uniforms[(start + i) % len(uniforms)] * heavier
                drawn = np.searchsorted(running[:degree], draw)
                b, edge = neighbours[min(max(drawn, i + 1), degree - 1)], slots[i]
                far[edge], link[edge], head[min(a, b)] = max(a, b), head[min(a, b)], edge
                weights[edge] = summed[a] * heavier / pivot
            summed[a] = 0.0
            masses[a] += shares[start + i] * masses[node]
        pivots[node] = 0.0 if pivot < _WEAKEST_LINK * masses[node] else pivot


@kernel
def solve_factored(
    starts: Ints1, others: Ints1, shares: Floats1, pivots: Floats1, x: Floats2
) -> None:
    """Apply the inverse of `approximate_cholesky` in place; x is nodes x columns."""
    for node in range(len(pivots)):
        for at in range(starts[node], starts[node + 1]):
            for column in range(x.shape[1]):
                x[others[at], column] += shares[at] * x[node, column]
    for node in range(len(pivots) - 1, -1, -1):
        for column in range(x.shape[1]):
            x[node, column] = x[node, column] / pivots[node] if pivots[node] else 0.0
        for at in range(starts[node], starts[node + 1]):
            for column in range(x.shape[1]):
                x[node, column] += shares[at] * x[others[at], column]
