"""The worked derivation of a fit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from betahat._errors import BetahatError
from betahat._inference.estimate import Estimate
from betahat._inference.measured import Measured, measure
from betahat._inference.passes import require_source
from betahat._report.explain import describing, quality, slopes
from betahat._report.explain.cast import Cast, Y
from betahat._report.explain.document import Explanation, Step
from betahat._sources.chunk import Source

__all__ = ["Explanation", "explain"]


def _measured(estimate: Estimate, source: Source | None) -> Measured | str:
    """The rest of the derivation holds without the rows, so their absence is only reported."""
    try:
        return measure(estimate.model, require_source(source, "Showing this"))
    except (BetahatError, OSError) as error:
        return str(error)


def _steps(cast: Cast) -> Iterator[Step]:
    yield describing.spreads(cast)
    if not cast.varies:
        reason = (
            f"{cast.names[Y]} does not vary, so it has no z-scores or correlations. Every slope "
            "is 0, and every fitted value equals it."
        )
        yield cast.step("slopes", "Slopes", [reason], slope=cast.by_name(cast.slopes))
        yield slopes.intercept(cast)
        return
    if cast.p:
        yield describing.z_scores(cast)
        yield describing.correlations(cast)
        if cast.p > 1:
            yield slopes.standardised_slopes(cast)
        yield slopes.slopes(cast)
    yield slopes.intercept(cast)
    if cast.p > 1:
        yield slopes.simple_and_adjusted(cast)
    elif cast.p and cast.centred:
        yield slopes.regression_to_the_mean(cast)
    if cast.p:
        yield quality.multiple_correlation(cast)
    if cast.known.n:
        yield quality.sums_of_squares(cast)
        yield quality.standard_errors(cast)
    yield quality.row_check(cast)


def explain(estimates: Sequence[Estimate], source: Source | None, most: int = 12) -> Explanation:
    """The derivation for one or more responses of a model, with `most` predictors in a table."""
    if not isinstance(most, int) or most < 1:
        raise BetahatError(f"most= must be a whole number from 1, not {most!r}.")
    measured = _measured(estimates[0], source)
    casts = [Cast(estimate, measured, most) for estimate in estimates]
    own = (step for cast in casts for step in _steps(cast))
    steps = (describing.the_model(casts), *own, quality.matrix_form(casts))
    return Explanation(estimates[0].model.design.formula.text, steps)
