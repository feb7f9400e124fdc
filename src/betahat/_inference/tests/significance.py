"""What a statistical test returns."""

from __future__ import annotations

from math import isnan, nan
from textwrap import wrap
from typing import NamedTuple

from betahat._inference import distributions


class Significance(NamedTuple):
    """The result of a test. If it is undefined, `stat` and `p` are NaN and `note` says why."""

    name: str
    stat: float
    df: int | tuple[int, float] | None  # one number for chi-squared, and a pair for F
    p: float
    note: str = ""

    @staticmethod
    def f(name: str, stat: float, top: int, bottom: float) -> Significance:
        p = distributions.f_upper(stat, top, bottom)
        return Significance(name, float(stat), (top, bottom), p)

    @staticmethod
    def chi2(name: str, stat: float, df: int) -> Significance:
        return Significance(name, float(stat), df, distributions.chi2_upper(stat, df))

    @staticmethod
    def undefined(name: str, why: str) -> Significance:
        return Significance(name, nan, None, nan, why)

    def __repr__(self) -> str:
        result = f"{self.name}: {self._figures()}"
        return "\n".join([result, *wrap(self.note, 80, break_on_hyphens=False)])

    def _figures(self) -> str:
        if isnan(self.stat):
            return "undefined"
        if self.df is None:
            return f"{self.stat:.4g}"
        df = self.df
        law = f"F({df[0]}, {round(df[1], 2)})" if isinstance(df, tuple) else f"chi2({df})"
        p = "p < 1e-99" if self.p < 1e-99 else f"p = {self.p:.3g}"
        return f"{law} = {self.stat:.4g}, {p}"
