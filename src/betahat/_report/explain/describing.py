"""The first steps: the model, and the data as means, spreads and correlations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from betahat._core.dd import Floats
from betahat._errors import count, listing
from betahat._report.explain.cast import Cast, Y
from betahat._report.explain.document import Block, Step, Table
from betahat._report.explain.formula import (
    Expr,
    added,
    call,
    equation,
    figure,
    figure_text,
    root,
    standing_for,
    symbol,
    total,
)
from betahat._report.sharing import shared_notes

_MOST_IN_GRID = 7  # predictors in a table of all their correlations


def _model_blocks(casts: Sequence[Cast]) -> Iterator[Block]:
    cast = casts[0]
    model = cast.estimate.model
    design, formula = model.design, model.design.formula
    rows = f" on {count(model.tally.nobs, 'observation')}" * cast.known.n
    yield (
        f"Least squares fits {formula.text}{rows} by choosing the coefficients that make the "
        f"{'weighted ' * cast.weighted}sum of the squared residuals (observed less fitted) as "
        "small as it can be."
    )
    terms = [symbol("beta", "0")] * model.intercept
    if cast.p > 3:
        terms.append(total("j", symbol("beta", "j") * symbol("x", "j")))
    else:
        indices = [str(j + 1) for j in range(cast.p)]
        terms += [symbol("beta", j) * symbol("x", j * (cast.p > 1)) for j in indices]
    yield equation(symbol("fitted"), added(terms or [figure(0)]))
    if design.weights:
        yield (
            f"Each row counts in proportion to its weight w, from {design.weights}"
            f"{f' times {design.freq}' * bool(design.freq)}. So every mean is weighted, and the "
            f"total weight W = {figure_text(cast.weight)} takes the place of n as its divisor."
        )
    elif design.freq:
        yield f"Each row counts {design.freq} times, so n is the sum of {design.freq}."
    if model.coding.factors:
        summed = any(factor.sum_coded for factor in model.coding.factors.values())
        yield (
            "A factor enters as columns that are 1 for a level and 0 otherwise"
            f"{' (-1 for the level that sum contrasts omit)' * summed}, and from here on each is "
            "a predictor like any other."
        )
    if not all(design.plain[: len(design.products)]) or any(
        node.kind != "name" for node in formula.responses
    ):
        yield "Transforms and products are computed first; every figure describes their results."
    if formula.offsets:
        yield f"An offset has a slope fixed at 1, so y stands for {cast.names[Y]} throughout."
    if not model.intercept:
        yield (
            "With no intercept the fit is forced through zero, so nothing is centred: root mean "
            "squares (RMS) replace standard deviations, and correlations are uncentred."
        )
    if len(casts) > 1:
        responses = listing(each.names[Y] for each in casts)
        yield f"{responses} share their rows and predictors; each takes its turn as y."
    if model.solution.dependencies:
        yield "Dropped columns add nothing to the fit, and take no part in the steps below."
    yield from (f"Note: {note}" for note in shared_notes(*(each.estimate for each in casts)))


def the_model(casts: Sequence[Cast]) -> Step:
    cast = casts[0]
    values = {
        "n": cast.estimate.stats.nobs,
        "weight": cast.weight if cast.known.n else np.nan,
        "predictors": cast.names[:Y],
        "centred": cast.centred,
    }
    return Step("model", "The model", tuple(_model_blocks(casts)), values)


def _averaged(cast: Cast, term: Expr) -> Expr:
    divisor = symbol("W" if cast.weighted else "n")
    has_weights = cast.weighted or cast.estimate.model.design.freq
    weight = symbol("w" if cast.weighted else "f", "i")
    return total("i", weight * term if has_weights else term) / divisor


def spreads(cast: Cast) -> Step:
    x, divisor = symbol("x", "i"), "W" if cast.weighted else "n"
    label = f"{cast.spread} (divisor {divisor})" if cast.known.n else "SD"
    columns = {"mean": cast.mean} if cast.has_means else {}
    columns[label] = cast.sd
    if cast.centred and all([cast.known.n, cast.known.sd, not cast.weighted, cast.weight > 1]):
        columns["SD (divisor n - 1)"] = cast.sd * np.sqrt(cast.weight / (cast.weight - 1))
    meaning = "The standard deviation (SD) is the typical distance from the mean"
    if not cast.centred:
        meaning = "The root mean square (RMS) is the typical distance from zero."
    elif not cast.known.sd:
        meaning += ". None were given, so the variables are z-scores, with mean 0 and SD 1."
    elif not cast.known.n:
        meaning += ". These are as they were given; the slopes do not depend on their divisor."
    else:
        meaning += (
            f". Its divisor here is {divisor}; many programs and papers use n - 1, and the slopes "
            "are the same either way."
        )
    blocks: list[Block] = [
        meaning,
        equation(symbol("mean", "x"), _averaged(cast, x)),
        equation(
            symbol(cast.spread, "x"),
            root(_averaged(cast, (x - symbol("mean", "x") if cast.centred else x).squared)),
        ),
        cast.table(columns, [Y, *cast.shown]),
    ]
    if cast.p > cast.most:
        blocks.append(
            f"Tables show the {cast.most} of the {cast.p:,} predictors with the largest "
            "standardised slopes; the explanation's values hold them all."
        )
    mean = cast.mean if cast.has_means else cast.mean * np.nan
    title = "Means and standard deviations" if cast.centred else "Means and root mean squares"
    return cast.step("moments", title, blocks, mean=cast.by_name(mean), sd=cast.by_name(cast.sd))


def _first_z(cast: Cast) -> Floats | None:
    if isinstance(cast.measured, str):
        return None
    return cast.measured.first_rows[:, cast.columns] / cast.sd


def z_scores(cast: Cast) -> Step:
    z, first = _first_z(cast), cast.leading(4)[0]
    blocks: list[Block] = [
        "A z-score says how many SDs a value lies above its mean, which frees it of its units."
        if cast.centred
        else "Dividing each value by its column's RMS frees it of its units."
    ]
    if z is None:
        x = symbol("x") - symbol("mean", "x") if cast.centred else symbol("x")
        blocks += [equation(symbol("z", "x"), x / symbol(cast.spread, "x")), str(cast.measured)]
        return cast.step("z_scores", "z-scores", blocks)
    for j in Y, first:
        gap = z[0, j] * cast.sd[j]
        raw = gap + cast.mean[j] * cast.centred
        raw = 0.0 if abs(raw) < 1e-14 * abs(gap) else float(f"{raw:.15g}")
        value = standing_for(cast.variable(j), raw)
        formula = (value - cast.mean_of(j) if cast.centred else value) / cast.sd_of(j)
        label = f"{cast.names[j]} in the first row"
        blocks.append(equation(symbol("z", cast.index(j), z[0, j]), formula, label=label))
    columns = {f"z of {cast.letter(j)}": z[:, j] for j in (Y, *cast.leading(4))}
    columns[f"z of y * z of {cast.letter(first)}"] = z[:, Y] * z[:, first]
    rows = [[str(i + 1), *(f"{c[i]:z.3f}" for c in columns.values())] for i in range(len(z))]
    blocks.append(Table(["Row used", *columns], rows))
    by_name = {name: z[:, j].tolist() for j, name in enumerate(cast.names)}
    return cast.step("z_scores", "z-scores", blocks, first_rows=by_name)


def _correlation_table(cast: Cast) -> Table:
    def shown(r: float) -> str:
        return f"{r:z.4f}"

    columns = {"r with y": list(map(shown, cast.r[Y]))}
    if cast.p <= _MOST_IN_GRID:
        for k in range(cast.p - 1):
            columns[cast.letter(k)] = [shown(r) * (j > k) for j, r in enumerate(cast.r[k])]
        return cast.table(columns, range(cast.p))
    others = np.abs(cast.r[:Y, :Y]) - 2 * np.eye(cast.p)
    closest = others.argmax(axis=1).tolist()
    columns["closest predictor"] = [cast.brief(k) for k in closest]
    columns["r with it"] = [shown(cast.r[j, k]) for j, k in enumerate(closest)]
    return cast.table(columns)


def correlations(cast: Cast) -> Step:
    j = cast.leading(4)[0]
    product = symbol("z", "y") * symbol("z", cast.index(j))
    side = "their means" if cast.centred else "zero"
    blocks: list[Block] = [
        f"The {cast.correlation} r of two columns is the {'weighted ' * cast.weighted}mean product "
        f"of their z-scores: it is positive when they tend to lie on the same side of {side}.",
        equation(
            cast.r_of(Y, j),
            call("mean", product),
            cast.cov_of(Y, j) / (cast.sd_of(Y) * cast.sd_of(j)),
            label=f"{cast.names[Y]} with {cast.names[j]}",
        ),
    ]
    if cast.p > 1:
        blocks.append(_correlation_table(cast))
    return cast.step(
        "correlations",
        "Correlations",
        blocks,
        with_response=cast.by_name(cast.r[Y, :Y]),
        among_predictors=cast.r[:Y, :Y].copy(),
    )
