"""Prove that one fit lies within another on the same rows, and find what it leaves out."""

from __future__ import annotations

from dataclasses import dataclass
from math import isclose
from operator import add

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.moments import CentredMoments
from betahat._core.tolerances import (
    NESTED_TIGHT_SSE_SHARE,
    SAME_MOMENTS_ERROR,
    SAME_MOMENTS_LEAST_SPREAD,
    SAME_SSE_SHARE,
)
from betahat._design.design import Design
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._engines import fold
from betahat._errors import BetahatError
from betahat._inference.estimate import Estimate
from betahat._inference.model import LinearModel
from betahat._inference.passes import require_source
from betahat._inference.tests.restrictions import Restrictions, complement, removal, restrict
from betahat._sources.chunk import Chunk, Source

_SAME_ROWS = (
    "Fit both to the same response, rows and weights; first drop the rows that either leaves out."
)


def _different_rows(how: str) -> BetahatError:
    return BetahatError(f"These fits are on different rows: {how}. {_SAME_ROWS}")


def _not_nested() -> BetahatError:
    return BetahatError(
        "These fits are not nested: the larger cannot reproduce the smaller. "
        "Compare their AIC or leave-one-out error instead."
    )


def _agree(a: CentredMoments, b: CentredMoments) -> bool:
    spread = np.sqrt(a.cross.hi.diagonal().clip(0))
    spread += SAME_MOMENTS_LEAST_SPREAD * np.sqrt(a.squares())
    return bool(
        (np.abs((a.mean - b.mean).hi) * np.sqrt(a.weight.hi) <= SAME_MOMENTS_ERROR * spread).all()
        and (np.abs(a.cross.hi - b.cross.hi) <= SAME_MOMENTS_ERROR * np.outer(spread, spread)).all()
    )


def _response(estimate: Estimate) -> int:
    return estimate.model.p + estimate.response


def row_difference(a: Estimate, b: Estimate) -> str | None:
    """How two fits' rows, weights or responses differ, as far as their moments show."""
    one, other = a.model, b.model
    if (one.nobs, one.statistics.rows) != (other.nobs, other.statistics.rows):
        return f"one has {one.nobs:,} observations and the other {other.nobs:,}"
    if not isclose(one.moments.weight.hi, other.moments.weight.hi, rel_tol=SAME_MOMENTS_ERROR):
        return "their weights differ"
    if one.design.formula.offsets != other.design.formula.offsets:
        same = one.responses[a.response] == other.responses[b.response]
    else:
        same = _agree(one.moments.take([_response(a)]), other.moments.take([_response(b)]))
    return None if same else "the values of their responses differ"


def _matching_columns(large: Estimate, small: Estimate) -> list[int] | None:
    """The large model's predictor for each of the small one's, if it has them all.

    They are matched by their moments, because `x2` of one array may be `x3` of another.
    """
    ours, theirs = large.model.moments, small.model.moments
    own, matched = np.flatnonzero(small.model.solution.kept).tolist(), []
    names = large.model.names[large.model.intercept :]
    y, their_y = _response(large), _response(small)
    squares = ours.cross.hi.diagonal()[: large.model.p]
    for j in own:
        name, square = small.model.coding.predictors[j].name, theirs.cross.hi[j, j]
        alike = np.flatnonzero(np.abs(squares - square) <= SAME_MOMENTS_ERROR * square).tolist()
        alike.sort(key=lambda i: names[i] != name)
        pair = theirs.take([j, their_y])
        if (match := next((i for i in alike if _agree(ours.take([i, y]), pair)), None)) is None:
            return None
        matched.append(match)
    columns, their_columns = [*matched, y], [*own, their_y]
    if not _agree(ours.take(columns), theirs.take(their_columns)):
        return None
    # Equal columns give equal normal equations, unless what was projected out of them differs.
    if large.model.centred and small.model.centred:
        within = large.model.cross.hi[np.ix_(columns, columns)]
        gaps = within - small.model.cross.hi[np.ix_(their_columns, their_columns)]
        spread = np.sqrt(
            within.diagonal().clip(0) + SAME_MOMENTS_ERROR * ours.cross.hi.diagonal()[columns]
        )
        if (np.abs(gaps) > SAME_MOMENTS_ERROR * np.outer(spread, spread)).any():
            raise _different_rows("their absorbed effects group the rows differently")
    return matched


