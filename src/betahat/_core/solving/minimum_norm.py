"""From the same moments, the slopes of least norm, where columns are collinear."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.solving.solver import Dependency, Solution
from betahat._core.tolerances import HARMLESS_EXPLAINED_SHARE, HARMLESS_SSE_SHARE


def minimum_norm_slopes(solution: Solution) -> Floats:
    """Of all the slopes (p x m) that fit equally well, those with the least sum of squares.

    The solver has decided the rank, whatever the units. With W the dropped columns in terms of the
    kept ones, slopes v for the dropped leave b - W v for the kept.
    """
    slopes, dependencies = solution.slopes.hi, solution.dependencies
    if not dependencies:
        return slopes
    shares = _shares(slopes, dependencies)
    # A column that is only nearly a combination of others must not spoil the fit by its share.
    harm = np.array([d.excess for d in dependencies])[:, None] * shares**2
    explained = np.vecdot(solution.effects.T, solution.effects.T)
    allowed = HARMLESS_SSE_SHARE * solution.sse + HARMLESS_EXPLAINED_SHARE * explained
    if (harmful := (harm > allowed).any(axis=1)).any():
        harmless = tuple(compress(dependencies, ~harmful))
        return minimum_norm_slopes(solution._replace(dependencies=harmless))
    result = slopes - np.array([d.weights for d in dependencies]).T @ shares
    result[[d.column for d in dependencies]] = shares
    return result


def _shares(slopes: Floats, dependencies: Sequence[Dependency]) -> Floats:
    """The v that minimises |b - W v|² + |v|², a ridge regression of b on W.

    It is solved by QR, in the primal form or the dual, whichever has the fewer unknowns.
    """
    mix = np.zeros((len(slopes), len(dependencies)))
    for position, (_, weights, partners, _) in enumerate(dependencies):
        # The other weights may be rounding, which a column in much smaller units would magnify.
        mix[list(partners), position] = weights[list(partners)]
    tied = mix.any(axis=1)
    mix, basic = mix[tied], slopes[tied]
    rank, dropped = mix.shape
    if dropped <= rank:
        q, r = np.linalg.qr(np.vstack([mix, np.eye(dropped)]))
        return np.linalg.solve(r, q[:rank].T @ basic)
    q, r = np.linalg.qr(np.vstack([mix.T, np.eye(rank)]))
    return q[:dropped] @ np.linalg.solve(r.T, basic)


def cholesky_factor(cross: DD, solution: Solution) -> Floats:
    """R (rank x p) with R'R the predictors' cross-products: it stands in for all the rows."""
    p = len(solution.kept)
    return solution.whiten(cross[:p, :p])[solution.kept]
