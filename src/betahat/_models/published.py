"""What printed figures can and cannot say: whether they are possible, and what rounding hides."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from decimal import ROUND_UP, Context
from typing import NamedTuple

import numpy as np

from betahat._core.dd import Floats
from betahat._core.tolerances import CORRELATION_EIGENVALUE_ERROR
from betahat._errors import BetahatError, listing
from betahat._inference.derivation import Derivation
from betahat._inference.estimate import Estimate

_MOST_PRUNED = 40  # variables; trying to drop each one costs an eigendecomposition
_UPWARD = Context(prec=2, rounding=ROUND_UP)  # so that a printed bound is still one


def _impossible(r: Floats, slack: Floats | None = None) -> bool:
    """Whether some combination of the variables would have a negative variance."""
    values, vectors = np.linalg.eigh(r)
    worst = np.abs(vectors[:, 0])
    least = values[0] + (0 if slack is None else worst @ slack @ worst)
    return bool(least < -CORRELATION_EIGENVALUE_ERROR * len(r))


def _clashing(r: Floats) -> list[int]:
    """A few variables whose correlations are impossible among themselves."""

    def fails(chosen: Sequence[int]) -> bool:
        return _impossible(r[np.ix_(chosen, chosen)])

    # Take variables by their weight in the combination of least variance until they clash, and
    # then drop any that the clash does not need.
    order = np.argsort(-np.abs(np.linalg.eigh(r)[1][:, 0]).round(9), kind="stable").tolist()
    chosen = order[: bisect_left(range(len(r)), True, lo=2, key=lambda size: fails(order[:size]))]
    for j in chosen[::-1] if len(chosen) <= _MOST_PRUNED else ():
        if fails(fewer := [k for k in chosen if k != j]):
            chosen = fewer
    return chosen


def require_possible(names: Sequence[str], r: Floats, slack: Floats | None = None) -> None:
    """Refuse correlations that no data has, even if each is off by its `slack`."""
    if not _impossible(r, slack):
        return
    a, b, *rest = _clashing(r)
    cause = f"the correlation of {names[a]} and {names[b]} is {r[a, b]:.6g}, beyond -1 to 1"
    if rest:  # the partial correlation of a and b, given the rest, must lie between -1 and 1
        links = r[np.ix_(rest, [a, b])]
        shared = links.T @ np.linalg.pinv(r[np.ix_(rest, rest)], hermitian=True) @ links
        reach = np.sqrt((1 - shared.diagonal()).clip(0).prod())
        cause = (
            f"given their correlations with {listing(names[j] for j in rest)}, that of {names[a]} "
            f"and {names[b]} must lie between {shared[0, 1] - reach:.4g} and "
            f"{shared[0, 1] + reach:.4g}, but it is {r[a, b]:.6g}"
        )
    raise BetahatError(
        f"No data can have these correlations: {cause}. Look for a misprint or a lost minus sign. "
        "Correlations that were rounded, or taken from different rows, can also clash; then leave "
        "one of these variables out."
    )


class Precision(NamedTuple):
    """How far each figure may be from the value that was rounded to it."""

    mean: Floats
    sd: Floats  # relative
    r: Floats  # covariances too, in units of the SDs, which then have no error of their own

    def take(self, columns: Sequence[int]) -> Precision:
        return Precision(self.mean[columns], self.sd[columns], self.r[np.ix_(columns, columns)])


def _product(a: Floats, b: Floats) -> Floats:
    """Of intervals, held as rows of lows and highs."""
    corners = (a[:, None] * b).reshape(4, -1)
    return np.array([corners.min(axis=0), corners.max(axis=0)])


def coefficient_ranges(estimate: Estimate, precision: Precision) -> Floats:
    """Rows of lows and highs that hold the coefficients, whatever the unrounded figures were.

    If R b = r moves to (R + E) (b + d) = r + e, then exactly d = A (e - E b) - A E d, where A is
    the inverse of R. The first part is bounded entry by entry, and the second is then solved for.
    """
    work, model = Derivation(estimate), estimate.model
    ranges, sides = np.full((2, len(model.names)), np.nan), np.array([[-1.0], [1.0]])
    mean_error, sd_error, error = precision.take(work.columns.tolist())
    basis = model.basis[work.places, 1:] * (work.sd[:-1] * np.sqrt(work.weight))[:, None]
    inverse, b, among = basis @ basis.T, work.b, error[:-1, :-1]
    feedback = np.eye(work.p) - np.abs(inverse) @ among
    # The series for d converges exactly if this solution is positive (an M-matrix).
    if (sd_error >= 1).any() or not (np.linalg.lstsq(feedback, np.ones(work.p))[0] > 0).all():
        ranges[:, model.kept] = sides * np.inf
        return ranges
    # One correlation fills two cells of R, whose effects may cancel.
    halved = among * (1 - np.eye(work.p) / 2)
    first = [(np.triu(halved) * np.abs(np.outer(a, b) + np.outer(b, a))).sum() for a in inverse]
    move = np.linalg.solve(feedback, np.abs(inverse) @ error[:-1, -1] + first)
    ratio = work.sd[-1] * (1 + sides * sd_error[-1]) / (work.sd[:-1] * (1 - sides * sd_error[:-1]))
    slopes = ranges[:, work.places] = _product(b + sides * move, ratio)
    means = work.mean + sides * mean_error
    ranges[:, 0] = means[:, -1] - _product(slopes, means[:, :-1]).sum(axis=1)[::-1]
    ranges[:, np.isnan(estimate.coef)] = np.nan
    return ranges


def rounding_note(estimate: Estimate, ranges: Floats) -> str:
    model = estimate.model
    name, slopes = model.responses[estimate.response], np.flatnonzero(model.kept)[1:]
    if np.isinf(ranges).any():
        return (
            f"The figures are too coarsely rounded, for predictors this many or this closely "
            f"related, to put any bound on the slopes for {name}."
        )
    moves = np.abs(ranges - estimate.coef).max(axis=0)
    each = listing(
        (f"{_UPWARD.create_decimal_from_float(moves[j]):g} ({model.names[j]})" for j in slopes),
        most=12,
    )
    unsettled = [model.names[j] for j in slopes if ranges[0, j] < 0 < ranges[1, j]]
    signs = f" It could change the sign for {listing(unsettled)}." if unsettled else ""
    return f"Rounding in the figures could move the slopes for {name} by up to {each}.{signs}"
