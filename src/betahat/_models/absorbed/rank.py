"""The degrees of freedom of absorbed effects: the rank of their dummies, which are never formed.

A factor whose levels are unions of another's costs none, and neither does a slope that other
effects span. If three or more other factors have over 2,000 levels outside the largest, only
dependencies between pairs are counted, and past about as many levels spanned slopes are not looked
for. Both can only enlarge the errors.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.absorbing import graphs
from betahat._core.absorbing.gram import MOST_DENSE_LEVELS
from betahat._core.columns import Mask
from betahat._core.tolerances import DUMMIES_ZERO_PIVOT

_SAMPLED_ROWS = 50_000


class EffectsRank(NamedTuple):
    df: int
    components: list[NDArray[np.int32]]  # of the first factor's levels and each later one's
    redundant: frozenset[int]  # the factors whose levels are unions of another's


def effects_rank(
    codes: Sequence[NDArray[np.int32]], counts: Sequence[NDArray[np.int64]], singletons: Mask
) -> EffectsRank:
    """For each factor, `codes` has each row's level and `counts` each level's rows that are kept.

    The dummies of two factors have one dependency for each connected component of the graph in
    which rows link levels. That settles the rank unless three factors or more are not redundant.
    """
    levels = [int(np.count_nonzero(own)) for own in counts]
    # A third factor's singleton may be the only link between two levels.
    has_false_links = len(counts) > 2 and singletons.any()
    kept = [own[~singletons] for own in codes] if has_false_links else codes
    shared, components = np.zeros((len(counts), len(counts)), int), []
    for a, b in combinations(range(len(counts)), 2):
        sizes = len(counts[a]), len(counts[b])
        roots = graphs.components(kept[a], kept[b], sizes)
        shared[a, b] = shared[b, a] = len(np.unique(roots[sizes[0] :][counts[b] > 0]))
        if a == 0:  # Singletons can be predicted, so their links count here.
            components.append(
                graphs.components(codes[a], codes[b], sizes) if has_false_links else roots
            )
    order = sorted(range(len(counts)), key=lambda factor: -levels[factor])
    redundant = frozenset(b for a, b in combinations(order, 2) if shared[a, b] == levels[b])
    needed = [factor for factor in order if factor not in redundant]
    df = sum(levels[factor] for factor in needed) - _heaviest_tree(shared, needed)
    if len(needed) > 2 and sum(levels[factor] for factor in needed[1:]) <= MOST_DENSE_LEVELS:
        largest = levels[needed[0]]
        df = largest + _rank_within([kept[factor] for factor in needed], at_most=df - largest)
    return EffectsRank(df, components, redundant)


def _heaviest_tree(shared: NDArray[np.int64], factors: Sequence[int]) -> int:
    """The most dependencies that are certain when each factor is compared with one other.

    This is the weight of a maximum spanning tree, by Prim's algorithm.
    """
    inside, outside, total = [factors[0]], set(factors[1:]), 0
    while outside:
        weight, nearest = max((int(shared[a, b]), b) for a in inside for b in outside)
        inside.append(nearest)
        outside.remove(nearest)
        total += weight
    return total


def _rank_within(codes: Sequence[NDArray[np.int32]], at_most: int) -> int:
    """The rank that the later factors' dummies add to those of the first.

    Subtracting from each row some fixed row of the same first level eliminates the first factor
    and keeps the matrix sparse. A sample of the rows usually reaches the known bound already.
    """
    from scipy.linalg.lapack import dpstrf
    from scipy.sparse import eye_array, hstack

    first, *others = codes
    representative = np.zeros(first.max() + 1, np.intp)
    representative[first] = np.arange(len(first))
    # For each later factor, levels x its dummies. Levels that only singletons had get no column.
    dummies = [eye_array(own.max() + 1, format="csr")[:, np.bincount(own) > 0] for own in others]
    gram: Any = 0
    batches = -(-len(first) // _SAMPLED_ROWS)
    for batch in range(batches):
        rows, fixed = slice(batch, None, batches), representative[first[batch::batches]]
        pairs = zip(dummies, others, strict=True)
        differences = hstack([dummy[own[rows]] - dummy[own[fixed]] for dummy, own in pairs])
        gram += (differences.T @ differences).toarray()
        if batch in (0, batches - 1):
            scale = np.sqrt(gram.diagonal().clip(1))
            _, _, rank, _ = dpstrf(gram / np.outer(scale, scale), tol=DUMMIES_ZERO_PIVOT)
            if rank >= at_most:
                break
    return int(rank)
