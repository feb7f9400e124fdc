"""Two-stage least squares, from the same cross-products as least squares.

With X the predictors, Z the exogenous ones and the instruments, and P the projection on Z, the
coefficients solve X'PX b = X'Py. If V holds the residuals of X and y on Z, those products are the
plain ones less V'V. An error in the first stage's slopes changes V'V only in the second order, so
this form keeps the digits of the moments. The residuals are y - Xb, and the scores use PX for X.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from betahat._core import tolerances
from betahat._core.column_map import ColumnMap, Combination
from betahat._core.dd import DD, Floats, congruence
from betahat._core.solving.solver import Solution, solve
from betahat._design.projection import Projection
from betahat._errors import BetahatError, count, listing
from betahat._inference.model import Description, LinearModel
from betahat._inference.notes import why_dropped
from betahat._inference.tests import wald
from betahat._models.instrumental.stage import Stage, WholeStage, alone, cross_products, floor_of
from betahat._sources.chunk import Source

# Staiger and Stock's (1997) rule of thumb for the first-stage F.
WEAK_F = 10
_MOST_SHOWN = 8  # The summary lists so many dropped instruments, and the weakest first stages.


def last_coordinates(stage: Stage, start: int) -> tuple[Floats, list[int]]:
    """The effects (rows x responses) of the predictors from `start` on, and their coordinates.

    Each measures what one predictor adds to those before it, so together they test those slopes.
    """
    kept = start + np.flatnonzero(stage.solution.kept[start:])
    return stage.solution.effects[kept], (kept + stage.intercept).tolist()


def wald_statistic(stage: Stage, response: int, gaps: Floats, meat: Floats | None) -> float:
    """gaps' inverse(M) gaps, for M the `meat` of their coordinates, or else sigma² I."""
    sse = stage.solution.sse[response]
    if sse <= stage.collinearity_floor.squares[stage.p + response] or stage.df_resid <= 0:
        return np.nan
    if meat is None:
        return float(gaps @ gaps / sse * stage.df_resid)
    whitened = wald.in_float64(gaps, meat, meat.diagonal().max()).gaps
    return float(whitened @ whitened)


