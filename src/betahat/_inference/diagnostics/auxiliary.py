"""Regressions of the residuals, or their squares, on the model's columns and a few more."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import isnan, nan
from typing import NamedTuple

import numpy as np

from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats, rounded
from betahat._core.moments import CentredMoments
from betahat._core.solving.solver import CollinearityFloor, solve
from betahat._core.summary import Summary, summarise
from betahat._core.tolerances import FITTED_COLUMN_ROUNDING
from betahat._design.absorbed.effect_sums import summarise_rows
from betahat._design.design import Design
from betahat._design.levels.coding import Coding, code
from betahat._design.projection import rounded_whole
from betahat._design.rows import DesignChunk
from betahat._formula import Node
from betahat._inference.model import LinearModel


class Explained(NamedTuple):
    """The sums of squares of an auxiliary regression."""

    df: int  # of the columns under test; 0 if there is nothing to test
    explained: float  # by those columns
    left: float
    singly: Floats = np.zeros(0)  # what each added column would explain without the others

    @property
    def share(self) -> float:
        return self.explained / (self.explained + self.left) if self.df else nan


def needs_exact_columns(model: LinearModel) -> bool:
    """Whether rounding the computed columns to float64 would matter beside their collinearity."""
    whole = rounded_whole(model.design, model.statistics.summary.numeric.mean.hi)
    return bool(np.count_nonzero(whole)) and model.whitener.exact


def summarise_alone(rows: DesignChunk, extras: Sequence[Floats]) -> Summary:
    """A chunk's summary of these columns, counting frequencies but not analytic weights."""
    scale = None if rows.freq is None else np.sqrt(rows.freq)
    return summarise(Columns(extras, rows.skip, scale))


def summarise_with_model(
    rows: DesignChunk, extras: Sequence[Floats], weighted: bool, exact: bool
) -> Summary:
    """A chunk's summary of the model's predictors, with `extras` in place of its responses."""
    weights = rows.weights if weighted else rows.freq
    values = [*rows.values(exact)[: len(rows.design.products)], *extras]
    columns = Columns(values, rows.skip, None if weights is None else np.sqrt(weights))
    return summarise_rows(rows, columns)


def _regress(
    moments: CentredMoments,
    rounding: Floats,
    inputs: Sequence[frozenset[object]],
    centred: bool,
    given: int,
    each: bool = False,
    within: tuple[DD, Floats] | None = None,
) -> Explained:
    """Regress the last column on the others, and test all but the first `given` of them.

    `within` has the cross-products that absorbed effects leave, and their rounding.
    """
    p = len(moments.mean.hi) - 1
    rounding = np.concatenate([rounding, [FITTED_COLUMN_ROUNDING] * (p + 1 - len(rounding))])
    inputs = [*inputs, *(frozenset([j]) for j in range(len(inputs), p))]
    floor = CollinearityFloor.of(rounding, moments.squares(), inputs)
    cross = moments.cross if centred else moments.about_zero()
    if not cross.hi[p, p] > floor.squares[p]:
        return Explained(0, nan, nan)
    if within:
        cross, floor = within[0], floor._replace(squares=floor.squares + within[1])
    solution = solve(cross, p, floor, float(moments.weight.hi))
    tested = given + solution.kept[given:].nonzero()[0]
    effects, singly = solution.effects[tested, 0], np.zeros(p - given)
    if each:  # the rows of this factor are the tested columns, less what the given ones explain
        columns = np.linalg.inv(rounded(solution.whitener)[tested[:, None], tested])
        singly[tested - given] = columns.dot(effects) ** 2 / np.vecdot(columns, columns)
    return Explained(len(effects), float(effects.dot(effects)), float(solution.sse[0]), singly)


def regress_alone(summary: Summary) -> Explained:
    """The last column of `summarise_alone` on the others and a constant."""
    return _regress(summary.numeric, np.zeros(0), [], True, 0)


def coding_with_extras(design: Design, summary: Summary) -> Coding:
    """The model's own coding of the predictors, for a summary from `summarise_with_model`."""
    extras = len(summary.numeric.mean.hi) - len(design.products)
    stand_ins = tuple(Node("number", float(j)) for j in range(extras))
    formula = design.formula._replace(responses=stand_ins, offsets=())
    return code(replace(design, formula=formula), summary)


def regress_with_model(
    model: LinearModel,
    summary: Summary,
    added_only: bool,
    skip: Sequence[int] = (),
    each: bool = False,
) -> Explained:
    """The last column of `summarise_with_model` on the others.

    With `added_only`, the extra columns are tested given the model. Otherwise all columns are,
    given a constant. `skip` lists extra columns to leave out, counting back from the last, -1.
    `each` asks for `singly` too.
    """
    coding = coding_with_extras(model.design, summary)
    extras, kept = len(coding.responses), model.solution.kept.nonzero()[0].tolist()
    columns = [*kept, *(model.p + j for j in range(extras) if j - extras not in skip)]
    moments, within = coding.moments(summary).take(columns), None
    if summary.absorbed:
        cross, error = model.net_of_implicit_terms(coding, summary)
        within = cross[np.ix_(columns, columns)], error[columns]
    found = _regress(
        moments,
        model.coding.rounding[kept],
        [model.coding.inputs[j] for j in kept],
        model.intercept or not added_only,
        len(kept) * added_only,
        each,
        within,
    )
    if added_only or not within or isnan(found.left):
        return found
    # The absorbed effects are tested too, but for the constant among them.
    df = found.df + model.nobs - model.df_resid - model.rank - 1
    return Explained(df, float(moments.cross.hi[-1, -1]) - found.left, found.left)
