"""The last steps: how well the model fits, its errors, the matrix form, and a check on the rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import isnan

import numpy as np

from betahat._core.dd import Floats
from betahat._inference.diagnostics.measured import Measured
from betahat._report.explain.document import Block, PrintedTable, Step
from betahat._report.explain.formula import Equation, figure_text
from betahat._report.explain.symbols import Y
from betahat._report.explain.workings import Workings

_MOST_IN_MATRIX = 4  # coefficients whose X'X is written out


def _r_equations(work: Workings) -> Iterator[Equation]:
    yield work.equation(f"R = {'corr(y, fitted) = ' * work.centred}SD_fitted / SD_y")
    if work.p == 1:
        yield work.equation("R**2 = r_y1**2")
        return
    products = work.parse("sum(j, b_j * r_yj)")
    yield work.equation("R**2 = products", products=products)
    yield work.equation("R = sqrt(total)", total=products._replace(value=work.estimate.stats.r2))
    if work.p == 2:
        yield work.equation("R**2 = (r_y1**2 + r_y2**2 - 2 * r_y1 * r_y2 * r_12) / (1 - r_12**2)")


def multiple_correlation(work: Workings) -> Step:
    stats, y = work.estimate.stats, work.names[Y]
    share = f"R-squared, {figure_text(stats.r2)}, is the share of the"
    reason = (
        f"R is the correlation of {y} with its fitted values, and {share} variance of {y} that "
        "they account for."
        if work.centred
        else f"With no intercept, R is not the correlation of {y} with its fitted values: {share} "
        "mean square about zero that they account for, which cannot be compared with a centred one."
    )
    blocks: list[Block] = [reason, *_r_equations(work)]
    if not work.known.n:
        blocks += [
            "Without n there are no sums of squares, but the size of a typical residual follows:",
            work.equation("SD_residual = sqrt(1 - R**2) * SD_y"),
        ]
    values = {"r": stats.r, "r2": stats.r2, "sd_fitted": work.sd_fitted}
    return work.step("fit", "How well it fits", blocks, **values)


def sums_of_squares(work: Workings) -> Step:
    stats, size = work.estimate.stats, work.divisor
    left = "(1 - r_y1**2)" if work.p == 1 else "(1 - R**2)"
    blocks: list[Block] = [
        f"The total sum of squares about {'the mean' if work.centred else 'zero'} (SST) splits "
        "into the model's part (SSM) and the residuals' part (SSE), as the products of fitted "
        "values and residuals add up to 0.",
        work.equation(f"SST = {size} * SD_y**2"),
        work.equation("SSM = R**2 * SST"),
        work.equation(f"SSE = {size} * {left} * SD_y**2"),
        work.equation("SST = SSM + SSE"),
        "The root mean square error (RMSE) is the size of a typical residual"
        + "; it keeps the divisor n, so the scale of the weights enters it" * work.weighted
        + ".",
        work.equation(f"RMSE = sqrt(SSE / n) = sqrt({'W / n * ' * work.weighted}{left}) * SD_y"),
    ]
    values = {name: getattr(stats, name) for name in ("sst", "ssm", "sse", "rmse")}
    return work.step("sums_of_squares", "Sums of squares", blocks, **values)


def _error_blocks(work: Workings) -> Iterator[Block]:
    estimate, k = work.estimate, work.parameters
    if not estimate.model.df_resid:
        yield "There are as many coefficients as rows, so nothing is left to estimate errors from."
        return
    yield (
        f"Fitting k = {k:,} coefficient{'s' * (k != 1)} makes the residuals a little "
        "smaller than the true errors, so sigma, their estimated SD, divides by n - k."
    )
    yield work.equation("sigma = sqrt(SSE / (n - k))")
    if not work.p:
        return
    j, columns = work.ranked[0], {"slope": work.slopes}
    if estimate.covariance.meat is None:
        top, overlap = "sigma", ""
        if work.p > 1:
            top = "sigma * sqrt(VIF_j)"
            columns["VIF"] = work.inflation
            overlap = (
                ", and grows with the variance inflation factor (VIF), 1 / (1 - the R-squared of "
                "its predictor on the others)"
            )
        yield f"A slope's standard error (SE) falls with more rows and a wider predictor{overlap}."
        yield work.equation(f"SE_j = {top} / (sqrt({work.divisor}) * SD_j)", work.names[j], j=j)
    else:
        yield (
            f"The standard errors (SE) are {estimate.covariance.label}: they come from the "
            "individual residuals, not from sigma."
        )
    if work.se[j] > 0:
        yield work.equation("t_j = beta_j / SE_j", j=j)
        if work.p > 1:
            yield work.table(columns | {"SE": work.se, "t": work.t})


def standard_errors(work: Workings) -> Step:
    return work.step(
        "errors",
        "Standard errors",
        _error_blocks(work),
        sigma=work.estimate.stats.sigma,
        vif=work.by_name(work.inflation),
        se=work.by_name(work.se),
    )


def _measurements(work: Workings, measured: Measured) -> tuple[PrintedTable, dict[str, object]]:
    column, stats = work.estimate.response, work.estimate.stats
    mean, corr = measured.residual_mean[column], measured.residual_corr[work.kept, column]
    r = "r" if work.centred else "uncentred r"
    rows: list[tuple[str, float, float | None]] = [
        ("mean of the residuals", mean, 0 if work.centred else None)
    ]
    if work.p > _MOST_IN_MATRIX + 2:
        rows.append((f"largest {r} of residuals with a predictor", np.abs(corr).max(), 0))
    else:
        rows += [(f"{r} of residuals with {work.names[j]}", corr[j], 0) for j in range(work.p)]
    if work.p:
        rows.append((f"{r} of y with fitted", measured.fitted_corr[column], stats.r))
        rows.append((f"{work.spread} of fitted", measured.sd_fitted[column], work.sd_fitted))
    cells = [
        [
            what,
            figure_text(got, 2 if want == 0 else 6),
            "any" if want is None else figure_text(want, 6),
        ]
        for what, got, want in rows
        if not isnan(got)
    ]
    return PrintedTable(["", "measured", "in theory"], cells), {
        "residual_mean": float(mean),
        "residual_corr": work.by_name(corr),
        "fitted_corr": float(measured.fitted_corr[column]),
        "sd_fitted": float(measured.sd_fitted[column]),
    }


def row_check(work: Workings) -> Step:
    title = "A check on the rows"
    claim = (
        "The residuals have mean 0 and no correlation with any predictor, or a better fit could be "
        "had by adding some of that predictor."
        if work.centred
        else "The residuals have no uncentred correlation with any predictor, but with no "
        "intercept their mean need not be 0."
    )
    if isinstance(work.measured, str):
        return work.step("check", title, [claim, work.measured])
    table, values = _measurements(work, work.measured)
    how = (
        f"A second pass over the rows measured this{', with the weights' * work.weighted}; a "
        "figure such as 1e-16 is 0 but for the computer's rounding."
    )
    if not work.estimate.sse:
        how += " The fit is exact, so the residuals have no correlations to measure."
    return work.step("check", title, [f"{claim} {how}", table], **values)


def matrix_form(works: Sequence[Workings]) -> Step:
    work = works[0]
    model = work.estimate.model
    has_weights = bool(model.design.weights or model.design.freq)
    left = "transpose(X) @ D" if has_weights else "transpose(X)"
    blocks: list[Block] = [
        f"One formula does all of the above. X has {'a column of ones and ' * work.centred}a "
        "column for each predictor; Y and the coefficients B have a column for each response"
        f"{'; D has the weights on its diagonal' * has_weights}.",
        work.equation(f"B = inverse({left} @ X) @ {left} @ Y"),
    ]
    kept = np.flatnonzero(model.kept)
    coef = np.column_stack([each.estimate.coef[kept] for each in works])
    values: dict[str, object] = {"names": [model.names[j] for j in kept], "coef": coef}
    if work.known.n and work.has_means:
        xtx = work.normal_equations()[0]
        xty = np.column_stack([each.normal_equations()[1] for each in works])
        values |= {"xtx": xtx, "xty": xty}
        if 0 < len(kept) <= _MOST_IN_MATRIX:
            letters = ["1"] * work.centred + list(map(work.letter, range(work.p)))
            d = "D" * has_weights
            blocks.append(_grid(f"X'{d}X", letters, letters, xtx))
            for each, products, solved in zip(works, xty.T, coef.T, strict=True):
                header = [f"X'{d}Y", "B"]
                blocks.append(_grid(each.names[Y], letters, header, np.c_[products, solved]))
    blocks.append(
        "betahat solves the centred and scaled form of these equations, which loses fewer digits."
        if work.centred
        else "betahat solves a scaled form of these equations, which loses fewer digits."
    )
    return Step("matrix", "The same in matrices", tuple(blocks), values)


def _grid(corner: str, rows: Sequence[str], header: Sequence[str], values: Floats) -> PrintedTable:
    cells = [[name, *(f"{v:z.9g}" for v in row)] for name, row in zip(rows, values, strict=True)]
    return PrintedTable([corner, *header], cells)
