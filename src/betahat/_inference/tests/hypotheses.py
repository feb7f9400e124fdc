"""Wald tests of linear restrictions, and F tests between nested fits."""

from __future__ import annotations

from collections.abc import Sequence
from math import isnan
from typing import Any

import numpy as np

from betahat._core.dd import Floats
from betahat._core.summary import LARGEST, SMALLEST
from betahat._core.tolerances import CONSISTENT_RESTRICTION, REDUNDANT_RESTRICTION
from betahat._errors import BetahatError, count, listing
from betahat._inference.estimate import Estimate
from betahat._inference.model import LinearModel
from betahat._inference.tests.equations import parse_equations
from betahat._inference.tests.names import Names
from betahat._inference.tests.nesting import between
from betahat._inference.tests.restrictions import Restrictions, restrict
from betahat._inference.tests.significance import Significance
from betahat._sources.chunk import Source


def _from_arrays(matrix: Any, values: Any, k: int) -> tuple[Floats, Floats]:
    def numbers(array: Any) -> Floats:
        return np.asarray(array) + 0.0 if np.iscomplexobj(array) else np.asarray(array, np.float64)

    try:
        matrix, values = np.atleast_2d(numbers(matrix)), numbers(0 if values is None else values)
    except (TypeError, ValueError, OverflowError):
        matrix = values = None
    if matrix is None or np.iscomplexobj(matrix) or np.iscomplexobj(values):
        raise BetahatError(
            "A hypothesis is text such as 'a = b, c = 0', real numbers R and q for R @ coef = q, "
            "or a nested fit."
        )
    if matrix.ndim > 2 or matrix.shape[1] != k or not len(matrix):
        raise BetahatError(
            f"R needs a row for each restriction and {count(k, 'column')}, one for each of "
            f"fit.names; its shape is {matrix.shape}."
        )
    if values.ndim and values.size != len(matrix):
        raise BetahatError(f"q needs {count(len(matrix), 'value')}, one for each row of R.")
    return matrix, np.broadcast_to(values.ravel(), len(matrix))


def require_moderate(matrix: Floats, values: Floats) -> None:
    sizes = np.abs(np.concatenate([matrix.ravel(), values]))
    if not ((sizes == 0) | ((sizes >= SMALLEST) & (sizes <= LARGEST))).all():
        raise BetahatError(
            f"Numbers in a hypothesis or a constraint must be 0, or between {SMALLEST:g} and "
            f"{LARGEST:g} in size."
        )


def require_testable(model: LinearModel, matrix: Floats, values: Floats) -> None:
    require_moderate(matrix, values)
    if len(dropped := np.flatnonzero(matrix.any(axis=0) & ~model.kept)):
        raise BetahatError(
            f"The hypothesis involves {listing(model.names[j] for j in dropped)}, which the fit "
            "dropped as collinear (see fit.notes). Test only estimated coefficients."
        )
    if len(empty := np.flatnonzero(~matrix.any(axis=1))):
        raise BetahatError(
            f"Restriction {empty[0] + 1} involves no coefficient. If one is named like a number, "
            "put it in `backticks`."
        )
    if len(held := model.held) and _rank(np.vstack([held, matrix])) < len(held) + _rank(matrix):
        raise BetahatError(
            "The fit's constraints already decide this hypothesis, or a part of it. Leave that "
            "part out, or test it on a fit without constraints."
        )


def _rank(matrix: Floats) -> int:
    return len(_independent(matrix, np.zeros(len(matrix)))[0])


def _independent(matrix: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Leave out restrictions that the others imply, and refuse those that they contradict."""
    unit = matrix[:, matrix.any(axis=0)]
    if (np.count_nonzero(unit, axis=0) == 1).all():
        return matrix, values
    unit = unit / np.abs(unit).max(axis=0)
    scale = np.abs(unit).max(axis=1)
    unit /= scale[:, None]
    rank = int(np.count_nonzero(np.linalg.svd(unit, compute_uv=False) > REDUNDANT_RESTRICTION))
    if rank == len(matrix):
        return matrix, values

    from scipy.linalg import qr

    triangle, order = qr(unit.T, mode="r", pivoting=True)
    chosen, others = order[:rank], order[rank:]
    multiples = np.linalg.solve(triangle[:rank, :rank], triangle[:rank, rank:])
    multiples[np.abs(multiples) < REDUNDANT_RESTRICTION] = 0
    targets = values / scale
    slack = CONSISTENT_RESTRICTION * (np.abs(targets[chosen]) @ np.abs(multiples))
    if (np.abs(targets[chosen] @ multiples - targets[others]) > slack).any():
        raise BetahatError("These restrictions contradict each other. Leave one of them out.")
    return matrix[chosen], values[chosen]


def _tested(name: str, estimate: Estimate, restrictions: Restrictions) -> Significance:
    stat, df = estimate.f_test(restrictions)
    result = Significance.f(name, stat, restrictions.df, df)
    if not isnan(stat):
        robust = estimate.covariance.meat is not None
        return result._replace(note=f"Errors: {estimate.covariance.label}." * robust)
    if not estimate.variance > 0:
        return result._replace(note="The fit is exact, so there is no error to test against.")
    return result._replace(
        note="The covariance of these restrictions is singular, as with too few clusters."
        if estimate.covariance.freedom is None
        else "CR2 and CR3 cannot test so many restrictions, or one that rests on a single cluster."
    )


def equations(hypothesis: Any, q: Any, model: LinearModel) -> tuple[Floats, Floats]:
    """R and q of `R @ coef = q`, from text, a list of texts, or arrays."""
    if isinstance(hypothesis, list | tuple) and all(isinstance(item, str) for item in hypothesis):
        hypothesis = ", ".join(hypothesis)
    if not isinstance(hypothesis, str):
        return _from_arrays(hypothesis, q, len(model.names))
    if q is not None:
        raise BetahatError("q goes with a matrix. In text, write the value after '='.")
    return parse_equations(hypothesis, Names.of(model))


def wald(estimate: Estimate, hypothesis: Any, q: Any = None) -> Significance:
    """The F test of a hypothesis in any form that `equations` takes."""
    model = estimate.model
    matrix, values = equations(hypothesis, q, model)
    require_testable(model, matrix, values)
    with np.errstate(over="ignore", invalid="ignore"):  # an absurd hypothesis has an infinite F
        restrictions = restrict(model, estimate.response, *_independent(matrix, values))
        return _tested("Wald test", estimate, restrictions)


def nested(
    first: Estimate, second: Estimate, sources: Sequence[Source | None] = (None, None)
) -> Significance:
    """The F test of the smaller fit against the larger, under the larger's covariance."""
    if not (first.model.minimises_sse and second.model.minimises_sse):
        raise BetahatError(
            "Fits with instruments do not minimise the SSE, so they cannot be compared by it. "
            "Test the larger fit's coefficients, as in fit.test('a = 0, b = 0')."
        )
    if first.model.design.constraints or second.model.design.constraints:
        raise BetahatError(
            "Fits with constraints cannot be tested against others. Give the equalities to the "
            "fit without them, as in fit.test('a + b = 1')."
        )
    pairs = zip((first, second), sources, strict=True)
    (large, source), (small, _) = sorted(pairs, key=lambda pair: -pair[0].model.rank)
    return _tested("F test of nested fits", large, between(large, small, source))
