"""How well a model predicts rows that it was not fitted on: held-out folds, or new data."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats, rounded
from betahat._core.moments import CentredMoments
from betahat._core.summary import summarise
from betahat._design.design import Design, require_columns
from betahat._design.filtering import condition_columns, filtered
from betahat._design.folds import MOST_FOLDS, Folds
from betahat._design.rows import DesignChunk
from betahat._engines import fold
from betahat._engines.merges import merge_fields
from betahat._errors import BetahatError, count, listing
from betahat._formula import Formula
from betahat._inference.model import LinearModel
from betahat._inference.passes import require_source
from betahat._inference.predicting.new_rows import open_like_fitted
from betahat._inference.predicting.prediction import Predictor, Scoring
from betahat._inference.predicting.smearing import Logarithm
from betahat._inference.selected import SELECTED
from betahat._models.fitting import finished
from betahat._models.folded import sum_folds
from betahat._models.ols import OlsModel
from betahat._sources.chunk import Chunk, Source
from betahat._sources.frames.arrays import one_column, split_columns, table_of


class HeldOut(NamedTuple):
    """The errors in some rows that a fit did not see."""

    name: str
    nobs: int
    sse: float
    response: CentredMoments

    @property
    def rmse(self) -> float:
        return float(np.sqrt(self.sse / self.response.weight.hi))

    @property
    def r2(self) -> float:
        """The share of the variation about these rows' own mean that was predicted."""
        total = self.response.cross.hi.item()
        return 1 - self.sse / total if total > 0 and self.nobs > 1 else np.nan

    def merge(self, other: HeldOut) -> HeldOut:
        response = self.response.merge(other.response)
        return HeldOut(self.name, self.nobs + other.nobs, self.sse + other.sse, response)


class Errors(NamedTuple):
    title: str
    parts: list[HeldOut]
    notes: list[str]

    @property
    def pooled(self) -> HeldOut:
        return reduce(HeldOut.merge, self.parts)


def cross_validate(model: LinearModel, response: int, source: Source | None, plan: Folds) -> Errors:
    model.require_standalone("cross_validate()")
    design, p = model.design, model.p
    if design.absorbed or design.formula.endogenous:
        raise BetahatError(
            "cross_validate() is not available with absorbed effects or instruments. "
            "Write an effect as a term, C(firm), or fit some of the rows and score() the others."
        )
    if not plan.columns and plan.folds >= model.fitted_rows:
        # The rows that were left out are dealt too, so leaving one out needs a fold for each.
        plan = replace(plan, folds=np.clip(model.statistics.rows_read, plan.folds, MOST_FOLDS))
    folded = sum_folds(design, require_source(source, "cross_validate()"), plan)
    before, now = model.moments.squares(), folded.moments.squares()
    if folded.statistics.rows != model.fitted_rows or not np.isclose(before.sum(), now.sum()):
        raise BetahatError("The data has changed since the model was fitted. Fit it again.")
    parts, lost = [], np.zeros(p, bool)
    is_level = np.array([bool(column.levels) for column in model.coding.predictors], bool)
    for split in folded.splits():
        statistics = folded.statistics._replace(nobs=split.training_nobs)
        own = finished(OlsModel.solve(design, statistics, folded.coding, split.training))
        # A fit whose intercept is constrained need not pass through the means.
        point = DD.concatenate([split.training.mean[:p], own.fitted_at_mean])
        centred = split._replace(training=split.training._replace(mean=point))
        [sse] = centred.sse(own.solution.slopes[:, [response]], response).tolist()
        parts.append(HeldOut(split.name, split.nobs, sse, split.held_out.take([p + response])))
        is_unseen = is_level & (split.training.squares()[:p] == 0)
        lost |= model.solution.kept & ~own.solution.kept & ~is_unseen
    notes = [SELECTED, *folded.notes] if SELECTED in model.statistics.notes else folded.notes
    if names := [model.coding.predictors[j].name for j in np.flatnonzero(lost)]:
        notes.append(f"Some folds' training rows left out {listing(names, most=4)} as collinear.")
    title = f"Cross-validation of {model.responses[response]} in {plan.in_words(len(parts))}"
    return Errors(title, parts, notes)


