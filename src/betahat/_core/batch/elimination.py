"""Solve many small least-squares problems side by side, in extended precision.

The elimination, and the rules for collinear columns and exact fits, are those of `solver`. They are
written without branches on the data, so the same code runs in NumPy and, compiled, on vectors.
"""

from __future__ import annotations

from math import nan
from typing import Any

import numpy as np

from betahat._core.batch.figures import FIRST, NOBS, RANK, Plan
from betahat._core.batch.lanes import (
    add_multiple,
    constant,
    get,
    if_above,
    power_of_two,
    put,
    root,
    times,
)
from betahat._core.batch.moments import COUNT, MEAN, WEIGHT
from betahat._core.dd import Floats
from betahat._core.solver import EXACT_FIT_SHARE, SMALLEST_SHARE

# What is noted about each column, in units that bring its sum of squares near 1.
_SCALE, _SQUARES, _NOISE, _LIVE, _INVERSE_PIVOT, _EXPLAINED, NOTES = range(7)


def get_pair(array: Any, index: int) -> Any:
    return get(array, 2 * index), get(array, 2 * index + 1)


def put_pair(array: Any, index: int, pair: Any, factor: Any) -> None:
    """Store a pair times a signed power of two, or times 0."""
    put(array, 2 * index, pair[0] * factor)
    put(array, 2 * index + 1, pair[1] * factor)


def _set_up(moments: Any, work: Any, notes: Any, plan: Plan) -> None:
    """Give row i of `work` the scaled cross-products from column i on, and then the mean."""
    q, zero, one = plan.p + plan.m, constant(0.0), constant(1.0)
    means, entry, weight = q * (q + 1), MEAN + q, get_pair(moments, WEIGHT)
    for i in range(q):
        put_pair(work, means + i, get_pair(moments, MEAN + i), one)
    for i in range(q):
        diagonal, mean = i * (q + 2), get_pair(work, means + i)
        for j in range(q - i):
            put_pair(work, diagonal + j, get_pair(moments, entry + j), one)
        entry += q - i
        uncentred = get(work, 2 * diagonal) + weight[0] * mean[0] * mean[0]
        if not plan.intercept:
            add_multiple(work, diagonal, means + i, q - i, times(weight, mean))
        squares, noise = get(work, 2 * diagonal), uncentred * constant(plan.noise[i])
        noise = noise + weight[0] * constant(plan.floor[i])
        scale, live = one / power_of_two(root(squares)), if_above(squares, noise, one, zero)
        put(notes, i * NOTES + _SCALE, scale)
        put(notes, i * NOTES + _SQUARES, squares * scale * scale * live)
        put(notes, i * NOTES + _NOISE, noise * scale * scale)
        put(notes, i * NOTES + _LIVE, live)  # a column that varies by rounding alone is constant
        put(notes, i * NOTES + _EXPLAINED, zero)
        put_pair(work, i * (q + 1) + q, mean, scale)
        for j in range(i + 1):
            factor = scale * live * get(notes, j * NOTES + _SCALE)
            put_pair(work, j * (q + 1) + i, get_pair(work, j * (q + 1) + i), factor)
            if len(plan.uses):  # after the notes, a copy that elimination leaves alone
                put(notes, (q + 1) * NOTES + j * q + i, get(work, 2 * (j * (q + 1) + i)))


def _input_noise(work: Any, notes: Any, plan: Plan, j: int) -> Any:
    """`solver._input_noise`: where functions of one input cancel, so does its rounding."""
    q, zero, one = plan.p + plan.m, constant(0.0), constant(1.0)
    total = zero
    for name in range(len(plan.uses)):
        apart = together = share = zero
        for a in range(j + 1):
            if plan.uses[name, a]:
                weight = get(work, 2 * (j * (q + 1) + a)) if a < j else one
                noise, squares = get(notes, a * NOTES + _NOISE), get(notes, a * NOTES + _SQUARES)
                own = if_above(weight * weight, zero, noise / squares, zero)
                apart, share = apart + weight * weight * noise, if_above(own, share, own, share)
                reach = weight * squares
                for b in range(a):
                    if plan.uses[name, b]:
                        cross = get(notes, (q + 1) * NOTES + b * q + a)
                        reach = reach + (cross + cross) * get(work, 2 * (j * (q + 1) + b))
                together = together + weight * reach
        together = share * if_above(together, zero, together, zero)
        total = total + root(if_above(apart, together, together, apart))
    return total * total


def _is_kept(work: Any, notes: Any, plan: Plan, j: int) -> Any:
    """1 where the earlier predictors leave more of j unexplained than rounding could, else 0."""
    row, zero = j * (plan.p + plan.m + 1), constant(0.0)
    parts, blur = get(notes, j * NOTES + _SQUARES), root(get(notes, j * NOTES + _NOISE))
    for i in range(j):
        weight = get(work, 2 * (row + i))
        parts = parts + weight * weight * get(notes, i * NOTES + _SQUARES)
        blur = blur + root(weight * weight * get(notes, i * NOTES + _NOISE))
    blur = blur * blur
    if len(plan.uses):
        noise = _input_noise(work, notes, plan, j)
        blur = if_above(blur, noise, noise, blur)
    pivot = get(work, 2 * (row + j))
    kept = if_above(pivot, blur, get(notes, j * NOTES + _LIVE), zero)
    return if_above(pivot, parts * constant(SMALLEST_SHARE), kept, zero)


