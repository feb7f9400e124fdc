"""`LinearModel`: all that inference may ask of a fitted model.

Covariances, tests, intervals and diagnostics are functions of this interface alone, in the way
that R's `sandwich` serves any model with a bread and scores. The models are in `_models/`.

Inference works in *orthonormal coordinates*. With X the model's columns and W the weights, `basis`
is the triangular B for which Z = X B has Z'WZ = I. The usual quantities are then:

    bread       inverse(X'WX) = B B'
    residual    e_i, from `residualiser`
    score       w_i e_i z_i, with z_i from `whitener`
    leverage    w_i |z_i|^2

None of them loses digits when X is badly conditioned. A `Projection` computes such values from a
chunk of rows without forming X.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from betahat._core import tolerances
from betahat._core.dd import DD, Floats, rounded
from betahat._core.moments import CentredMoments
from betahat._core.solving.solver import CollinearityFloor, Dependency, Solution, solve
from betahat._core.summary import Summary
from betahat._design.absorbed.effects import Effect
from betahat._design.design import Design
from betahat._design.levels.coding import Coding
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._design.statistics import SufficientStatistics
from betahat._errors import BetahatError, listing
from betahat._sources.chunk import Source

INTERCEPT = "Intercept"


# What a model may be unable to offer:
#   leverage     HC2, HC3, prediction intervals, measures of influence and their plots
#   diagnostics  the verdict, and the tests of the residuals
#   derivation   the plots of a fitted line, and the steps of `explain` that lead to it
#   merging      `update` and `merge`
#   jackknife    CR2, CR3 and the wild bootstrap, which refit by least squares
#   recoding     solving again with other contrasts, for type 3 ANOVA
#   subsets      least squares on some of its terms, for `importance`
Feature = Literal[
    "leverage",
    "diagnostics",
    "derivation",
    "merging",
    "jackknife",
    "recoding",
    "subsets",
]


class Known(NamedTuple):
    """Which figures the moments rest on. A fit of rows has them all; published ones may not.

    The model is then solved with stand-ins: a huge n, means of 0 and SDs of 1. Whatever depends on
    a stand-in is NaN in an `Estimate`, and whatever would act on one calls `require` first.
    """

    n: bool = True
    mean: bool = True
    sd: bool = True  # without them the variables are z-scores, whose means are 0

    def require(self, action: str, *needed: str) -> None:
        """Refuse an action unless the `needed` figures, by default all three, were given."""
        if lacking := [f"{name}=" for name in needed or self._fields if not getattr(self, name)]:
            raise BetahatError(
                f"{action} needs {listing(lacking)}, which from_summary was not given."
            )


ALL_KNOWN = Known()


class Variation(NamedTuple):
    """How much of one response's variation a model explains."""

    explained: float  # a sum of squares
    total: float
    r2_within: float = np.nan


class Description(NamedTuple):
    """What one kind of model adds to the printed summary."""

    terms: Sequence[str] = ()  # of the fitted equation, after those with coefficients
    counts: Sequence[tuple[str, int]] = ()  # among the statistics, each with its title
    settings: Sequence[tuple[str, str]] = ()  # lines below the statistics
    notes: Sequence[str] = ()
    scope: str = ""  # qualifies "y is constant"


