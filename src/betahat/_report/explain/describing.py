"""The first steps: the model, and the data as means, spreads and correlations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from betahat._errors import count, listing
from betahat._inference.notes import shared_notes
from betahat._report.explain.document import Block, PrintedTable, Step
from betahat._report.explain.formula import figure_text, symbol
from betahat._report.explain.symbols import Y
from betahat._report.explain.workings import Workings

_MOST_IN_GRID = 7  # predictors in a table of all their correlations


def _model_blocks(works: Sequence[Workings]) -> Iterator[Block]:
    work = works[0]
    model = work.estimate.model
    design, formula = model.design, model.design.formula
    rows = f" on {count(model.statistics.nobs, 'observation')}" * work.known.n
    yield (
        f"Least squares fits {formula.text}{rows} by choosing the coefficients that make the "
        f"{'weighted ' * work.weighted}sum of the squared residuals (observed less fitted) as "
        "small as it can be."
    )
    terms = [f"beta_{j} * x_{j}" for j in range(1, work.p + 1)]
    terms = ["beta_0"] * model.intercept + (terms if work.p <= 3 else ["sum(j, beta_j * x_j)"])
    yield work.equation(f"fitted = {' + '.join(terms) or 0}")
    if design.weights:
        yield (
            f"Each row counts in proportion to its weight w, from {design.weights}"
            f"{f' times {design.freq}' * bool(design.freq)}. So every mean is weighted, and the "
            f"total weight W = {figure_text(work.weight)} takes the place of n as its divisor."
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
        yield f"An offset has a slope fixed at 1, so y stands for {work.names[Y]} throughout."
    if not model.intercept:
        yield (
            "With no intercept the fit is forced through zero, so nothing is centred: root mean "
            "squares (RMS) replace standard deviations, and correlations are uncentred."
        )
    if len(works) > 1:
        responses = listing(each.names[Y] for each in works)
        yield f"{responses} share their rows and predictors; each takes its turn as y."
    if model.solution.dependencies:
        yield "Dropped columns add nothing to the fit, and take no part in the steps below."
    yield from (f"Note: {note}" for note in shared_notes(*(each.estimate for each in works)))


def the_model(works: Sequence[Workings]) -> Step:
    work = works[0]
    values = {
        "n": work.estimate.stats.nobs,
        "weight": work.weight if work.known.n else np.nan,
        "predictors": work.names[:Y],
        "centred": work.centred,
    }
    return Step("model", "The model", tuple(_model_blocks(works)), values)


def spreads(work: Workings) -> Step:
    divisor = work.divisor
    weight = "w_i * " if work.weighted else "f_i * " * bool(work.estimate.model.design.freq)
    distance = "(x_i - mean_x)" if work.centred else "x_i"
    label = f"{work.spread} (divisor {divisor})" if work.known.n else "SD"
    columns = {"mean": work.mean} if work.has_means else {}
    columns[label] = work.sd
    if work.centred and all([work.known.n, work.known.sd, not work.weighted, work.weight > 1]):
        columns["SD (divisor n - 1)"] = work.sd * np.sqrt(work.weight / (work.weight - 1))
    meaning = "The standard deviation (SD) is the typical distance from the mean"
    if not work.centred:
        meaning = "The root mean square (RMS) is the typical distance from zero."
    elif not work.known.sd:
        meaning += ". None were given, so the variables are z-scores, with mean 0 and SD 1."
    elif not work.known.n:
        meaning += ". These are as they were given; the slopes do not depend on their divisor."
    else:
        meaning += (
            f". Its divisor here is {divisor}; many programs and papers use n - 1, and the slopes "
            "are the same either way."
        )
    blocks: list[Block] = [
        meaning,
        work.equation(f"mean_x = sum(i, {weight}x_i) / {divisor}"),
        work.equation(f"SD_x = sqrt(sum(i, {weight}{distance}**2) / {divisor})"),
        work.table(columns, [Y, *work.shown]),
    ]
    if work.p > work.most:
        blocks.append(
            f"Tables show the {work.most} of the {work.p:,} predictors with the largest "
            "standardised slopes; the explanation's values hold them all."
        )
    mean = work.mean if work.has_means else work.mean * np.nan
    title = "Means and standard deviations" if work.centred else "Means and root mean squares"
    return work.step("moments", title, blocks, mean=work.by_name(mean), sd=work.by_name(work.sd))


def z_scores(work: Workings) -> Step:
    first = work.strongest(4)[0]
    blocks: list[Block] = [
        "A z-score says how many SDs a value lies above its mean, which frees it of its units."
        if work.centred
        else "Dividing each value by its column's RMS frees it of its units."
    ]
    if isinstance(work.measured, str):
        formula = "z_x = (x - mean_x) / SD_x" if work.centred else "z_x = x / SD_x"
        return work.step("z_scores", "z-scores", [*blocks, work.equation(formula), work.measured])
    z = work.measured.first_rows[:, work.columns] / work.sd
    for j in Y, first:
        # The row's own value is recovered from its z-score, so its last digits are rounded away.
        gap = z[0, j] * work.sd[j]
        raw = gap + work.mean[j] * work.centred
        raw = 0.0 if abs(raw) < 1e-14 * abs(gap) else float(f"{raw:.15g}")
        blocks.append(
            work.equation(
                "z = (x - mean_j) / SD_j" if work.centred else "z = x / SD_j",
                f"{work.names[j]} in the first row",
                j=j,
                x=work.parse("x_j", j=j)._replace(value=raw),
                z=symbol("z", work.subscript(j), z[0, j]),
            )
        )
    columns = {f"z of {work.letter(j)}": z[:, j] for j in (Y, *work.strongest(4))}
    columns[f"z of y * z of {work.letter(first)}"] = z[:, Y] * z[:, first]
    rows = [[str(i + 1), *(f"{c[i]:z.3f}" for c in columns.values())] for i in range(len(z))]
    blocks.append(PrintedTable(["Row used", *columns], rows))
    by_name = {name: z[:, j].tolist() for j, name in enumerate(work.names)}
    return work.step("z_scores", "z-scores", blocks, first_rows=by_name)


def _correlation_table(work: Workings) -> PrintedTable:
    shown = "{:z.4f}".format
    columns = {"r with y": list(map(shown, work.r[Y]))}
    if work.p <= _MOST_IN_GRID:
        for k in range(work.p - 1):
            columns[work.letter(k)] = [shown(r) * (j > k) for j, r in enumerate(work.r[k])]
        return work.table(columns, range(work.p))
    others = np.abs(work.r[:Y, :Y]) - 2 * np.eye(work.p)
    closest = others.argmax(axis=1).tolist()
    columns["closest predictor"] = [work.short_name(k) for k in closest]
    columns["r with it"] = [shown(work.r[j, k]) for j, k in enumerate(closest)]
    return work.table(columns)


def correlations(work: Workings) -> Step:
    j = work.strongest(4)[0]
    side = "their means" if work.centred else "zero"
    blocks: list[Block] = [
        f"The {work.correlation} r of two columns is the {'weighted ' * work.weighted}mean product "
        f"of their z-scores: it is positive when they tend to lie on the same side of {side}.",
        work.equation(
            "r_yj = mean(z_y * z_j) = cov / (SD_y * SD_j)",
            f"{work.names[Y]} with {work.names[j]}",
            j=j,
            cov=work.mean_product(Y, j),
        ),
    ]
    if work.p > 1:
        blocks.append(_correlation_table(work))
    return work.step(
        "correlations",
        "Correlations",
        blocks,
        with_response=work.by_name(work.r[Y, :Y]),
        among_predictors=work.r[:Y, :Y].copy(),
    )