def _eliminate(work: Any, notes: Any, plan: Plan) -> None:
    """Leave a row of inverse(L) before each diagonal.

    A response's row then holds minus its slopes, its SSE, and in place of its mean the intercept.
    """
    q, zero, one = plan.p + plan.m, constant(0.0), constant(1.0)
    for j in range(plan.p):
        source, kept = j * (q + 1), _is_kept(work, notes, plan, j)
        high, low = get_pair(work, source + j)
        inverse = if_above(kept, zero, one / high, zero)
        back, back_low = times((high, low), (inverse, zero))
        minus_inverse = zero - inverse, ((back - one) + back_low) * inverse
        put(notes, j * NOTES + _LIVE, kept)
        put(notes, j * NOTES + _INVERSE_PIVOT, inverse)
        for i in range(j + 1, q):
            target, shared = i * (q + 1), get_pair(work, source + i)
            factor, explained = times(shared, minus_inverse), i * NOTES + _EXPLAINED
            put(notes, explained, get(notes, explained) - factor[0] * shared[0])
            add_multiple(work, target, source, j, factor)
            put_pair(work, target + j, factor, one)
            add_multiple(work, target + i, source + i, q + 1 - i, factor)


def _read_response(work: Any, notes: Any, plan: Plan, y: int, df: Any, out: Any) -> None:
    p, q, k = plan.p, plan.p + plan.m, plan.p + plan.intercept
    zero, one, undefined = constant(0.0), constant(1.0), constant(nan)
    row, at = (p + y) * (q + 1), FIRST + y * (2 * k + 3)
    unit, reach = one / get(notes, (p + y) * NOTES + _SCALE), one
    cancelled = get(notes, (p + y) * NOTES + _SQUARES)
    for i in range(p):
        slope = get(work, 2 * (row + i))
        reach = reach + slope * slope
        cancelled = cancelled + slope * slope * get(notes, i * NOTES + _SQUARES)
    sse, ssm = get(work, 2 * (row + p + y)), get(notes, (p + y) * NOTES + _EXPLAINED)
    sse = if_above(df, zero, if_above(sse, reach * constant(EXACT_FIT_SHARE), sse, zero), zero)
    sigma = root(sse / df) * unit
    put(out, at + 2 * k, sigma)
    put(out, at + 2 * k + 1, ssm / (ssm + sse))
    put(out, at + 2 * k + 2, sse / cancelled)
    for place in range(k):
        i = place - plan.intercept
        if i < 0:
            column, kept, scale = q, get(out, NOBS), one
            variance, factor = get(notes, q * NOTES), unit
        else:
            column, kept, scale = i, get(notes, i * NOTES + _LIVE), get(notes, i * NOTES + _SCALE)
            variance, factor = get(notes, i * NOTES + _INVERSE_PIVOT), zero - scale * unit
        for j in range(i + 1, p):
            weight = get(work, 2 * (j * (q + 1) + column))
            variance = variance + weight * weight * get(notes, j * NOTES + _INVERSE_PIVOT)
        high, low = get_pair(work, row + column)
        coef = high + low
        put(out, at + place, if_above(kept, zero, coef * factor + zero, undefined))
        put(out, at + k + place, if_above(kept, zero, root(variance) * scale * sigma, undefined))
        put(out, FIRST + plan.m * (2 * k + 3) + y * k + place, (low - (coef - high)) * factor)


def solve_lanes(moments: Any, work: Any, notes: Any, plan: Plan, out: Any) -> None:
    """Fill `out` with the figures. Every array is slots x lanes; `scratch` makes two of them."""
    _set_up(moments, work, notes, plan)
    _eliminate(work, notes, plan)
    nobs, zero = get(moments, 2 * COUNT), constant(0.0)
    rank = if_above(nobs, zero, constant(float(plan.intercept)), zero)
    for j in range(plan.p):
        rank = rank + get(notes, j * NOTES + _LIVE)
    put(out, NOBS, nobs)
    put(out, RANK, rank)
    put(notes, (plan.p + plan.m) * NOTES, constant(1.0) / get(moments, 2 * WEIGHT))
    for y in range(plan.m):
        _read_response(work, notes, plan, y, nobs - rank, out)


STEPS = get_pair, put_pair, _set_up, _input_noise, _is_kept, _eliminate, _read_response, solve_lanes


def scratch(plan: Plan, lanes: int) -> tuple[Floats, Floats]:
    q = plan.p + plan.m
    return np.empty((2 * q * (q + 2), lanes)), np.empty(((q + 1) * NOTES + q * q, lanes))
