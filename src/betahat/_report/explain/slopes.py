"""The steps from correlations to coefficients, and what the coefficients mean."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from betahat._errors import listing
from betahat._report import summary
from betahat._report.explain.document import Block, Step
from betahat._report.explain.formula import Equation, Expr, figure, figure_text, symbol
from betahat._report.explain.symbols import Y
from betahat._report.explain.workings import Workings

_MOST_WRITTEN = 5  # predictors whose equations are all written out


def _system_row(work: Workings, j: int) -> Equation:
    """Predictor j's equation, with its correlations put in and the b still unknown."""

    def term(k: int, r: float) -> Expr:
        unknown = symbol("b", str(k + 1))
        return unknown if k == j else Expr("beside", (figure(r), unknown))

    left = term(0, work.r[j, 0])
    for k, r in enumerate(work.r[j, 1:Y], 1):
        left = Expr("minus" if r < 0 else "plus", (left, term(k, abs(r))))
    return Equation([left, figure(work.r[j, Y])])


def standardised_slopes(work: Workings) -> Step:
    """For two predictors or more."""
    blocks: list[Block] = [
        f"The standardised slopes b predict the z-score of {work.names[Y]} from the predictors' "
        "z-scores. The best ones leave residuals that are uncorrelated with every predictor, "
        "which gives one equation for each predictor j:",
        work.equation("sum(k, r_jk * b_k) = r_yj"),
    ]
    if work.p <= _MOST_WRITTEN:
        blocks += ["With the numbers put in:", *(_system_row(work, j) for j in range(work.p))]
    if work.p == 2:
        blocks.append("Two equations can be solved directly:")
        for j, k in (0, 1), (1, 0):
            formula = "b_j = (r_yj - r_yk * r_12) / (1 - r_12**2)"
            blocks.append(work.equation(formula, work.names[j], j=j, k=k))
    else:
        j = work.ranked[0]
        check = f"As a check, the equation for {work.names[j]}"
        blocks += [
            f"Elimination solves the {work.p:,} equations together:",
            work.table({"r with y": work.r[Y], "b": work.b}),
            work.equation("r_yj = sum(k, r_jk * b_k)", check, j=j),
        ]
    if not work.centred:
        blocks.append("These b are in RMS units, so they differ from std_coef, which is in SDs.")
    return work.step("standardised", "Standardised slopes", blocks, b=work.by_name(work.b))


def _one_slope(work: Workings) -> Iterator[Block]:
    x, y = work.names
    yield (
        f"The slope is the {work.correlation} put back into the data's units: where {x} is 1 "
        f"higher, the fitted {y} is {figure_text(abs(work.slopes[0]))} "
        f"{'lower' if work.slopes[0] < 0 else 'higher'}."
    )
    yield work.equation("beta_1 = r_y1 * SD_y / SD_1")
    yield work.equation(
        "beta_1 = cov / var", cov=work.mean_product(Y, 0), var=work.mean_product(0, 0)
    )


def many_slopes(work: Workings) -> Iterator[Block]:
    yield (
        f"Rescaling puts each slope back into the data's units: the difference in the fitted "
        f"{work.names[Y]} between rows that differ by 1 in that predictor and agree in the others."
    )
    for j in work.strongest(work.p if work.p <= 3 else 1):
        yield work.equation("beta_j = b_j * SD_y / SD_j", work.names[j], j=j)
    if work.p > 3:
        ratio = f"{work.spread} of y / {work.spread} of x"
        yield work.table({"b": work.b, ratio: work.sd[Y] / work.sd, "slope": work.slopes})


def slopes(work: Workings) -> Step:
    blocks = _one_slope(work) if work.p == 1 else many_slopes(work)
    title = "The slope" if work.p == 1 else "Slopes"
    return work.step("slopes", title, blocks, slope=work.by_name(work.slopes))


