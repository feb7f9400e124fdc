"""Passes over the fitted rows, after the fit.

Each pass computes the residuals and sums their squares. If that sum, or the count of the rows,
is not the model's own, then the data have changed and the result is refused.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from betahat._core.dd import Floats
from betahat._core.tolerances import PASS_SSE_SHARE, PASS_TIGHT_SSE_SHARE, TIGHT_FIT_SHARE
from betahat._design.design import Design, require_columns
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._engines import fold, map_chunks
from betahat._engines.merges import Merge, merge_each, merge_fields
from betahat._errors import BetahatError
from betahat._inference.model import LinearModel
from betahat._inference.predicting.new_rows import open_like_fitted
from betahat._sources.chunk import Chunk, Request, Source
from betahat._sources.frames.arrays import by_position, is_positional
from betahat._sources.row_order import require_order

# The numbers that a chunk may hold. Larger arrays leave the cache, and are slow to allocate.
_MOST_OUTPUTS = 1 << 20
_CHANGED = "The data has changed since the model was fitted. Fit it again."

T = TypeVar("T")
RowFunction = Callable[[DesignChunk, Floats], T]  # of a chunk and its residuals (responses x rows)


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


def sized_for(design: Design, request: Request, source: Source, outputs: int) -> Request:
    """The request with chunks that suit a function which holds `outputs` numbers for each row."""
    request = design.sized(request, source, outputs)
    most = max(_MOST_OUTPUTS // outputs, 4 * outputs)
    # With labels, each chunk pays for every level or cluster that it meets, so it stays long.
    if source.in_memory and not request.labels and request.rows > most:
        return request._replace(rows=most)
    return request


# A row function's value, with the count and the SSE of the rows that it saw.
_Checked = tuple[T, int, Floats]


def _visit(residualiser: Projection, function: RowFunction[T], rows: DesignChunk) -> _Checked[T]:
    """Compute a chunk's residuals, apply the function, and keep the figures for the check."""
    residuals = residualiser(rows)
    rows.omitted()  # This refuses any row that was skipped for another reason than a gap.
    used = rows.without_skipped(residuals)
    weighted = used if rows.weights is None else used * rows.without_skipped(rows.weights)
    sse = np.einsum("ij,ij->i", weighted, used)
    return function(rows, residuals), int(np.count_nonzero(~rows.skip)), sse


def _visit_blocks(
    designs: Sequence[Design], visits: Sequence[Callable[[DesignChunk], T]], chunk: Chunk
) -> list[T]:
    return list(map(operator.call, visits, DesignChunk.of_blocks(designs, chunk)))


def _merging(merge: Merge) -> Merge:
    """The merge of each block's `_Checked`, from that of their values."""
    return partial(merge_each, partial(merge_fields, (merge, operator.add, operator.add)))


def _plan(
    models: Sequence[LinearModel],
    source: Source,
    functions: Sequence[RowFunction[T]],
    width: int,
    labels: Sequence[str] = (),
) -> tuple[Request, Callable[[Chunk], list[_Checked[T]]]]:
    """One pass, with a function for each block of responses."""
    require_columns(source, labels)
    designs = [model.design for model in models]
    design, outputs = designs[0].whole if designs[1:] else designs[0], len(models[0].responses)
    request = sized_for(design, design.request.plus(labels=labels), source, width + outputs)
    visits = [partial(_visit, m.residualiser, f) for m, f in zip(models, functions, strict=True)]
    return request, partial(_visit_blocks, designs, visits)


def _require_same_rows(
    models: Sequence[LinearModel], counts: Sequence[int], sums: Sequence[Any]
) -> None:
    """Refuse a pass whose count of rows, or whose SSE beyond rounding, is not each model's."""
    for model, rows, sse in zip(models, counts, sums, strict=True):
        expected, is_constant = model.solution.sse, model.cross.hi.diagonal()[model.p :] == 0
        allowed = PASS_SSE_SHARE * expected + PASS_TIGHT_SSE_SHARE * model.explained_scale
        allowed += is_constant * model.collinearity_floor.squares[model.p :]
        if rows != model.fitted_rows or (np.abs(sse - expected) > allowed).any():
            raise BetahatError(_CHANGED)


def fold_rows(
    model: LinearModel,
    source: Source,
    function: RowFunction[T],
    merge: Callable[[T, T], T],
    width: int = 0,
    labels: Sequence[str] = (),
) -> T:
    """Fold a function of the fitted rows and their residuals, which are NaN in skipped rows.

    `width` is how many numbers the function holds for each row, and `labels` are further columns
    to read. The function may overwrite the residuals. It and `merge` may be sent to workers, so
    they must pickle, and small: give them projections, and never the model.
    """
    return fold_blocks([model], source, [function], merge, width, labels)[0]


