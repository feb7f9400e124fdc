"""Several bytes of text at a time, for Numba. Callers must not read past the array's end."""

from functools import partial
from typing import Any

import numba  # first: a thread that starts at a submodule can meet it half imported by another
from llvmlite import ir
from numba.extending import intrinsic

_BYTE, _WORD = numba.uint8, numba.uint64
SPAN = 32  # bytes
_SPAN_TYPE = ir.VectorType(ir.IntType(8), SPAN)


def _load(context: Any, builder: Any, signature: Any, args: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.load(builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer()), align=1)


@intrinsic
def eight_bytes(_: Any, text: Any, at: Any) -> Any:
    """As one number, in which the first byte is the lowest."""
    return _WORD(text, _WORD), partial(_load, kind=ir.IntType(64))


@intrinsic
def ordinary_run(_: Any, text: Any, at: Any, first: Any, second: Any, low: Any) -> Any:
    """How many of the next SPAN bytes come before `first`, `second`, or one up to `low`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        span, stops = _load(context, builder, signature, args, _SPAN_TYPE), ir.IntType(SPAN)(0)
        for comparison, byte in zip(("==", "==", "<="), args[2:], strict=True):
            one = builder.insert_element(_SPAN_TYPE(ir.Undefined), byte, ir.IntType(32)(0))
            every = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), SPAN)(None))
            found = builder.icmp_unsigned(comparison, span, every)
            stops = builder.or_(stops, builder.bitcast(found, stops.type))
        return builder.zext(builder.cttz(stops, ir.IntType(1)(0)), ir.IntType(64))

    return _WORD(text, _WORD, _BYTE, _BYTE, _BYTE), emit
