"""A fit's results as columns for a table, and as plain values for JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat._inference.estimate import Estimate
from betahat._inference.notes import notes


def _figures(estimate: Estimate, level: float) -> dict[str, Any]:
    low, high = estimate.confint(level).T
    figures = {name: getattr(estimate, name) for name in ("coef", "se", "t", "p")}
    figures |= {"conf_lo": low, "conf_hi": high, "std_coef": estimate.std_coef}
    return figures | {"df": estimate.coef_df} if estimate.has_own_df else figures


def coefficients(estimates: Sequence[Estimate], level: float) -> dict[str, Any]:
    model, parts = estimates[0].model, [_figures(estimate, level) for estimate in estimates]
    columns: dict[str, Any] = {"term": list(model.names) * len(estimates)}
    if len(estimates) > 1:
        columns = {"response": [e.name for e in estimates for _ in model.names]} | columns
    return columns | {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def json_ready(value: Any) -> Any:
    """Plain lists and numbers, with None for NaN and the infinities, which JSON cannot hold."""
    written = json.dumps(value, default=lambda array: array.tolist())
    return json.loads(written, parse_constant=lambda _: None)


def plain_values(estimates: Sequence[Estimate]) -> dict[str, Any]:
    """With several responses, each figure becomes a list with one entry for each."""
    first, parts = estimates[0], [_figures(estimate, 0.95) for estimate in estimates]
    responses = [estimate.name for estimate in estimates]
    if len(estimates) == 1:
        figures = {"response": responses[0], **parts[0], "stats": first.stats._asdict()}
    else:
        figures = {name: np.column_stack([part[name] for part in parts]) for name in parts[0]}
        stats = {name: [getattr(e.stats, name) for e in estimates] for name in first.stats._fields}
        figures = {"responses": responses, **figures, "stats": stats}
    return json_ready(
        {
            "formula": first.model.design.formula.text,
            "names": first.model.names,
            **figures,
            "vcov": first.covariance.label,
            "notes": notes(*estimates),
        }
    )
