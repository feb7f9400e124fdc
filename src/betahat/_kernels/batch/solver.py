"""Solve many small least-squares problems in double-double, one in each lane of a vector.

The method is Gaussian elimination on the cross-products without pivoting, which is the LDL'
form of Cholesky's factorisation. The rules for collinear columns and exact fits are those of
`_core/solving/solver.py`. Lanes cannot branch, so a dropped column gets multipliers of 0 instead.

There are p predictors and q columns in all. Row i of `work` begins as column i's cross-products
with the columns from i on, followed by its mean. Elimination leaves minus the slopes of column i
on the earlier predictors before the diagonal, the residual sum of squares on the diagonal, and the
intercept in place of the mean.
"""

from math import isnan, nan
from typing import Annotated, Any, NamedTuple

from betahat._kernels.batch.layout import COUNT, FIRST_RESPONSE, MEAN, NOBS, RANK, WEIGHT
from betahat._kernels.batch.vectors import (
    DD,
    Floats4,
    as_dds,
    as_vectors,
    extended,
    scaled,
    sqrt,
    where_greater,
)
from betahat._kernels.declare import Floats1, Floats2, Floats3, Ints1, helper, kernel
from betahat._kernels.simd import LANES, dd_add, dd_multiply, splat


class _Columns(NamedTuple):
    """A vector for each column, in the units that `scale` gives it."""

    scale: Any  # the power of two that brings the column's sum of squares near 1
    squares: Any  # that sum of squares
    collinearity_floor: Any  # the part of it that the rounding of the inputs could account for
    kept: Any  # 1 or 0
    inverse_pivot: Any
    explained: Any  # the part of it that the predictors explain
    # The cross-products as they were before elimination. Their high parts are above the diagonal
    # and in `squares`, and their low parts are on the diagonal and below it.
    cross: Any


@helper
def _power_of_two_above(value: Any) -> Any:
    """Twice the leading bit of a value, by Rump's "unit in the first place"; 1 for 0."""
    stretched = value * splat(2.0**52 + 1)
    leading_bit = stretched - stretched * splat(1 - 2.0**-53)
    return where_greater(value, splat(0.0), leading_bit + leading_bit, splat(1.0))


@helper
def _set_up(
    moments: Any, intercept: bool, collinearity_floor: Any, floor: Any, work: Any, columns: Any
) -> None:
    """Fill `work` with the scaled cross-products, which are about 0 if there is no intercept."""
    q, zero, one = len(work), splat(0.0), splat(1.0)
    entry, weight = MEAN + q, moments[WEIGHT]
    for i in range(q):
        mean = moments[MEAN + i]
        uncentred = moments[entry].hi + weight.hi * mean.hi * mean.hi
        for j in range(i, q):
            work[i, j] = moments[entry]
            if not intercept:
                work[i, j] += weight * mean * moments[MEAN + j]
            entry += 1
        squares, rounding = (
            work[i, i].hi,
            uncentred * splat(collinearity_floor[i]) + weight.hi * splat(floor[i]),
        )
        scale = one / _power_of_two_above(sqrt(squares))
        varies = where_greater(squares, rounding, one, zero)  # Rounding alone is no variation.
        columns.scale[i], columns.kept[i], columns.explained[i] = scale, varies, zero
        columns.squares[i] = squares * scale * scale * varies
        columns.collinearity_floor[i] = rounding * scale * scale
        work[i, q] = scaled(mean, scale)
        for j in range(i + 1):
            work[j, i] = scaled(work[j, i], scale * varies * columns.scale[j])
            columns.cross[j, i] = work[j, i].hi
            columns.cross[i, j] = work[j, i].lo


