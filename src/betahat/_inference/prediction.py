"""A value for each row: fitted values, residuals, and predictions for new data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from betahat._core.dd import Floats
from betahat._design.design import Design
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._engines import row_outputs, side_by_side
from betahat._inference.model import LinearModel
from betahat._inference.passes import map_rows, require_source
from betahat._sources.chunk import Chunk, Source


def _with_offsets(rows: DesignChunk, values: Floats) -> Floats:
    for offset in rows.design.formula.offsets:
        values += rows.evaluator.settled(offset)
        rows.skip |= ~np.isfinite(values[0])
    return values


def _fitted(predictor: Projection, rows: DesignChunk, _: Floats) -> Floats:
    return _with_offsets(rows, predictor(rows))


def _residuals(responses: list[int], _: DesignChunk, residuals: Floats) -> Floats:
    return residuals if len(responses) == len(residuals) else residuals[responses]


def residuals(model: LinearModel, source: Source | None, responses: Sequence[int]) -> Floats:
    source = require_source(source, "residuals()")
    parts = map_rows(model, source, partial(_residuals, list(responses)))
    return side_by_side(parts, len(responses), model.statistics.rows_read)


def fitted(model: LinearModel, source: Source | None, responses: Sequence[int]) -> Floats:
    source = require_source(source, "fitted()")
    function = partial(_fitted, model.predictor.take(responses))
    parts = map_rows(model, source, function, len(responses))
    return side_by_side(parts, len(responses), model.statistics.rows_read)


@dataclass(frozen=True)
class Predictor:
    """Chunk -> predictions (responses x rows). Small enough to send to a worker."""

    design: Design
    projection: Projection
    finish: Callable[[DesignChunk, Floats], Floats] | None = None  # of the rows and predictions

    def __call__(self, chunk: Chunk) -> Floats:
        rows = DesignChunk(self.design, chunk, fitting=False)
        values = _with_offsets(rows, self.projection(rows))
        rows.omitted()  # This refuses any row that was skipped for another reason than a gap.
        return values if self.finish is None else self.finish(rows, values)


def predict(model: LinearModel, source: Source, responses: Sequence[int]) -> Any:
    """Responses x rows, or a lazy column or frame for distributed data."""
    design, projection = model.design, model.predictor.take(responses)
    request = design.sized(design.prediction_request, source, outputs=len(responses))
    names = [model.responses[j] for j in responses]
    return row_outputs(source, request, Predictor(design, projection), names)
