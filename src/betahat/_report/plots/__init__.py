"""Pictures of a fit. A kind of plot is a function from an estimate to its panels.

A panel names what it needs of each row (a `Series`), and has a function that draws it. So one pass
over the rows, in `series.gather`, serves every panel of a figure or of a report.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from betahat._errors import BetahatError, listing, suggestion
from betahat._inference.estimate import Estimate
from betahat._inference.model import Feature
from betahat._report.plots import canvas, checks, lines, terms
from betahat._report.plots.series import Panel, gather
from betahat._sources.chunk import Source

__all__ = ["KINDS", "NEEDS", "canvas", "default_kind", "draw", "kind_named"]

KINDS: dict[str, Callable[..., list[Panel]]] = {
    "line": lines.line,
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
    **dict.fromkeys(("line", "steps", "regression-to-mean", "added-variable"), "derivation"),
    **dict.fromkeys(("qq", "scale-location", "leverage", "diagnostics"), "leverage"),
}


def default_kind(estimate: Estimate, source: Source | None) -> str:
    model = estimate.model
    if source is None or not source.rereadable or not (model.p or model.implicit_factors):
        return "coefficients"
    return "line" if model.supports("derivation") and lines.Curve.of(estimate) else "observed"


def kind_named(kind: Any) -> str:
    """The key in `KINDS` that a user's spelling stands for."""
    name = str(kind).lower().replace("_", "-")
    if name in KINDS:
        return name
    advice = "To write a file, use fit.plot().savefig(path)." if "." in name else ""
    raise BetahatError(
        f"There is no plot of the kind {kind!r:.60}. {advice or suggestion(name, KINDS)}"
    )


def _panels(estimate: Estimate, source: Source | None, kind: Any, options: Any) -> list[Panel]:
    name = default_kind(estimate, source) if kind is None else kind_named(kind)
    estimate.model.require(NEEDS.get(name), f"The {name} plot")
    known = list(inspect.signature(KINDS[name]).parameters)[1:]
    if unknown := [option for option in options if option not in known]:
        offer = f"It takes {listing(known)}." if known else "It takes none."
        raise BetahatError(f"The {name} plot has no option {unknown[0]!r}. {offer}")
    return KINDS[name](estimate, **options)


def draw(
    estimates: Sequence[Estimate],
    source: Source | None,
    kind: Any,
    ax: Any = None,
    /,
    **options: Any,
) -> Any:
    """Draw one of `KINDS` for each response in turn, on `ax` or new axes, and return the figure."""
    estimates[0].model.known.require("plot()")
    plans = [_panels(estimate, source, kind, options) for estimate in estimates]
    panels = [panel for plan in plans for panel in plan]
    height = panels[0].height
    axes = canvas.axes_for(ax, len(panels), (6.4, height) if height else None)
    scatters = [
        s for e, plan in zip(estimates, plans, strict=True) for s in gather(e, source, plan)
    ]
    for one, panel, scatter in zip(axes, panels, scatters, strict=True):
        panel.draw(one, scatter)
    return canvas.figure_of(axes[0])
