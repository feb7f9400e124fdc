"""A value for each row: fitted values, residuals, and predictions for new data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat._arguments import require_choice
from betahat._core.dd import Floats
from betahat._design.design import Design
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._design.statistics import Smearing
from betahat._engines import row_outputs, side_by_side
from betahat._inference.estimate import Estimate
from betahat._inference.model import LinearModel
from betahat._inference.passes import RowFunction, map_blocks, require_source
from betahat._inference.predicting.smearing import Logarithm, to_undo
from betahat._inference.predicting.unseen import Average, empty_levels, unseen_rows
from betahat._sources.chunk import Chunk, Request, Source

Finish = Callable[[DesignChunk, Floats], Floats]  # of the rows and their predictions


class _Chosen(NamedTuple):
    """The responses of one block that are wanted, and their places among the outputs."""

    model: LinearModel
    responses: list[int]
    places: list[int]


def _by_block(estimates: Sequence[Estimate]) -> list[_Chosen]:
    blocks: dict[int, _Chosen] = {}
    for place, estimate in enumerate(estimates):
        chosen = blocks.setdefault(id(estimate.model), _Chosen(estimate.model, [], []))
        chosen.responses.append(estimate.response)
        chosen.places.append(place)
    return list(blocks.values())


def _stacked(places: Sequence[Sequence[int]], parts: Sequence[Floats]) -> Floats:
    """The blocks' outputs, in the order of the responses."""
    if len(parts) == 1:
        return parts[0]
    values = np.empty((sum(map(len, places)), parts[0].shape[1]))
    for own, part in zip(places, parts, strict=True):
        values[list(own)] = part
    return values


def _with_offsets(rows: DesignChunk, values: Floats) -> Floats:
    for offset in rows.design.formula.offsets:
        values += rows.evaluator.settled(offset)
        rows.skip |= ~np.isfinite(values[0])
    return values


def _fitted(predictor: Projection, rows: DesignChunk, _: Floats) -> Floats:
    return _with_offsets(rows, predictor(rows))


def _residuals(responses: list[int], _: DesignChunk, residuals: Floats) -> Floats:
    return residuals if len(responses) == len(residuals) else residuals[responses]


def _of_fitted_rows(
    blocks: Sequence[_Chosen], source: Source, functions: Sequence[RowFunction[Floats]]
) -> Floats:
    models, _, places = zip(*blocks, strict=True)
    parts = map(partial(_stacked, places), map_blocks(models, source, functions, len(places[0])))
    return side_by_side(parts, sum(map(len, places)), models[0].statistics.rows_read)


def residuals(estimates: Sequence[Estimate], source: Source | None) -> Floats:
    source, blocks = require_source(source, "residuals()"), _by_block(estimates)
    return _of_fitted_rows(blocks, source, [partial(_residuals, b.responses) for b in blocks])


def fitted(estimates: Sequence[Estimate], source: Source | None) -> Floats:
    source, blocks = require_source(source, "fitted()"), _by_block(estimates)
    functions = [partial(_fitted, b.model.predictor.take(b.responses)) for b in blocks]
    return _of_fitted_rows(blocks, source, functions)


@dataclass(frozen=True)
class Scoring:
    """The options of a prediction."""

    unseen: str = "error"
    scale: str = "model"
    smearing: Callable[[], Mapping[str, Smearing]] = dict  # It may read the fitted rows.

    def __post_init__(self) -> None:
        require_choice("unseen", self.unseen, ("error", "nan", "average"))
        require_choice("scale", self.scale, ("model", "response"))

    def logarithm(self, model: LinearModel, response: int) -> Logarithm | None:
        if self.scale == "model":
            return None
        return to_undo(model.design.formula.responses[response], self.smearing())

    def predictor(
        self, model: LinearModel, responses: Sequence[int], finish: Finish | None = None
    ) -> Predictor:
        # A formula that provides for new or missing levels should not fail on them, even where no
        # fitted row gave them a coefficient.
        provides = self.unseen == "error" and empty_levels(model.design, model.coding)
        has_slopes = any(effect.slopes for effect in model.implicit_factors)
        is_averaged = self.unseen == "average" or (provides and not has_slopes)
        average = Average.of(model) if is_averaged else None
        projection = model.predictor.take(responses)
        return Predictor(model.design, projection, finish, self.unseen != "error", average)


PLAIN = Scoring()


@dataclass(frozen=True)
class Predictor:
    """Chunk -> predictions (responses x rows). Small enough to send to a worker."""

    design: Design
    projection: Projection
    finish: Finish | None = None
    skips_unseen: bool = False  # If not, a level that the fit never saw is refused.
    average: Average | None = None  # predicts for the rows that were so skipped

    def __call__(self, chunk: Chunk) -> Floats:
        chunk = self.projection.padding(chunk)
        rows = DesignChunk(self.design, chunk, fitting=False)
        if self.skips_unseen or self.average:
            rows.leave_out(unseen := unseen_rows(self.projection, rows, not self.skips_unseen))
        values = _with_offsets(rows, self.projection(rows))
        rows.omitted()  # This refuses any row that was skipped for another reason than a gap.
        if self.average and unseen.any():
            again = DesignChunk(self.design, chunk, fitting=False)
            values[:, unseen] = _with_offsets(again, self.average(self.projection, again))[
                :, unseen
            ]
        return values if self.finish is None else self.finish(rows, values)


def _undone(logarithms: Sequence[Logarithm | None], _: DesignChunk, values: Floats) -> Floats:
    for logarithm, own in zip(logarithms, values, strict=True):
        if logarithm:
            own[:] = logarithm.mean(own)
    return values


def outputs_of_blocks(
    functions: Iterable[Callable[[Chunk], Floats]], places: Sequence[Sequence[int]], chunk: Chunk
) -> Floats:
    """Responses x rows, from a function for each block of them."""
    return _stacked(places, [function(chunk) for function in functions])


def point_predictor(
    estimates: Sequence[Estimate], source: Source, scoring: Scoring = PLAIN
) -> tuple[Request, Callable[[Chunk], Floats]]:
    """What to read, and the function that gives a chunk's predictions (responses x rows)."""
    design, blocks = estimates[0].model.design, _by_block(estimates)
    request = design.sized(design.prediction_request, source, outputs=len(estimates))
    predictors = []
    for model, responses, _ in blocks:
        undo = partial(_undone, [scoring.logarithm(model, j) for j in responses])
        predictors.append(scoring.predictor(model, responses, undo))
    return request, partial(outputs_of_blocks, predictors, [b.places for b in blocks])


def predict(estimates: Sequence[Estimate], source: Source, scoring: Scoring = PLAIN) -> Any:
    """Responses x rows, or a lazy column or frame for distributed data."""
    names = [estimate.name for estimate in estimates]
    return row_outputs(source, *point_predictor(estimates, source, scoring), names)
