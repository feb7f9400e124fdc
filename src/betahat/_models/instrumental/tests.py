"""The first stages as results of their own, and the tests of the instruments.

Each test is a Wald test in a regression among the joint model's columns, under the fit's kind of
covariance. One pass over the rows serves them all, and classical errors need none.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from betahat._core.dd import Floats
from betahat._errors import BetahatError
from betahat._formula import Node
from betahat._inference.covariance import CLASSICAL, FittedBlock, covariances
from betahat._inference.covariance.scores import Scores, sum_meats
from betahat._inference.estimate import Estimate
from betahat._inference.model import LinearModel
from betahat._inference.passes import require_source
from betahat._inference.tests.restrictions import complement
from betahat._inference.tests.significance import Significance
from betahat._models.instrumental.model import (
    InstrumentalModel,
    last_coordinates,
    residual_of,
    wald_statistic,
)
from betahat._models.instrumental.stage import Stage, alone
from betahat._sources.chunk import Source


def _instrumental(model: LinearModel) -> InstrumentalModel:
    if not isinstance(model, InstrumentalModel):
        raise BetahatError("This fit has no instruments. They follow a second '~': y ~ x | d ~ z.")
    return model


def _require_rows(estimate: Estimate, source: Source | None, what: str) -> Source | None:
    if estimate.covariance.kind == CLASSICAL:
        return source
    try:
        return require_source(source, f"With robust errors, {what}")
    except BetahatError as error:
        raise BetahatError(f"{error} Or take classical ones first: with_vcov('iid').") from None


def first_stage(model: InstrumentalModel, column: int) -> Stage:
    """One endogenous column's regression on the exogenous predictors and the instruments.

    It reads the rows as the whole model does, so that it uses the same ones. Its formula differs
    only in what is shown, and in which terms a prediction needs.
    """
    design, name = model.design, model.coding.predictors[column].name
    formula = design.formula
    shown = [term for j, term in enumerate(model.coding.terms) if j not in formula.endogenous]
    absorbed = " + ".join(formula.effect_labels)
    sides = [" + ".join(["0"] * (not formula.intercept) + shown), absorbed]
    formula = formula._replace(
        text=f"{name} ~ {' | '.join(filter(None, sides))}",
        # An offset is no part of this equation, but its gaps still leave rows out.
        responses=tuple(Node("unary", "+", (y,), name) for y in design.targets),
        offsets=(),
        endogenous=range(0),
        excluded=formula.endogenous,
    )
    stage = model.on_instruments(alone([column]), [name])
    return replace(stage, design=replace(design, formula=formula))


def first_stages(estimate: Estimate, source: Source | None) -> list[FittedBlock]:
    model = _instrumental(estimate.model)
    stages = [first_stage(model, column) for column in model.endogenous]
    rows = _require_rows(estimate, source, "first_stage")
    return [covariances([stage], estimate.covariance.kind, rows)[0] for stage in stages]


def _strengths(estimate: Estimate, model: InstrumentalModel) -> Iterator[tuple[str, Significance]]:
    covariance, q = estimate.covariance, len(model.endogenous)
    for j, (f, df) in enumerate(model.strengths(covariance.auxiliary)):
        test = "conditional_first_stage" if j >= q else "first_stage"
        name = model.coding.predictors[model.endogenous[j % q]].name
        yield name, Significance.f(test, f, df, covariance.df or model.first_stage.df_resid)


def _f_test(
    name: str, estimate: Estimate, stage: Stage, start: int, meat: Floats | None
) -> Significance:
    """That a regression's slopes from `start` on are 0."""
    gaps = last_coordinates(stage, start)[0][:, 0]
    f = wald_statistic(stage, 0, gaps, meat) / len(gaps) if len(gaps) else np.nan
    return Significance.f(name, f, len(gaps), estimate.covariance.df or stage.df_resid)


def _overidentification(
    estimate: Estimate, model: InstrumentalModel, reduced: Stage, meat: Floats | None
) -> Significance:
    """Sargan's test, or with a meat Hansen's J at the two-step efficient estimate.

    Of the directions that the instruments span, those of the fitted endogenous columns go to
    estimate their slopes. In the others, the response should have no more than noise.
    """
    first = last_coordinates(model.first_stage, model.exogenous)[0]
    spare = complement(first[:, : len(model.endogenous)].T)
    gaps = spare @ last_coordinates(reduced, model.exogenous)[0][:, 0]
    if not len(gaps):
        return Significance("sargan", np.nan, 0, np.nan)
    if meat is not None:
        statistic = wald_statistic(model, estimate.response, gaps, spare @ meat @ spare.T)
    else:  # n R², where n does not count the degrees of freedom that absorbed effects take.
        statistic = wald_statistic(model, estimate.response, gaps, None)
        statistic *= 1 + model.rank / model.df_resid
    return Significance.chi2("sargan", statistic, len(gaps))


def _of_response(estimate: Estimate, source: Source | None) -> list[Significance]:
    model, kind, j = _instrumental(estimate.model), estimate.covariance.kind, estimate.response
    columns, start = model.columns.columns, model.exogenous
    response = [columns[model.p + j]]
    reduced = model.on_instruments(response)
    # Wu and Hausman add the first stages' residuals, which matter only if a column is endogenous.
    controls = [residual_of(model.reduced_form, column - start) for column in model.endogenous]
    augmented = Stage.of(model.joint, [*columns[: model.p], *controls], response)
    meats: Sequence[Floats | None] = [None] * 3
    if source is not None and kind != CLASSICAL:
        instruments = reduced.whitener.take(last_coordinates(reduced, start)[1])
        added = augmented.whitener.take(last_coordinates(augmented, model.p)[1] or [0])
        scores = [
            Scores(augmented, source, added),
            Scores(model, source, instruments, slice(j, j + 1)),
            Scores(reduced, source, instruments),
        ]
        meats = [meat.matrix[0] for meat in sum_meats(kind.meat, scores)]
    return [
        _f_test("wu_hausman", estimate, augmented, model.p, meats[0]),
        _overidentification(estimate, model, reduced, meats[1]),
        _f_test("anderson_rubin", estimate, reduced, start, meats[2]),
    ]


def iv_tests(estimates: Sequence[Estimate], source: Source | None) -> dict[str, Any]:
    """The columns `test, of, stat, df, p`. `of` is an endogenous column, or else a response."""
    found = list(_strengths(estimates[0], _instrumental(estimates[0].model)))
    source = _require_rows(estimates[0], source, "iv_tests()")
    found += [(own.name, test) for own in estimates for test in _of_response(own, source)]
    return {
        "test": [test.name for _, test in found],
        "of": [name for name, _ in found],
        "stat": np.array([test.stat for _, test in found]),
        "df": np.array([np.ravel(test.df or 0)[0] for _, test in found]),
        "p": np.array([test.p for _, test in found]),
    }