@helper
def _shared_input_noise(work: Any, columns: Any, uses: Any, j: int) -> Any:
    """The sum of squares that rounded inputs could leave in the residual of column j.

    x, x**2 and x**3 all see the same rounded x, so where they cancel, its rounding cancels too.
    The sum of squares of their combination may cancel 20 digits, so it is taken in double-double.
    """
    zero, one, total = splat(0.0), splat(1.0), splat(0.0)
    for is_user in uses:
        independent, largest_share, combined = zero, zero, extended(zero)
        for a in range(j + 1):
            if is_user[a]:
                slope = work[j, a].hi if a < j else one
                share = where_greater(slope * slope, zero, columns.collinearity_floor[a], zero)
                share = share / columns.squares[a]
                largest_share = where_greater(share, largest_share, share, largest_share)
                independent = independent + slope * slope * columns.collinearity_floor[a]
                row = DD(columns.squares[a], columns.cross[a, a]) * extended(slope)
                for b in range(a):
                    if is_user[b]:
                        product = DD(columns.cross[b, a], columns.cross[a, b])
                        row += product * extended(work[j, b].hi + work[j, b].hi)
                combined += row * extended(slope)
        shared = largest_share * where_greater(combined.hi, zero, combined.hi, zero)
        total = total + sqrt(where_greater(independent, shared, shared, independent))
    return total * total


@helper
def _is_kept(work: Any, columns: Any, uses: Any, smallest_share: float, j: int) -> Any:
    """1 where the earlier predictors leave more of column j unexplained than rounding could."""
    cancelled, input_error = columns.squares[j], sqrt(columns.collinearity_floor[j])
    for i in range(j):
        slope = work[j, i].hi
        cancelled = cancelled + slope * slope * columns.squares[i]
        input_error = input_error + sqrt(slope * slope * columns.collinearity_floor[i])
    collinearity_floor = input_error * input_error
    if len(uses):
        shared = _shared_input_noise(work, columns, uses, j)
        collinearity_floor = where_greater(collinearity_floor, shared, shared, collinearity_floor)
    kept = where_greater(work[j, j].hi, collinearity_floor, columns.kept[j], splat(0.0))
    return where_greater(work[j, j].hi, cancelled * splat(smallest_share), kept, splat(0.0))


@helper
def _eliminate(work: Any, columns: Any, j: int) -> None:
    """Replace each later column by its residual on what is left of column j, if that is kept."""
    q, kept = len(work), columns.kept[j]
    pivot = scaled(work[j, j], kept) + extended(splat(1.0) - kept)  # It is 1 if j is dropped.
    columns.inverse_pivot[j] = kept / pivot.hi
    for i in range(j + 1, q):
        factor = scaled(work[j, i], splat(0.0) - kept) / pivot
        columns.explained[i] = columns.explained[i] - factor.hi * work[j, i].hi
        for column in range(j):
            work[i, column] += work[j, column] * factor
        work[i, j] = factor
        for column in range(i, q + 1):
            work[i, column] += work[j, column] * factor


@helper
def _unit_variance(work: Any, columns: Any, p: int, i: int, weight: Any) -> Any:
    """A diagonal element of inverse(X'WX) = L^-T D^-1 L^-1. The intercept's `i` is -1."""
    column, variance = (len(work), splat(1.0) / weight) if i < 0 else (i, columns.inverse_pivot[i])
    for j in range(i + 1, p):
        variance = variance + work[j, column].hi * work[j, column].hi * columns.inverse_pivot[j]
    return variance


