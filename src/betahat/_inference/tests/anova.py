"""Analysis of variance of types 1, 2 and 3, from the moments."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import nan
from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import DD
from betahat._core.tolerances import RECODED_TIGHT_SSE_SHARE, SAME_SSE_SHARE
from betahat._design.levels.coding import contrasted_booleans
from betahat._errors import BetahatError, listing
from betahat._formula import Node
from betahat._inference import distributions
from betahat._inference.estimate import Estimate
from betahat._inference.model import LinearModel
from betahat._inference.tests.directions import whitened
from betahat._inference.tests.restrictions import Restrictions, complement, effects_of, removal

_LACKS_MARGINS = (
    "This model changes with its contrasts, so it has no type 3 tests. "
    "Add the lower-order terms of its interactions, or use type=2."
)


class _Line(NamedTuple):
    df: int
    sum_sq: float
    f: float
    df_bottom: float = nan

    @staticmethod
    def of(estimate: Estimate, lost: Restrictions, given: Restrictions | None = None) -> _Line:
        return _Line(lost.df, lost.sum_sq if lost.df else nan, *estimate.f_test(lost, given))


def term_columns(model: LinearModel) -> list[list[int]]:
    """Each term's predictors."""
    columns: list[list[int]] = [[] for _ in model.coding.terms]
    for j, predictor in enumerate(model.coding.predictors):
        columns[predictor.term].append(j)
    return columns


def _sequential(estimate: Estimate) -> Iterator[_Line]:
    """Each term after those before it."""
    model = estimate.model
    for columns in term_columns(model):
        yield _Line.of(estimate, effects_of(model, estimate.response, columns))


def _marginal(estimate: Estimate) -> Iterator[_Line]:
    """Each term after all the others, except those that contain it."""
    model, response = estimate.model, estimate.response
    terms, columns = model.design.formula.terms, term_columns(model)
    holding: dict[object, set[int]] = {}
    for index, term in enumerate(terms):
        for variable in term:
            holding.setdefault(variable, set()).add(index)
    for index, term in enumerate(terms):
        containing = set.intersection(*(holding[variable] for variable in term)) - {index}
        above = [j for other in sorted(containing) for j in columns[other]]
        both = removal(model, response, above + columns[index])
        if not above:
            yield _Line.of(estimate, both)
            continue
        higher = removal(model, response, above)
        lost = both.combined(complement(higher.directions.hi @ both.directions.hi.T))
        yield _Line.of(estimate, lost, higher)


def _rotation(model: LinearModel, recoded: LinearModel) -> DD:
    """From one coding's orthonormal coordinates to another's."""
    joint = replace(model.coding, predictors=model.coding.predictors + recoded.coding.predictors)
    moments = joint.moments(model.statistics.summary)
    cross = moments.cross if model.intercept else moments.about_zero()
    between = cross[: model.p, model.p : model.p + recoded.p]
    rotation = DD(np.eye(len(recoded.names), len(model.names)))
    slopes = slice(model.intercept, None)
    rotation[slopes, slopes] = whitened(recoded, whitened(model, between).T)
    return rotation


def _require_margins(model: LinearModel, booleans: list[set[Node]]) -> None:
    """Centring booleans in a term must bring in only terms that the model has."""
    terms = model.design.formula.terms
    centred_in = dict(zip(map(frozenset, terms), booleans, strict=True))
    for term, own in centred_in.items():
        for node in own:
            if len(term) > 2 and not own - {node} <= centred_in[term - {node}]:
                raise BetahatError(_LACKS_MARGINS)
    if any(booleans) and not model.centred:
        raise BetahatError(
            "Without an intercept, type 3 tests of interactions need a column for each level. "
            "Write each boolean as a factor, C(flag), or use type=2."
        )


def _sum_coded(model: LinearModel) -> LinearModel:
    """The model with sum contrasts, if its contrasts could change a type 3 test."""
    design = model.design
    booleans = contrasted_booleans(design)
    crossed = [
        bool(own) or (len(term) > 1 and any(map(design.is_factor, term)))
        for term, own in zip(design.formula.terms, booleans, strict=True)
    ]
    if not (model.coding.contrasted or any(booleans)) or (model.centred and not any(crossed)):
        return model
    model.require("recoding", "Type 3 ANOVA of an interaction with a factor or a boolean")
    _require_margins(model, booleans)
    dropped = (model.coding.predictors[d.column] for d in model.solution.dependencies)
    if names := [predictor.name for predictor in dropped if crossed[predictor.term]]:
        raise BetahatError(
            "Type 3 tests average over every combination of levels, but the data cannot determine "
            f"{listing(names)}. Use type=2, or merge levels."
        )
    recoded = model.with_sum_contrasts()
    sse = model.solution.sse
    slack = SAME_SSE_SHARE * sse + RECODED_TIGHT_SSE_SHARE * model.explained_scale
    if recoded.rank != model.rank or (abs(recoded.solution.sse - sse) > slack).any():
        raise BetahatError(_LACKS_MARGINS)
    return recoded


def _partial(estimate: Estimate) -> Iterator[_Line]:
    """Each term after all the others."""
    model, rotation = _sum_coded(estimate.model), None
    if model is not estimate.model and estimate.covariance.meat is not None:
        if estimate.covariance.meat_low is not None:
            model = model.in_extended_precision()
        rotation = _rotation(estimate.model, model)
    for columns in term_columns(model):
        lost = removal(model, estimate.response, columns)
        if rotation is not None:
            lost = Restrictions(lost.directions @ rotation, lost.gaps)
        yield _Line.of(estimate, lost)


def anova(estimate: Estimate, type: int = 2) -> dict[str, Any]:
    """The columns `term, df, sum_sq, f, p`.

    `f` and `p` are Wald tests under the fit's covariance, so with a robust one they are not
    ratios of the sums of squares. A term that the others span has 0 degrees of freedom.
    """
    if not isinstance(type, int | np.integer) or type not in (1, 2, 3):
        raise BetahatError(f"type must be 1, 2 or 3; got {type!r:.60}.")
    model = estimate.model
    if model.design.constraints:
        raise BetahatError(
            "anova() leaves out each term in turn, which constraints may forbid. Test the "
            "coefficients that are free, as in fit.test('a = 0, town[*] = 0')."
        )
    if type == 1 and not model.minimises_sse:
        raise BetahatError("With instruments there are no sequential sums of squares. Use type=2.")
    lines = list((_sequential, _marginal, _partial)[type - 1](estimate))
    shown = [j for j in range(len(lines)) if j not in model.design.formula.excluded]
    lines = [lines[j] if model.minimises_sse else lines[j]._replace(sum_sq=nan) for j in shown]
    p = [distributions.f_upper(line.f, line.df, line.df_bottom) for line in lines]
    residuals = _Line(model.df_resid, estimate.sse, nan)
    df, sum_sq, f, _ = map(np.array, zip(*lines, residuals, strict=True))
    terms = [*(model.coding.terms[j] for j in shown), "Residuals"]
    return {"term": terms, "df": df, "sum_sq": sum_sq, "f": f, "p": np.array([*p, nan])}
