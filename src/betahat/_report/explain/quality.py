"""The last steps: how well the model fits, its errors, the matrix form, and a check on the rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import isnan

import numpy as np

from betahat._core.dd import Floats
from betahat._inference.measured import Measured
from betahat._report.explain.cast import Cast, Y
from betahat._report.explain.document import Block, Step, Table
from betahat._report.explain.formula import (
    Equation,
    call,
    equation,
    figure_text,
    root,
    standing_for,
    symbol,
    total,
)

_MOST_IN_MATRIX = 4  # coefficients whose X'X is written out


def _r_equations(cast: Cast) -> Iterator[Equation]:
    big_r = cast.stat("R", "r")
    fitted = symbol(cast.spread, "fitted", cast.sd_fitted)
    corr = [call("corr", symbol("y"), symbol("fitted"))] * cast.centred
    yield equation(big_r, *corr, fitted / cast.sd_of(Y))
    if cast.p == 1:
        yield equation(big_r.squared, cast.r_of(Y, 0).squared, value=cast.estimate.stats.r2)
        return
    terms = [cast.b_of(j) * cast.r_of(Y, j) for j in range(cast.p)]
    r2, products = cast.estimate.stats.r2, total("j", symbol("b", "j") * symbol("r", "yj"), terms)
    yield equation(big_r.squared, products, value=r2)
    yield equation(big_r, root(standing_for(products, r2)))
    if cast.p == 2:
        first, second, between = cast.r_of(Y, 0), cast.r_of(Y, 1), cast.r_of(0, 1)
        top = first.squared + second.squared - 2 * first * second * between
        yield equation(big_r.squared, top / (1 - between.squared), value=r2)


def multiple_correlation(cast: Cast) -> Step:
    stats, y = cast.estimate.stats, cast.names[Y]
    share = f"R-squared, {figure_text(stats.r2)}, is the share of the"
    reason = (
        f"R is the correlation of {y} with its fitted values, and {share} variance of {y} that "
        "they account for."
        if cast.centred
        else f"With no intercept, R is not the correlation of {y} with its fitted values: {share} "
        "mean square about zero that they account for, which cannot be compared with a centred one."
    )
    blocks: list[Block] = [reason, *_r_equations(cast)]
    if not cast.known.n:
        left = symbol("SD", "residual", cast.sd_residual)
        blocks += [
            "Without n there are no sums of squares, but the size of a typical residual follows:",
            equation(left, root(1 - cast.stat("R", "r").squared) * cast.sd_of(Y)),
        ]
    values = {"r": stats.r, "r2": stats.r2, "sd_fitted": cast.sd_fitted}
    return cast.step("fit", "How well it fits", blocks, **values)


def sums_of_squares(cast: Cast) -> Step:
    stats, sd = cast.estimate.stats, cast.sd_of(Y)
    sst, ssm, sse = (cast.stat(name.upper(), name) for name in ("sst", "ssm", "sse"))
    big_r, rmse = cast.stat("R", "r"), cast.stat("RMSE", "rmse")
    left = 1 - (cast.r_of(Y, 0) if cast.p == 1 else big_r).squared
    blocks: list[Block] = [
        f"The total sum of squares about {'the mean' if cast.centred else 'zero'} (SST) splits "
        "into the model's part (SSM) and the residuals' part (SSE), as the products of fitted "
        "values and residuals add up to 0.",
        equation(sst, cast.size * sd.squared),
        equation(ssm, big_r.squared * sst),
        equation(sse, cast.size * left * sd.squared),
        equation(sst, ssm + sse),
        "The root mean square error (RMSE) is the size of a typical residual"
        + "; it keeps the divisor n, so the scale of the weights enters it" * cast.weighted
        + ".",
        equation(
            rmse,
            root(sse / cast.n),
            root(cast.size / cast.n * left) * sd if cast.weighted else root(left) * sd,
        ),
    ]
    values = {name: getattr(stats, name) for name in ("sst", "ssm", "sse", "rmse")}
    return cast.step("sums_of_squares", "Sums of squares", blocks, **values)


def _error_blocks(cast: Cast) -> Iterator[Block]:
    estimate, sigma = cast.estimate, cast.stat("sigma", "sigma")
    if not estimate.model.df_resid:
        yield "There are as many coefficients as rows, so nothing is left to estimate errors from."
        return
    k = symbol("k", value=estimate.model.rank)
    yield (
        f"Fitting k = {k.value:,} coefficient{'s' * (k.value != 1)} makes the residuals a little "
        "smaller than the true errors, so sigma, their estimated SD, divides by n - k."
    )
    yield equation(sigma, root(cast.stat("SSE", "sse") / (cast.n - k)))
    if not cast.p:
        return
    j, se = cast.ranked[0], estimate.se[cast.places]
    error, classical = symbol("SE", str(j + 1), se[j]), estimate.covariance.meat is None
    columns = {"slope": cast.slopes}
    if classical:
        top, overlap = sigma, ""
        if cast.p > 1:
            top *= root(symbol("VIF", str(j + 1), cast.inflation[j]))
            columns["VIF"] = cast.inflation
            overlap = (
                ", and grows with the variance inflation factor (VIF), 1 / (1 - the R-squared of "
                "its predictor on the others)"
            )
        yield f"A slope's standard error (SE) falls with more rows and a wider predictor{overlap}."
        yield equation(error, top / (root(cast.size) * cast.sd_of(j)), label=cast.names[j])
    else:
        yield (
            f"The standard errors (SE) are {estimate.covariance.label}: they come from the "
            "individual residuals, not from sigma."
        )
    if se[j] > 0:
        t = estimate.t[cast.places]
        yield equation(symbol("t", str(j + 1), t[j]), cast.beta_of(j) / error)
        if cast.p > 1:
            yield cast.table(columns | {"SE": se, "t": t})


def standard_errors(cast: Cast) -> Step:
    estimate = cast.estimate
    return cast.step(
        "errors",
        "Standard errors",
        _error_blocks(cast),
        sigma=estimate.stats.sigma,
        vif=cast.by_name(cast.inflation),
        se=cast.by_name(estimate.se[cast.places]),
    )


def _measurements(cast: Cast, measured: Measured) -> tuple[Table, dict[str, object]]:
    column, stats = cast.estimate.response, cast.estimate.stats
    mean, corr = measured.residual_mean[column], measured.residual_corr[cast.kept, column]
    r = "r" if cast.centred else "uncentred r"
    rows: list[tuple[str, float, float | None]] = [
        ("mean of the residuals", mean, 0 if cast.centred else None)
    ]
    if cast.p > _MOST_IN_MATRIX + 2:
        rows.append((f"largest {r} of residuals with a predictor", np.abs(corr).max(), 0))
    else:
        rows += [(f"{r} of residuals with {cast.names[j]}", corr[j], 0) for j in range(cast.p)]
    if cast.p:
        rows.append((f"{r} of y with fitted", measured.fitted_corr[column], stats.r))
        rows.append((f"{cast.spread} of fitted", measured.sd_fitted[column], cast.sd_fitted))
    cells = [
        [
            what,
            figure_text(got, 2 if want == 0 else 6),
            "any" if want is None else figure_text(want, 6),
        ]
        for what, got, want in rows
        if not isnan(got)
    ]
    return Table(["", "measured", "in theory"], cells), {
        "residual_mean": float(mean),
        "residual_corr": cast.by_name(corr),
        "fitted_corr": float(measured.fitted_corr[column]),
        "sd_fitted": float(measured.sd_fitted[column]),
    }


def row_check(cast: Cast) -> Step:
    title = "A check on the rows"
    claim = (
        "The residuals have mean 0 and no correlation with any predictor, or a better fit could be "
        "had by adding some of that predictor."
        if cast.centred
        else "The residuals have no uncentred correlation with any predictor, but with no "
        "intercept their mean need not be 0."
    )
    if isinstance(cast.measured, str):
        return cast.step("check", title, [claim, cast.measured])
    table, values = _measurements(cast, cast.measured)
    how = (
        f"A second pass over the rows measured this{', with the weights' * cast.weighted}; a "
        "figure such as 1e-16 is 0 but for the computer's rounding."
    )
    if not cast.estimate.sse:
        how += " The fit is exact, so the residuals have no correlations to measure."
    return cast.step("check", title, [f"{claim} {how}", table], **values)


def matrix_form(casts: Sequence[Cast]) -> Step:
    cast, x = casts[0], symbol("X")
    model = cast.estimate.model
    has_weights = bool(model.design.weights or model.design.freq)
    left = x.T @ symbol("D") if has_weights else x.T
    blocks: list[Block] = [
        f"One formula does all of the above. X has {'a column of ones and ' * cast.centred}a "
        "column for each predictor; Y and the coefficients B have a column for each response"
        f"{'; D has the weights on its diagonal' * has_weights}.",
        equation(symbol("B"), (left @ x).inverse @ left @ symbol("Y")),
    ]
    kept = np.flatnonzero(model.kept)
    coef = np.column_stack([each.estimate.coef[kept] for each in casts])
    values: dict[str, object] = {"names": [model.names[j] for j in kept], "coef": coef}
    if cast.known.n and cast.has_means:
        xtx = cast.normal_equations()[0]
        xty = np.column_stack([each.normal_equations()[1] for each in casts])
        values |= {"xtx": xtx, "xty": xty}
        if 0 < len(kept) <= _MOST_IN_MATRIX:
            letters, d = (
                ["1"] * cast.centred + list(map(cast.letter, range(cast.p))),
                "D" * has_weights,
            )
            blocks.append(_grid(f"X'{d}X", letters, letters, xtx))
            for each, products, solved in zip(casts, xty.T, coef.T, strict=True):
                header = [f"X'{d}Y", "B"]
                blocks.append(_grid(each.names[Y], letters, header, np.c_[products, solved]))
    blocks.append(
        "betahat solves the centred and scaled form of these equations, which loses fewer digits."
        if cast.centred
        else "betahat solves a scaled form of these equations, which loses fewer digits."
    )
    return Step("matrix", "The same in matrices", tuple(blocks), values)


def _grid(corner: str, rows: Sequence[str], header: Sequence[str], values: Floats) -> Table:
    cells = [[name, *(f"{v:z.9g}" for v in row)] for name, row in zip(rows, values, strict=True)]
    return Table([corner, *header], cells)
