"""Pictures of a fit. A kind of plot is a function from an estimate to its panels."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

from betahat._errors import BetahatError, listing, suggestion
from betahat._files import real_path
from betahat._inference.estimate import Estimate
from betahat._report.plots import canvas, checks, lines, terms
from betahat._report.plots.series import Panel, gather
from betahat._sources.chunk import Source

__all__ = ["KINDS", "WITH_ABSORBED", "default_kind", "plot", "require_not_input", "save_plot"]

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
WITH_ABSORBED = ("observed", "residuals", "predictors", "coefficients")


def default_kind(estimate: Estimate, source: Source | None) -> str:
    if source is None or not source.rereadable or not estimate.model.p:
        return "coefficients"
    return "line" if not estimate.model.absorbed and lines.Curve.of(estimate) else "observed"


def _panels(estimate: Estimate, source: Source | None, kind: Any, options: Any) -> list[Panel]:
    name = str(default_kind(estimate, source) if kind is None else kind).lower().replace("_", "-")
    if name not in KINDS:
        raise BetahatError(f"There is no plot of the kind {kind!r}. {suggestion(name, KINDS)}")
    if name not in WITH_ABSORBED:
        estimate.model.require_explicit(f"The {name} plot")
    known = list(inspect.signature(KINDS[name]).parameters)[1:]
    if unknown := [option for option in options if option not in known]:
        offer = f"It takes {listing(known)}." if known else "It takes none."
        raise BetahatError(f"The {name} plot has no option {unknown[0]!r}. {offer}")
    return KINDS[name](estimate, **options)


def _draw(
    estimates: Sequence[Estimate], source: Source | None, kind: Any, ax: Any, options: Any
) -> Any:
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


def plot(
    estimate: Estimate,
    source: Source | None,
    kind: str | None = None,
    ax: Any = None,
    **options: Any,
) -> Any:
    """Draw one of `KINDS` on `ax`, or on new axes, and return the figure."""
    return _draw([estimate], source, kind, ax, options)


def require_not_input(path: str | PathLike[str], source: Source | None) -> None:
    """Refuse to write over a file that the rows come from."""
    if source is not None and real_path(path) in map(real_path, source.paths):
        raise BetahatError(f"{path} holds the data of this fit. Write to another file.")


def save_plot(
    estimates: Sequence[Estimate],
    source: Source | None,
    path: str | PathLike[str],
    kind: str | None = None,
) -> None:
    """Write one picture file, with the panels of each response in turn."""
    require_not_input(path, source)
    canvas.image_format(path)
    canvas.save_figure(_draw(estimates, source, kind, None, {}), path)
