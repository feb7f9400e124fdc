"""Least squares on a dense or sparse matrix, keeping every column, as scikit-learn does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from betahat._core import minimum_norm
from betahat._core.dd import Floats, bands
from betahat._core.sparse import SparseProblem, sparse_moments
from betahat._core.summary import Summary
from betahat._core.wide import Slopes, WideProblem
from betahat._design.design import Design, design_for
from betahat._design.rows import Omitted
from betahat._design.statistics import SufficientStatistics, chunk_statistics
from betahat._engines.threads import ordered_map, serial_blas
from betahat._errors import BetahatError, listing
from betahat._formula import quote
from betahat._inference.model import INTERCEPT, LinearModel
from betahat._models.first_pass import source_statistics
from betahat._sources.chunk import (
    Chunk,
    ColumnType,
    Part,
    Request,
    RowSelection,
    Source,
    even_slices,
)
from betahat._sources.table import pandas_table

_SMALL_CELLS = 1 << 16  # so few are one chunk, and are not worth planning a pass for
_DENSE_CELLS = 1 << 22  # the most of a sparse matrix that one chunk fills in
_MOST_SPARSE_COLUMNS = 2000  # moments take memory as its square and time as its cube
MOST_WIDE_COLUMNS = 300  # up to here, moments are cheap even if most columns are collinear


class Layout(NamedTuple):
    """The columns of a problem: the predictors, the responses, and the weights if there are any."""

    predictors: tuple[str, ...] | None  # None for x1, x2, ...
    responses: tuple[str, ...] | None
    x_types: tuple[ColumnType, ...]
    y_types: tuple[ColumnType, ...]
    weighted: bool
    intercept: bool

    def joined(self, later: Layout) -> Layout:
        """The layout of the rows of both; the coarser rounding decides what is collinear."""
        if len(later.y_types) != len(self.y_types):
            raise ValueError(f"y has {len(later.y_types)} targets, but it had {len(self.y_types)}.")
        before, now = self.responses or (), later.responses or ()
        if before != now and set(before) == set(now):
            raise ValueError(f"The columns of y must stay in the order {listing(before)}.")
        return self._replace(
            x_types=tuple(map(max, self.x_types, later.x_types)),
            y_types=tuple(map(max, self.y_types, later.y_types)),
            weighted=self.weighted or later.weighted,
            intercept=later.intercept,
        )


@lru_cache(maxsize=32)
def design_of(layout: Layout) -> Design:
    p, m = len(layout.x_types), len(layout.y_types)
    names: dict[str, None] = {}
    for name in (
        *(layout.predictors or (f"x{j + 1}" for j in range(p))),
        *(layout.responses or ((f"y{j + 1}" for j in range(m)) if m > 1 else ["y"])),
        *["weights"] * layout.weighted,
    ):
        while name in names or name in ("", INTERCEPT):
            name += "_"
        names[name] = None
    ordered = tuple(names)
    formula = " + ".join(map(quote, ordered[p : p + m])) + " ~ " + "0 + " * (not layout.intercept)
    types = zip(ordered, (*layout.x_types, *layout.y_types, ColumnType("number")), strict=False)
    weights = ordered[-1] if layout.weighted else None
    return design_for(formula + ".", ordered[:p], tuple(types), weights, None, ())


class Matrix(Source):
    """X (an array, or canonical CSR), y (rows x responses) and weights, none of them copied."""

    in_memory = True
    rows: int

    def __init__(
        self, X: Any, y: Any, weights: Floats | None, layout: Layout, index: Any = None
    ) -> None:
        self.X, self.y, self.weights, self.layout, self.rows = X, y, weights, layout, len(y)
        self.is_sparse = not isinstance(X, np.ndarray)
        self._index = index  # of a pandas X

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return list(design_of(self.layout).types)

    def column_type(self, name: str) -> ColumnType:
        return design_of(self.layout).types[name]

    def table(self, columns: Mapping[str, Any], rows: RowSelection = None) -> Any:
        if self._index is None:
            return super().table(columns)
        return pandas_table(columns, None if rows is None else self._index[rows])

    def _chunk(self, design: Design, rows: slice) -> Chunk:
        X = self.X[rows].toarray(order="F") if self.is_sparse else self.X[rows]
        columns = [*X.T, *self.y[rows].T]
        if self.weights is not None:
            columns.append(self.weights[rows])
        return Chunk(len(X), dict(zip(design.types, columns, strict=True)), start=rows.start)

    def parts(self, request: Request) -> Iterator[Part]:
        design, most = design_of(self.layout), request.rows
        if self.is_sparse:
            most = min(most, _DENSE_CELLS // len(design.types))
        return (partial(self._chunk, design, rows) for rows in even_slices(self.rows, most))

    def statistics(self) -> SufficientStatistics:
        design = design_of(self.layout)
        if self.rows * len(design.numeric) <= _SMALL_CELLS:
            with np.errstate(all="ignore"):
                return chunk_statistics(design, self._chunk(design, slice(0, self.rows)))
        return (self.is_sparse and self._sparse_tally()) or source_statistics(design, self)

    def _weighed(self) -> tuple[Any, Floats, Floats | None]:
        """X, y and the weights, without the rows that weigh nothing."""
        X, y, weights = self.X, self.y.astype(np.float64, copy=False), self.weights
        if weights is None or (used := weights > 0).all():
            return X, y, weights
        return X[used], y[used], weights[used]

    def _sparse_tally(self) -> SufficientStatistics | None:
        """None if the dense way is quicker, or if it may have values to refuse."""
        X, y, weights = self._weighed()
        if not X.nnz < 0.2 * len(y) * X.shape[1]:
            return None
        if (moments := sparse_moments(X, y, weights, ordered_map)) is None:
            return None
        n, logs = len(y), 0.0 if weights is None else float(np.log(weights).sum())
        return SufficientStatistics(
            Summary(moments), n, n, logs, Omitted(Counter(), 0, self.rows - n)
        )

    @property
    def is_wide(self) -> bool:
        rows, p = self.X.shape
        return p > MOST_WIDE_COLUMNS if self.is_sparse else rows < p + self.layout.intercept

    def copy(self) -> Matrix:
        weights = None if self.weights is None else self.weights.copy()
        return Matrix(self.X.copy(), self.y.copy(), weights, self.layout, self._index)

    def centred(self) -> WideProblem:
        return WideProblem(*self._weighed(), self.layout.intercept)

    def solve_wide(self, positive: bool) -> tuple[Slopes, Floats] | None:
        """Slopes and intercepts straight from the rows; None if the moments would do better."""
        weights = np.ones(1) if self.weights is None else self.weights
        # Sparse input has always been through scikit-learn's checks.
        finite = self.is_sparse or np.isfinite(self.X.sum() + self.y.sum() + weights.sum())
        if not finite or weights.min() < 0 or not weights.any():
            raise BetahatError("The inputs must be finite, and the weights must be 0 or more.")
        if self.is_sparse:
            return self._solve_sparse()
        problem = self.centred()
        if (answer := None if positive else problem.by_cholesky()) is None:
            if self.X.shape[1] <= MOST_WIDE_COLUMNS:
                return None
            rounding = np.array([kind.rounding for kind in self.layout.x_types])
            answer = problem.non_negative() if positive else problem.by_singular_values(rounding)
        return answer, problem.y_mean - problem.x_mean @ answer.values

    def _solve_sparse(self) -> tuple[Slopes, Floats] | None:
        p = self.X.shape[1]
        # For no longer than about half of what the moments would take.
        steps = min(300, 20 + p**3 // (20 * (self.X.nnz + self.rows)))
        with serial_blas():
            problem = SparseProblem(*self._weighed(), self.layout.intercept)
            slopes = (
                problem.by_iteration() if p > _MOST_SPARSE_COLUMNS else problem.by_few_steps(steps)
            )
        if slopes is None:
            return None
        return Slopes(slopes), problem.y_mean - problem.x_mean @ slopes


def solve_moments(model: LinearModel, positive: bool) -> tuple[Slopes, Floats]:
    """Slopes and intercepts from a solved model."""
    solution, p = model.solution, model.p
    rank = p - len(solution.dependencies)
    if positive:
        slopes = minimum_norm.non_negative_slopes(
            model.cross, model.collinearity_floor, model.statistics.nobs, solution
        )
    else:
        slopes = minimum_norm.minimum_norm_slopes(solution)
    if not model.intercept:
        return Slopes(slopes, rank), np.zeros(slopes.shape[1])
    mean = model.moments.mean
    terms = mean.hi[:p, None] * slopes
    in_float64 = mean.hi[p:] - terms.sum(axis=0)
    if (np.abs(terms).sum(axis=0) < 1000 * np.abs(in_float64)).all():  # so 13 digits are left
        return Slopes(slopes, rank), in_float64
    if not positive and rank == p:
        return Slopes(slopes, rank), model.coef[0]
    return Slopes(slopes, rank), (mean[p:] - (mean[:p, None] * slopes).sum()).hi


def times(X: Any, slopes: Floats) -> Floats:
    """`X @ slopes` in float64, without copying the whole of an X of another type."""
    if X.dtype == np.float64 or X.size < _SMALL_CELLS:
        return X @ slopes
    values = np.empty((len(X), *slopes.shape[1:]))

    def fill(rows: slice) -> None:
        for band in bands(rows.stop - rows.start, X.shape[1]):
            np.matmul(X[rows][band].astype(np.float64), slopes, out=values[rows][band])

    list(ordered_map(fill, even_slices(len(X), max(1, _DENSE_CELLS // X.shape[1]))))
    return values