@dataclass(frozen=True, kw_only=True)
class InstrumentalModel(WholeStage):
    """Its predictors are the joint model's first: the exogenous ones and then the endogenous."""

    offers = ("merging",)
    refusal = (
        "with instruments, as it holds only for least squares. Such a fit has iv_tests(), Wald "
        "tests, and the errors 'HC1', cluster(...) without kind=, and hac(...)."
    )
    minimises_sse = False

    exogenous: int  # how many predictors are
    reduced_form: Stage  # the endogenous columns and then the responses, on Z

    @property
    def endogenous(self) -> list[int]:
        """The endogenous predictors that are estimated."""
        return [j for j in range(self.exogenous, self.p) if self.solution.kept[j]]

    def refined(self, source: Source) -> InstrumentalModel:
        again = two_stage(self.joint.refined(source))
        solution = again.solution._replace(sse=self.solution.sse)
        if self.corrected_coef is not None:  # These slopes were refined against the rows.
            solution = solution._replace(slopes=self.solution.slopes)
        return replace(again, solution=solution, corrected_coef=self.corrected_coef)

    def project_regressors(self, matrix: DD, at_mean: DD, size: Floats) -> Projection:
        own, reduced = self.columns.columns, self.reduced_form
        fitted = [_fitted(reduced, j) for j in range(self.p - self.exogenous)]
        regressors = ColumnMap([*own[: self.exogenous], *fitted, *own[self.p :]])
        joint, matrix = self._on_joint(matrix, regressors)
        if not self.centred:  # Without an intercept, fitted values do not keep their column's mean.
            at_mean = (matrix * joint.moments.mean).T.sum()
        return joint.project_regressors(matrix, at_mean, size)

    # The strength of the instruments

    def on_instruments(self, responses: Sequence[Combination], labels: Sequence[str] = ()) -> Stage:
        """The regression of some columns on the exogenous predictors and the instruments."""
        reduced = self.reduced_form
        return Stage.of(self.joint, reduced.columns.columns[: reduced.p], responses, labels)

    @cached_property
    def first_stage(self) -> Stage:
        """Its responses are the endogenous columns and, if several, their conditional residuals.

        Such a residual is what is left of one column by a two-stage fit on the other predictors
        (Sanderson and Windmeijer, 2016). Its weights are that column's row of inverse(X'PX).
        """
        responses = alone(self.endogenous)
        if responses[1:]:
            basis = self.basis[np.add(self.endogenous, self.intercept)]
            rows = (basis @ basis.T / np.vecdot(basis, basis)[:, None]).tolist()
            responses += [dict(zip(self.endogenous, row, strict=True)) for row in rows]
        return self.on_instruments(responses)

    @property
    def auxiliary(self) -> list[tuple[LinearModel, list[int]]]:
        return [(self.first_stage, last_coordinates(self.first_stage, self.exogenous)[1])]

    def strengths(self, meats: Sequence[Floats]) -> list[tuple[float, int]]:
        """The F and its degrees of freedom, for each response of `first_stage`."""
        stage, q = self.first_stage, len(self.endogenous)
        effects, _ = last_coordinates(stage, self.exogenous)
        found = []
        for j, gaps in enumerate(effects.T):
            df = len(gaps) - (q - 1) * (j >= q)
            is_exact = stage.solution.sse[j] <= stage.collinearity_floor.squares[stage.p + j]
            statistic = wald_statistic(stage, j, gaps, meats[0][j] if meats else None)
            found.append((np.inf if is_exact else statistic / df, df))
        return found

    def describe(self) -> Description:
        reduced, held = self.reduced_form, self.joint.describe()
        names = reduced.names[reduced.intercept :]
        dropped = [
            f"Dropped the instrument {names[found.column]}: {why_dropped(reduced, found)}."
            for found in reduced.solution.dependencies
            if found.column >= self.exogenous
        ]
        return held._replace(notes=[*held.notes, *dropped[:_MOST_SHOWN]])

    def assess(self, meats: Sequence[Floats]) -> Description:
        formula, terms = self.design.formula, self.coding.terms
        names = [self.coding.predictors[j].name for j in self.endogenous]
        figures = np.reshape([f for f, _ in self.strengths(meats)], (-1, len(names)))
        titles = ["First-stage F", "Conditional first-stage F"][: len(figures)]
        settings = [("Instruments (2SLS)", listing((terms[j] for j in formula.excluded), most=12))]
        for j in np.sort(np.argsort(figures[-1])[:_MOST_SHOWN]):
            for title, f in zip(titles, figures[:, j], strict=True):
                shown = "undefined" if np.isnan(f) else f"{f:,.2f}"
                settings.append((f"{title} for {names[j]}", shown))
        notes, measure = [], "conditional " * (len(names) > 1) + "first-stage F"
        if weak := [name for name, f in zip(names, figures[-1], strict=True) if f < WEAK_F]:
            notes.append(
                f"The instruments are weak for {listing(weak)}: the {measure} is below {WEAK_F}. "
                "So the estimates may be biased, and their intervals and p-values mislead. The "
                "Anderson-Rubin test in iv_tests() (--iv-tests) holds even so."
            )
        if np.isnan(figures).any():
            notes.append(
                "The instruments' strength is unknown, as their covariance is singular. That "
                "happens with too few clusters for so many instruments."
            )
        return Description(settings=settings, notes=notes)


def _fitted(stage: Stage, response: int) -> Combination:
    """A response's fitted values, less any constant, as a combination of the joint columns."""
    slopes = stage.solution.slopes[:, response]
    return {
        next(iter(stage.columns.columns[j])): slopes[j]
        for j in np.flatnonzero(stage.solution.kept).tolist()
    }


def residual_of(stage: Stage, response: int) -> Combination:
    fitted = _fitted(stage, response).items()
    return {**stage.columns.columns[stage.p + response], **{j: -slope for j, slope in fitted}}


