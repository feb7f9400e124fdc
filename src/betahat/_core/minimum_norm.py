"""Other answers from the same moments: minimum-norm slopes, and non-negative ones."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from betahat._core.dd import DD, Floats, power_of_two
from betahat._core.solver import CollinearityFloor, Dependency, Solution, solve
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


def non_negative_slopes(
    cross: DD, floor: CollinearityFloor, rows: int, solution: Solution
) -> Floats:
    """The best slopes (p x m) that are all 0 or more, by Lawson and Hanson's NNLS."""
    from scipy.optimize import nnls

    slopes, p = solution.slopes.hi.copy(), len(solution.kept)
    if not len(bound := (slopes.min(axis=0) < 0).nonzero()[0]):
        return slopes
    columns = cholesky_factor(cross, solution)
    is_constant = cross.hi.diagonal()[:p] <= floor.squares[:p]
    columns[:, is_constant] = 0
    size = power_of_two(np.sqrt(np.vecdot(columns.T, columns.T)))
    for response in bound.tolist():
        target = solution.effects[solution.kept, response]
        in_float64 = nnls(columns / size, target / np.abs(target).max(), maxiter=30 * p)[0]
        # That found which slopes are free. Their values come from the moments, with all their
        # digits. One that then turns out to be negative is held at 0 too.
        free = in_float64.nonzero()[0].tolist()
        slopes[:, response] = 0
        while free:
            chosen, own = [*free, p + response], floor.take(free, [p + response])
            values = solve(cross[np.ix_(chosen, chosen)], len(free), own, rows).slopes
            if values.hi.min() >= 0:
                slopes[free, response] = values.hi[:, 0]
                break
            del free[int(values.hi.argmin())]
    return slopes
