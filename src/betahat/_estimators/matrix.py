"""Least squares on a dense or sparse matrix, keeping every column, as scikit-learn does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from betahat._core.dd import Floats
from betahat._core.solving import minimum_norm
from betahat._core.solving.sparse import SparseProblem, sparse_moments
from betahat._core.solving.wide import Slopes, WideProblem
from betahat._core.summary import Summary
from betahat._design.binding import require_not_too_wide
from betahat._design.blocks import Summed, blocks_of
from betahat._design.design import Design, ResponseSet
from betahat._design.rows import Omitted
from betahat._design.statistics import SufficientStatistics
from betahat._engines.threads import ordered_map, serial_blas
from betahat._estimators.matrix_input import MatrixColumns
from betahat._inference.model import LinearModel
from betahat._models.constrained.active_set import non_negative_slopes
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

_DENSE_CELLS = 1 << 22  # the most cells of a sparse matrix that one chunk makes dense
_MOST_SPARSE_SHARE = 0.2  # of cells that are not 0; with more, dense chunks are summed faster
_MOST_SPARSE_COLUMNS = 2000  # for moments, whose memory is its square and time its cube
MOST_WIDE_COLUMNS = 300  # up to here, moments are cheap even if most columns are collinear


class Matrix(Source):
    """X (an array, or canonical CSR), y (rows x responses) and weights, none of them copied."""

    in_memory = True
    rows: int

    def __init__(
        self, X: Any, y: Any, weights: Floats | None, columns: MatrixColumns, index: Any = None
    ) -> None:
        self.X, self.y, self.weights, self.columns, self.rows = X, y, weights, columns, len(y)
        self.is_sparse = not isinstance(X, np.ndarray)
        self._index = index  # of a pandas X

    @cached_property
    def design(self) -> Design:
        return self.columns.design()

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return list(self.design.types)

    def column_type(self, name: str) -> ColumnType:
        return self.design.types[name]

    def table(self, columns: Mapping[str, Any], rows: RowSelection = None) -> Any:
        if self._index is None:
            return super().table(columns)
        return pandas_table(columns, None if rows is None else self._index[rows])

    def _chunk(self, rows: slice) -> Chunk:
        X = self.X[rows].toarray(order="F") if self.is_sparse else self.X[rows]
        columns = [*X.T, *self.y[rows].T]
        if self.weights is not None:
            columns.append(self.weights[rows])
        return Chunk(len(X), dict(zip(self.names, columns, strict=True)), start=rows.start)

    def parts(self, request: Request) -> Iterator[Part]:
        most = (
            min(request.rows, _DENSE_CELLS // len(self.names)) if self.is_sparse else request.rows
        )
        return (partial(self._chunk, rows) for rows in even_slices(self.rows, most))

    def statistics(self, earlier_rows: int = 0) -> list[Summed]:
        """For each block of responses."""
        designs = blocks_of(self.design)  # This refuses too many columns before they are summed.
        require_not_too_wide(self.design, earlier_rows + self.rows)
        found = (self._sparse_statistics(d.response_set) for d in designs if self.is_sparse)
        every = list(filter(None, found))
        if len(every) < len(designs):
            every = source_statistics(designs, self)
        return list(zip(designs, every, strict=True))

    def _used_rows(self, responses: Any = slice(None)) -> tuple[Any, Floats, Floats | None]:
        """X, y and the weights, without the rows that weigh nothing."""
        X, y, weights = self.X, self.y[:, responses].astype(np.float64, copy=False), self.weights
        if weights is None or (used := weights > 0).all():
            return X, y, weights
        return X[used], y[used], weights[used]

    def _sparse_statistics(self, responses: ResponseSet) -> SufficientStatistics | None:
        """None if dense chunks would be quicker, or if they may have values to refuse."""
        X, y, weights = self._used_rows(list(responses))
        if not X.nnz < _MOST_SPARSE_SHARE * len(y) * X.shape[1]:
            return None
        if (moments := sparse_moments(X, y, weights, ordered_map)) is None:
            return None
        n, logs = len(y), 0.0 if weights is None else float(np.log(weights).sum())
        return SufficientStatistics(
            Summary(moments), n, n, logs, Omitted(Counter(), 0, self.rows - n)
        )

    @property
    def is_wide(self) -> bool:
        """Whether to try solving from the rows themselves, before their moments."""
        rows, p = self.X.shape
        return p > MOST_WIDE_COLUMNS if self.is_sparse else rows < p + self.columns.intercept

    def copy(self) -> Matrix:
        weights = None if self.weights is None else self.weights.copy()
        return Matrix(self.X.copy(), self.y.copy(), weights, self.columns, self._index)

    def centred(self) -> WideProblem:
        return WideProblem(*self._used_rows(), self.columns.intercept)

    def solve_wide(self, positive: bool) -> tuple[Slopes, Floats] | None:
        """Slopes and intercepts straight from the rows; None if the moments would do better."""
        if self.is_sparse:
            return self._solve_sparse()
        problem = self.centred()
        if (answer := None if positive else problem.by_cholesky()) is None:
            if self.X.shape[1] <= MOST_WIDE_COLUMNS and not positive:
                return None
            rounding = np.array(self.columns.x_rounding)
            answer = problem.non_negative() if positive else problem.by_singular_values(rounding)
        return answer, problem.y_mean - problem.x_mean @ answer.values

    def _solve_sparse(self) -> tuple[Slopes, Floats] | None:
        p = self.X.shape[1]
        # A step takes time in proportion to the stored entries, and the moments as the cube of p.
        # LSQR is tried for about half as long as the moments would take.
        steps = min(300, 20 + p**3 // (20 * (self.X.nnz + self.rows)))
        with serial_blas():
            problem = SparseProblem(*self._used_rows(), self.columns.intercept)
            slopes = (
                problem.by_iteration() if p > _MOST_SPARSE_COLUMNS else problem.by_few_steps(steps)
            )
        if slopes is None:
            return None
        return Slopes(slopes), problem.y_mean - problem.x_mean @ slopes


def solve_moments(models: Sequence[LinearModel], positive: bool) -> tuple[Slopes, Floats]:
    """Slopes and intercepts from the solved models of consecutive blocks of responses."""
    slopes, intercepts = zip(*(_solve_block(model, positive) for model in models), strict=True)
    return Slopes(np.hstack([own.values for own in slopes]), slopes[0].rank), np.hstack(intercepts)


def _solve_block(model: LinearModel, positive: bool) -> tuple[Slopes, Floats]:
    solution, p = model.solution, model.p
    rank = p - len(solution.dependencies)
    slopes = non_negative_slopes(model) if positive else minimum_norm.minimum_norm_slopes(solution)
    if not model.intercept:
        return Slopes(slopes, rank), np.zeros(slopes.shape[1])
    mean = model.moments.mean
    if not positive and rank == p:
        return Slopes(slopes, rank), model.coef[0]
    return Slopes(slopes, rank), (mean[p:] - (mean[:p, None] * slopes).sum()).hi
