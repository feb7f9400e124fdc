"""Absorbed levels as a graph in which each row joins its levels.

The loops run as plain Python on small inputs, and `graph_kernels` compiles them for large ones.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import bands

# Rounding in the sums on either side of a weaker link would swamp what the link itself says.
_WEAKEST_LINK = 1e-24


def loops(compiled: bool) -> Any:
    if compiled:
        from betahat._core.absorbing import graph_kernels

        return graph_kernels
    return sys.modules[__name__]


def components(
    first: NDArray[np.int32], second: NDArray[np.int32], sizes: tuple[int, int]
) -> NDArray[np.int32]:
    """For the first factor's levels and then the second's, the lowest second level linked to it."""
    # Each first level stands for one of its partners, which leaves a graph on the second's levels.
    partners, roots = np.full(sizes[0], -1, np.int32), np.arange(sizes[1], dtype=np.int32)
    for band in bands(len(first), 1, max(1 << 15, sizes[1])):
        levels, b = first[band].astype(np.intp), second[band]
        new = np.flatnonzero(partners.take(levels) < 0)
        partners[levels.take(new)] = b.take(new)
        a, b = roots.take(partners.take(levels)), roots.take(b)
        while len(apart := np.flatnonzero(a != b)):
            a, b = a.take(apart), b.take(apart)
            np.minimum.at(roots, np.maximum(a, b), np.minimum(a, b))
            while ((lower := roots.take(roots)) != roots).any():
                roots = lower
            a, b = roots.take(a), roots.take(b)
        if not roots.any():
            break
    return np.concatenate([roots.take(partners), roots])


def peel_singletons(codes: Any, counts: Any, left: Any, dropped: Any) -> None:
    """Mark the rows that are alone in a level, again and again, lowering `counts` to match.

    `codes` is factors x rows, with the levels of all factors in one numbering. `left` is the sum
    of each level's row numbers, so when one row is left in a level, it is that row.
    """
    waiting, size = np.empty(len(counts), np.int64), 0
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


def sparse_factor(
    first: Any, second: Any, weights: Any, order: Any, masses: Any, uniforms: Any
) -> Any:
    """An approximate Cholesky factor of a graph's Laplacian (Kyng and Sachdeva).

    Eliminating a node joins all of its neighbours. A random tree with the same expectation stands
    in for that clique, so the graph never grows, and the factor is a good preconditioner.
    `order` gives each node's turn, and `masses` are the nodes' weights in that order.
    """
    nodes, edges = len(order), len(first)
    # Each edge waits in the list of whichever end goes first.
    head, link = np.full(nodes, -1, np.int64), np.empty(edges, np.int64)
    far, weight = np.empty(edges, np.int64), weights.copy()
    for edge in range(edges):
        a, b = order[first[edge]], order[second[edge]]
        far[edge], link[edge], head[min(a, b)] = max(a, b), head[min(a, b)], edge
    starts, pivots = np.zeros(nodes + 1, np.int64), np.zeros(nodes)
    others, shares = np.empty(2 * edges, np.int64), np.empty(2 * edges)
    summed, slots, neighbours = (
        np.zeros(nodes),
        np.empty(nodes, np.int64),
        np.empty(nodes, np.int64),
    )
    for node in range(nodes):
        edge, degree, start = head[node], 0, starts[node]
        while edge >= 0:
            if summed[far[edge]] == 0:
                neighbours[degree], slots[degree], degree = far[edge], edge, degree + 1
            summed[far[edge]] += weight[edge]
            edge = link[edge]
        starts[node + 1] = start + degree
        if start + degree > len(others):
            others, shares = np.concatenate((others, others)), np.concatenate((shares, shares))
        ranked = neighbours[np.argsort(summed[neighbours[:degree]])]
        running = np.cumsum(summed[ranked])
        pivots[node] = running[-1] if degree else 0.0
        for i in range(degree):
            a, heavier = ranked[i], pivots[node] - running[i]
            others[start + i], shares[start + i] = a, summed[a] / pivots[node]
            if i < degree - 1:
                draw = running[i] + uniforms[(start + i) % len(uniforms)] * heavier
                b = ranked[min(max(np.searchsorted(running, draw), i + 1), degree - 1)]
                edge = slots[i]
                far[edge], link[edge], head[min(a, b)] = max(a, b), head[min(a, b)], edge
                weight[edge] = summed[a] * heavier / pivots[node]
            summed[a] = 0.0
            masses[a] += shares[start + i] * masses[node]
        if pivots[node] < _WEAKEST_LINK * masses[node]:
            pivots[node] = 0.0
    return starts, others, shares, pivots


def solve_factored(starts: Any, others: Any, shares: Any, pivots: Any, x: Any) -> None:
    """Apply the inverse of `sparse_factor` in place; x is nodes (in turn order) x columns."""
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
