"""From moments to a solution: the steps that the least-squares models share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import TypeVar

import numpy as np

from betahat._core.dd import DD, Floats
from betahat._core.moments import CentredMoments
from betahat._core.solving.solver import CollinearityFloor, Solution, solve
from betahat._core.tolerances import ROUNDINGS
from betahat._design.design import Design
from betahat._design.levels.coding import (
    Coding,
    code,
    contrast_pattern,
    has_chosen_reference,
    has_fixed_columns,
)
from betahat._design.levels.regrouping import keeping_missing_levels
from betahat._design.statistics import SufficientStatistics
from betahat._engines.threads import serial_blas
from betahat._errors import BetahatError, count, listing
from betahat._formula import Node
from betahat._inference.model import LinearModel
from betahat._sources.chunk import FLOAT64_ROUNDING

Model = TypeVar("Model", bound=LinearModel)

# For these numbers of predictors BLAS would wake its threads and gain little, so it is kept to one.
_SERIAL_SOLVE = range(48, 800)


def require_rows(statistics: SufficientStatistics, design: Design | None = None) -> None:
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
    if statistics.omitted.filtered:
        causes.append(f"where= is not true of {count(statistics.omitted.filtered, 'row')}")
    advice = keeping_missing_levels(design, statistics.omitted.missing) if design else ""
    problem = f"No rows are left to fit, out of {statistics.rows_read:,}: {listing(causes)}."
    raise BetahatError(f"{problem} {advice}".strip())


def _rounding(design: Design, statistics: SufficientStatistics, coding: Coding) -> Floats:
    """The rounding in each predictor and response, relative to its size."""
    if not statistics.input_error:
        return coding.rounding
    squares = statistics.summary.numeric.squares()
    # Rounding can account for no more than the whole of a column.
    errors = np.minimum(statistics.input_error_of(design), squares).clip(0)
    measured = np.sqrt(errors / np.where(squares > 0, squares, np.inf))
    return np.maximum(coding.rounding, coding.of_numeric(measured))


def collinearity_floor(
    design: Design, statistics: SufficientStatistics, coding: Coding, moments: CentredMoments
) -> CollinearityFloor:
    rounding = _rounding(design, statistics, coding)
    return CollinearityFloor.of(rounding, moments.squares(), coding.inputs)


def solve_normal_equations(
    design: Design,
    statistics: SufficientStatistics,
    coding: Coding,
    moments: CentredMoments,
    cross: DD,
    cross_error: Floats | float = 0.0,
) -> tuple[DD, CollinearityFloor, Solution]:
    """Solve X'X b = X'y from `cross`, the cross-products of the predictors and the responses.

    It returns `cross` with zeros for any response that is constant, the floor below which a column
    counted as collinear, and the solution. `cross_error` is how much of each column's sum of
    squares may be an error of computing `cross`.
    """
    p, squares = len(coding.predictors), moments.squares()
    floor = collinearity_floor(design, statistics, coding, moments)
    # A response that varies by only a few units in float32's last place may really vary. So it
    # counts as constant only if float64's rounding could account for its variation.
    rounding = np.minimum(floor.squares, (ROUNDINGS * FLOAT64_ROUNDING) ** 2 * squares)
    is_constant = (cross.hi.diagonal() <= rounding + cross_error)[p:]
    if is_constant.any():
        cross, columns = cross.copy(), p + np.flatnonzero(is_constant)
        cross[columns] = cross[:, columns] = 0.0
    floor = floor._replace(squares=floor.squares + cross_error)
    with serial_blas() if p in _SERIAL_SOLVE else nullcontext():
        return cross, floor, solve(cross, p, floor, statistics.nobs)


def _baseline_candidates(model: LinearModel) -> Iterator[tuple[int, Node]]:
    """The terms that lost a column, and their factors whose reference level could go instead.

    In a model with neither implicit factors nor a `ref=`, the last level goes, as in R.
    """
    design, coding = model.design, model.coding
    pattern = contrast_pattern(design, coding.factors)
    short = {coding.predictors[d.column].term for d in model.solution.dependencies}
    # Instruments keep their columns, as what spans their margin may be an endogenous term.
    for index in sorted(short.difference(design.formula.excluded)):
        term = design.formula.terms[index]
        factors = [node for node in term if node in coding.factors and not has_fixed_columns(node)]
        if model.implicit_factors or any(map(has_chosen_reference, factors)):
            for node in sorted(factors, key=has_chosen_reference, reverse=True):
                if node not in pattern[index] and not coding.factors[node].sum_coded:
                    yield index, node


def with_baselines(
    full: Model, solve_subset: Callable[[Design, Coding, list[int]], Model]
) -> Model:
    """Leave out a factor's reference level wherever the rest of the model spans its margin.

    In `C(t, ref=5):treat | id + t`, the columns add up to `treat`, which only the data show to be
    constant within each id. So the test is that the model keeps its rank without those columns.
    `solve_subset` solves a coding that has only the listed columns of the full model.
    """
    if not (full.solution.dependencies and full.coding.factors):
        return full
    model = full
    place = {(p.term, p.name): j for j, p in enumerate(full.coding.predictors)}
    for margin in _baseline_candidates(full):
        design = replace(model.design, spanned=model.design.spanned | {margin})
        coding = code(design, full.statistics.summary)
        columns = [place[p.term, p.name] for p in coding.predictors]
        columns += range(full.p, full.p + len(full.responses))
        trial = solve_subset(design, coding, columns)
        if trial.rank == full.rank:
            model = trial
    return model
