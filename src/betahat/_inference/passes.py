"""Later passes: finding their rows, and checking by the residuals that they are those fitted."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from betahat._core.dd import Floats
from betahat._core.solver import SMALLEST_SHARE
from betahat._design.design import Design, require_columns
from betahat._design.projection import Joint, Projection
from betahat._design.rows import DesignChunk
from betahat._engines import fold, map_chunks
from betahat._errors import BetahatError
from betahat._inference.model import LinearModel
from betahat._inference.new_rows import open_like_fitted
from betahat._sources.chunk import Chunk, Request, Source
from betahat._sources.frames.arrays import by_position, is_positional
from betahat._sources.row_order import require_order

# Of a chunk. Larger arrays leave the cache, and the allocator maps them afresh each time.
_MOST_OUTPUTS = 1 << 20
_CHANGED = "The data has changed since the model was fitted. Fit it again."

T = TypeVar("T")
# Of a chunk, its residuals (responses x rows), and the outputs of any projections beside them.
RowFunction = Callable[..., T]


def require_source(source: Source | None, what: str) -> Source:
    """The fitted rows, for something that must read them again."""
    if source is None:
        raise BetahatError(
            f"{what} needs the rows, and this fit holds only their summary. Fit it on the data."
        )
    if not source.rereadable:
        raise BetahatError(
            f"{what} needs a second pass over the rows, but this source can be read only once. "
            "Pass a file, a table or a list of tables."
        )
    return source


class _Checked(NamedTuple, Generic[T]):
    value: T
    rows: int
    sse: Floats


@dataclass(frozen=True)
class _Visit(Generic[T]):
    design: Design
    projections: Joint
    function: RowFunction[T]

    def __call__(self, chunk: Chunk) -> _Checked[T]:
        rows = DesignChunk(self.design, chunk)
        residuals, *others = self.projections(rows)
        used, weights = residuals, rows.weights
        if skipped := int(np.count_nonzero(rows.skip)):
            rows.omitted()
            used = rows.without_skipped(residuals)
            weights = None if weights is None else rows.without_skipped(weights)
        sse = np.einsum("ij,ij->i", used if weights is None else used * weights, used)
        return _Checked(self.function(rows, residuals, *others), chunk.size - skipped, sse)


def sized_for(design: Design, request: Request, source: Source, outputs: int) -> Request:
    """The request with chunks that suit a function which holds `outputs` numbers for each row."""
    request = design.sized(request, source, outputs)
    most = max(_MOST_OUTPUTS // outputs, 4 * outputs)
    # With labels, each chunk pays for every level or cluster that it meets.
    if source.in_memory and not request.labels and request.rows > most:
        return request._replace(rows=most)
    return request


def _plan(
    model: LinearModel,
    source: Source,
    function: RowFunction[T],
    labels: Sequence[str] = (),
    width: int = 0,
    extra_projections: Sequence[Projection] = (),
) -> tuple[Request, _Visit[T]]:
    design, request = model.design, model.design.request
    if labels:
        require_columns(source, labels)
        request = request.plus(labels=labels)
    projections = Joint.of(model.residualiser, *extra_projections)
    visit = _Visit(design, projections, function)
    return sized_for(design, request, source, width + len(model.responses)), visit


def _require_same_rows(model: LinearModel, rows: int, sse: Floats) -> None:
    expected = model.solution.sse
    excess = np.abs(sse - expected) - 2e-9 * expected
    if np.count_nonzero(excess > 0):  # a tight fit's residuals may be no more than rounding
        is_flat = model.cross.hi.diagonal()[model.p :] == 0
        excess -= (
            1e-27 * model.explained_scale + is_flat * model.collinearity_floor.squares[model.p :]
        )
    if rows != model.fitted_rows or np.count_nonzero(excess > 0):
        raise BetahatError(_CHANGED)


def _merge_checked(merge: Callable[[T, T], T], a: _Checked[T], b: _Checked[T]) -> _Checked[T]:
    return _Checked(merge(a.value, b.value), a.rows + b.rows, a.sse + b.sse)


def fold_rows(
    model: LinearModel,
    source: Source,
    function: RowFunction[T],
    merge: Callable[[T, T], T],
    labels: Sequence[str] = (),
    width: int = 0,
    extra_projections: Sequence[Projection] = (),
) -> T:
    """Fold a function of the fitted rows and their residuals, which are NaN in skipped rows.

    `labels` are further columns to read, and `width` is how many numbers the function holds for
    each row. The function also gets the outputs of `extra_projections`, which costs less
    than calling them. Both functions may be sent to workers, so they must pickle, and small.
    """
    request, visit = _plan(model, source, function, labels, width, extra_projections)
    result = fold(source, request, visit, partial(_merge_checked, merge))
    _require_same_rows(model, result.rows, result.sse)
    return result.value


def map_rows(
    model: LinearModel,
    source: Source,
    function: RowFunction[T],
    width: int = 0,
    extra_projections: Sequence[Projection] = (),
) -> Iterator[T]:
    """Like `fold_rows`, but each chunk's value in order. The check comes after the last."""
    rows, sse = 0, np.zeros(len(model.responses))
    for result in map_chunks(source, *_plan(model, source, function, (), width, extra_projections)):
        rows, sse = rows + result.rows, sse + result.sse
        yield result.value
    _require_same_rows(model, rows, sse)
    require_order(source)


