"""One response's coefficients and statistics, under one covariance."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import isnan, log, nan, pi, sqrt
from typing import Any, NamedTuple

import numpy as np

from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats
from betahat._inference import distributions
from betahat._inference.covariance.kind import Covariance
from betahat._inference.model import LinearModel
from betahat._inference.tests.restrictions import Restrictions, effects_of


class Stats(NamedTuple):
    """The statistics of a fit. One that is undefined is NaN."""

    nobs: int  # rows used, counting frequencies
    df_resid: int
    r: float  # the correlation of the response with the fitted values
    r2: float  # about zero if there is no intercept
    adj_r2: float
    r2_within: float  # with absorbed effects
    sse: float
    ssm: float
    sst: float
    rmse: float  # sqrt(sse / nobs)
    sigma: float  # sqrt(sse / df_resid)
    f: float  # of all the slopes, under the fit's covariance
    f_p: float
    loglik: float
    aic: float  # sigma counts as a parameter, as in R
    bic: float

    def __repr__(self) -> str:
        shown = (f"{v:,}" if isinstance(v, int) else f"{v:.6g}" for v in self)
        return "\n".join(
            f"{name:10}{value}" for name, value in zip(self._fields, shown, strict=True)
        )


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom > 0 else nan


@dataclass(frozen=True)
class Estimate:
    """One response of a model under one covariance: all the figures of a printed summary."""

    model: LinearModel
    covariance: Covariance
    response: int = 0  # among the model's own

    @property
    def name(self) -> str:
        return self.model.responses[self.response]

    @property
    def coef(self) -> Floats:
        coef, known = self.model.coef[:, self.response], self.model.known
        # Without SDs the variables are z-scores, whose intercept is known to be 0.
        return np.append(nan, coef[1:]) if known.sd and not known.mean else coef

    @cached_property
    def _has_error(self) -> Mask:
        """Which coefficients have a standard error."""
        has_error = self.model.kept & self.model.known.n
        has_error[:1] &= self.model.known.mean
        if self.covariance.freedom or self.model.binding:
            has_error &= ~self._is_lost(self.model.basis)
        return has_error

    def _is_lost(self, directions: Floats) -> Mask:
        """Which have no error: the jackknife cannot estimate them, or a bound holds them still."""
        is_held = np.logical_and(bool(self.model.binding), ~directions.any(axis=-1))
        freedom = self.covariance.freedom
        return is_held | freedom.is_lost(directions) if freedom else is_held

    @property
    def df(self) -> int:
        """The degrees of freedom of t and F, unless they depend on what is tested: see `df_of`."""
        return self.model.df_resid if self.covariance.df is None else self.covariance.df

    def df_of(self, directions: Floats) -> Floats:
        """The degrees of freedom of t for each row of `R @ model.basis`; NaN if it has no error."""
        freedom = self.covariance.freedom
        return (
            freedom.df(directions, self.df) if freedom else np.full(len(directions), self.df, float)
        )

    @property
    def has_own_df(self) -> bool:
        """Whether each coefficient has degrees of freedom of its own, which are worth showing."""
        return bool(self.covariance.freedom and len(self.covariance.freedom.terms))

    @cached_property
    def coef_df(self) -> Floats | int:
        """The coefficients' degrees of freedom; one number if they share it."""
        return self.df_of(self.model.basis) if self.covariance.freedom else self.df

    @property
    def sse(self) -> float:
        return float(self.model.solution.sse[self.response]) if self.model.df_resid else 0.0

    @property
    def variance(self) -> float:
        """The residual variance, sigma² = SSE / df_resid."""
        return _ratio(self.sse, self.model.df_resid)

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are zero, or only the rounding of the response."""
        model = self.model
        return bool(
            model.df_resid == 0
            or self.sse <= model.collinearity_floor.squares[model.p + self.response]
        )

    def times_meat(self, rows: Floats) -> Floats:
        """`rows @ M`, for rows in the orthonormal coordinates; NaN in one that has no error."""
        meat = self.covariance.meat
        rows = np.where(self._is_lost(rows)[..., None], nan, rows)
        return rows * self.variance if meat is None else rows @ meat[self.response]

    @cached_property
    def se(self) -> Floats:
        if self.covariance.matrix is None:
            se = np.sqrt(self.model.unscaled_variances * self.variance)
        else:
            se = np.sqrt(self.covariance.matrix[self.response].diagonal().clip(0))
        return np.where(self._has_error, se, nan)

    @cached_property
    def vcov(self) -> Floats:
        basis, kept, robust = self.model.basis, self._has_error, self.covariance.matrix
        matrix = basis @ basis.T * self.variance if robust is None else robust[self.response]
        return np.where(kept & kept[:, None], matrix, nan)

    @cached_property
    def t(self) -> Floats:
        return self.coef / np.where(self.se > 0, self.se, nan)

    @cached_property
    def p(self) -> Floats:
        return distributions.t_two_sided(self.t, self.coef_df)

    @cached_property
    def std_coef(self) -> Floats:
        model = self.model
        spread = model.spreads
        slopes = self.coef[model.intercept :] * spread[: model.p]
        scaled = slopes * _ratio(1, spread[model.p + self.response])
        return np.concatenate([[nan] * model.intercept, scaled])

    def critical_t(self, level: float, directions: Floats | None = None) -> Any:
        """For each of the `directions`, or else the coefficients; one number if they share it."""
        if directions is None or not self.covariance.freedom:
            return distributions.t_critical(level, self.coef_df)
        return distributions.t_critical(level, self.df_of(directions))

    def confint(self, level: float) -> Floats:
        margin = self.critical_t(level) * self.se
        return np.column_stack([self.coef - margin, self.coef + margin])

    def wald_f(self, tested: Restrictions, given: Restrictions | None = None) -> float:
        """Wald's F under this covariance; NaN where that has no variance to test with.

        As in R's car, only what is uncorrelated with the `given` restrictions is tested. They must
        be orthogonal to the tested ones.
        """
        if not tested.df or not self.variance > 0:
            return nan
        if self.covariance.meat is None:
            return tested.sum_sq / (tested.df * self.variance)
        if given is None:
            return tested.whitened(self.covariance, self.response).f()
        directions = DD.concatenate([given.directions, tested.directions])
        both = Restrictions(directions, DD.concatenate([given.gaps, tested.gaps]))
        return both.whitened(self.covariance, self.response).f(given.df)

    def f_test(
        self, tested: Restrictions, given: Restrictions | None = None
    ) -> tuple[float, float]:
        """`wald_f` with any small-sample adjustment, and its denominator's degrees of freedom."""
        f, freedom = self.wald_f(tested, given), self.covariance.freedom
        if not freedom:
            return f, self.df
        directions = tested.directions.hi
        if given is not None and not isnan(f):
            weighted = self.times_meat(others := given.directions.hi)
            directions = (
                directions
                - np.linalg.solve(weighted @ others.T, weighted @ directions.T).T @ others
            )
        return freedom.joint(f, directions, self.df)

    @cached_property
    def overall_test(self) -> tuple[float, float]:
        """`f_test` of all the slopes. The classical one needs no matrix of restrictions."""
        model = self.model
        if model.design.constraints:  # They may rule out that the slopes are all 0.
            return nan, nan
        if self.covariance.meat is None:
            effects = model.solution.effects[model.solution.kept, self.response]
            return _ratio(float(effects @ effects), len(effects) * self.variance), self.df
        return self.f_test(effects_of(model, self.response, range(model.p)))

    @cached_property
    def stats(self) -> Stats:
        model, sse = self.model, self.sse
        n, df = model.nobs, model.df_resid
        ssm, sst, within = model.variation(self.response, sse)
        r2, (f, f_df) = _ratio(ssm, sst), self.overall_test
        loglik = (
            (model.log_weights - n * (log(2 * pi * sse / n) + 1)) / 2
            if sse and model.known.sd and model.minimises_sse
            else nan
        )
        parameters = n - df + 1
        stats = Stats(
            nobs=n,
            df_resid=df,
            r=sqrt(max(r2, 0)) if model.minimises_sse and not model.design.constraints else nan,
            r2=r2,
            adj_r2=1 - _ratio(self.variance * (n - model.centred), sst),
            r2_within=within,
            sse=sse,
            ssm=ssm,
            sst=sst,
            rmse=sqrt(sse / n),
            sigma=sqrt(self.variance),
            f=f,
            f_p=distributions.f_upper(f, model.rank - model.intercept, f_df),
            loglik=loglik,
            aic=2 * parameters - 2 * loglik,
            bic=log(n) * parameters - 2 * loglik,
        )
        unknown: Any = dict.fromkeys(() if model.known.n else {*Stats._fields} - {"r", "r2"}, nan)
        return stats._replace(**unknown)
