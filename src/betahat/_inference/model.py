"""A solved least-squares problem, for all of its responses at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import DD, Floats, power_of_two, rounded
from betahat._core.moments import Moments
from betahat._core.solver import ROUNDINGS, SMALLEST_SHARE, CollinearityFloor, Solution, solve
from betahat._design.coding import Coding, code, contrast_pattern, has_chosen_reference
from betahat._design.design import Design
from betahat._design.effects import Absorbed, Lookups
from betahat._design.projection import Projection
from betahat._design.statistics import SufficientStatistics
from betahat._engines.threads import serial_blas
from betahat._errors import BetahatError, count, listing
from betahat._formula import Node
from betahat._sources.chunk import FLOAT64_ROUNDING

INTERCEPT = "Intercept"
_SERIAL_SOLVE = range(48, 800)  # predictors; BLAS would wake threads for these and gain little


def not_with_absorbed(what: str) -> BetahatError:
    return BetahatError(
        f"{what} is not available with absorbed effects, which have no coefficients of their own. "
        "Write them as factors instead: y ~ x + C(firm)."
    )


@dataclass(frozen=True)
class LinearModel:
    """k coefficients (the intercept, if any, then p predictors) for each of m responses."""

    design: Design
    statistics: SufficientStatistics
    coding: Coding
    moments: Moments  # of the predictors and then the responses
    cross: DD  # what was solved: their cross-products, centred if there is an intercept
    collinearity_floor: CollinearityFloor
    solution: Solution
    absorbed: Absorbed | None = None
    exact: bool = False  # whether every projection is in extended precision
    refined: Floats | None = (
        None  # `coef` after a step against the rows, where it `needs_refinement`
    )

    @property
    def intercept(self) -> bool:
        """Whether there is a coefficient for it; absorbed effects take its place."""
        return self.design.formula.intercept and self.absorbed is None

    @property
    def centred(self) -> bool:
        return self.design.formula.intercept

    def require_explicit(self, what: str) -> None:
        """Refuse something that needs a coefficient for every column."""
        if self.absorbed:
            raise not_with_absorbed(what)

    @property
    def singletons(self) -> int:
        return self.absorbed.singletons if self.absorbed else 0

    @property
    def nobs(self) -> int:
        return self.statistics.nobs - self.singletons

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
        return np.array([True] * self.intercept + self.solution.kept.tolist(), bool)

    @cached_property
    def rank(self) -> int:
        return int(np.count_nonzero(self.kept))

    @property
    def df_resid(self) -> int:
        return self.nobs - self.rank - (self.absorbed.df if self.absorbed else 0)

    @cached_property
    def fitted_at_mean(self) -> DD:
        """Each response's fitted value, less any offset, where every predictor is at its mean."""
        return self.moments.mean[self.p :] if self.centred else DD.of(self._slopes_times_means)

    @property
    def _slopes_times_means(self) -> DD | Floats:
        if self.solution.in_float64:
            return self.moments.mean.hi[: self.p].dot(self.solution.slopes.hi)
        return (self.solution.slopes * self.moments.mean[: self.p, None]).sum()

    @property
    def constant(self) -> DD:
        return self.moments.mean[self.p :] - self._slopes_times_means

    @cached_property
    def coef(self) -> Floats:
        """k x m, NaN where dropped."""
        if self.refined is not None:
            return self.refined
        coef = self.solution.slopes.hi
        if self.intercept:
            coef = np.concatenate([self.constant.hi[None], coef])
        if self.rank == len(coef):
            return coef + 0.0  # a copy, in which -0 is 0
        return np.where(self.kept[:, None], coef, np.nan)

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
        return np.vecdot(self.basis, self.basis)

    def project(
        self, matrix: DD, at_mean: DD, size: Floats, effects: Iterable[DD] = ()
    ) -> Projection:
        projection = Projection.of(
            self.design, self.coding, self.statistics.summary, matrix, at_mean, size
        )
        if self.exact:
            projection = replace(projection, cancellation=np.inf)
        if absorbed := self.absorbed:
            return replace(
                projection, effects=Lookups(absorbed.effects, absorbed.components, tuple(effects))
            )
        return projection

    def _rms(self, squares: Floats) -> Floats:
        return np.sqrt(squares / self.moments.weight.hi)

    def effects_of(self, matrix: DD) -> Iterator[DD]:
        """The absorbed effects of combinations of the predictors and responses."""
        if not self.absorbed:
            return
        squares = self.moments.cross.hi.diagonal().clip(0)
        size = power_of_two(np.sqrt(squares))
        # With little cancellation, the effects need no more than float64.
        reach = np.sqrt(squares @ matrix.hi.T**2)
        left = np.einsum("ij,ij->i", matrix.hi @ self.cross.hi, matrix.hi)
        for means in self.absorbed.means:
            if not self.exact and (reach**2 <= 1e6 * left).all():
                yield DD(np.einsum("oj,lj->ol", matrix.hi, means.hi, order="C"))  # see serial_blas
            else:
                yield matrix.rescaled(size) @ means.rescaled(1 / size).T

    @cached_property
    def _residual_matrix(self) -> DD:
        m = len(self.responses)
        matrix = DD(np.eye(m, self.p + m, self.p), np.zeros((m, self.p + m)))
        matrix[:, : self.p] = -self.solution.slopes.T
        return matrix

    @cached_property
    def effects(self) -> tuple[DD, ...]:
        """For each absorbed factor, responses x levels."""
        saved = self.absorbed.saved_effects if self.absorbed else ()
        return saved or tuple(self.effects_of(self._residual_matrix))

    @cached_property
    def predictor(self) -> Projection:
        """Rows -> each response's fitted value, less any offset."""
        m = len(self.responses)
        matrix = DD.concatenate([self.solution.slopes.T, DD.zeros(m, m)], axis=1)
        size = self._rms(self.cross.hi.diagonal()[self.p :].clip(0))
        return self.project(matrix, self.fitted_at_mean, size, self.effects)

    @cached_property
    def residualiser(self) -> Projection:
        """Rows -> each response's residual."""
        at_mean = DD.zeros(len(self.responses))
        if not self.centred:
            at_mean = self.moments.mean[self.p :] - self.fitted_at_mean
        effects = (-table for table in self.effects)
        return self.project(self._residual_matrix, at_mean, self._rms(self.solution.sse), effects)

    @cached_property
    def whitener(self) -> Projection:
        """Rows -> their k coordinates in X B, less any absorbed effects."""
        k = len(self.names)
        matrix, at_mean = DD.zeros(k, self.p + len(self.responses)), np.zeros(k)
        matrix[self.intercept :, : self.p] = DD.of(self.solution.whitener)
        if self.intercept:
            at_mean[0] = self.basis[0, 0]
        elif not self.centred:
            at_mean[:] = self.solution.whiten(self.moments.mean[: self.p, None])[:, 0]
        effects = self.effects_of(-matrix) if self.absorbed else ()
        return self.project(matrix, DD(at_mean), self._rms(np.ones(k)), effects)

    def in_extended_precision(self) -> LinearModel:
        solution = solve(self.cross, self.p, self.collinearity_floor, self.nobs, exact=True)
        return replace(self, solution=solution._replace(sse=self.solution.sse), exact=True)

    @property
    def needs_refinement(self) -> bool:
        """Whether the rounding in the moments' 32nd digit could reach a coefficient's 12th."""
        if self.solution.in_float64 or self.absorbed or not self.df_resid:
            return False
        squares, sse = self.cross.hi.diagonal()[: self.p], self.solution.sse
        inflation = self.unscaled_variances[self.intercept :] @ squares
        input_error = 1e-40 * inflation * self.explained_scale
        return bool(((sse > 0) & (sse / self.df_resid < input_error)).any())

    @property
    def explained_scale(self) -> Floats:
        """For each response, the sum of the squares that cancel to leave its SSE."""
        squares = (self.moments.cross if self.absorbed else self.cross).hi.diagonal()
        return squares[: self.p] @ self.solution.slopes.hi**2 + squares[self.p :]


