"""The worked derivation of a fit.

`describing.py`, `slopes.py`, `geometry.py` and `quality.py` write the steps, and `_steps` here
orders them. A step is a list of sentences, tables and equations. `symbols.py` says how an equation
is written, and `document.py` prints the steps as text, Markdown or HTML.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from betahat._errors import BetahatError
from betahat._inference.diagnostics.measured import Measured, measure
from betahat._inference.estimate import Estimate
from betahat._inference.passes import require_source
from betahat._models.penalised.model import PenalisedModel
from betahat._report.explain import describing, geometry, penalty, quality, slopes, stages
from betahat._report.explain.document import Explanation, Step
from betahat._report.explain.symbols import Y
from betahat._report.explain.within import within_steps
from betahat._report.explain.workings import Workings
from betahat._sources.chunk import Source

__all__ = ["Explanation", "explain"]


def _measured(estimate: Estimate, source: Source | None) -> Measured | str:
    """The rest of the derivation holds without the rows, so their absence is only reported."""
    try:
        return measure(estimate.model, require_source(source, "Showing this"))
    except (BetahatError, OSError) as error:
        return str(error)


def _steps(work: Workings) -> Iterator[Step]:
    yield describing.spreads(work)
    if not work.varies:
        reason = (
            f"{work.names[Y]} does not vary, so it has no z-scores or correlations. Every slope "
            "is 0, and every fitted value equals it."
        )
        yield work.step("slopes", "Slopes", [reason], slope=work.by_name(work.slopes))
        yield slopes.intercept(work)
        return
    if work.p:
        yield describing.z_scores(work)
        yield describing.correlations(work)
        if work.p > 1:
            yield slopes.standardised_slopes(work)
        yield slopes.slopes(work)
    yield slopes.intercept(work)
    if work.p:
        yield geometry.minimum(work)
    if work.p > 1:
        yield slopes.simple_and_adjusted(work)
    elif work.p and work.centred:
        yield slopes.regression_to_the_mean(work)
    if work.p:
        yield quality.multiple_correlation(work)
        yield geometry.projection(work)
    if work.known.n:
        yield quality.sums_of_squares(work)
        yield quality.standard_errors(work)
    yield quality.row_check(work)


def explain(estimates: Sequence[Estimate], source: Source | None, most: int = 12) -> Explanation:
    """The derivation for one or more responses of a model, with `most` predictors in a table."""
    if not isinstance(most, int) or most < 1:
        raise BetahatError(f"most= must be a whole number from 1, not {most!r}.")
    model = estimates[0].model
    if isinstance(model, PenalisedModel):
        own_steps = penalty.steps(penalty.PenalisedWorkings(estimates[0], "", most))
        return Explanation(model.design.formula.text, tuple(own_steps))
    if model.design.formula.endogenous:
        return Explanation(model.design.formula.text, tuple(stages.steps(estimates, most)))
    if model.implicit_factors and not model.design.constraints:
        return Explanation(model.design.formula.text, tuple(within_steps(estimates, most)))
    model.require("derivation", "explain()")
    blocks = {id(estimate.model): estimate for estimate in estimates}
    measured = {key: _measured(estimate, source) for key, estimate in blocks.items()}
    works = [Workings(estimate, measured[id(estimate.model)], most) for estimate in estimates]
    own = (step for work in works for step in _steps(work))
    steps = (describing.the_model(works), *own, quality.matrix_form(works))
    return Explanation(model.design.formula.text, steps)
