"""The result of `cross_validate` and `score`."""

from __future__ import annotations

from typing import Any

from betahat._models.validation import Errors
from betahat._report import text
from betahat._report.tables import json_ready
from betahat._sources.chunk import Source, table_for

_FIGURES = "nobs", "rmse", "r2"


class Validation:
    """The errors of prediction in rows that the fit did not see, pooled over all of them.

    Attributes
    ----------
    rmse
        The root of their weighted mean square, in the units of the formula's response.
    r2
        One less their sum of squares over that of the response about its mean in those rows.
        In cross-validation, as in the fit's own R², that is the response less any offset.
    nobs, notes
        The number of those rows, and sentences on how they were treated.
    """

    def __init__(self, errors: Errors, source: Source | None) -> None:
        self._errors, self._source, self.notes = errors, source, errors.notes
        pooled = errors.pooled
        self.nobs, self.rmse, self.r2 = pooled.nobs, pooled.rmse, pooled.r2

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_source": None}  # A pickle holds no rows.

    def _columns(self) -> dict[str, list[Any]]:
        parts = self._errors.parts
        figures = {name: [getattr(part, name) for part in parts] for name in _FIGURES}
        return {"fold": [part.name for part in parts], **figures}

    def table(self) -> Any:
        """One row for each fold: `fold, nobs, rmse, r2`."""
        return table_for(self._source, self._columns())

    def to_dict(self) -> Any:
        """The results as plain values that are valid JSON, with None for NaN."""
        pooled = {name: getattr(self, name) for name in (*_FIGURES, "notes")}
        return json_ready(pooled | {"folds": self._columns()})

    def __repr__(self) -> str:
        each = self._columns()["rmse"]
        rmse = text.number(self.rmse)
        if len(each) > 1:
            rmse += f" ({text.number(min(each))} to {text.number(max(each))} by fold)"
        figures = f"RMSE {rmse}, R² {text.fixed(self.r2, 4)}, n = {self.nobs:,}"
        lines = text.paragraph(self._errors.title) + text.paragraph(figures)
        return "\n".join(lines + text.bullets(self.notes))
