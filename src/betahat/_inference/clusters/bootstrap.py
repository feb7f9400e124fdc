"""The restricted wild cluster bootstrap-t (Cameron, Gelbach and Miller, 2008).

A draw multiplies each cluster's residuals under the null hypothesis by a random weight, refits, and
takes the clustered t. That needs only each cluster's cross-products. The residuals are linear in
the *gap* between the estimate and the null value, so each draw's t² is a ratio of two quadratics in
the gap, and the test is cheap to invert (Roodman, MacKinnon, Nielsen and Webb, 2019).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf, sqrt
from numbers import Integral
from textwrap import wrap
from typing import Any, NamedTuple

import numpy as np

from betahat import _limits
from betahat._arguments import require_choice, require_seed
from betahat._core.dd import Floats, bands
from betahat._core.tolerances import BOOTSTRAP_TIE, NEGLIGIBLE_CLASSICAL_SHARE
from betahat._errors import BetahatError
from betahat._inference.clusters.products import ClusterProducts, Gather, Sums
from betahat._inference.covariance.clustered import Cluster
from betahat._inference.distributions import t_critical
from betahat._inference.estimate import Estimate
from betahat._inference.passes import fold_rows, require_source
from betahat._inference.tests.directions import directions_of
from betahat._inference.tests.hypotheses import equations, require_testable
from betahat._sources.chunk import Source

_SIZES = {"rademacher": [1.0], "webb": [sqrt(0.5), 1.0, sqrt(1.5)]}  # each with either sign
_FARTHEST = 1e4  # standard errors; an interval that is wider is taken to be unbounded
_HALVINGS = 40


class WildBootstrap(NamedTuple):
    """A wild cluster bootstrap's p-value, and the interval of values that it does not reject.

    Each draw takes the plain clustered t, whatever the fit's `kind`, and `p` is the share of draws
    whose absolute t is at least the sample's. The interval ends at the first value on either side
    that the test rejects. An end is infinite if there is none within 10,000 plain errors.
    """

    response: str
    of: str
    estimate: float
    p: float
    conf_lo: float
    conf_hi: float
    level: float
    reps: int  # fewer than were asked for if they are all the possible draws
    weights: str
    clusters: int

    def __repr__(self) -> str:
        p = f"p = {self.p:.3g}" if self.p else f"p < {1 / self.reps:.2g}"
        text = (
            f"Wild cluster bootstrap of {self.of!r} for {self.response!r}: "
            f"estimate {self.estimate:.5g}, {p}, "
            f"{100 * self.level:g}% interval {self.conf_lo:.5g} to {self.conf_hi:.5g} "
            f"({self.reps:,} draws of {self.weights.title()} weights, {self.clusters:,} clusters)."
        )
        if self.weights != "webb" and self.clusters < 12:
            text += (
                " So few clusters have few sign patterns; weights='webb' (--webb) gives a finer p."
            )
        return "\n".join(wrap(text, 80, break_on_hyphens=False))


def _draws(weights: str, clusters: int, reps: int, seed: int) -> Iterator[Floats]:
    """Some draws x clusters at a time. They are all the possible ones, if `reps` covers those."""
    values = np.outer(_SIZES[weights], [1, -1]).ravel()
    if len(values) ** clusters <= reps:
        yield values[np.indices([len(values)] * clusters, np.uint8).reshape(clusters, -1).T]
        return
    generator = np.random.default_rng(seed)
    for band in bands(reps, clusters):
        yield values.take(generator.integers(len(values), size=(len(range(reps)[band]), clusters)))


def _polynomials(scores: Floats, links: Floats, direction: Floats, draws: Floats) -> Floats:
    """For each draw, the coefficients in the gap of its estimate (2) and of its variance (3).

    A cluster's score under the null is `scores + gap * links`, where `links` is its information
    times the direction. A refit takes out of it its information times the sum of all the scores.
    """
    both = np.array([scores, links])
    totals = draws @ both
    fixed, moving = draws * (both @ direction)[:, None] - totals @ links.T
    variance = np.vecdot(fixed, fixed), 2 * np.vecdot(fixed, moving), np.vecdot(moving, moving)
    # Equal weights give the sample's own t again. Zeros make that a tie, whatever the rounding.
    return np.array([*totals @ direction, *variance]) * (draws != draws[:, :1]).any(axis=1)


def _limit(is_accepted: Callable[[float], bool], step: float) -> float:
    """The gap, in standard errors and with the sign of `step`, at which the test first rejects."""
    inside, outside = 0.0, step
    while is_accepted(outside):
        if abs(outside) > _FARTHEST:
            return step * inf
        inside, outside = outside, 1.25 * outside
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if is_accepted(middle) else (inside, middle)
    return inside


def wild_bootstrap(
    estimate: Estimate,
    source: Source | None,
    of: Any,
    reps: int,
    weights: str,
    seed: int,
    level: float,
) -> WildBootstrap:
    model, kind = estimate.model, estimate.covariance.kind
    model.require("jackknife", "The wild bootstrap")
    if not isinstance(kind, Cluster) or len(kind.columns) != 1:
        raise BetahatError(
            "The wild bootstrap needs a fit that is clustered by one column: "
            "vcov=bh.cluster('state'); on the command line, --cluster state."
        )
    require_choice("weights", weights, _SIZES)
    if not isinstance(reps, Integral) or not 0 < reps <= _limits.BOOTSTRAP_DRAWS:
        raise BetahatError(f"reps must be a whole number from 1 to {_limits.BOOTSTRAP_DRAWS:,}.")
    require_seed(seed)
    step = t_critical(level, estimate.df) / 2
    matrix, null = equations(of, None, model)
    if len(matrix) > 1:
        raise BetahatError("The wild bootstrap tests one restriction, such as 'x' or 'a - b = 1'.")
    require_testable(model, matrix, null)
    source, [column] = require_source(source, "The wild bootstrap"), kind.columns
    sums = fold_rows(
        model, source, Gather.of(model, column), Sums.merge, len(model.names), [column]
    )
    names, [information], [scores], *_ = ClusterProducts.of(sums, column, len(model.responses))

    own = directions_of(model, matrix).hi[0]
    length, order = (
        np.linalg.norm(own),
        np.argsort(names),
    )  # A seed gives one result for any source.
    direction = np.pad(own / length, (information.shape[1] - len(own), 0))
    scores, links = scores[order, :, estimate.response], information[order] @ direction
    spread = np.linalg.norm(scores @ direction)
    if estimate.is_exact or not spread**2 > NEGLIGIBLE_CLASSICAL_SHARE * estimate.variance:
        raise BetahatError(f"The clustered error of {of!r:.60} is 0, so it has no t to bootstrap.")
    # From here on, the unit is the standard error, so that the gap is the sample's t.
    draws = _draws(weights, len(names), reps, seed)
    a, b, c, d, e = np.hstack([_polynomials(scores / spread, links, direction, v) for v in draws])

    def p(t: float) -> float:
        """Draws with equal weights tie with the sample, and count as at least as extreme."""
        extreme = (a + b * t) ** 2 >= (1 - BOOTSTRAP_TIE) * t * t * (c + t * (d + t * e))
        return int(np.count_nonzero(extreme)) / len(a)

    value, se = float(matrix[0] @ np.nan_to_num(estimate.coef)), float(spread * length)
    limits = (_limit(lambda t: p(t) > round(1 - level, 12), sign * step) for sign in (1, -1))
    low, high = (value - se * t for t in limits)
    figures = value, p((value - null.item()) / se), low, high
    return WildBootstrap(estimate.name, str(of), *figures, level, len(a), weights, len(names))