def intercept(work: Workings) -> Step:
    shape = "line" if work.p == 1 else "fit"
    terms = "".join(f" - beta_{j} * mean_{j}" for j in range(1, work.p + 1))
    formula = work.equation(
        f"beta_0 = mean_y{terms}" if work.p <= 2 else "beta_0 = mean_y - sum(j, beta_j * mean_j)"
    )
    blocks: list[Block]
    if not work.centred:
        blocks = [f"There is none: the {shape} passes through zero, not the point of averages."]
    elif not work.has_means:
        blocks = ["The intercept is unknown, as it needs the means.", formula]
    else:
        reason = (
            f"The intercept makes the {shape} pass through the point of averages: where "
            f"{work.names[0] if work.p == 1 else 'every predictor'} is at its mean, it predicts "
            f"the mean of {work.names[Y]}."
            if work.p
            else f"With no predictors, the best guess of {work.names[Y]} is its mean."
        )
        blocks = [reason, formula]
    if work.has_means:
        blocks.append(["So the fitted", *summary.equation(work.estimate)])
    return work.step("intercept", "The intercept", blocks, intercept=work.intercept)


def regression_to_the_mean(work: Workings) -> Step:
    """For one predictor and an intercept."""
    r, (x, y), left = float(work.r[0, Y]), work.names, work.sd_residual
    pull = "nearer to average" if left else "with no pull to the mean, as r is perfect"
    blocks: list[Block] = [
        f"In z-scores the slope is r itself: 1 SD above average in {x} predicts "
        f"{figure_text(abs(r))} SD {'below' if r < 0 else 'above'} average in {y}, {pull}.",
        work.equation("z_fitted = r * z_x = slope * z_x", slope=figure(r)),
        f"That is a statement about averages, and does not mean that the spread of {y} shrinks. "
        "Individuals scatter about their predictions by just enough to restore it:",
        work.equation("SD_y**2 = SD_fitted**2 + SD_residual**2"),
    ]
    values = {"r": r, "sd_fitted": work.sd_fitted, "sd_residual": left}
    return work.step("regression_to_the_mean", "Regression to the mean", blocks, **values)


def _attribution(work: Workings) -> Iterator[Block]:
    simple, borrowed = work.simple_slopes[:, Y], work.borrowed
    difference = borrowed.sum(axis=1)
    columns: dict[str, Any] = {"simple": simple, "adjusted": work.slopes, "difference": difference}
    if work.p == 2:
        for j, k in (0, 1), (1, 0):
            yield work.equation("beta_j = slope_yj - beta_k * slope_kj", work.names[j], j=j, k=k)
        yield work.table(columns)
        return
    j = int(np.argmax(np.abs(difference) * work.sd[:Y]))
    label = f"{work.names[j]}, which moves the most in SDs"
    yield work.equation("beta_j = slope_yj - sum(k, beta_k * slope_kj, j)", label, j=j)
    if work.p <= _MOST_WRITTEN:
        parts = np.where(np.eye(work.p, dtype=bool), "", borrowed.astype(object)).T
        yield work.table(columns)
        yield "Each difference is the sum of the credit taken for the other predictors:"
        yield work.table({f"for {work.letter(k)}": part for k, part in enumerate(parts)})
    else:
        largest = enumerate(np.abs(borrowed).argmax(axis=1).tolist())
        columns["most of it for"] = [work.short_name(k) * bool(borrowed[j, k]) for j, k in largest]
        yield work.table(columns)


def simple_and_adjusted(work: Workings) -> Step:
    """For two predictors or more."""
    through = " through zero" * (not work.centred)
    blocks: list[Block] = [
        "A predictor on its own also takes the credit for the others that move with it; its "
        "adjusted slope hands that credit back. Here y|1 marks the simple slope"
        f"{through} of y on x1 alone, and 2|1 that of x2 on x1.",
        *_attribution(work),
    ]
    flipped = np.flatnonzero(work.b * work.r[Y, :Y] < -1e-12)
    if len(flipped):
        names = listing(work.names[j] for j in flipped)
        blocks.append(f"The adjustment is large enough to reverse the sign for {names}.")
    return work.step(
        "adjustment",
        "Why a slope moves when other predictors are added",
        blocks,
        simple=work.by_name(work.simple_slopes[:, Y]),
        adjusted=work.by_name(work.slopes),
        through=work.borrowed.copy(),
    )
