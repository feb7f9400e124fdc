"""The steps from correlations to coefficients, and what the coefficients mean."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from betahat._errors import listing
from betahat._report import summary
from betahat._report.explain.cast import Cast, Y
from betahat._report.explain.document import Block, Step, Words
from betahat._report.explain.formula import (
    Equation,
    Expr,
    equation,
    figure,
    figure_text,
    symbol,
    total,
)

_MOST_WRITTEN = 5  # predictors whose equations are all written out


def _system_row(cast: Cast, j: int) -> Equation:
    def term(k: int, r: float) -> Expr:
        return symbol("b", str(k + 1)) if k == j else figure(r) @ symbol("b", str(k + 1))

    left = term(0, cast.r[j, 0])
    for k, r in enumerate(cast.r[j, 1:Y].tolist(), 1):
        left = left - term(k, -r) if r < 0 else left + term(k, r)
    return equation(left, figure(cast.r[j, Y]))


def standardised_slopes(cast: Cast) -> Step:
    """For two predictors or more."""
    unknowns = total("k", symbol("r", "jk") * symbol("b", "k"))
    blocks: list[Block] = [
        f"The standardised slopes b predict the z-score of {cast.names[Y]} from the predictors' "
        "z-scores. The best ones leave residuals that are uncorrelated with every predictor, "
        "which gives one equation for each predictor j:",
        equation(unknowns, symbol("r", "yj")),
    ]
    if cast.p <= _MOST_WRITTEN:
        blocks += ["With the numbers put in:", *(_system_row(cast, j) for j in range(cast.p))]
    if cast.p == 2:
        between = cast.r_of(0, 1)
        blocks.append("Two equations can be solved directly:")
        for j, k in (0, 1), (1, 0):
            formula = (cast.r_of(Y, j) - cast.r_of(Y, k) * between) / (1 - between.squared)
            blocks.append(equation(cast.b_of(j), formula, label=cast.names[j]))
    else:
        j = cast.ranked[0]
        terms = [cast.r_of(j, k) * cast.b_of(k) for k in range(cast.p)]
        pattern = symbol("r", cast.index(j) + "," * (cast.p > 9) + "k") * symbol("b", "k")
        blocks += [
            f"Elimination solves the {cast.p:,} equations together:",
            cast.table({"r with y": cast.r[Y], "b": cast.b}),
            equation(
                cast.r_of(Y, j),
                total("k", pattern, terms),
                label=f"As a check, the equation for {cast.names[j]}",
            ),
        ]
    if not cast.centred:
        blocks.append("These b are in RMS units, so they differ from std_coef, which is in SDs.")
    return cast.step("standardised", "Standardised slopes", blocks, b=cast.by_name(cast.b))


def _one_slope(cast: Cast) -> Iterator[Block]:
    beta, (x, y) = cast.beta_of(0), cast.names
    yield (
        f"The slope is the {cast.correlation} put back into the data's units: where {x} is 1 "
        f"higher, the fitted {y} is {figure_text(abs(cast.slopes[0]))} "
        f"{'lower' if cast.slopes[0] < 0 else 'higher'}."
    )
    yield equation(beta, cast.r_of(Y, 0) * cast.sd_of(Y) / cast.sd_of(0))
    yield equation(beta, cast.cov_of(Y, 0) / cast.cov_of(0, 0))


def _many_slopes(cast: Cast) -> Iterator[Block]:
    yield (
        f"Rescaling puts each slope back into the data's units: the difference in the fitted "
        f"{cast.names[Y]} between rows that differ by 1 in that predictor and agree in the others."
    )
    for j in cast.leading(cast.p if cast.p <= 3 else 1):
        formula = cast.b_of(j) * cast.sd_of(Y) / cast.sd_of(j)
        yield equation(cast.beta_of(j), formula, label=cast.names[j])
    if cast.p > 3:
        ratio = f"{cast.spread} of y / {cast.spread} of x"
        yield cast.table({"b": cast.b, ratio: cast.sd[Y] / cast.sd, "slope": cast.slopes})


def slopes(cast: Cast) -> Step:
    blocks = _one_slope(cast) if cast.p == 1 else _many_slopes(cast)
    title = "The slope" if cast.p == 1 else "Slopes"
    return cast.step("slopes", title, blocks, slope=cast.by_name(cast.slopes))


def intercept(cast: Cast) -> Step:
    value = float(cast.estimate.coef[0]) if cast.centred else 0.0
    shape = "line" if cast.p == 1 else "fit"
    terms = [cast.beta_of(j) * cast.mean_of(j) for j in range(cast.p)]
    at_means = total("j", symbol("beta", "j") * symbol("mean", "j"), terms)
    formula = cast.mean_of(Y)
    for term in terms if cast.p <= 2 else [at_means]:
        formula -= term
    blocks: list[Block]
    if not cast.centred:
        blocks = [f"There is none: the {shape} passes through zero, not the point of averages."]
    elif np.isnan(value):
        blocks = [
            "The intercept is unknown, as it needs the means.",
            equation(symbol("beta", "0"), formula),
        ]
    else:
        reason = (
            f"The intercept makes the {shape} pass through the point of averages: where "
            f"{cast.names[0] if cast.p == 1 else 'every predictor'} is at its mean, it predicts "
            f"the mean of {cast.names[Y]}."
            if cast.p
            else f"With no predictors, the best guess of {cast.names[Y]} is its mean."
        )
        blocks = [reason, equation(symbol("beta", "0", value), formula)]
    if not np.isnan(value):
        blocks.append(Words(["So the fitted", *summary.equation(cast.estimate)]))
    return cast.step("intercept", "The intercept", blocks, intercept=value)


def regression_to_the_mean(cast: Cast) -> Step:
    """For one predictor and an intercept."""
    r, (x, y), z = float(cast.r[0, Y]), cast.names, symbol("z", "x")
    left = cast.sd_residual
    fitted, residual = symbol("SD", "fitted", cast.sd_fitted), symbol("SD", "residual", left)
    pull = "nearer to average" if left else "with no pull to the mean, as r is perfect"
    blocks: list[Block] = [
        f"In z-scores the slope is r itself: 1 SD above average in {x} predicts "
        f"{figure_text(abs(r))} SD {'below' if r < 0 else 'above'} average in {y}, {pull}.",
        equation(symbol("z", "fitted"), symbol("r") * z, figure(r) * z),
        f"That is a statement about averages, and does not mean that the spread of {y} shrinks. "
        "Individuals scatter about their predictions by just enough to restore it:",
        equation(cast.sd_of(Y).squared, fitted.squared + residual.squared, value=cast.cov[Y, Y]),
    ]
    values = {"r": r, "sd_fitted": cast.sd_fitted, "sd_residual": left}
    return cast.step("regression_to_the_mean", "Regression to the mean", blocks, **values)


def _attribution(cast: Cast) -> Iterator[Block]:
    simple, borrowed = cast.alone[:, Y], cast.borrowed
    columns: dict[str, Any] = {"simple": simple, "adjusted": cast.slopes}
    if cast.p == 2:
        for j, k in (0, 1), (1, 0):
            link = symbol("slope", f"{k + 1}|{j + 1}", cast.alone[j, k])
            formula = symbol("slope", f"y|{j + 1}", simple[j]) - cast.beta_of(k) * link
            yield equation(cast.beta_of(j), formula, label=cast.names[j])
        yield cast.table(columns | {"difference": borrowed.sum(axis=1)})
        return
    j = int(np.argmax(np.abs(borrowed.sum(axis=1)) * cast.sd[:Y]))
    i = cast.index(j)
    terms = [
        cast.beta_of(k) * symbol("slope", value=cast.alone[j, k]) for k in range(cast.p) if k != j
    ]
    others = total(f"k≠{i}", symbol("beta", "k") * symbol("slope", f"k|{i}"), terms)
    formula = symbol("slope", f"y|{i}", simple[j]) - others
    yield equation(cast.beta_of(j), formula, label=f"{cast.names[j]}, which moves the most in SDs")
    columns["difference"] = borrowed.sum(axis=1)
    if cast.p <= _MOST_WRITTEN:
        parts = np.where(np.eye(cast.p, dtype=bool), "", borrowed.astype(object)).T
        yield cast.table(columns)
        yield "Each difference is the sum of the credit taken for the other predictors:"
        yield cast.table({f"for {cast.letter(k)}": part for k, part in enumerate(parts)})
    else:
        largest = enumerate(np.abs(borrowed).argmax(axis=1).tolist())
        columns["most of it for"] = [cast.brief(k) * bool(borrowed[j, k]) for j, k in largest]
        yield cast.table(columns)


def simple_and_adjusted(cast: Cast) -> Step:
    """For two predictors or more."""
    through = " through zero" * (not cast.centred)
    blocks: list[Block] = [
        "A predictor on its own also takes the credit for the others that move with it; its "
        "adjusted slope hands that credit back. Here y|1 marks the simple slope"
        f"{through} of y on x1 alone, and 2|1 that of x2 on x1.",
        *_attribution(cast),
    ]
    flipped = np.flatnonzero(cast.b * cast.r[Y, :Y] < -1e-12)
    if len(flipped):
        names = listing(cast.names[j] for j in flipped)
        blocks.append(f"The adjustment is large enough to reverse the sign for {names}.")
    return cast.step(
        "adjustment",
        "Why a slope moves when other predictors are added",
        blocks,
        simple=cast.by_name(cast.alone[:, Y]),
        adjusted=cast.by_name(cast.slopes),
        through=cast.borrowed.copy(),
    )
