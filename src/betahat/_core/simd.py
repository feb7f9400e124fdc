"""A vector of float64 lanes for Numba.

Explicit vectors keep accumulators in registers without `fastmath`, which would reorder the sums
that extended precision depends on.
"""

import operator
import zlib
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from math import isqrt
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.runtime import rtsys
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic, models, overload, register_model

from betahat._core import dd

_FEATURES = numba.config.CPU_FEATURES
LANES = 8 if "+avx512f" in (get_host_cpu_features() if _FEATURES is None else _FEATURES) else 4
_INT32 = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="betahat_vector")


_vector = _VectorType()
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _checksum(folder: Path) -> str:
    """Of the source files in a folder and below it."""
    sources = sorted(folder.rglob("[a-z]*.py"))
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in sources)):08x}"


_CORE_VERSION = _checksum(Path(__file__).parent)


class _Cache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first preparing the compiler, which takes a third of a second."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: Callable[..., Any], allocates: bool = False) -> Any:
    """Compile an entry point, once per installation if any cache folder can be written."""
    # Numba watches only the kernel's own file, not those of the helpers that it inlines. It names
    # the cached code after the function, so a new name is what makes it compile again.
    function.__qualname__ = f"{function.__name__}_{_CORE_VERSION}"
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled = numba.njit(_nrt=allocates, **options)(function)  # counting references costs time
    with suppress(RuntimeError):  # there is no folder to write to
        compiled._cache = _Cache(function)
    return compiled


def allocating_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that makes arrays of its own."""
    return kernel(function, allocates=True)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and that allocates nothing."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", forceinline=True, _nrt=False, **wrappers)(function)


# A one-line function that Numba pastes in, as compiling it would optimise all that it calls again.
shorthand = numba.njit(inline="always")


def _call(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _lanes_at(builder: Any, data: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes that start at a flat index of a contiguous float64 array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.load(_lanes_at(builder, data, args[1]), align=8)

    return _vector(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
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


# A tile is the running products of some columns with as many others. It must fit the registers.
LARGEST_TILE = 4 if LANES == 8 else 3


@intrinsic
def empty_tile(_: Any, columns: Any) -> Any:
    """Its size is the length of a tuple, which Numba knows when it compiles."""
    tile = UniTuple(_vector, len(columns) ** 2)
    return tile(columns), lambda context, *_: context.get_constant_null(tile)


@intrinsic
def add_to_tile(_: Any, tile: Any, array: Any, down: Any, across: Any, pitch: Any) -> Any:
    """Add the products of the lanes from `down` with those from `across`, each `pitch` apart."""
    size = isqrt(len(tile))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, columns, first, second, step = args
        data = context.make_array(array)(context, builder, columns).data

        def lanes(start: Any) -> list[Any]:
            places = [builder.add(start, builder.mul(step, step.type(j))) for j in range(size)]
            return [builder.load(_lanes_at(builder, data, at), align=8) for at in places]

        pairs = product(lanes(first), lanes(second))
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

    return UniTuple(_vector, -(-len(tile) // LANES))(tile), emit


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

two_sum = helper(dd.two_sum)
ordered_two_sum = helper(dd.ordered_two_sum)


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