@dataclass(frozen=True)
class LinearModel(ABC):
    """k coefficients (the intercept, if any, and then p slopes) for each of m responses.

    A subclass supplies the fields and `refined`. Every other member has the definition that suits
    least squares, and a model overrides those in which it differs.
    """

    design: Design
    statistics: SufficientStatistics
    coding: Coding
    moments: CentredMoments  # of the predictors and then the responses
    cross: DD  # the normal equations that were solved; centred if the formula has an intercept
    collinearity_floor: CollinearityFloor
    solution: Solution
    exact: bool = False  # whether every projection is computed in extended precision
    corrected_coef: Floats | None = None  # after iterative refinement against the rows
    known: Known = ALL_KNOWN
    binding: tuple[str, ...] = ()  # the inequalities among any constraints that hold as equalities

    # The likelihood, and tests that compare sums of squares, hold only if this is true.
    minimises_sse: ClassVar[bool] = True

    # What the model offers

    def require_standalone(self, what: str) -> None:
        """Refuse to save or refit a model that is only a part of another, as a first stage is."""
        return

    @property
    def base(self) -> LinearModel:
        """The model that holds any absorbed effects: this one, unless it is built on another."""
        return self

    @property
    def auxiliary(self) -> Sequence[tuple[LinearModel, list[int]]]:
        """Other regressions of these rows, each with some of its coordinates.

        A robust covariance sums their meats in its own pass, for `assess`.
        """
        return ()

    def why_unsupported(self, feature: Feature) -> str:
        """The end of the sentence "... is not available", and then the remedy; "" if it is."""
        return ""

    def supports(self, feature: Feature) -> bool:
        return not self.why_unsupported(feature)

    def require(self, feature: Feature | None, what: str) -> None:
        """Refuse `what` if it needs a feature that this model lacks."""
        if feature and (reason := self.why_unsupported(feature)):
            raise BetahatError(f"{what} is not available {reason}")

    # Coefficients

    @property
    def centred(self) -> bool:
        """Whether the columns were measured about their means, and not about zero."""
        return self.design.formula.intercept

    @property
    def intercept(self) -> bool:
        """Whether the first coefficient is an intercept."""
        return self.centred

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
        """Which coefficients are estimated. The others' columns were dropped as collinear."""
        return np.array([True] * self.intercept + self.solution.kept.tolist(), bool)

    @property
    def coordinates(self) -> NDArray[np.bool_]:
        """Which of the k orthonormal coordinates exist. A constraint takes one away."""
        return self.kept

    @property
    def held(self) -> Floats:
        """Independent rows R, for which constraints fix `R @ coef`."""
        return np.zeros((0, len(self.names)))

    @property
    def _slopes_times_means(self) -> DD | Floats:
        if self.solution.in_float64:
            return self.moments.mean.hi[: self.p].dot(self.solution.slopes.hi)
        return (self.solution.slopes * self.moments.mean[: self.p, None]).sum()

    @property
    def constant(self) -> DD:
        """mean(y) - mean(x) @ slopes, for each response."""
        return self.moments.mean[self.p :] - self._slopes_times_means

    @cached_property
    def coef(self) -> Floats:
        """k x m, NaN where dropped."""
        if self.corrected_coef is not None:
            return self.corrected_coef
        coef = self.solution.slopes.hi
        if self.intercept:
            coef = np.concatenate([self.constant.hi[None], coef])
        return np.where(self.kept[:, None], coef + 0.0, np.nan)  # Adding 0 turns -0 into 0.

    # Degrees of freedom

    @property
    def nobs(self) -> int:
        """The number of observations, in which a row counts as often as its frequency."""
        return self.statistics.nobs

    @property
    def fitted_rows(self) -> int:
        return self.statistics.rows

    @cached_property
    def rank(self) -> int:
        return int(np.count_nonzero(self.coordinates))

    @property
    def df_resid(self) -> int:
        return self.nobs - self.rank

    @property
    def implicit_factors(self) -> tuple[Effect, ...]:
        """The factors that the model accounts for without reporting their coefficients."""
        return ()

    def clustered_parameters(self, nested: Sequence[bool]) -> int:
        """K in the factor (n - 1) / (n - K), given which `implicit_factors` nest in clusters."""
        return self.nobs - self.df_resid

    # The bread

    @cached_property
    def basis(self) -> Floats:
        """B (k x k), with B B' = inverse(X'WX). It has zeros for dropped coefficients."""
        whitener = rounded(self.solution.whitener)
        if not self.intercept:
            return whitener.T
        # The first coordinate is the constant 1 / sqrt(total weight). The others are the whitened
        # deviations from the means, so the intercept's row holds minus the whitened means.
        basis = np.zeros((self.p + 1, self.p + 1))
        basis[0, 0] = self.moments.weight.hi**-0.5
        basis[0, 1:] = -self.solution.whiten(self.moments.mean[: self.p, None])[:, 0]
        basis[1:, 1:] = whitener.T
        return basis

    @property
    def whitened_mean(self) -> DD:
        """With an intercept, the coordinates z of a row with every predictor at its mean."""
        return DD(np.eye(1, len(self.names))[0]) / self.moments.weight.sqrt()

    @cached_property
    def unscaled_variances(self) -> Floats:
        """The diagonal of inverse(X'WX)."""
        return np.vecdot(self.basis, self.basis)

    # Values for each row

    def project(self, matrix: DD, at_mean: DD, size: Floats) -> Projection:
        """Rows -> `at_mean + matrix @ (v - mean(v))`, for v the predictors and the responses.

        `size` is the typical magnitude of each output, which decides the precision it needs.
        """
        projection = Projection.of(
            self.design, self.coding, self.statistics.summary, matrix, at_mean, size
        )
        return replace(projection, cancellation=np.inf) if self.exact else projection

    def project_regressors(self, matrix: DD, at_mean: DD, size: Floats) -> Projection:
        """Like `project`, for the version of the predictors that enters the scores.

        That is the predictors themselves, their deviations from fixed effects, or their fitted
        values from a first stage.
        """
        return self.project(matrix, at_mean, size)

    def with_implicit_terms(self, projection: Projection, sign: int) -> Projection:
        """Add (1) or subtract (-1) the part of each fitted value that no coefficient gives."""
        return projection

    @property
    def implicit_leverage(self) -> Callable[[DesignChunk], Floats] | None:
        """Rows -> what the `implicit_factors` add to x' inverse(X'WX) x."""
        return None

    def net_of_implicit_terms(self, coding: Coding, summary: Summary) -> tuple[DD, Floats]:
        """What the `implicit_factors` leave of other columns' cross-products, and its rounding."""
        raise NotImplementedError

    def _rms(self, squares: Floats) -> Floats:
        """The root mean square that corresponds to a weighted sum of squares."""
        return np.sqrt(squares / self.moments.weight.hi)

    @cached_property
    def fitted_at_mean(self) -> DD:
        """Each response's fitted value, less any offset, where every predictor is at its mean."""
        return self.moments.mean[self.p :] if self.centred else DD.of(self._slopes_times_means)

    @cached_property
    def predictor(self) -> Projection:
        """Rows -> each response's fitted value, less any offset."""
        m = len(self.responses)
        matrix = DD.concatenate([self.solution.slopes.T, DD.zeros(m, m)], axis=1)
        size = self._rms(self.cross.hi.diagonal()[self.p :].clip(0))
        return self.with_implicit_terms(self.project(matrix, self.fitted_at_mean, size), 1)

    @property
    def residual_matrix(self) -> DD:
        """[-slopes', I], which turns the predictors and the responses into residuals."""
        return DD.concatenate([-self.solution.slopes.T, DD(np.eye(len(self.responses)))], axis=1)

    @cached_property
    def residualiser(self) -> Projection:
        """Rows -> each response's residual."""
        at_mean = self.moments.mean[self.p :] - self.fitted_at_mean
        projection = self.project(self.residual_matrix, at_mean, self._rms(self.solution.sse))
        return self.with_implicit_terms(projection, -1)

    @cached_property
    def whitener(self) -> Projection:
        """Rows -> their k orthonormal coordinates z."""
        k = len(self.names)
        matrix, at_mean = DD.zeros(k, self.p + len(self.responses)), np.zeros(k)
        matrix[self.intercept :, : self.p] = DD.of(self.solution.whitener)
        if self.intercept:
            at_mean = self.whitened_mean.hi
        elif not self.centred:
            at_mean[:] = self.solution.whiten(self.moments.mean[: self.p, None])[:, 0]
        return self.project_regressors(matrix, DD(at_mean), self._rms(np.ones(k)))

    # Sums of squares

    @property
    def spreads(self) -> Floats:
        """For each predictor and response, the root of its centred sum of squares.

        These are the standard deviations times one common factor, which cancels in `std_coef`.
        """
        return np.sqrt(self.moments.cross.hi.diagonal().clip(0))

    @property
    def log_weights(self) -> float:
        """The sum of the logs of the analytic weights, for the likelihood."""
        return self.statistics.log_weights

    def variation(self, response: int, sse: float) -> Variation:
        """The explained and total sums of squares. The first is the sum of the squared effects."""
        effects = self.solution.effects[:, response]
        explained = float(effects @ effects)
        return Variation(explained, explained + sse)

    @property
    def summed_squares(self) -> Floats:
        """Each column's sum of squares in the sums whose rounding the solution inherits."""
        return self.cross.hi.diagonal()

    @property
    def explained_scale(self) -> Floats:
        """For each response, the size of the terms that cancel to leave its SSE.

        That is y'y + sum_j b_j² x_j'x_j. The SSE's rounding error is in proportion to it.
        """
        squares = self.summed_squares
        return squares[: self.p] @ self.solution.slopes.hi**2 + squares[self.p :]

    # Solving again

    @abstractmethod
    def refined(self, source: Source) -> Self:
        """The same estimator in extended precision throughout. It may read the rows again."""

    def in_extended_precision(self) -> Self:
        """The same normal equations, solved in extended precision."""
        solution = solve(self.cross, self.p, self.collinearity_floor, self.nobs, exact=True)
        return replace(self, solution=solution._replace(sse=self.solution.sse), exact=True)

    @property
    def needs_correction(self) -> bool:
        """Whether the coefficients need a step of iterative refinement against the rows."""
        return False

    def with_sum_contrasts(self) -> Self:
        """The same fit with every factor coded by sum contrasts, if it supports "recoding"."""
        raise NotImplementedError

    # Words

    def describe(self) -> Description:
        return Description()

    def assess(self, meats: Sequence[Floats]) -> Description:
        """The lines that depend on the covariance. Classical errors have no `meats`."""
        return Description()

    def why_constant(self, column: int) -> str:
        """Why a predictor was dropped that is no combination of the others."""
        if not self.coding.predictors[column].parts:
            return "no row has that combination of levels"
        return "it is always 0" if self.moments.mean.hi[column] == 0 else "it is constant"

    def implicit_partners(self, dependency: Dependency) -> Iterator[str]:
        """What a dropped predictor is a combination of, besides other predictors."""
        mean, column = self.moments.mean.hi, dependency.column
        terms = dependency.weights * mean[: self.p]
        size = np.abs(terms).sum() + self._rms(self.cross.hi[column, column])
        if abs(mean[column] - terms.sum()) > tolerances.DEPENDENCY_MEAN_GAP * size:
            yield "the intercept"
