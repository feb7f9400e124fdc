"""Pictures of a penalised fit: its slopes, and its cross-validated error, against the penalty."""

from __future__ import annotations

from typing import Any

import numpy as np

from betahat._errors import BetahatError
from betahat._models.penalised.model import PenalisedModel
from betahat._report.plots import canvas

KINDS = ("path", "error")
_AXIS = "penalty (the dashed line is this fit's)"


def _path(ax: Any, model: PenalisedModel) -> None:
    """Each slope per SD of its column. The largest at the model's own penalty are named."""
    tried = model.curve.penalty if model.curve else [model.penalty]
    penalties = np.union1d(tried, model.problem.grid() if len(tried) < 20 else tried)
    penalties = penalties[penalties > 0]
    sd = model.spreads[:-1] / np.sqrt(model.moments.weight.hi)
    slopes = model.path(penalties) * sd[:, None]
    named = np.lexsort([-abs(slopes[:, 0]), -abs(model.slopes * sd)])[:6]
    ax.plot(penalties, slopes.T, color=canvas.RULE, linewidth=0.7)
    colours = zip(named, canvas.PALETTE, strict=False)
    lines = [ax.plot(penalties, slopes[j], color=colour)[0] for j, colour in colours]
    # Slopes that run wild only below the model's penalty would flatten the rest.
    shown = np.concatenate([[0], slopes[named].flat, slopes[:, penalties >= model.penalty].flat])
    margin = np.ptp(shown) / 20 or 1
    ax.set_ylim(shown.min() - margin, shown.max() + margin)
    canvas.describe(ax, "The slopes", _AXIS, f"{model.responses[0]} per SD")
    canvas.legend(ax, lines, [model.coding.predictors[j].name for j in named])


def _error(ax: Any, model: PenalisedModel) -> None:
    penalties, rmse, se = np.array(model.curve)[:, np.argsort(np.array(model.curve)[0])]
    band = ax.fill_between(penalties, rmse - se, rmse + se, color=canvas.BLUE, alpha=0.15, lw=0)
    [line] = ax.plot(penalties, rmse, color=canvas.BLUE, marker="o" * (len(rmse) < 20))
    canvas.describe(ax, "The error in held-out rows", _AXIS, f"RMSE of {model.responses[0]}")
    canvas.legend(ax, [line, band], ["cross-validated", "± 1 standard error"])


def draw(model: PenalisedModel, kind: str | None, ax: Any) -> Any:
    model.known.require("plot()", "sd")
    possible = KINDS[: 2 if model.curve else 1]
    if kind not in (None, *possible):
        raise BetahatError(
            "A penalised fit plots its 'path', and its 'error' if the penalty was tuned, "
            f"but not {kind!r}."
        )
    # One axes of the user's takes the path alone.
    kinds = [kind] if kind else possible[: 2 if ax is None else np.size(ax)]
    axes = canvas.axes_for(ax, len(kinds), (5.2, 4.2) if kinds[1:] else None)
    for one, name in zip(axes, kinds, strict=True):
        one.set_xscale("log")
        one.minorticks_off()
        (_path if name == "path" else _error)(one, model)
        one.axvline(model.penalty, color=canvas.MUTED, linestyle="--", linewidth=1, zorder=1)
    return canvas.figure_of(axes[0])
