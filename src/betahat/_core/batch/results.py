"""What the batch solver is told about its fits, and what it gives back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat._core.batch.moments import Indices
from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats
from betahat._core.solving.solver import CollinearityFloor
from betahat._core.tolerances import ROUNDINGS, TIGHT_FIT_SHARE
from betahat._kernels.batch.layout import FIRST_RESPONSE, NOBS, RANK


class BatchPlan(NamedTuple):
    """What all the fits share: p predictors, m responses, and the rounding in them."""

    p: int
    m: int
    intercept: bool
    # Each column's share of its uncentred squares that rounding could account for.
    collinearity_floor: Floats
    floor: Floats  # and, for transforms, the mean square that it could whatever their size
    uses: Mask  # inputs x predictors; no rows unless two predictors share an input

    @staticmethod
    def of(
        rounding: Floats,
        inputs: Sequence[frozenset[object]],
        intercept: bool,
        input_error: Floats | None = None,
    ) -> BatchPlan:
        """`rounding` is each column's relative error, and `inputs` what each predictor reads."""
        p, names = len(inputs), [own or {j} for j, own in enumerate(inputs)]
        every = sorted(frozenset().union(*names), key=str)
        shared = every if len(every) < sum(map(len, names)) else []
        uses = np.array([[name in own for own in names] for name in shared], bool)
        rounding, floor, m = rounding.copy(), np.zeros(len(rounding)), len(rounding) - p
        rounding[p:] = np.minimum(rounding[p:], 2.0**-53)  # as in `solve_normal_equations`
        collinearity_floor = CollinearityFloor.of(rounding, np.ones(p + m), inputs).squares
        if input_error is not None:
            floor[:p] = ROUNDINGS**2 * input_error[:p]
        return BatchPlan(p, m, intercept, collinearity_floor, floor, uses.reshape(len(shared), p))

    @property
    def k(self) -> int:
        """The number of coefficients."""
        return self.p + self.intercept

    @property
    def shown(self) -> int:
        """The length of a fit's results, without the low parts of its coefficients."""
        return FIRST_RESPONSE + self.m * (2 * self.k + 3)


class BatchResults(NamedTuple):
    """A row for each fit: the count, the rank, and for each response coef, se, sigma, r2, share.

    The low parts of the coefficients may follow. Properties are views, fits x responses (x k).
    """

    rows: Floats
    plan: BatchPlan

    def take(self, fits: Indices | list[int] | slice) -> BatchResults:
        return BatchResults(self.rows[fits], self.plan)

    def _by_response(self) -> Floats:
        shape = len(self.rows), self.plan.m, 2 * self.plan.k + 3
        return self.rows[:, FIRST_RESPONSE : self.plan.shown].reshape(shape)

    @property
    def nobs(self) -> Floats:
        return self.rows[:, NOBS]

    @property
    def rank(self) -> Floats:
        return self.rows[:, RANK]

    @property
    def coef(self) -> Floats:
        return self._by_response()[..., : self.plan.k]

    def exact_coef(self) -> DD:
        """Coefficients x responses x fits, with their low parts; 0 for a dropped column."""
        low = self.rows[:, self.plan.shown :].reshape(self.coef.shape)
        return DD(*(np.where(np.isnan(self.coef), 0, part).T.copy() for part in (self.coef, low)))

    @property
    def se(self) -> Floats:
        return self._by_response()[..., self.plan.k : -3]

    @property
    def sigma(self) -> Floats:
        return self._by_response()[..., -3]

    @property
    def r2(self) -> Floats:
        return self._by_response()[..., -2]

    @property
    def share(self) -> Floats:
        """The SSE, over the squares that cancel to leave it."""
        return self._by_response()[..., -1]

    def tight(self) -> Indices:
        """The fits whose SSE is too small for moments to resolve, as in `with_measured_sse`."""
        share = self.share.T.copy()
        return np.logical_or.reduce((share > 0) & (share < TIGHT_FIT_SHARE)).nonzero()[0]

    def set_sigma(self, fits: Indices, sigma: Floats) -> None:
        """Take sigmas that were measured on the residuals. An exact fit stays exact."""
        old = self.sigma[fits]
        self.se[fits] *= np.where(old > 0, sigma / old, 1)[..., None]
        self.sigma[fits] = np.where(old > 0, sigma, old)