def _implicit_part(model: LinearModel) -> tuple[set[frozenset[str]], int]:
    """The factors that have no coefficients, and the degrees of freedom that they take."""
    factors = {frozenset(factor.columns) for factor in model.implicit_factors}
    return factors, model.nobs - model.df_resid - model.rank


def _from_moments(large: Estimate, small: Estimate) -> Restrictions | None:
    model, other = large.model, small.model
    if model.design.formula.offsets != other.design.formula.offsets:
        return None
    if (matched := _matching_columns(large, small)) is None:
        return None
    removed = sorted(set(range(model.p)).difference(matched))
    if model.intercept == other.intercept:
        return removal(model, large.response, removed)
    if not model.intercept or model.solution.dependencies:
        return None
    matrix = np.eye(len(model.names))[[0, *(j + 1 for j in removed)]]
    return restrict(model, large.response, matrix, np.zeros(len(matrix)))


@dataclass(frozen=True)
class _Side:
    design: Design
    residualiser: Projection
    whitener: Projection

    @staticmethod
    def of(estimate: Estimate) -> _Side:
        model = estimate.model
        whitener = model.whitener.take(np.flatnonzero(model.kept).tolist())
        return _Side(model.design, model.residualiser.take([estimate.response]), whitener)

    def __call__(self, chunk: Chunk) -> Floats:
        """Its weighted residuals and then its orthonormal coordinates; 0 in skipped rows."""
        rows = DesignChunk(self.design, chunk)
        values = np.vstack([self.residualiser(rows), self.whitener(rows)])
        return rows.without_skipped(values if rows.weights is None else values * rows.weights**0.5)


@dataclass(frozen=True)
class _Overlap:
    """A chunk's products among both fits' residuals, their difference, and both's coordinates."""

    large: _Side
    small: _Side

    def __call__(self, chunk: Chunk) -> Floats:
        ours, theirs = self.large(chunk), self.small(chunk)
        both = np.vstack([theirs[0] - ours[0], theirs])
        return np.vstack([ours @ both.T, both[:2] @ both.T])


def _from_rows(large: Estimate, small: Estimate, source: Source | None) -> Restrictions:
    """The small model is nested if the large one's coordinates reproduce each of its own."""
    own, other = large.model.design.request, small.model.design.request
    source = require_source(source, "Showing that fits with different columns are nested")
    request = own.plus(numbers=other.numbers, labels=other.labels)
    if not set(request.numbers + request.labels) <= set(source.names):
        raise _not_nested()
    design, width = large.model.design, 3 * (large.model.rank + small.model.rank)
    overlap = _Overlap(_Side.of(large), _Side.of(small))
    sums = fold(source, design.sized(request, source, outputs=width), overlap, add)
    gaps, inner, rise, small_sse = sums[1:-2, 0], sums[1:-2, 2:], sums[-2, 0], sums[-1, 1]
    slack = (
        SAME_SSE_SHARE * small.sse
        + NESTED_TIGHT_SSE_SHARE * small.model.explained_scale[small.response]
    )
    large_sse = sums[0, 1] - sums[0, 0]
    if (
        abs(small_sse - small.sse) > slack
        or abs(large_sse - large.sse) > slack + SAME_SSE_SHARE * large.sse
    ):
        raise _different_rows("their columns of the same name hold different values")
    if ((inner * inner).sum(axis=0) < 1 - SAME_MOMENTS_ERROR).any() or abs(
        rise - gaps @ gaps
    ) > slack:
        raise _not_nested()
    everything = Restrictions(DD(np.eye(len(large.model.names))[large.model.kept]), DD(gaps))
    return everything.combined(complement(inner.T))


def between(large: Estimate, small: Estimate, source: Source | None) -> Restrictions:
    """What turns the large model into the small one. `source` has the large one's rows.

    Those are read only if the small model's columns are not simply among the large one's, as with
    a line within a polynomial, or a numeric dose within a factor of it.
    """
    if _implicit_part(large.model) != _implicit_part(small.model):
        raise BetahatError(
            "A test between fits needs both to absorb the same effects, on the same rows. "
            "To test the effects themselves, write them as factors: y ~ x + C(firm)."
        )
    if difference := row_difference(large, small):
        raise _different_rows(difference)
    if large.model.rank == small.model.rank:
        raise BetahatError(
            "These fits estimate equally many coefficients, so neither is nested in the other."
        )
    return _from_moments(large, small) or _from_rows(large, small, source)
