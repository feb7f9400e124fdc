"""The pass over the rows that every family makes, and what it hands back."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from betahat._core.dd import Floats, rounded
from betahat._design.projection import Projection
from betahat._design.rows import Rows
from betahat._inference.estimate import Covariance
from betahat._inference.model import Model
from betahat._inference.passes import RowFunction, fold_rows
from betahat._sources.chunk import Source

T = TypeVar("T")


class Summed(NamedTuple):
    """A family's result: the meat alone, in the coordinates that it was given."""

    meat: Floats  # responses x coordinates x coordinates
    peak: float  # the most rounding in any row's score, over that of a typical row
    covariance: Covariance  # all but the matrices


@dataclass(frozen=True)
class _WithPeak(Generic[T]):
    function: RowFunction[T]
    responses: slice
    means: list[float]
    variances: list[float]

    def __call__(self, rows: Rows, residuals: Floats) -> tuple[T, float]:
        peak, columns = 1.0, rows.design.numeric[len(rows.design.products) :]
        for column, mean, variance in zip(columns, self.means, self.variances, strict=True):
            gaps = rounded(rows.evaluator.column(column)) - mean
            gaps *= gaps if rows.analytic is None else gaps * rows.analytic
            peak = max(peak, np.fmax.reduce(gaps, initial=0) / variance if variance > 0 else 0)
        return self.function(rows, residuals[self.responses]), peak


def _merge(merge: Callable[[T, T], T], a: tuple[T, float], b: tuple[T, float]) -> tuple[T, float]:
    return merge(a[0], b[0]), max(a[1], b[1])


class Scores(NamedTuple):
    """Each row's weight times its residual times its coordinates, for some of the responses."""

    model: Model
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
        labels: Iterable[str] = (),
        width: int = 0,
    ) -> tuple[T, float]:
        """`fold_rows`, and how many standard deviations the furthest response is from its mean."""
        model, moments = self.model, self.model.moments
        variances = moments.cross.hi.diagonal()[model.p :] / model.nobs
        means = moments.mean.hi[model.p :]
        visit = _WithPeak(function, self.responses, means.tolist(), variances.tolist())
        value, peak = fold_rows(model, self.source, visit, partial(_merge, merge), labels, width)
        return value, sqrt(peak)
