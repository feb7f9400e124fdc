"""The lasso, ridge and elastic net, from the moments of the predictors and one response.

The objective is SSE / 2n + penalty * sum_j (l1_ratio |s_j b_j| + (1 - l1_ratio) (s_j b_j)² / 2),
where n is the total weight and s_j is a column's scale. The columns that have no penalty are
regressed out first, so the solvers see penalised columns only.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from betahat._core import tolerances
from betahat._core.columns import Mask
from betahat._core.dd import DD, Floats, power_of_two
from betahat._core.moments import CentredMoments
from betahat._core.solving.solver import CollinearityFloor, solve
from betahat._errors import BetahatError
from betahat._kernels import kernels

_STAGES = 30  # of falling l1, before the first that was asked for
_NOT_CONVERGED = (
    "The penalised fit did not converge, as its columns are too nearly collinear for so small a "
    "penalty. Give a larger one, centre any powers or use poly(), or fit by ols()."
)


def _among(matrix: DD, columns: NDArray[np.intp]) -> DD:
    """Some rows and the same columns, which are in order."""
    return matrix if len(columns) == len(matrix.hi) else matrix[np.ix_(columns, columns)]


class ElasticNet:
    """One set of rows, ready to be solved at any penalty. The response is the last column."""

    def __init__(
        self,
        moments: CentredMoments,
        intercept: bool,
        floor: CollinearityFloor,
        penalised: Mask | bool = True,
        standardise: bool = True,
    ) -> None:
        self.weight, self.p = float(moments.weight.hi), len(moments.mean.hi) - 1
        self.cross = moments.cross if intercept else moments.about_zero()
        squares, centred = self.cross.hi.diagonal(), moments.cross.hi.diagonal()
        sd = np.sqrt(np.where(centred > floor.squares, centred, 0) / self.weight)
        # A scale of 0 means no penalty. Such a column is *free*, unless it is itself all 0.
        self.scales = penalised * (sd[:-1] if standardise else np.ones(self.p))
        self.free = np.flatnonzero((squares > floor.squares)[:-1] & (self.scales == 0))
        others = np.append(np.flatnonzero(self.scales), self.p)

        # Extended products need columns of like size, so all is in units of these powers of two.
        self.units = power_of_two(np.sqrt(squares.clip(0)))
        scaled = self.cross.rescaled(1 / np.outer(self.units, self.units))
        # `on_free` has the others' slopes on the free columns, and `rest` the cross-products of
        # their residuals.
        self.on_free, rest = DD.zeros(0, len(others)), _among(scaled, others)
        if free := len(self.free):
            order = np.append(self.free, others)
            own = floor._replace(squares=floor.squares / self.units**2).take(
                [*self.free], [*others]
            )
            self.on_free = solve(scaled[np.ix_(order, order)], free, own, 0, exact=True).slopes
            rest -= scaled[np.ix_(others, self.free)] @ self.on_free

        # A column of which the free ones leave nothing, like a constant one, keeps a slope of 0.
        least = (floor.squares + tolerances.SMALLEST_SHARE * squares) / self.units**2
        varies = rest.hi.diagonal() > least[others]
        live = np.append(np.flatnonzero(varies[:-1] & varies[-1]), -1)
        self.rest, self.on_free = _among(rest, live), self.on_free[:, live]
        self.columns, self.norms = others[live], np.sqrt(self.rest.hi.diagonal().clip(1e-300))
        # The solvers take those residuals with norms of 1, and the scales to match.
        correlations = self.rest.hi / np.outer(self.norms, self.norms)
        self.gram, self.target = correlations[:-1, :-1].copy(), correlations[-1, :-1]
        sizes = self.norms * self.units[self.columns] / self.weight**0.5
        self.relative_scales, self.y_size = self.scales[self.columns[:-1]] / sizes[:-1], sizes[-1]

    @property
    def largest_penalty(self) -> float:
        """The least at which the lasso keeps no penalised column."""
        return float(self.y_size * np.abs(self.target / self.relative_scales).max(initial=0))

    def _penalties(self, penalties: Floats, l1_ratio: float) -> tuple[Floats, Floats]:
        """The l1 and l2 of each column, for columns and a response of norm 1."""
        l1 = np.outer(penalties * l1_ratio / self.y_size, self.relative_scales)
        return l1, np.outer(penalties * (1 - l1_ratio), self.relative_scales**2)

    def _by_active_set(self, l1: Floats, l2: Floats) -> tuple[Floats, Floats, NDArray[np.int64]]:
        """The slopes in rows, and the last row's Cholesky factor with the order of its columns."""
        # Coming down to the first l1 by stages lets columns enter in the right order, so that few
        # must leave again.
        stages = np.maximum(l1[0], 0.7 ** np.arange(_STAGES)[:, None]) * (l1[0] > 0)
        l1, l2 = np.vstack([stages, l1]), np.vstack([l2[[0] * _STAGES], l2])
        p, slopes = len(self.target), np.full(l1.shape, np.nan)
        factor, active, work = np.empty((p, p)), np.zeros(p, np.int64), np.zeros((5, p))
        problem = self.gram, self.target, l1, l2, tolerances.OPTIMALITY_ERROR
        kernels("choosing.active_set").path(*problem, factor, active, work, slopes)
        if np.isnan(slopes := slopes[_STAGES:]).any():
            raise BetahatError(_NOT_CONVERGED)
        return slopes, factor, active[: np.count_nonzero(work[1])]

    def _in_units(self, slopes: Floats) -> Floats:
        """Every predictor's slope in the data's units (p x penalties), from the solvers' rows."""
        every = np.zeros((self.p + 1, len(slopes)))
        every[self.columns[:-1]], every[-1] = (slopes * self.norms[-1] / self.norms[:-1]).T, -1
        every[self.free] = -(self.on_free @ every[self.columns]).hi if len(self.free) else 0
        return every[:-1] * self.units[-1] / self.units[:-1, None]

    def path(self, penalties: Floats, l1_ratio: float) -> Floats:
        """The slopes, p x penalties."""
        scales = self.relative_scales
        if l1_ratio == 0 and penalties.min() > tolerances.LEAST_RIDGE_SHARE * (scales**-2).sum():
            # Ridge adds the penalty to each eigenvalue, so one decomposition serves them all.
            values, vectors = np.linalg.eigh(self.gram / np.outer(scales, scales))
            shrunk = (self.target / scales) @ vectors / (values + penalties[:, None])
            return self._in_units(shrunk @ vectors.T / scales)
        falling = np.argsort(-penalties)
        slopes, _, _ = self._by_active_set(*self._penalties(penalties[falling], l1_ratio))
        return self._in_units(slopes[np.argsort(falling)])

    def slopes(self, penalty: float, l1_ratio: float) -> Floats:
        """The slopes at one penalty, after iterative refinement against the extended moments."""
        l1, l2 = self._penalties(np.array([penalty]), l1_ratio)
        [b], factor, active = self._by_active_set(l1, l2)
        signs, ratios = np.sign(b), self.norms[-1] / self.norms[:-1]
        for _ in range(tolerances.PENALISED_REFINEMENTS):
            gradient = (self.rest @ np.append(-b * ratios, 1)[:, None]).hi[:-1, 0]
            gradient = gradient / self.norms[:-1] / self.norms[-1] - l1[0] * signs - l2[0] * b
            step = gradient[active]
            kernels("choosing.active_set").solve(factor, step)  # Newton's step, in place
            if l1[0].any() and ((b[active] + step) * signs[active] <= 0).any():
                break  # A slope is 0 to within the tolerance that the solution already meets.
            b[active] += step
            if (abs(step) <= tolerances.OPTIMALITY_ERROR * abs(b[active])).all():
                break
        # Along a direction that float64 cannot resolve, even a tiny gradient may hide a far better
        # fit. This is what a further step would gain, taking the least pivot for a slope of 0.
        excess = np.delete(abs(gradient) - l1[0], active).max(initial=0)
        gain = step @ gradient[active] + excess**2 / tolerances.OPTIMALITY_ERROR
        if gain > tolerances.MOST_UNREALISED_GAIN:
            raise BetahatError(_NOT_CONVERGED)
        return self._in_units(b[None])[:, 0]
