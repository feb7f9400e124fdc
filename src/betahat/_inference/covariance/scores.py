"""The pass over the rows that every family makes, and what it hands back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from betahat._core.columns import Columns
from betahat._core.dd import Floats, rounded
from betahat._core.row_sums import float64_products
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._inference.model import LinearModel
from betahat._inference.passes import RowFunction, fold_rows
from betahat._sources.chunk import Source

T = TypeVar("T")

NARROW = 20  # coordinates; for so few, it is quickest to compute them for every row
_HARMLESS = 600  # times the rounding of a typical residual; up to this, the worst case is assumed


class Meat(NamedTuple):
    """The variance of the sum of the scores, in the coordinates that they were given in."""

    matrix: Floats  # responses x coordinates x coordinates
    peak: float  # the most rounding in any row's score, over that of a typical row
    label: str  # for the summary
    df: int | None = None  # of t and F, if not the residual degrees of freedom
    notes: tuple[str, ...] = ()


def weighted_by_each(coordinates: Floats, weights: Floats) -> Iterator[Floats]:
    """`coordinates * weight` for each in turn. The last overwrites them, which spares memory."""
    for weight in weights[:-1]:
        yield coordinates * weight
    yield np.multiply(coordinates, weights[-1], out=coordinates)


def products(vectors: Floats) -> Floats:
    """`vectors @ vectors.T`, by blocks: in one long sum, roundings of repeated values pile up."""
    columns = Columns(list(vectors), np.zeros(vectors.shape[1], bool))
    sums = float64_products(columns, np.zeros(len(vectors))).hi[1:, 1:]
    return (
        sums + np.nan if columns.skip.any() else sums
    )  # The kernel leaves out what is not finite.


@dataclass(frozen=True)
class _WithPeak(Generic[T]):
    function: RowFunction[T]
    responses: slice
    means: list[float]  # of the responses to look at
    variances: list[float]

    def __call__(self, rows: DesignChunk, residuals: Floats, *others: Floats) -> tuple[T, float]:
        peak, columns = 1.0, rows.design.numeric[len(rows.design.products) :]
        for column, mean, variance in zip(columns, self.means, self.variances, strict=False):
            gaps = rounded(rows.evaluator.column(column)) - mean
            gaps *= gaps if rows.analytic is None else gaps * rows.analytic
            peak = max(peak, np.fmax.reduce(gaps, initial=0) / variance if variance > 0 else 0)
        return self.function(rows, residuals[self.responses], *others), peak


def _merge(merge: Callable[[T, T], T], a: tuple[T, float], b: tuple[T, float]) -> tuple[T, float]:
    return merge(a[0], b[0]), max(a[1], b[1])


class Scores(NamedTuple):
    """Each row's weight times its residual times its coordinates, for some of the responses."""

    model: LinearModel
    source: Source
    coordinates: Projection
    responses: slice = slice(None)

    @property
    def sse(self) -> Floats:
        return self.model.solution.sse[self.responses]

    def fold(
        self,
        function: RowFunction[T],
        merge: Callable[[T, T], T],
        labels: Sequence[str] = (),
        width: int = 0,
        extra_projections: Sequence[Projection] = (),
    ) -> tuple[T, float]:
        """`fold_rows`, and a bound on any response's distance from its mean, in SDs."""
        model, moments = self.model, self.model.moments
        furthest, means, variances = float(model.nobs), [], []
        if model.residualiser.cancellation * sqrt(furthest) > _HARMLESS and not model.exact:
            furthest, means = 1.0, moments.mean.hi[model.p :].tolist()
            variances = (moments.cross.hi.diagonal()[model.p :] / model.nobs).tolist()
        visit = _WithPeak(function, self.responses, means, variances)
        merge_both = partial(_merge, merge)
        value, peak = fold_rows(
            model, self.source, visit, merge_both, labels, width, extra_projections
        )
        return value, sqrt(max(peak, furthest))
