"""The steps for absorbed effects: the within transformation, and an ordinary fit of its result.

By the Frisch-Waugh-Lovell theorem, that fit has the slopes and residuals of one with dummies.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from betahat._errors import count, listing
from betahat._inference.estimate import Estimate
from betahat._inference.notes import shared_notes
from betahat._report import summary
from betahat._report.explain import describing, quality, slopes
from betahat._report.explain.document import Block, Step
from betahat._report.explain.formula import figure_text
from betahat._report.explain.symbols import Y
from betahat._report.explain.workings import Workings


class _WithinWorkings(Workings):
    """The figures of the transformed columns. Their means are 0, so they count as centred."""

    @property
    def centred(self) -> bool:
        return True

    @property
    def weight(self) -> float:
        return super().weight if self.weighted else self.estimate.model.nobs


def _the_model(works: Sequence[Workings]) -> Step:
    work = works[0]
    model = work.estimate.model
    formula = model.design.formula
    has_slopes = any(formula.slopes)
    blocks: list[Block] = [
        f"Least squares fits {formula.text} on {count(model.nobs, 'observation')}. Each level of "
        f"{listing(formula.effect_labels)} has its own intercept"
        f"{', and its own slope in any variable in brackets' * has_slopes}. These effects need "
        "no columns: taking them out of every variable first, and then fitting what is left, gives "
        "the same slopes and residuals (the Frisch-Waugh-Lovell theorem).",
        *(f"Note: {note}" for note in shared_notes(*(each.estimate for each in works))),
    ]
    values = {"n": model.nobs, "weight": work.weight, "predictors": work.names[:Y]}
    return Step("model", "The model", tuple(blocks), values)


def _transformation(work: Workings) -> Step:
    model = work.estimate.model
    [first, *others], mean = model.implicit_factors, "weighted mean" if work.weighted else "mean"
    how = f"less its {mean} in the row's own {first.name}"
    if others or first.slopes:
        how = "less its least-squares fit on the effects alone"
    before = model.moments.cross.hi.diagonal()[work.columns] / model.moments.weight.hi
    columns = {"SD before": np.sqrt(before), "SD within": work.sd}
    blocks: list[Block] = [
        f"Each variable is replaced by its value {how}. What is left has mean 0 in every level, so "
        "no difference between levels can move a slope. From here on, every figure describes these "
        f"within values, and an SD has the divisor {work.divisor}.",
        work.table(columns, [Y, *work.shown]),
    ]
    values = {"sd_before": work.by_name(columns["SD before"]), "sd": work.by_name(work.sd)}
    return work.step("within", "The within transformation", blocks, **values)


def _effects(work: Workings) -> Step:
    stats, y = work.estimate.stats, work.names[Y]
    effects_df = stats.nobs - stats.df_resid - work.p
    blocks: list[Block] = [
        f"The effects are fitted to what the slopes leave of {y}; fixed_effects() lists them.",
        ["So the fitted", *summary.equation(work.estimate)],
        f"The slopes account for {figure_text(stats.r2_within)} of the within variance of {y} (the "
        f"within R-squared), and with the effects for {figure_text(stats.r2)} of all its variance. "
        f"The effects count as {count(effects_df, 'coefficient')}.",
    ]
    if work.varies:
        explained = work.parse("sum(j, b_j * r_yj)" if work.p else "0")
        formula = f"SSE = {work.divisor} * (1 - explained) * SD_y**2"
        blocks.append(work.equation(formula, explained=explained))
    values = {"df": effects_df, "r2_within": stats.r2_within, "r2": stats.r2, "sse": stats.sse}
    return work.step("effects", "The effects, and how well it fits", blocks, **values)


def within_steps(estimates: Sequence[Estimate], most: int) -> Iterator[Step]:
    """They need no rows."""
    works = [_WithinWorkings(estimate, "", most) for estimate in estimates]
    yield _the_model(works)
    for work in works:
        yield _transformation(work)
        if work.p and work.varies:
            yield describing.correlations(work)
            if work.p > 1:
                yield slopes.standardised_slopes(work)
            yield slopes.slopes(work)
        yield _effects(work)
        yield quality.standard_errors(work)