def require_rows(statistics: SufficientStatistics) -> None:
    if statistics.rows:
        return
    if not statistics.rows_read:
        raise BetahatError("The data has no rows.")
    causes = [
        f"{name} is missing in {count(n, 'row')}"
        for name, n in statistics.omitted.missing.most_common()
    ]
    if statistics.omitted.weightless:
        causes.append(f"the weight is 0 in {count(statistics.omitted.weightless, 'row')}")
    raise BetahatError(
        f"No rows are left to fit, out of {statistics.rows_read:,}: {listing(causes)}."
    )


def solve_model(
    design: Design, statistics: SufficientStatistics, sum_contrasts: bool = False
) -> LinearModel:
    """Solve a design from its tally; no rows are needed."""
    require_rows(statistics)
    if design.spanned and not sum_contrasts:  # These rows may span other margins than the last.
        design = replace(design, spanned=frozenset())
    coding = code(design, statistics.summary, sum_contrasts)
    return with_baselines(
        solve_coded(design, statistics, coding, coding.moments(statistics.summary))
    )


def _rounding(design: Design, statistics: SufficientStatistics, coding: Coding) -> Floats:
    """The rounding in each predictor and response, relative to its size."""
    if not statistics.input_error:
        return coding.rounding
    squares = statistics.summary.numeric.squares()
    input_error = np.minimum(
        statistics.input_error_of(design), squares
    )  # rounding accounts for all of it at most
    measured = np.sqrt(input_error.clip(0) / np.where(squares > 0, squares, np.inf))
    return np.maximum(coding.rounding, coding.of_numeric(measured))


