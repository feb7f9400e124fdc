"""The pass over the scores that every kind of covariance makes, and the meat that it returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt
from typing import Any, NamedTuple, TypeVar

import numpy as np

from betahat._core.columns import Columns
from betahat._core.dd import Floats, rounded
from betahat._core.row_sums import float64_products
from betahat._core.tolerances import HARMLESS_RESIDUAL_ROUNDINGS
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._engines.merges import merge_fields
from betahat._inference.clusters.freedom import Freedom
from betahat._inference.model import LinearModel
from betahat._inference.passes import RowFunction, fold_blocks
from betahat._sources.chunk import Source

T = TypeVar("T")


class Meat(NamedTuple):
    """The variance of the sum of the scores, in the coordinates that they were given in."""

    matrix: Floats  # responses x coordinates x coordinates
    peak: float  # the most rounding in any row's score, over that of a typical row
    label: str  # for the summary
    df: int | None = None  # of t and F, if not the residual degrees of freedom
    notes: tuple[str, ...] = ()
    freedom: Freedom | None = None  # if the degrees of freedom depend on what is tested
    # The clusters' scores, if they are at hand: responses x coordinates x clusters.
    root: Floats | None = None


class MeatPass(NamedTuple):
    """How to sum a meat. It is only described, so that blocks of responses can share one read.

    `finish` makes the meat from the folded value and its `peak`. `fold_rows` describes the others.
    """

    function: RowFunction[Any]
    merge: Callable[[Any, Any], Any]
    finish: Callable[[Any, float], Meat]
    width: int = 0
    labels: Sequence[str] = ()


def products(vectors: Floats) -> Floats:
    """`vectors @ vectors.T`, by blocks: in one long sum, roundings of repeated values pile up."""
    columns = Columns(list(vectors), np.zeros(vectors.shape[1], bool))
    sums = float64_products(columns, np.zeros(len(vectors))).hi[1:, 1:]
    # The kernel skips what is not finite, which must not pass for a smaller variance.
    return sums + np.nan if columns.skip.any() else sums


def _with_peak(
    function: RowFunction[T],
    responses: slice,
    bound: float,
    centres: Sequence[tuple[float, float]],
    rows: DesignChunk,
    residuals: Floats,
) -> tuple[T, float]:
    """The function's value, and the chunk's largest squared z-score of any response.

    `centres` has each response's mean and variance. If it is empty, `bound` is returned unmeasured.
    """
    peak, columns = bound, rows.design.numeric[len(rows.design.products) :]
    for column, (mean, variance) in zip(columns, centres, strict=False):
        gaps = rounded(rows.evaluator.column(column)) - mean
        gaps *= gaps if rows.analytic is None else gaps * rows.analytic
        peak = max(peak, np.fmax.reduce(gaps, initial=0) / variance if variance > 0 else 0)
    return function(rows, residuals[responses]), peak


class Scores(NamedTuple):
    """Each row's weight times its residual times its `coordinates`, for some of the responses.

    The coordinates are the model's orthonormal ones, or, while a meat is being refined, a few
    combinations of them.
    """

    model: LinearModel
    source: Source
    coordinates: Projection
    responses: slice = slice(None)
    directions: Floats | None = None  # those combinations, as rows

    @property
    def sse(self) -> Floats:
        return self.model.solution.sse[self.responses]

    def with_peak(self, function: RowFunction[T]) -> RowFunction[tuple[T, float]]:
        """Wrap a row function so that it also bounds the squared z-score of any response.

        A residual's rounding error grows with its response's distance from the mean, so that bound
        shows whether the meat needs refining. No squared z-score can exceed n, so the true largest
        is measured only where a bound of n would raise doubt.
        """
        model, moments = self.model, self.model.moments
        bound, centres = float(model.nobs), []
        if (
            model.residualiser.cancellation * sqrt(bound) > HARMLESS_RESIDUAL_ROUNDINGS
            and not model.exact
        ):
            variances = moments.cross.hi.diagonal() / model.nobs
            bound, centres = 1.0, list(zip(moments.mean.hi, variances, strict=True))[model.p :]
        return partial(_with_peak, function, self.responses, bound, centres)


def sum_meats(plan: Callable[[Scores], MeatPass], blocks: Sequence[Scores]) -> list[Meat]:
    """The meat of each block of responses, from one pass over the rows."""
    passes, models = list(map(plan, blocks)), [scores.model for scores in blocks]
    functions = [scores.with_peak(own.function) for scores, own in zip(blocks, passes, strict=True)]
    merge, width = partial(merge_fields, (passes[0].merge, max)), max(own.width for own in passes)
    sums = fold_blocks(models, blocks[0].source, functions, merge, width, passes[0].labels)
    return [own.finish(value, sqrt(peak)) for own, (value, peak) in zip(passes, sums, strict=True)]
