"""A vector of float64 lanes for Numba.

Explicit vectors keep accumulators in registers without `fastmath`, which would reorder the sums
that extended precision depends on.
"""

import operator
from collections.abc import Callable
from itertools import product
from math import isqrt
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from betahat._kernels.declare import helper
from betahat._kernels.processor import lanes

LANES = lanes()
_INT32 = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="betahat_vector")


_vector = _VectorType()
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _call(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _lanes_at(builder: Any, data: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes that start at a flat index of a contiguous float64 array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = cgutils.create_struct_proxy(array)(context, builder, args[0]).data
        return builder.load(_lanes_at(builder, data, args[1]), align=8)

    return _vector(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = cgutils.create_struct_proxy(array)(context, builder, args[0]).data
        builder.store(args[2], _lanes_at(builder, data, args[1]), align=8)

    return types.void(array, types.intp, _vector), emit


def _to_float(builder: Any, value: Any, dtype: Any, target: Any) -> Any:
    if hasattr(dtype, "signed"):
        return (builder.sitofp if dtype.signed else builder.uitofp)(value, target)
    return value if dtype.bitwidth == 64 else builder.fpext(value, target)


@intrinsic
def read(_: Any, address: Any, kind: Any) -> Any:
    """One number of NumPy type `kind` at an address, as float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], context.get_value_type(kind.dtype).as_pointer())
        return _to_float(builder, builder.load(pointer, align=1), kind.dtype, ir.DoubleType())

    return types.float64(types.intp, kind), emit


@intrinsic
def read_lanes(_: Any, address: Any, stride: Any, kind: Any) -> Any:
    """A vector of numbers of NumPy type `kind` that lie `stride` bytes apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item = context.get_value_type(kind.dtype)
        packed = ir.VectorType(item, LANES)
        slot = cgutils.alloca_once(builder, packed)
        adjacent = builder.icmp_signed("==", args[1], args[1].type(kind.dtype.bitwidth // 8))
        with builder.if_else(adjacent) as (together, apart):
            with together:
                pointer = builder.inttoptr(args[0], packed.as_pointer())
                builder.store(builder.load(pointer, align=1), slot)
            with apart:
                lanes = packed(ir.Undefined)
                for lane in range(LANES):
                    at = builder.add(args[0], builder.mul(args[1], args[1].type(lane)))
                    value = builder.load(builder.inttoptr(at, item.as_pointer()), align=1)
                    lanes = builder.insert_element(lanes, value, _INT32(lane))
                builder.store(lanes, slot)
        return _to_float(builder, builder.load(slot), kind.dtype, _VECTOR)

    return _vector(types.intp, types.intp, kind), emit


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start fetching a cache line; any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], ir.IntType(8).as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, *map(_INT32, (0, 2, 1))])

    return types.void(types.intp), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """One number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), args[0], _INT32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)([0] * LANES))

    return _vector(types.float64), emit


def _fma(builder: Any, *args: Any) -> Any:
    name = f"llvm.fma.v{LANES}f64" if args[0].type == _VECTOR else "llvm.fma.f64"
    return _call(builder, name, args[0].type, list(args))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding, for vectors or numbers."""
    return a(a, a, a), lambda context, builder, signature, args: _fma(builder, *args)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, width = args[0], LANES
        while width := width // 2:
            picks = ir.VectorType(_INT32, width)
            low, high = (picks(list(range(start, start + width))) for start in (0, width))
            halves = (builder.shuffle_vector(lanes, lanes, half) for half in (low, high))
            lanes = builder.fadd(*halves)
        return builder.extract_element(lanes, _INT32(0))

    return types.float64(_vector), emit


@intrinsic
def empty_tile(_: Any, columns: Any) -> Any:
    """A tile: the running products of some columns with as many others, held in registers.

    Its side is the length of a tuple, which Numba knows when it compiles.
    """
    tile = types.UniTuple(_vector, len(columns) ** 2)
    return tile(columns), lambda context, *_: context.get_constant_null(tile)


@intrinsic
def add_to_tile(_: Any, tile: Any, array: Any, down: Any, across: Any, pitch: Any) -> Any:
    """Add the products of the lanes from `down` with those from `across`, each `pitch` apart."""
    size = isqrt(len(tile))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, columns, first, second, step = args
        data = cgutils.create_struct_proxy(array)(context, builder, columns).data

        def vectors(start: Any) -> list[Any]:
            places = [builder.add(start, builder.mul(step, step.type(j))) for j in range(size)]
            return [builder.load(_lanes_at(builder, data, at), align=8) for at in places]

        pairs = product(vectors(first), vectors(second))
        terms = zip(pairs, cgutils.unpack_tuple(builder, sums), strict=True)
        return cgutils.pack_array(builder, [_fma(builder, a, b, c) for (a, b), c in terms])

    return tile(tile, array, types.intp, types.intp, types.intp), emit


@intrinsic
def tile_totals(_: Any, tile: Any) -> Any:
    """The `total` of each product, row by row, in vectors that end with zeros."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors, step = cgutils.unpack_tuple(builder, args[0]), 1
        vectors += [_VECTOR(None)] * (-len(vectors) % LANES)
        while step < LANES:  # each step halves the vectors, which is half the work of one by one
            even = [i + (LANES - step if i & step else 0) for i in range(LANES)]
            picks = [ir.VectorType(_INT32, LANES)([i + odd for i in even]) for odd in (0, step)]
            vectors = [
                builder.fadd(*(builder.shuffle_vector(a, b, pick) for pick in picks))
                for a, b in zip(vectors[::2], vectors[1::2], strict=True)
            ]
            step *= 2
        return cgutils.pack_array(builder, vectors)

    return types.UniTuple(_vector, -(-len(tile) // LANES))(tile), emit


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def lanewise(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args)

        return _vector(_vector, _vector), emit

    overload(function)(lambda a, b: (lambda a, b: lanewise(a, b)) if a == b == _vector else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@helper
def two_sum(a: Any, b: Any) -> Any:
    """The rounded sum and its exact rounding error (Knuth's TwoSum)."""
    rounded = a + b
    b_part = rounded - a
    return rounded, (a - (rounded - b_part)) + (b - b_part)


@helper
def ordered_two_sum(a: Any, b: Any) -> Any:
    """The same in half the operations, where |a| >= |b| (Dekker's FastTwoSum)."""
    rounded = a + b
    return rounded, b - (rounded - a)


@helper
def dd_add(a: Any, a_low: Any, b: Any, b_low: Any) -> Any:
    """The sum of two double-doubles, of vectors or numbers."""
    high, error = two_sum(a, b)
    return ordered_two_sum(high, error + (a_low + b_low))


@helper
def dd_multiply(a: Any, a_low: Any, b: Any, b_low: Any) -> Any:
    """The product of two double-doubles, of vectors or numbers; not renormalised."""
    high = a * b
    return high, fma(a, b_low, fma(a_low, b, fma(a, b, (high - high) - high)))


@helper
def add_product(top: Any, rest: Any, a: Any, a_low: Any, b: Any, b_low: Any) -> Any:
    """Add a product of double-doubles to `top`, which is larger, and what falls off to `rest`."""
    moved = fma(a, b, top)
    return moved, rest + fma(a, b_low, fma(a_low, b, fma(a, b, top - moved)))