def _unspanned(model: LinearModel) -> Iterator[tuple[int, Node]]:
    """The terms that lost a column, and their factors whose reference level could go instead.

    Without absorbed effects or a `ref=`, the last level goes, as in R.
    """
    design, coding = model.design, model.coding
    pattern = contrast_pattern(design, coding.factors)
    for index in sorted({coding.predictors[d.column].term for d in model.solution.dependencies}):
        factors = [node for node in design.formula.terms[index] if node in coding.factors]
        if model.absorbed or any(map(has_chosen_reference, factors)):
            for node in sorted(factors, key=has_chosen_reference, reverse=True):
                if node not in pattern[index] and not coding.factors[node].sum_coded:
                    yield index, node


def with_baselines(full: LinearModel) -> LinearModel:
    """Leave out a factor's reference level wherever the rest of the model spans its margin.

    In `C(t, ref=5):treat | id + t`, the columns add up to `treat`, which only the data show to be
    constant within each id. So the test is that the model keeps its rank without those columns.
    """
    if not (full.solution.dependencies and full.coding.factors):
        return full
    model, absorbed = full, full.absorbed
    place = {(p.term, p.name): j for j, p in enumerate(full.coding.predictors)}
    for margin in _unspanned(full):
        design = replace(model.design, spanned=model.design.spanned | {margin})
        coding = code(design, full.statistics.summary)
        columns = [place[p.term, p.name] for p in coding.predictors]
        columns += range(full.p, full.p + len(full.responses))
        fewer = absorbed and replace(absorbed, means=tuple(m[:, columns] for m in absorbed.means))
        trial = solve_coded(
            design, full.statistics, coding, full.moments.take(columns), fewer, columns
        )
        if trial.rank == full.rank:
            model = trial
    return model


def solve_coded(
    design: Design,
    statistics: SufficientStatistics,
    coding: Coding,
    moments: Moments,
    absorbed: Absorbed | None = None,
    chosen: Sequence[int] | None = None,  # of `absorbed.within`, if the coding has only some
) -> LinearModel:
    p, squares = len(coding.predictors), moments.squares()
    collinearity_floor = CollinearityFloor.of(
        _rounding(design, statistics, coding), squares, coding.inputs
    )
    cross = moments.cross if design.formula.intercept else moments.about_zero()
    # A few steps of float32 can be real, so only float64's rounding makes a response constant.
    jitter = np.minimum(
        collinearity_floor.squares[p:], (ROUNDINGS * FLOAT64_ROUNDING) ** 2 * squares[p:]
    )
    if absorbed:  # what is left is known only so far, relative to what there was
        floor = SMALLEST_SHARE * cross.hi.diagonal()
        collinearity_floor, jitter = (
            collinearity_floor._replace(squares=collinearity_floor.squares + floor),
            jitter + floor[p:],
        )
        cross = absorbed.within[np.ix_(chosen, chosen)] if chosen else absorbed.within
    flat = cross.hi.diagonal()[p:] <= jitter
    if np.count_nonzero(flat):
        cross, columns = cross.copy(), p + np.flatnonzero(flat)
        cross[columns] = cross[:, columns] = 0.0
    with serial_blas() if p in _SERIAL_SOLVE else nullcontext():
        solution = solve(cross, p, collinearity_floor, statistics.nobs)
    return LinearModel(
        design, statistics, coding, moments, cross, collinearity_floor, solution, absorbed
    )
