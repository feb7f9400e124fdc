"""How well a model predicts rows that it was not fitted on: held-out folds, or new data."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from betahat._core.columns import Columns
from betahat._core.dd import Floats, rounded
from betahat._core.moments import CentredMoments
from betahat._core.summary import summarise
from betahat._design.design import Design
from betahat._design.folds import Folds
from betahat._design.rows import DesignChunk
from betahat._engines import fold
from betahat._errors import BetahatError, count, listing
from betahat._formula import Formula
from betahat._inference.model import LinearModel
from betahat._inference.new_rows import open_like_fitted
from betahat._inference.passes import require_source
from betahat._inference.prediction import Predictor, Scoring
from betahat._inference.smearing import Logarithm
from betahat._models.folded import sum_folds
from betahat._models.ols import OlsModel
from betahat._sources.chunk import Chunk, Source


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
    if type(model) is not OlsModel:  # Any other model would be refitted as if it were this one.
        raise BetahatError(
            "cross_validate() is not available with absorbed effects, instruments or constraints. "
            "Write an effect as a term, C(firm), or fit some of the rows and score() the others."
        )
    design, p = model.design, model.p
    folded = sum_folds(design, require_source(source, "cross_validate()"), plan)
    before, now = model.moments.squares(), folded.moments.squares()
    if folded.statistics.rows != model.fitted_rows or not np.isclose(before.sum(), now.sum()):
        raise BetahatError("The data has changed since the model was fitted. Fit it again.")
    parts, lost = [], np.zeros(p, bool)
    is_level = np.array([bool(column.levels) for column in model.coding.predictors], bool)
    for split in folded.splits():
        statistics = folded.statistics._replace(nobs=split.training_nobs)
        solution = OlsModel.solve(design, statistics, folded.coding, split.training).solution
        [sse] = split.sse(solution.slopes[:, [response]], response).tolist()
        parts.append(HeldOut(split.name, split.nobs, sse, split.held_out.take([p + response])))
        is_unseen = is_level & (split.training.squares()[:p] == 0)
        lost |= model.solution.kept & ~solution.kept & ~is_unseen
    notes = folded.notes
    if names := [model.coding.predictors[j].name for j in np.flatnonzero(lost)]:
        notes.append(f"Some folds' training rows left out {listing(names, most=4)} as collinear.")
    return Errors(
        f"Cross-validation of {model.responses[response]} in {plan.in_words(len(parts))}",
        parts,
        notes,
    )


def _with_unseen(rows: DesignChunk, values: Floats) -> Floats:
    return np.vstack(
        [values, np.zeros(len(rows.skip)) if rows.singletons is None else rows.singletons]
    )


def _score_chunk(
    observed: Design, predictor: Predictor, logarithm: Logarithm | None, chunk: Chunk
) -> tuple[HeldOut, Counter[str]]:
    """The errors, and the counts of rows that have unseen levels or were left out."""
    rows = DesignChunk(observed, chunk).with_gaps_marked()
    [y], (predicted, unseen) = rows.values(), predictor(chunk)
    rows.skip |= ~np.isfinite(rounded(y))
    rows.omitted()  # This refuses a response that is infinite, or that the formula cannot compute.
    if logarithm:
        y, predicted = logarithm.undone(rounded(y)), logarithm.mean(predicted)
    columns = rows.columns(weighted=True)
    # The kernel skips the rows whose prediction is NaN.
    moments = summarise(Columns([y, y - predicted], rows.skip, columns.scale)).numeric
    used = ~rows.skip
    nobs = int(used.sum() if rows.freq is None else rows.freq[used].sum())
    counts = Counter(unseen=int(unseen[used].sum()), left_out=int(rows.skip.sum()))
    return HeldOut("all", nobs, float(moments.squares()[1]), moments.take([0])), counts


def _merge(
    a: tuple[HeldOut, Counter[str]], b: tuple[HeldOut, Counter[str]]
) -> tuple[HeldOut, Counter[str]]:
    return a[0].merge(b[0]), a[1] + b[1]


def score(
    model: LinearModel, response: int, new: object, scoring: Scoring
) -> tuple[Errors, Source]:
    """It reads what a prediction does, the response, and the fit's weights if they are there."""
    design, y = model.design, model.design.formula.responses[response]
    observed = Design(Formula(design.formula.text, (y,), ()), design.types, learnt=design.learnt)
    request = design.prediction_request.plus(*observed.request[:2])
    source, _ = open_like_fitted(design, request, new, predicts=True)
    weights, freq = (n if n in source.names else None for n in (design.weights, design.freq))
    observed = replace(observed, weights=weights, freq=freq, options=design.options)
    request = design.sized(request.plus(observed.request.numbers), source, outputs=3)
    if scoring.unseen == "average" and any(design.slopes):
        # Absorbed slopes have no average level, so such rows are left out.
        scoring = replace(scoring, unseen="nan")
    predictor = scoring.predictor(model, [response], _with_unseen)
    logarithm = scoring.logarithm(model, response)
    each = partial(_score_chunk, observed, predictor, logarithm)
    errors, counts = fold(source, request, each, _merge)
    if not errors.nobs:
        raise BetahatError(f"No row has both {y.label} and a prediction, so none can be scored.")
    lacking = filter(None, {design.weights, design.freq} - {weights, freq})
    notes = [f"The errors are not weighted by {n}, as these data lack it." for n in sorted(lacking)]
    if n := counts["unseen"]:
        notes.append(f"Predicted {count(n, 'row')} at the average level, as the fit lacked theirs.")
    if n := counts["left_out"]:
        notes.append(f"Left out {count(n, 'row')} without a response, a weight or a prediction.")
    return Errors(
        f"Prediction of {logarithm.inner if logarithm else y.label}", [errors], notes
    ), source
