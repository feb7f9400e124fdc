"""Compiled loops for absorbing several factors."""

from typing import Any

import numpy as np

from betahat._core import graphs
from betahat._core.dd import DD
from betahat._core.packing import aligned_zeros
from betahat._core.simd import LANES, dd_add, dd_multiply, fma, kernel, load, splat, store

peel_singletons = kernel(graphs.peel_singletons)
join_components = kernel(graphs.join_components)


@kernel
def _transfer(
    values: Any, sources: Any, targets: Any, weights: Any, low_weights: Any, out: Any
) -> None:
    """`values` and `out` have one leading entry for float64, or two for double-double."""
    width, low_in, low_out = out.shape[2], values[0].size, out[0].size
    for lane in range(0, width, LANES):
        if len(out) == 1 and not len(weights):
            for row in range(len(sources)):
                at, to = sources[row] * width + lane, targets[row] * width + lane
                store(out, to, load(values, at) + load(out, to))
            continue
        weight, weight_low = splat(1.0), splat(0.0)
        for row in range(len(sources)):
            at, to = sources[row] * width + lane, targets[row] * width + lane
            if len(weights):
                weight, weight_low = splat(weights[row]), splat(low_weights[row])
            if len(out) == 1:
                store(out, to, fma(load(values, at), weight, load(out, to)))
            else:
                x, x_low = dd_multiply(
                    load(values, at), load(values, low_in + at), weight, weight_low
                )
                x, x_low = dd_add(load(out, to), load(out, low_out + to), x, x_low)
                store(out, to, x)
                store(out, low_out + to, x_low)


def transfer(values: Any, sources: Any, targets: Any, weights: DD | None, count: int) -> Any:
    parts = (values.hi, values.lo) if isinstance(values, DD) else (values,)
    levels, width = values.shape
    padded = -(-width // LANES) * LANES
    given, out = (aligned_zeros(len(parts), size, padded) for size in (levels, count))
    for room, part in zip(given, parts, strict=True):
        room[:, :width] = part
    weights = DD.zeros(0) if weights is None else weights
    _transfer(given, sources, targets, weights.hi, weights.lo, out)
    return DD(*out[:, :, :width]) if isinstance(values, DD) else out[0, :, :width]


@kernel
def sparse_factor(first: Any, second: Any, weights: Any, order: Any, uniforms: Any) -> Any:
    """An approximate Cholesky factor of a graph's Laplacian (Kyng and Sachdeva).

    Eliminating a node joins all of its neighbours. A random tree with the same expectation stands
    in for that clique, so the graph never grows, and the factor is a good preconditioner.
    `order` gives each node's turn.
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
    return starts, others, shares, pivots


@kernel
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
