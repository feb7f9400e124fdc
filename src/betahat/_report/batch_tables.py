"""Grouped and rolling fits as the columns of a table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from betahat._core.dd import Floats
from betahat._models.batch.estimates import Figures


def _per_fit(estimates: Figures) -> dict[str, Any]:
    return {"nobs": estimates.nobs, "r2": estimates.r2, "sigma": estimates.sigma}


def _beside(keys: Mapping[str, Any], figures: dict[str, Any]) -> dict[str, Any]:
    """Keys and then figures; a key with the name of a figure gets an underscore."""
    columns = {}
    for name, values in keys.items():
        while name in figures or name in columns:
            name += "_"
        columns[name] = values
    return columns | figures


def _repeated(values: Any, times: int) -> Any:
    if isinstance(values, list):
        return np.array(values, object).repeat(times).tolist()
    return values.repeat(times)


def long_columns(
    estimates: Figures, keys: Mapping[str, Any], level: float, extra: Mapping[str, Floats]
) -> dict[str, Any]:
    """A row for each fit, response and coefficient. `extra` figures are fits x responses."""
    (fits, m, k), coef, margin = estimates.coef.shape, estimates.coef, estimates.margin(level)
    columns: dict[str, Any] = {}
    if m > 1:
        columns["response"] = _repeated(list(estimates.responses), k) * fits
    columns["term"] = list(estimates.names) * (fits * m)
    columns |= {name: getattr(estimates, name).ravel() for name in ("coef", "se", "t", "p")}
    columns |= {"conf_lo": (coef - margin).ravel(), "conf_hi": (coef + margin).ravel()}
    columns |= {name: values.repeat(k) for name, values in {**_per_fit(estimates), **extra}.items()}
    return _beside({name: _repeated(values, m * k) for name, values in keys.items()}, columns)


def wide_columns(
    estimates: Figures, keys: Mapping[str, Any], extra: Mapping[str, Floats]
) -> dict[str, Any]:
    """A row for each fit."""
    per_fit = {**_per_fit(estimates), **extra}
    columns = {"nobs": per_fit.pop("nobs")[:, 0]} if estimates.counts_agree else {}
    for y, response in enumerate(estimates.responses):
        prefix = f"{response}_" if estimates.responses[1:] else ""
        columns |= {prefix + name: values[:, y] for name, values in per_fit.items()}
        for figure in "coef", "se", "t", "p":
            values = getattr(estimates, figure)[:, y]
            columns |= {
                f"{prefix}{figure}_{n}": values[:, j] for j, n in enumerate(estimates.names)
            }
    return _beside(keys, columns)