def _leftover(
    rows: DesignChunk, residuals: Floats, coordinates: Floats | None = None
) -> Floats | float:
    """What the orthonormal columns still explain of the residuals: k x m, and ideally 0."""
    if coordinates is None:
        return 0.0
    weighted = residuals if rows.weights is None else residuals * rows.weights
    return rows.without_skipped(coordinates) @ rows.without_skipped(weighted).T


def with_measured_sse(model: LinearModel, source: Source) -> LinearModel:
    """Sum the residuals themselves if the fit is so tight that the moments cannot resolve them.

    If its columns are nearly collinear too, the same pass corrects the coefficients.
    """
    sse = model.solution.sse
    is_tight = ((sse > 0) & (sse < 100 * SMALLEST_SHARE * model.explained_scale)).any()
    needs_correction = model.needs_correction
    if not (is_tight or needs_correction):
        return model
    if not source.rereadable:
        note = "The fit is so tight that one pass gives its standard errors fewer than 10 digits."
        notes = (*model.statistics.notes, *[note] * bool(is_tight))
        return replace(model, statistics=model.statistics._replace(notes=notes))
    extra_projections = [model.whitener] if needs_correction else []
    request, visit = _plan(
        model, source, _leftover, (), len(model.names) * len(extra_projections), extra_projections
    )
    leftover, _, measured = fold(source, request, visit, partial(_merge_checked, operator.add))
    if (measured > 1e4 * SMALLEST_SHARE * model.explained_scale + 2 * sse)[sse > 0].any():
        raise BetahatError(_CHANGED)
    return replace(
        model,
        solution=model.solution._replace(sse=np.where(sse > 0, measured, 0) if is_tight else sse),
        corrected_coef=model.coef + model.basis @ (leftover * (sse > 0))
        if needs_correction
        else None,
    )


def open_new(design: Design, data: Any, progress: bool | None = None) -> Source:
    """Data to predict for. Bare arrays match a model's plain columns by position."""
    numbers, labels, _ = design.prediction_request
    data = [data] if isinstance(data, int | float | np.number) else data
    if is_positional(data):
        if labels or not all(design.plain[: len(design.products)]):
            raise BetahatError("This model finds its columns by name: pass a table or a dict.")
        data = by_position(data, numbers) if numbers else {"": np.zeros(len(data))}
    elif isinstance(data, dict) and all(np.ndim(value) == 0 for value in data.values()):
        data = {name: [value] for name, value in data.items()}
    return open_like_fitted(design, design.prediction_request, data, progress, predicts=True)[0]