def _require_order_condition(plain: Stage, reduced: Stage, exogenous: int) -> None:
    """There must be something to instrument, and as many instruments as endogenous columns."""

    def listed(stage: Stage) -> tuple[list[str], str]:
        """The columns after the exogenous ones that remain, and why any others do not."""
        names, kept = stage.names[stage.intercept :], stage.solution.kept
        lost = [found for found in stage.solution.dependencies if found.column >= exogenous]
        reasons = (f" {names[d.column]} is of no use: {why_dropped(stage, d)}." for d in lost[:5])
        return [names[j] for j in range(exogenous, stage.p) if kept[j]], "".join(reasons)

    (endogenous, why_gone), (instruments, why_few) = listed(plain), listed(reduced)
    if not endogenous:
        raise BetahatError(
            f"No endogenous column is left to instrument.{why_gone} It must vary apart from the "
            "other predictors and any absorbed effects."
        )
    if len(instruments) < len(endogenous):
        usable = f" ({listing(instruments)})" if instruments else ""
        raise BetahatError(
            f"Too few instruments: the model has {count(len(endogenous), 'endogenous column')} "
            f"({listing(endogenous)}) but {count(len(instruments), 'usable instrument')}{usable}."
            f"{why_few} Add instruments, or treat fewer terms as endogenous."
        )
    if reduced.df_resid <= 0:
        raise BetahatError(
            f"With only {count(reduced.nobs, 'row')}, the first stage fits exactly, and the "
            "instruments would have no effect. Use fewer of them, or more rows."
        )


def _sse(plain: Stage, solution: Solution) -> Floats:
    """The sum of the squares of y - Xb, or 0 if that is only the moments' rounding."""
    matrix = replace(plain, solution=solution).residual_matrix
    sse = congruence(matrix, plain.cross).hi.diagonal()
    terms = matrix.hi**2 @ plain.cross.hi.diagonal()
    return np.where(sse > tolerances.EXACT_FIT_SHARE * terms, sse, 0.0)


def two_stage(joint: LinearModel) -> InstrumentalModel:
    """The model that a formula with instruments asks for, from least squares on all its terms."""
    terms, roles = [own.term for own in joint.coding.predictors], joint.design.formula.endogenous
    exogenous, p = np.searchsorted(terms, [roles.start, roles.stop]).tolist()
    every = alone(range(len(joint.cross.hi)))
    responses, instruments = every[joint.p :], every[:exogenous] + every[p : joint.p]
    plain = Stage.of(joint, every[:p], responses, joint.responses)
    reduced = Stage.of(joint, instruments, every[exogenous:p] + responses)
    _require_order_condition(plain, reduced, exogenous)

    residuals = [residual_of(reduced, j) for j in range(len(reduced.labels))]
    unexplained = ColumnMap([{}] * exogenous + residuals)
    cross = plain.cross - cross_products(joint, unexplained)
    # A column that is collinear among the predictors themselves is dropped, as in least squares.
    dropped = np.flatnonzero(~plain.solution.kept)
    cross[dropped] = cross[:, dropped] = 0.0
    squares = np.maximum(plain.collinearity_floor.squares, floor_of(joint, unexplained))
    floor = plain.collinearity_floor._replace(squares=squares)
    solution = solve(cross, p, floor, joint.nobs, joint.exact)
    if len(lost := np.flatnonzero(plain.solution.kept & ~solution.kept)):
        names = listing(plain.coding.predictors[j].name for j in lost)
        raise BetahatError(
            f"The instruments do not identify {names}: they predict none of it beyond what they "
            "predict of the other columns. Add an instrument that moves it."
        )
    sse, dependencies = _sse(plain, solution), plain.solution.dependencies
    cross[p:, p:] = plain.cross[p:, p:]
    own = {field.name: getattr(plain, field.name) for field in fields(plain)}
    own |= {"cross": cross, "solution": solution._replace(sse=sse, dependencies=dependencies)}
    return InstrumentalModel(**own, exogenous=exogenous, reduced_form=reduced)
