"""A value for each row: fitted values, residuals, and predictions for new data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from betahat._core.dd import Floats
from betahat._design.design import Design
from betahat._design.projection import Joint, Projection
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


def _fitted(rows: DesignChunk, _: Floats, predictions: Floats) -> Floats:
    return _with_offsets(rows, predictions)


def _residuals(responses: list[int], _: DesignChunk, residuals: Floats) -> Floats:
    return residuals if len(responses) == len(residuals) else residuals[responses]


def residuals(model: LinearModel, source: Source | None, responses: Sequence[int]) -> Floats:
    parts = map_rows(
        model, require_source(source, "residuals()"), partial(_residuals, list(responses))
    )
    return side_by_side(parts, len(responses), model.statistics.rows_read)


def fitted(model: LinearModel, source: Source | None, responses: Sequence[int]) -> Floats:
    source = require_source(source, "fitted()")
    parts = map_rows(model, source, _fitted, len(responses), [model.predictor.take(responses)])
    return side_by_side(parts, len(responses), model.statistics.rows_read)


@dataclass(frozen=True)
class Predictor:
    """Chunk -> predictions (responses x rows). Small enough to send to a worker."""

    design: Design
    projection: Projection | Joint  # the predictor, and then any that `finish` needs
    finish: Callable[..., Floats] | None = None  # of the rows and those outputs

    def __call__(self, chunk: Chunk) -> Floats:
        rows = DesignChunk(self.design, chunk, fitting=False)
        outputs = self.projection(rows)
        values, *others = outputs if isinstance(outputs, list) else [outputs]
        _with_offsets(rows, values)
        if np.count_nonzero(rows.skip):
            rows.omitted()
        return values if self.finish is None else self.finish(rows, values, *others)


def predict(model: LinearModel, source: Source, responses: Sequence[int]) -> Any:
    """Responses x rows, or a lazy column or frame for distributed data."""
    design, projection = model.design, model.predictor.take(responses)
    request = design.sized(design.prediction_request, source, outputs=len(responses))
    names = [model.responses[j] for j in responses]
    return row_outputs(source, request, Predictor(design, projection), names)
