"""Pictures of a fit. A kind of plot is a function from an estimate to its panels.

A panel names what it needs of each row (a `Series`), and has a function that draws it. So one pass
over the rows, in `series.gather`, serves every panel of a figure or of a report. The kinds that
ask for marginal means take the source too, and read what they need before anything is drawn.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import Any

from betahat._design.design import factor_input
from betahat._design.levels.coding import has_fixed_columns
from betahat._errors import BetahatError, listing, suggestion
from betahat._formula import transform_of
from betahat._inference.effects import Variables
from betahat._inference.estimate import Estimate
from betahat._inference.model import Feature
from betahat._report.plots import canvas, checks, differences, lines, means, terms
from betahat._report.plots.series import MOST_POINTS, Panel, gather
from betahat._sources.chunk import Source

__all__ = ["KINDS", "NEEDS", "canvas", "default_plan", "draw", "kind_named", "plan"]

_FEW_ROWS = 200  # Beyond this, the spread of the rows dwarfs the intervals of their means.

KINDS: dict[str, Callable[..., list[Panel]]] = {
    "line": means.line,
    "means": means.means,
    "contrasts": differences.contrasts,
    "event-study": differences.event_study,
    "steps": lines.steps,
    "regression-to-mean": lines.regression_to_mean,
    "observed": checks.observed,
    "residuals": checks.residuals,
    "predictors": terms.predictors,
    "qq": checks.qq,
    "scale-location": checks.scale_location,
    "leverage": checks.leverage,
    "diagnostics": checks.diagnostics,
    "added-variable": terms.added_variable,
    "coefficients": terms.coefficients,
}
# What a kind of plot needs of the model, if anything.
NEEDS: dict[str, Feature] = {
    **dict.fromkeys(("line", "steps", "regression-to-mean"), "derivation"),
    "added-variable": "diagnostics",
    **dict.fromkeys(("qq", "scale-location", "leverage", "diagnostics"), "leverage"),
}


def _suitable(estimate: Estimate, has_rows: bool) -> Iterator[str]:
    """The kinds that would show the answer to the question that the formula asks, best first."""
    model, variables = estimate.model, Variables(estimate.model)
    terms, view = model.design.predicting.formula.terms, means.flat_view(estimate)
    if any(map(has_fixed_columns, model.coding.factors)):
        yield "event-study"
    # An experiment's formula starts with its treatment, or crosses two factors.
    factors = [[node for node in term if variables.levels(factor_input(node))] for term in terms]
    is_experiment = bool(factors and factors[0]) or any(own[1:] for own in factors)
    if view and has_rows:
        # Behind many rows, the gap between means or parallel lines is too small to see.
        is_shift = view.groups and all(len(term) == 1 for term in terms)
        most = _FEW_ROWS if view.levels else MOST_POINTS if is_shift else inf
        if model.statistics.rows <= most:
            yield "line"
        yield "means"
    elif is_experiment or any(
        transform_of(node).columns for node in model.design.predicting.variables
    ):
        yield "means"
    # Instruments aim at a coefficient, and not at a close fit.
    shows_fit = has_rows and model.minimises_sse and (model.p or model.implicit_factors)
    yield "observed" if shows_fit else "coefficients"


def default_plan(
    estimate: Estimate, source: Source | None, **options: Any
) -> tuple[str, list[Panel]]:
    """The first suitable kind that takes these options and can be drawn, and its panels."""
    has_rows, refusals = source is not None and source.rereadable, []
    for name in ["means"] if options.keys() & {"of", "by", "at"} else _suitable(estimate, has_rows):
        try:
            return name, plan(name, estimate, source, **options)
        except BetahatError as error:
            refusals.append(error)
    raise refusals[0]


def kind_named(kind: Any) -> str:
    """The key in `KINDS` that a user's spelling stands for."""
    name = str(kind).lower().replace("_", "-")
    if name in KINDS:
        return name
    advice = "To write a file, use fit.plot().savefig(path)." if "." in name else ""
    raise BetahatError(
        f"There is no plot of the kind {kind!r:.60}. {advice or suggestion(name, KINDS)}"
    )


def plan(name: str, estimate: Estimate, source: Source | None, /, **options: Any) -> list[Panel]:
    """The panels of one of `KINDS`."""
    estimate.model.require(NEEDS.get(name), f"The {name} plot")
    parameters = inspect.signature(KINDS[name]).parameters
    leading = (estimate, source) if "source" in parameters else (estimate,)
    known = list(parameters)[len(leading) :]
    if unknown := [option for option in options if option not in known]:
        offer = f"It takes {listing(known)}." if known else "It takes none."
        raise BetahatError(f"The {name} plot has no option {unknown[0]!r}. {offer}")
    return KINDS[name](*leading, **options)


def draw(
    estimates: Sequence[Estimate],
    source: Source | None,
    /,
    kind: Any = None,
    ax: Any = None,
    **options: Any,
) -> Any:
    """Draw one of `KINDS` for each response in turn, on `ax` or new axes, and return the figure."""
    estimates[0].model.known.require("plot()")
    plans = [
        plan(kind_named(kind), estimate, source, **options)
        if kind is not None
        else default_plan(estimate, source, **options)[1]
        for estimate in estimates
    ]
    panels = [panel for own in plans for panel in own]
    scatters = [
        scatter
        for estimate, own in zip(estimates, plans, strict=True)
        for scatter in gather(estimate, source, [panel.series for panel in own])
    ]
    size = None
    if any(panel.height for panel in panels):
        size = 4.8 if panels[1:] else 6.4, max(panel.height or 3.3 for panel in panels)
    axes = canvas.axes_for(ax, len(panels), size)
    for one, panel, scatter in zip(axes, panels, scatters, strict=True):
        panel.draw(one, scatter)
    return canvas.figure_of(axes[0])
