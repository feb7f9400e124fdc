"""Absorbed levels as a graph in which each row joins its levels.

These loops run as plain Python on small inputs, and `graph_kernels` compiles them for large ones.
"""

from typing import Any

import numpy as np


def peel_singletons(codes: Any, counts: Any, dropped: Any) -> None:
    """Mark the rows that are alone in a level, again and again, lowering `counts` to match.

    `codes` is factors x rows, with the levels of all factors in one numbering.
    """
    # When one row is left in a level, the exclusive-or of the level's row numbers is that row.
    left = np.zeros(len(counts), np.int64)
    for factor in range(len(codes)):
        for row in range(codes.shape[1]):
            left[codes[factor, row]] ^= row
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
                left[level] ^= row
                if counts[level] == 1:
                    waiting[size], size = level, size + 1


def join_components(first: Any, second: Any, dropped: Any, roots: Any) -> None:
    """Set each level's root to the lowest level that rows connect it with (union-find)."""
    for row in range(len(first)):
        a, b = roots[first[row]], roots[second[row]]
        if a != b and not dropped[row]:
            while roots[a] != a:
                roots[a] = a = roots[roots[a]]
            while roots[b] != b:
                roots[b] = b = roots[roots[b]]
            roots[max(a, b)] = roots[first[row]] = roots[second[row]] = min(a, b)
    for level in range(len(roots)):
        roots[level] = roots[roots[level]]
