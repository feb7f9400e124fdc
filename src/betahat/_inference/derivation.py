"""A fit restated in means, standard deviations and correlations, the way it is done by hand."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import nan, sqrt

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import DD, Floats
from betahat._core.tolerances import ZERO_CORRELATION
from betahat._inference.estimate import Estimate


def correlations(cross: DD) -> Floats:
    """Cross-products scaled to a unit diagonal; NaN for a column that does not vary."""
    squares = cross.hi.diagonal()
    length = np.sqrt(np.where(squares > 0, squares, nan))
    matrix = (cross.hi / length / length[:, None]).clip(-1.0, 1.0)
    matrix.flat[:: len(length) + 1] = length / length
    return matrix


@dataclass(frozen=True)
class Derivation:
    """The p predictors that were kept, and then the response (less any offset).

    Without an intercept everything is measured about zero, as the fit is: `sd` is then a root mean
    square and `r` a cosine, and the same identities hold between them.
    """

    estimate: Estimate

    @cached_property
    def kept(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.estimate.model.solution.kept)

    @cached_property
    def p(self) -> int:
        return len(self.kept)

    @cached_property
    def columns(self) -> NDArray[np.intp]:
        """Their places in the model's moments."""
        return np.append(self.kept, self.estimate.model.p + self.estimate.response)

    @cached_property
    def names(self) -> list[str]:
        model = self.estimate.model
        offsets = [offset.label for offset in model.design.formula.offsets]
        response = " - ".join([model.responses[self.estimate.response], *offsets])
        return [*(model.coding.predictors[j].name for j in self.kept), response]

    @property
    def weight(self) -> float:
        return float(self.estimate.model.moments.weight.hi)

    @cached_property
    def _cross(self) -> DD:
        return self.estimate.model.cross[self.columns[:, None], self.columns]

    @cached_property
    def cov(self) -> Floats:
        return self._cross.hi / self.weight

    @cached_property
    def sd(self) -> Floats:
        return np.sqrt(self.cov.diagonal().clip(0))

    @cached_property
    def mean(self) -> Floats:
        mean = self.estimate.model.moments.mean.hi[self.columns]
        return np.where(np.abs(mean) < ZERO_CORRELATION * self.sd, 0.0, mean)

    @cached_property
    def r(self) -> Floats:
        r = correlations(self._cross)
        among = r[:-1, :-1]
        among[np.abs(among) < ZERO_CORRELATION] = 0.0
        return r

    @property
    def varies(self) -> bool:
        """Whether the response does; otherwise it has no z-scores."""
        return bool(self.sd[-1] > 0)

    @cached_property
    def places(self) -> NDArray[np.intp]:
        """The slopes' places among the coefficients."""
        return self.kept + self.estimate.model.intercept

    @cached_property
    def slopes(self) -> Floats:
        return self.estimate.coef[self.places]

    @property
    def intercept(self) -> float:
        return float(self.estimate.coef[0]) if self.estimate.model.intercept else 0.0

    @property
    def se(self) -> Floats:
        return self.estimate.se[self.places]

    @property
    def t(self) -> Floats:
        return self.estimate.t[self.places]

    @cached_property
    def b(self) -> Floats:
        """The standardised slopes."""
        return self.slopes * self.sd[:-1] / (self.sd[-1] or nan)

    @cached_property
    def simple_slopes(self) -> Floats:
        """Entry (j, k) is the slope of column k on predictor j alone."""
        slopes = self.cov[:-1] / self.cov.diagonal()[:-1, None]
        slopes[:, :-1][self.r[:-1, :-1] == 0] = 0.0
        return slopes

    @cached_property
    def borrowed(self) -> Floats:
        """Entry (j, k) is the part of predictor j's simple slope that belongs to predictor k."""
        parts = self.simple_slopes[:, :-1] * self.slopes
        np.fill_diagonal(parts, 0.0)
        return parts

    @cached_property
    def inflation(self) -> Floats:
        """How many times the other predictors multiply each slope's variance."""
        variances = self.estimate.model.unscaled_variances[self.places]
        return variances * self._cross.hi.diagonal()[:-1]

    @property
    def sd_fitted(self) -> float:
        ssm = (self.estimate.model.solution.effects[:, self.estimate.response] ** 2).sum()
        return sqrt(ssm / self.weight)

    def normal_equations(self) -> tuple[Floats, Floats]:
        """X'X and X'y, with a column of ones for the intercept."""
        model = self.estimate.model
        moments = model.moments.take(self.columns.tolist())
        products = moments.about_zero().hi
        if model.intercept:
            sums = (moments.mean * moments.weight).hi
            products = np.block(
                [[np.array([[self.weight]]), sums[None]], [sums[:, None], products]]
            )
        return products[:-1, :-1], products[:-1, -1]

    @property
    def sd_residual(self) -> float:
        return sqrt(self.estimate.sse / self.weight)
