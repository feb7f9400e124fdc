"""Several bytes of text at a time, for Numba. Callers must not read past the array's end."""

from functools import partial
from typing import Any

import numba  # first: a thread that starts at a submodule can meet it half imported by another
from llvmlite import ir
from numba.extending import intrinsic

SPAN = 32  # bytes
_WORD, _INT32, _INT64 = numba.uint64, ir.IntType(32), ir.IntType(64)
_BYTES = ir.VectorType(ir.IntType(8), SPAN)


def _load(context: Any, builder: Any, signature: Any, args: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.load(builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer()), align=1)


@intrinsic
def eight_bytes(_: Any, text: Any, at: Any) -> Any:
    """As one number, in which the first byte is the lowest."""
    return _WORD(text, _WORD), partial(_load, kind=_INT64)


def _comparison(symbol: str) -> Any:
    """A bit for each of the SPAN bytes from a place, set where it compares so with a byte."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one = builder.insert_element(_BYTES(ir.Undefined), args[2], _INT32(0))
        every = builder.shuffle_vector(one, one, ir.VectorType(_INT32, SPAN)(None))
        span = _load(context, builder, signature, args, _BYTES)
        found = builder.bitcast(builder.icmp_unsigned(symbol, span, every), ir.IntType(SPAN))
        return builder.zext(found, _INT64)

    return intrinsic(lambda _, text, at, byte: (_WORD(text, _WORD, numba.uint8), emit))


def _count(instruction: str, *options: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(args[0], *options)

    return intrinsic(lambda _, bits: (_WORD(_WORD), emit))


bytes_equal, bytes_up_to = _comparison("=="), _comparison("<=")
ones = _count("ctpop")
trailing_zeros, leading_zeros = (_count(name, ir.IntType(1)(0)) for name in ("cttz", "ctlz"))
