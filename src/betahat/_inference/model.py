"""A solved least-squares problem, for all of its responses at once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import DD, Floats, rounded
from betahat._core.moments import Moments
from betahat._core.solver import Noise, Solution, solve
from betahat._design.coding import Coding, code
from betahat._design.design import Design
from betahat._design.projection import Projection
from betahat._design.tally import Tally
from betahat._errors import BetahatError, count, listing

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Model:
    """k coefficients (the intercept, if any, then p predictors) for each of m responses."""

    design: Design
    tally: Tally
    coding: Coding
    moments: Moments  # of the predictors and then the responses
    cross: DD  # what was solved: their cross-products, centred if there is an intercept
    noise: Noise
    solution: Solution

    @property
    def intercept(self) -> bool:
        return self.design.formula.intercept

    @property
    def p(self) -> int:
        return len(self.coding.predictors)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return (INTERCEPT,) * self.intercept + tuple(p.name for p in self.coding.predictors)

    @cached_property
    def responses(self) -> tuple[str, ...]:
        return tuple(node.label for node in self.design.formula.responses)

    @cached_property
    def kept(self) -> NDArray[np.bool_]:
        """Which coefficients are estimated."""
        return (
            np.concatenate([[True], self.solution.kept]) if self.intercept else self.solution.kept
        )

    @cached_property
    def rank(self) -> int:
        return int(np.count_nonzero(self.kept))

    @property
    def df_resid(self) -> int:
        return self.tally.nobs - self.rank

    @cached_property
    def fitted_at_mean(self) -> DD:
        """Each response's fitted value, less any offset, where every predictor is at its mean."""
        return self.moments.mean[self.p :] if self.intercept else self._slopes_times_means

    @property
    def _slopes_times_means(self) -> DD:
        return (self.solution.slopes * self.moments.mean[: self.p, None]).sum()

    @cached_property
    def coef(self) -> Floats:
        """k x m, NaN where dropped."""
        coef = self.solution.slopes.hi
        if self.intercept:
            constant = self.moments.mean[self.p :] - self._slopes_times_means
            coef = np.concatenate([constant.hi[None], coef])
        return coef + 0.0 if self.rank == len(coef) else np.where(self.kept[:, None], coef, np.nan)

    @cached_property
    def basis(self) -> Floats:
        """B (k x k) that turns the model's columns X into orthonormal ones, X B.

        So B B' is the inverse of X'X. Rows and columns of dropped coefficients are zero.
        """
        whitener = rounded(self.solution.whitener)
        if not self.intercept:
            return whitener.T
        basis = np.zeros((self.p + 1, self.p + 1))
        basis[0, 0] = self.moments.weight.hi**-0.5
        basis[0, 1:] = -self.solution.whiten(self.moments.mean[: self.p, None])[:, 0]
        basis[1:, 1:] = whitener.T
        return basis

    @cached_property
    def unscaled_variances(self) -> Floats:
        """The diagonal of the inverse of X'X."""
        return np.einsum("ij,ij->i", self.basis, self.basis)

    def project(self, matrix: DD, at_mean: DD, size: Floats) -> Projection:
        return Projection.of(self.design, self.coding, self.tally.summary, matrix, at_mean, size)

    def _rms(self, squares: Floats) -> Floats:
        return np.sqrt(squares / self.moments.weight.hi)

    @cached_property
    def predictor(self) -> Projection:
        """Rows -> each response's fitted value, less any offset."""
        m = len(self.responses)
        matrix = DD.concatenate([self.solution.slopes.T, DD.zeros(m, m)], axis=1)
        return self.project(
            matrix, self.fitted_at_mean, self._rms(self.cross.hi.diagonal()[self.p :])
        )

    @cached_property
    def residualiser(self) -> Projection:
        """Rows -> each response's residual."""
        matrix = DD.concatenate([-self.solution.slopes.T, DD(np.eye(len(self.responses)))], axis=1)
        at_mean = self.moments.mean[self.p :] - self.fitted_at_mean
        return self.project(matrix, at_mean, self._rms(self.solution.sse))

    @cached_property
    def whitener(self) -> Projection:
        """Rows -> their k coordinates in X B."""
        m, whitener = len(self.responses), DD.of(self.solution.whitener)
        matrix = DD.zeros(len(self.names), self.p + m)
        matrix[self.intercept :, : self.p] = whitener
        at_mean = np.zeros(len(self.names))
        if self.intercept:
            at_mean[0] = self.basis[0, 0]
        else:
            at_mean[:] = self.solution.whiten(self.moments.mean[: self.p, None])[:, 0]
        return self.project(matrix, DD(at_mean), self._rms(np.ones(len(self.names))))

    @property
    def explained_scale(self) -> Floats:
        """For each response, the sum of the squares that cancel to leave its SSE."""
        squares = self.cross.hi.diagonal()
        return squares[: self.p] @ self.solution.slopes.hi**2 + squares[self.p :]


def require_rows(tally: Tally) -> None:
    if tally.rows:
        return
    if not tally.rows_read:
        raise BetahatError("The data has no rows.")
    causes = [
        f"{name} is missing in {count(n, 'row')}" for name, n in tally.omitted.missing.most_common()
    ]
    if tally.omitted.weightless:
        causes.append(f"the weight is 0 in {count(tally.omitted.weightless, 'row')}")
    raise BetahatError(f"No rows are left to fit, out of {tally.rows_read:,}: {listing(causes)}.")


def solve_model(design: Design, tally: Tally, sum_contrasts: bool = False) -> Model:
    """Solve a design from its tally; no rows are needed."""
    require_rows(tally)
    coding = code(design, tally.summary, sum_contrasts)
    p, intercept = len(coding.predictors), design.formula.intercept
    if not p and not intercept:
        raise BetahatError(
            "The model has no intercept and no predictors, so there is nothing to fit."
        )
    moments = coding.moments(tally.summary)
    noise = Noise.of(coding.rounding, moments.squares(), coding.inputs)
    cross = moments.cross if intercept else moments.about_zero()
    flat = cross.hi.diagonal()[p:] <= noise.squares[p:]
    if flat.any():  # a response that varies by rounding alone is constant
        cross, columns = cross.copy(), p + np.flatnonzero(flat)
        cross[columns] = cross[:, columns] = 0.0
    return Model(design, tally, coding, moments, cross, noise, solve(cross, p, noise, tally.nobs))
