"""The batch solver compiled for large jobs, with one fit in each lane of a vector."""

from collections.abc import Callable
from typing import Any

import numba  # noqa: F401  # before its submodules, as in text/bytewise.py
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload, register_jitable

from betahat._core.batch import lanes
from betahat._core.batch.elimination import STEPS, get_pair, scratch, solve_lanes
from betahat._core.batch.figures import FIRST, Figures, Plan
from betahat._core.batch.moments import MEAN, Indices, RowTable
from betahat._core.dd import DD, Floats
from betahat._core.simd import LANES, dd_add, dd_multiply, kernel, load, splat, store

_OPTIONS = {"error_model": "numpy", "forceinline": True, "_nrt": False, "no_cfunc_wrapper": True}


def _compiles(step: Callable[..., Any]) -> Callable[[Any], Any]:
    """Use the decorated function wherever compiled code calls `step`."""
    return lambda body: overload(step, _OPTIONS, strict=False)(lambda *_: body)


@intrinsic
def _select(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], args[1]), args[2], args[3])

    return a(a, a, a, a), emit


@intrinsic
def _sqrt(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, kind = f"llvm.sqrt.v{LANES}f64", ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(builder.module.declare_intrinsic(name, fnty=kind), args)

    return value(value), emit


@intrinsic
def _without_mantissa(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.VectorType(ir.IntType(64), LANES)
        exponent = builder.and_(builder.bitcast(args[0], bits), bits([0x7FF << 52] * LANES))
        return builder.bitcast(exponent, args[0].type)

    return value(value), emit


_compiles(lanes.get)(lambda array, slot: load(array, slot * LANES))
_compiles(lanes.put)(lambda array, slot, value: store(array, slot * LANES, value))
_compiles(lanes.constant)(lambda value: splat(value))
_compiles(lanes.if_above)(lambda a, b, then, otherwise: _select(a, b, then, otherwise))
_compiles(lanes.root)(lambda value: _sqrt(value))
_compiles(lanes.times)(lambda a, b: dd_multiply(a[0], a[1], b[0], b[1]))


@_compiles(lanes.power_of_two)
def _power_of_two(magnitude: Any) -> Any:
    return _select(magnitude, splat(0.0), _without_mantissa(magnitude + magnitude), splat(1.0))


@_compiles(lanes.add_multiple)
def _add_multiple(array: Any, target: int, source: int, count: int, factor: Any) -> None:
    for j in range(count):
        old, extra = get_pair(array, target + j), lanes.times(get_pair(array, source + j), factor)
        high, low = dd_add(old[0], old[1], extra[0], extra[1])
        lanes.put(array, 2 * (target + j), high)
        lanes.put(array, 2 * (target + j) + 1, low)


for _step in STEPS:
    register_jitable(**_OPTIONS)(_step)


@kernel
def _solve_all(
    batch: Any, plan: Plan, moments: Any, work: Any, notes: Any, out: Any, figures: Any
) -> None:
    for first in range(0, len(batch), LANES):
        for lane in range(LANES):
            fit = np.uint64(min(first + lane, len(batch) - 1))
            for slot in range(len(moments)):
                moments[slot, lane] = batch[fit, slot]
        solve_lanes(moments, work, notes, plan, out)
        for lane in range(min(LANES, len(batch) - first)):
            for slot in range(len(out)):
                figures[np.uint64(first + lane), slot] = out[slot, lane]


def solve_all(batch: Floats, plan: Plan, slots: int) -> Floats:
    flat = np.ascontiguousarray(batch).reshape(len(batch), 2 * batch.shape[1])
    figures = np.empty((len(batch), slots))
    moments, out = (np.empty((array.shape[1], LANES)) for array in (flat, figures))
    _solve_all(flat, plan, moments, *scratch(plan, LANES), out, figures)
    return figures


@kernel
def _predict_all(
    figures: Any, plan: Plan, fits: Any, cells: Any, width: int, rows: Any, out: Any
) -> None:
    k, exact = plan.p + plan.intercept, cells.shape[1] > MEAN + width
    for y in range(plan.m):
        highs, lows = FIRST + y * (2 * k + 3), FIRST + plan.m * (2 * k + 3) + y * k
        for at in range(len(rows)):
            fit, row, total, total_low = np.uint64(fits[at]), np.uint64(rows[at]), 0.0, 0.0
            for j in range(k):
                coef, low = figures[fit, np.uint64(highs + j)], figures[fit, np.uint64(lows + j)]
                if np.isnan(coef):
                    coef = low = 0.0
                if j >= plan.intercept:
                    column = MEAN + j - plan.intercept
                    x_low = cells[row, np.uint64(column + width)] if exact else 0.0
                    coef, low = dd_multiply(coef, low, cells[row, np.uint64(column)], x_low)
                total, total_low = dd_add(total, total_low, coef, low)
            out[0, y, at], out[1, y, at] = total, total_low


def predict_all(figures: Figures, fits: Indices, table: RowTable, rows: Indices) -> DD:
    out = np.empty((2, figures.plan.m, len(rows)))
    _predict_all(np.ascontiguousarray(figures.rows), figures.plan, fits, *table, rows, out)
    return DD(*out)
