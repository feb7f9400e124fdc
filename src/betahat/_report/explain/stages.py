"""The derivation of two-stage least squares."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from betahat._core.dd import Floats
from betahat._errors import listing
from betahat._inference.estimate import Estimate
from betahat._inference.model import LinearModel
from betahat._models.instrumental.model import WEAK_F, InstrumentalModel
from betahat._report.explain.document import Block, PrintedTable, Step
from betahat._report.explain.formula import Equation, Expr, figure_text, symbol


def _named(model: LinearModel, values: Floats) -> dict[str, float]:
    return dict(zip(model.names, values.tolist(), strict=True))


def _table(model: LinearModel, columns: Mapping[str, Floats], most: int) -> PrintedTable:
    """The last `most` coefficients, since the instruments and the endogenous ones come last."""
    shown = np.flatnonzero(model.kept)[-most:]
    rows = [[model.names[j], *(figure_text(own[j]) for own in columns.values())] for j in shown]
    return PrintedTable(["", *columns], rows)


def _first(estimate: Estimate, model: InstrumentalModel, most: int) -> Step:
    stage, names = model.first_stage, [model.coding.predictors[j].name for j in model.endogenous]
    instruments = listing(stage.names[stage.intercept + model.exogenous :], most)
    slopes = dict(zip(names, stage.coef.T, strict=False))
    strengths = model.strengths(estimate.covariance.auxiliary)
    f = {name: own for name, (own, _) in zip(names, strengths, strict=False)}
    blocks: list[Block] = [
        f"Least squares would be biased if {listing(names)} were correlated with the error. The "
        f"instruments ({instruments}) are assumed not to be. So each endogenous column is "
        "regressed on them, and on any other predictors and absorbed effects:",
        _table(stage, dict([*slopes.items()][:most]), most),
        "The fitted values hold only variation that is free of the error. The first-stage F tests "
        f"whether the instruments add to it, and should be well above {WEAK_F}. It is "
        f"{listing((f'{figure_text(own)} for {name}' for name, own in f.items()), most)}.",
    ]
    coef = {name: _named(stage, own) for name, own in slopes.items()}
    return Step("first_stage", "The first stage", blocks, {"coef": coef, "f": f})


def _second(estimate: Estimate, model: InstrumentalModel, most: int) -> Step:
    blocks: list[Block] = [
        f"Now {estimate.name} is regressed on the same predictors as in the formula, but with each "
        "endogenous column replaced by its fitted values:",
        _table(model, {"coefficient": estimate.coef}, most),
    ]
    reduced, column = model.reduced_form, model.endogenous[0]
    if reduced.rank == model.rank and not model.endogenous[1:]:
        slopes = reduced.coef[reduced.kept][-1]
        top = symbol("slope", "y", slopes[model.p - model.exogenous + estimate.response])
        ratio = Expr("over", (top, symbol("slope", "d", slopes[column - model.exogenous])))
        name = model.coding.predictors[column].name
        blocks += [
            f"With one instrument, this is its slope on y = {estimate.name} (the reduced form) "
            f"over its slope on d = {name} (the first stage):",
            Equation([symbol("beta", "d", estimate.coef[model.intercept + column]), ratio]),
        ]
    values = {"coef": _named(model, estimate.coef)}
    return Step("second_stage", "The second stage", blocks, values, estimate.name)


def _errors(estimate: Estimate, most: int) -> Step:
    model, sigma = estimate.model, estimate.stats.sigma
    variance = Expr("over", (symbol("SSE", "", estimate.sse), symbol("df", "", model.df_resid)))
    blocks: list[Block] = [
        "The residuals use the endogenous columns as they were observed, and not their fitted "
        "values. That is why running the second stage by hand gives wrong standard errors.",
        Equation([symbol("sigma", "", sigma), Expr("sqrt", (variance,))]),
        "Everything else in the covariance uses the second stage's columns. These errors are "
        f"{estimate.covariance.label}:",
        _table(model, {"coefficient": estimate.coef, "SE": estimate.se, "t": estimate.t}, most),
    ]
    values = {"sigma": sigma, "se": _named(model, estimate.se)}
    return Step("standard_errors", "Standard errors", blocks, values, estimate.name)


def steps(estimates: Sequence[Estimate], most: int) -> Iterator[Step]:
    """The first stage, which the responses share, and then each one's second stage and errors."""
    for estimate in estimates:
        assert isinstance(estimate.model, InstrumentalModel)
        if estimate is estimates[0]:
            yield _first(estimate, estimate.model, most)
        yield _second(estimate, estimate.model, most)
        yield _errors(estimate, most)
