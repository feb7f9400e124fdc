"""A fit's results as columns for a table, and as plain values for JSON."""

from __future__ import annotations

from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np

from betahat._inference.estimate import Estimate, Stats
from betahat._inference.notes import notes


def _figures(estimate: Estimate, level: float) -> dict[str, Any]:
    low, high = estimate.confint(level).T
    figures = {name: getattr(estimate, name) for name in ("coef", "se", "t", "p")}
    return figures | {"conf_lo": low, "conf_hi": high, "std_coef": estimate.std_coef}


def coefficients(estimates: Sequence[Estimate], level: float) -> dict[str, Any]:
    model, parts = estimates[0].model, [_figures(estimate, level) for estimate in estimates]
    columns: dict[str, Any] = {"term": list(model.names) * len(estimates)}
    if len(estimates) > 1:
        columns = {"response": [y for y in model.responses for _ in model.names]} | columns
    return columns | {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def json_ready(value: Any) -> Any:
    """Plain lists and numbers, with None for what JSON cannot hold."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value


def plain_values(estimates: Sequence[Estimate]) -> dict[str, Any]:
    """With several responses, each figure becomes a list with one entry for each."""
    first = estimates[0]
    parts = [_figures(estimate, 0.95) for estimate in estimates]
    responses = [first.model.responses[estimate.response] for estimate in estimates]
    if len(estimates) == 1:
        figures = {"response": responses[0], **parts[0], "stats": first.stats._asdict()}
    else:
        figures = {name: np.column_stack([part[name] for part in parts]) for name in parts[0]}
        stats = dict(
            zip(Stats._fields, zip(*(e.stats for e in estimates), strict=True), strict=True)
        )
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