@helper
def _write_results(
    moments: Any, work: Any, columns: Any, p: int, intercept: bool, exact_fit_share: float, out: Any
) -> None:
    """Read the results from the eliminated matrix, in the order that `BatchResults` describes."""
    q, k, zero, one = len(work), p + intercept, splat(0.0), splat(1.0)
    nobs = moments[COUNT].hi
    rank = where_greater(nobs, zero, one, zero) if intercept else zero
    for i in range(p):
        rank = rank + columns.kept[i]
    out[NOBS], out[RANK], df = nobs, rank, nobs - rank
    for y in range(p, q):
        at = FIRST_RESPONSE + (y - p) * (2 * k + 3)
        low_parts = FIRST_RESPONSE + (q - p) * (2 * k + 3) + (y - p) * k
        unit, squared_norm, cancelled = one / columns.scale[y], one, columns.squares[y]
        for i in range(p):
            slope = work[y, i].hi
            squared_norm = squared_norm + slope * slope
            cancelled = cancelled + slope * slope * columns.squares[i]
        sse = where_greater(df, zero, work[y, y].hi, zero)
        sse = where_greater(sse, squared_norm * splat(exact_fit_share), sse, zero)
        sigma = sqrt(sse / df) * unit
        out[at + 2 * k] = sigma
        out[at + 2 * k + 1] = columns.explained[y] / (columns.explained[y] + sse)
        out[at + 2 * k + 2] = sse / cancelled
        for place, i in enumerate(range(p - k, p)):
            if i < 0:
                coef, kept, scale = scaled(work[y, q], unit), nobs, one
            else:
                kept, scale = columns.kept[i], columns.scale[i]
                coef = scaled(work[y, i], zero - scale * unit)
            coef += extended(zero)  # This renormalises it, and turns -0 into 0.
            se = sqrt(_unit_variance(work, columns, p, i, moments[WEIGHT].hi)) * scale * sigma
            out[at + place] = where_greater(kept, zero, coef.hi, splat(nan))
            out[at + k + place] = where_greater(kept, zero, se, splat(nan))
            out[low_parts + place] = coef.lo


@kernel
def solve(
    batch: Floats3,
    intercept: bool,
    collinearity_floor: Floats1,
    floor: Floats1,
    uses: Annotated[Any, "bool", 2],
    smallest_share: float,
    exact_fit_share: float,
    moments_space: Floats3,
    work_space: Floats4,
    columns_space: Floats3,
    results_space: Floats2,
    results: Floats2,
) -> None:
    """Fill a row of `results` for each fit. `BatchPlan` describes the arrays of tolerances."""
    p, moments, work = uses.shape[1], as_dds(moments_space), as_dds(work_space)
    rows, out = as_vectors(columns_space), as_vectors(results_space)
    columns = _Columns(rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6:])
    for first in range(0, len(batch), LANES):
        for lane in range(LANES):
            fit = batch[min(first + lane, len(batch) - 1)]  # The last fit fills any spare lanes.
            for entry in range(len(fit)):
                moments_space[entry, 0, lane] = fit[entry, 0]
                moments_space[entry, 1, lane] = fit[entry, 1]
        _set_up(moments, intercept, collinearity_floor, floor, work, columns)
        for j in range(p):
            columns.kept[j] = _is_kept(work, columns, uses, smallest_share, j)
            _eliminate(work, columns, j)
        _write_results(moments, work, columns, p, intercept, exact_fit_share, out)
        for lane in range(min(LANES, len(batch) - first)):
            for slot in range(len(out)):
                results[first + lane, slot] = results_space[slot, lane]


@kernel
def predict(
    results: Floats2,
    p: int,
    k: int,
    width: int,
    fits: Ints1,
    cells: Floats2,
    rows: Ints1,
    out: Floats3,
) -> None:
    """Fill `out`, (high, low) x responses x rows, with each row's prediction by its own fit."""
    m = out.shape[1]
    has_low_parts = cells.shape[1] > MEAN + width
    for at in range(len(rows)):
        for y in range(m):
            coefs = FIRST_RESPONSE + y * (2 * k + 3)
            low_parts = FIRST_RESPONSE + m * (2 * k + 3) + y * k
            fit, values, high, low = results[fits[at]], cells[rows[at], MEAN:], 0.0, 0.0
            for place, i in enumerate(range(p - k, p)):
                term, term_low = fit[coefs + place], fit[low_parts + place]
                if isnan(term):  # A dropped column has a coefficient of 0.
                    term = term_low = 0.0
                if i >= 0:
                    x_low = values[width + i] if has_low_parts else 0.0
                    term, term_low = dd_multiply(term, term_low, values[i], x_low)
                high, low = dd_add(high, low, term, term_low)
            out[0, y, at], out[1, y, at] = high, low