def _with_unseen(rows: DesignChunk, predictions: Floats) -> Floats:
    """Below the predictions, a 1 for each row that has a level which the fit never saw."""
    is_unseen = np.zeros(len(rows.skip)) if rows.singletons is None else rows.singletons
    return np.vstack([predictions, is_unseen])


def _score_chunk(
    observed: Design, predictor: Predictor, logarithm: Logarithm | None, chunk: Chunk
) -> tuple[HeldOut, Counter[str]]:
    """The errors, and the counts of rows that have unseen levels or were left out."""
    rows = DesignChunk(observed, chunk).with_gaps_marked()
    [y], (predicted, unseen) = rows.values(), predictor(chunk)
    rows.skip |= ~np.isfinite(rounded(y))
    # This refuses a response that is infinite, or that the formula cannot compute.
    unwanted = rows.omitted().filtered
    if logarithm:
        y, predicted = logarithm.undone(rounded(y)), logarithm.mean(predicted)
    columns = rows.columns(weighted=True)
    # The kernel skips the rows whose prediction is NaN.
    moments = summarise(Columns([y, y - predicted], rows.skip, columns.scale)).numeric
    used = ~rows.skip
    nobs = int(used.sum() if rows.freq is None else rows.freq[used].sum())
    counts = Counter(unseen=int(unseen[used].sum()), left_out=int(rows.skip.sum()) - unwanted)
    return HeldOut("all", nobs, float(moments.squares()[1]), moments.take([0])), counts


def from_arrays(model: LinearModel, response: int, X: object, y: object) -> object:
    """A table of X and y. The columns of X go by their names, or else by position."""
    (columns, names), design = split_columns("X", X), model.design
    numbers = design.prediction_request.numbers
    if not (all(design.plain) and (names or len(columns) == len(numbers))):
        raise BetahatError(
            f"score(X, y) needs a model of plain columns, and all {len(numbers)} of them in X. "
            "Pass one table that also holds the response."
        )
    named = dict(zip(names or numbers, columns, strict=True))
    return table_of(named | {design.formula.responses[response].columns()[0]: one_column("y", y)})


def score(
    model: LinearModel, response: int, new: object, scoring: Scoring, where: str | None = None
) -> tuple[Errors, Source]:
    """It reads what a prediction does, the response, and the fit's weights if they are there."""
    model.require_standalone("score()")
    design, y = model.design, model.design.formula.responses[response]
    observed = Design(Formula(design.formula.text, (y,), ()), design.types, learnt=design.learnt)
    request = design.prediction_request.plus(*observed.request[:2])
    source, _ = open_like_fitted(design, request, new, predicts=True)
    weights, freq = (n if n in source.names else None for n in (design.weights, design.freq))
    require_columns(source, tested := condition_columns(where))
    types = {name: source.column_type(name) for name in tested} | dict(design.types)
    observed = replace(observed, types=types, weights=weights, freq=freq, options=design.options)
    observed = filtered(observed, where)
    request = design.sized(request.plus(*observed.request[:2]), source, outputs=3)
    if scoring.unseen == "average" and any(design.slopes):
        # Absorbed slopes have no average level, so such rows are left out.
        scoring = replace(scoring, unseen="nan")
    predictor = scoring.predictor(model, [response], _with_unseen)
    logarithm = scoring.logarithm(model, response)
    each = partial(_score_chunk, observed, predictor, logarithm)
    errors, counts = fold(source, request, each, partial(merge_fields, (HeldOut.merge, add)))
    if not errors.nobs:
        raise BetahatError(f"No row has both {y.label} and a prediction, so none can be scored.")
    lacking = filter(None, {design.weights, design.freq} - {weights, freq})
    notes = [f"The errors are not weighted by {n}, as these data lack it." for n in sorted(lacking)]
    if design.where and not where:
        notes.append(f"The fit's condition, {design.where.label}, was not applied. Pass where=.")
    if n := counts["unseen"]:
        notes.append(f"Predicted {count(n, 'row')} at the average level, as the fit lacked theirs.")
    if n := counts["left_out"]:
        notes.append(f"Left out {count(n, 'row')} without a response, a weight or a prediction.")
    title = f"Prediction of {logarithm.inner if logarithm else y.label}"
    return Errors(title, [errors], notes), source
