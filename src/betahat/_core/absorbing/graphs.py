"""Absorbed levels as a graph in which each row joins its levels."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from betahat._core.columns import Mask
from betahat._core.dd import Floats
from betahat._kernels import kernels


def components(
    first: NDArray[np.int32], second: NDArray[np.int32], sizes: tuple[int, int]
) -> NDArray[np.int32]:
    """For the first factor's levels and then the second's, the lowest second level linked to it."""
    partners, roots = np.full(sizes[0], -1, np.int32), np.arange(sizes[1], dtype=np.int32)
    kernels("graphs").join_components(first, second, partners, roots)
    return np.concatenate([roots.take(partners), roots])


def peel_singletons(
    codes: NDArray[np.int32], counts: NDArray[np.int64], left: NDArray[np.int64], dropped: Mask
) -> None:
    """Mark in `dropped` the rows that are alone in a level, until there are no more."""
    kernels("graphs").peel_singletons(codes, counts, left, dropped, np.empty_like(counts))


def approximate_inverse(
    ends: NDArray[np.int64], weights: Floats, masses: Floats, uniforms: Floats
) -> Callable[[Floats], None]:
    """A function that roughly solves a graph's Laplacian for nodes x columns, in place.

    `ends` is 2 x edges, with the nodes numbered in the order in which to eliminate them.
    """
    graphs, nodes, room = kernels("graphs"), len(masses), 4 * len(weights)
    starts, pivots = np.full(nodes + 1, -1, np.int64), np.empty(nodes)
    while starts[-1] < 0:  # The size of the factor is known only once it is complete.
        graph = np.array([ends.min(axis=0), ends.max(axis=0)]), weights.copy(), masses.copy()
        work = np.empty((3, nodes), np.int64), np.zeros((2, nodes))
        factor = starts, np.empty(room, np.int64), np.empty(room), pivots
        graphs.approximate_cholesky(*graph, uniforms, *work, *factor)
        room *= 4
    return partial(graphs.solve_factored, *factor)
