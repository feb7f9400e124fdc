"""The result of a fit from published figures that lack the count, the means or the SDs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import isnan
from typing import Any

import numpy as np

from betahat._core.dd import Floats
from betahat._errors import BetahatError, listing
from betahat._fit import Fit
from betahat._inference.estimate import Stats
from betahat._inference.hypotheses import equations
from betahat._inference.partial import Known, PartialEstimate
from betahat._report import summary, tables, text
from betahat._report.explain import Explanation, explain
from betahat._report.labelled import Labelled
from betahat._sources.chunk import polars_table

_PER_COEFFICIENT = ("coef", "se", "t", "p", "std_coef")
# What a whole fit can answer with only some of the figures; all else needs them all.
_NEEDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("formula", "names", "notes", "response"), ()),
    **dict.fromkeys(("fitted", "residuals"), ()),  # they refuse for want of rows
    "anova": ("n",),
    "predict": ("mean", "sd"),
}


def require_known(known: Known, what: str, *needed: str) -> None:
    if lacking := [f"{name}=" for name in needed if not getattr(known, name)]:
        raise BetahatError(f"{what} needs {listing(lacking)}, which from_summary was not given.")


@dataclass(frozen=True, repr=False, eq=False)
class PartialFit:
    """As much of a `Fit` as the given figures determine. What they do not is NaN, or is refused.

    Without SDs it is the fit of the z-scores, so `coef` holds the standardised slopes.
    """

    _whole: Any  # solved with stand-ins for the missing figures
    _estimates: tuple[PartialEstimate, ...]

    def __getattr__(self, name: str) -> Any:
        if name in _PER_COEFFICIENT:
            values = np.column_stack([getattr(each, name) for each in self._estimates])
            if len(self._estimates) == 1:
                return Labelled(values[:, 0], self.names)
            return Labelled(values, self.names, self.responses)
        if name.startswith("_"):
            raise AttributeError(name)
        if hasattr(Fit, name):
            require_known(self._estimates[0].known, name, *_NEEDS.get(name, Known._fields))
        return getattr(self._whole, name)

    def __getitem__(self, response: str | int) -> PartialFit:
        whole = self._whole[response]
        return PartialFit(whole, (self._estimates[whole._shown[0]],))

    @property
    def _estimate(self) -> PartialEstimate:
        if self._estimates[1:]:
            raise BetahatError(f"Choose a response first: fit[{self.responses[0]!r}].")
        return self._estimates[0]

    @property
    def stats(self) -> Stats:
        """The statistics; without n, only `r` and `r2` are known."""
        return self._estimate.stats

    @property
    def vcov(self) -> Floats:
        """The coefficients' covariance matrix."""
        return self._estimate.vcov.copy()

    def confint(self, level: float = 0.95) -> Floats:
        """Confidence intervals: a row of (low, high) for each coefficient."""
        return self._estimate.confint(level)

    def test(self, hypothesis: Any, q: Any = None) -> Any:
        """A Wald F test of the slopes, as for a `Fit`."""
        require_known(self._estimate.known, "test", "n")
        if isinstance(hypothesis, PartialFit):
            return self._whole.test(hypothesis._whole, q)
        outcome = self._whole.test(hypothesis, q)
        if isinstance(hypothesis, Fit) or equations(hypothesis, q, self.names)[0][:, 0].any():
            require_known(self._estimate.known, "A test of the intercept", "mean", "sd")
        return outcome

    def table(self, level: float = 0.95) -> Any:
        """One row per coefficient: `term, coef, se, t, p, conf_lo, conf_hi, std_coef`."""
        return polars_table(tables.coefficients(self._estimates, level))

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values that are valid JSON, with None for what is unknown."""
        return tables.plain_values(self._estimates)

    def explain(self, most: int = 12) -> Explanation:
        """The derivation, as far as the figures take it."""
        return explain(self._estimates, None, most)

    def __repr__(self) -> str:
        summaries = "\n\n".join("\n".join(_summary(estimate)) for estimate in self._estimates)
        return "\n".join([summaries, *text.notes_section(self.notes)])


def _summary(estimate: PartialEstimate) -> Iterator[str]:
    known, model, stats = estimate.known, estimate.model, estimate.stats
    yield from text.flow(
        summary.equation(estimate) + ["+ an unknown intercept"] * isnan(estimate.coef[0])
    )
    yield from ["(every variable as a z-score)"] * (not known.sd)
    columns = {"Estimate" if known.sd else "Standardised": map(text.number, estimate.coef)}
    if known.sd:
        columns["Standardised"] = map(text.number, estimate.std_coef)
    pairs = [("R-squared", text.number(stats.r2)), ("Observations", "unknown")]
    if known.n:
        columns["Std. error"] = map(text.number, estimate.se)
        columns |= {"t": map(text.number, estimate.t), "p": map(text.p_value, estimate.p)}
        pairs[1:] = [
            ("Adjusted R-squared", text.number(stats.adj_r2)),
            ("Observations", f"{stats.nobs:,}"),
            (f"F({model.rank - 1:,}, {stats.df_resid:,})", text.number(stats.f)),
            ("p of F", text.p_value(stats.f_p)),
        ]
    rows = [
        [name, *(cell.replace("NaN", "") for cell in cells)]
        for name, *cells in zip(model.names, *columns.values(), strict=True)
    ]
    for row in rows:
        row[1] = row[1] or "dropped"
    yield ""
    yield from text.table(["", *columns], rows[not known.mean :], align=range(1, 4))
    yield from text.table(["", ""], pairs)