def fold_blocks(
    models: Sequence[LinearModel],
    source: Source,
    functions: Sequence[RowFunction[T]],
    merge: Callable[[T, T], T],
    width: int = 0,
    labels: Sequence[str] = (),
) -> list[T]:
    """`fold_rows` for each block of responses, in one read."""
    results = fold(source, *_plan(models, source, functions, width, labels), _merging(merge))
    values, rows, sse = zip(*results, strict=True)
    _require_same_rows(models, rows, sse)
    return list(values)


def map_blocks(
    models: Sequence[LinearModel],
    source: Source,
    functions: Sequence[RowFunction[T]],
    width: int = 0,
) -> Iterator[list[T]]:
    """Like `fold_rows`, but each chunk's values in order: one for each block of responses.

    The check comes after the last chunk.
    """
    rows = sse = [0] * len(models)
    for results in map_chunks(source, *_plan(models, source, functions, width)):
        values, counts, sums = zip(*results, strict=True)
        rows, sse = merge_each(operator.add, rows, counts), merge_each(operator.add, sse, sums)
        yield list(values)
    _require_same_rows(models, rows, sse)
    require_order(source)


def _score_sums(whitener: Projection | None, rows: DesignChunk, residuals: Floats) -> Any:
    """Z'W e (k x m), which is 0 at the exact solution."""
    if whitener is None:
        return 0.0
    weighted = residuals if rows.weights is None else residuals * rows.weights
    return rows.without_skipped(whitener(rows)) @ rows.without_skipped(weighted).T


def _is_tight(model: LinearModel) -> bool:
    """Whether an SSE is so small beside the terms that leave it that it has too few digits."""
    sse = model.solution.sse
    return bool(((sse > 0) & (sse < TIGHT_FIT_SHARE * model.explained_scale)).any())


def _corrected(model: LinearModel, found: _Checked[Any] | None) -> LinearModel:
    """The model with the SSE that a pass measured, and with refined coefficients if needed.

    `found` is None if the rows could not be read again. A tight fit then gets a note instead.
    """
    sse, is_tight = model.solution.sse, _is_tight(model)
    if found is None:
        note = "The fit is so tight that one pass gives its standard errors fewer than 10 digits."
        notes = (*model.statistics.notes, *[note] * is_tight)
        return replace(model, statistics=model.statistics._replace(notes=notes))
    scores, _, measured = found
    # The moments' SSE is too inexact for the usual check, so only a gross difference is refused.
    if (measured > 100 * TIGHT_FIT_SHARE * model.explained_scale + 2 * sse)[sse > 0].any():
        raise BetahatError(_CHANGED)
    solution = model.solution._replace(sse=np.where(sse > 0, measured, 0) if is_tight else sse)
    if not model.needs_correction:
        return replace(model, solution=solution, corrected_coef=None)
    step = model.basis @ (scores * (sse > 0))
    if not model.minimises_sse:  # Its residuals change with the slopes in the first order.
        solution = solution._replace(slopes=solution.slopes + step[model.intercept :])
    return replace(model, solution=solution, corrected_coef=model.coef + step)


def with_measured_sse(models: Sequence[LinearModel], source: Source) -> list[LinearModel]:
    """Sum the residuals themselves if the fit is so tight that the moments cannot resolve them.

    If its columns are nearly collinear too, the same pass takes one step of iterative refinement:
    the coefficients move by B Z'W e. That changes an SSE that is not at its minimum, so such a one
    is measured again.
    """
    once = _measured_once(models, source)
    return once if models[0].minimises_sse else _measured_once(once, source)


def _measured_once(models: Sequence[LinearModel], source: Source) -> list[LinearModel]:
    weak = [model for model in models if _is_tight(model) or model.needs_correction]
    found: Sequence[_Checked[Any] | None] = [None] * len(weak)
    if weak and source.rereadable:
        functions = [partial(_score_sums, m.whitener if m.needs_correction else None) for m in weak]
        request, visit = _plan(weak, source, functions, len(weak[0].names))
        found = fold(source, request, visit, _merging(operator.add))
    corrected = dict(zip(map(id, weak), map(_corrected, weak, found), strict=True))
    return [corrected.get(id(model), model) for model in models]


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
