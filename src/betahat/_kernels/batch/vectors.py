"""Double-double arithmetic on vectors, with the ordinary operators and ordinary indexing."""

import operator
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeAlias

from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from betahat._kernels.declare import helper
from betahat._kernels.simd import LANES, dd_add, dd_multiply, splat

Floats4: TypeAlias = Annotated[Any, "float64", 4]
Floats5: TypeAlias = Annotated[Any, "float64", 5]


class DD(NamedTuple):
    """In each lane, the unevaluated sum of two floats. It has the operators +, -, * and /."""

    hi: Any
    lo: Any


@helper
def extended(vector: Any) -> Any:
    return DD(vector, splat(0.0))


@helper
def scaled(value: Any, factor: Any) -> Any:
    """The exact product with 0 or a signed power of two."""
    return DD(value.hi * factor, value.lo * factor)


def _implements(*operators: Callable[..., Any]) -> Callable[[Any], None]:
    """Make the decorated function the meaning of some operators between two DDs."""

    def register(function: Any) -> None:
        def choose(a: Any, b: Any) -> Any:
            return function if a == b and getattr(a, "instance_class", None) is DD else None

        for symbol in operators:
            overload(symbol, {"forceinline": True})(choose)

    return register


@_implements(operator.add, operator.iadd)
def _add(a: Any, b: Any) -> Any:
    return DD(*dd_add(a.hi, a.lo, b.hi, b.lo))


@_implements(operator.sub, operator.isub)
def _subtract(a: Any, b: Any) -> Any:
    return a + scaled(b, splat(-1.0))


@_implements(operator.mul)
def _multiply(a: Any, b: Any) -> Any:
    return DD(*dd_multiply(a.hi, a.lo, b.hi, b.lo))


@_implements(operator.truediv)
def _divide(a: Any, b: Any) -> Any:
    """Long division: the float64 quotient, and then the quotient of its remainder (Dekker)."""
    quotient = a.hi / b.hi
    product = extended(quotient) * b
    return DD(quotient, ((a.hi - product.hi) + (a.lo - product.lo)) / b.hi)


@intrinsic
def _pointer(_: Any, array: Any, example: Any) -> Any:
    """The address of an array, as a pointer to values of the example's type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = cgutils.create_struct_proxy(array)(context, builder, args[0]).data
        return builder.bitcast(data, context.get_value_type(signature.return_type))

    return types.CPointer(example)(array, example), emit


@helper
def as_vectors(array: Any) -> Any:
    """View an array from `aligned_zeros`, whose last axis is the lanes, as an array of vectors."""
    return carray(_pointer(array, splat(0.0)), array.shape[:-1])


@helper
def as_dds(array: Any) -> Any:
    """The same for an array of DDs, whose last two axes are (high, low) and the lanes."""
    return carray(_pointer(array, extended(splat(0.0))), array.shape[:-2])


@intrinsic
def where_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`np.where(a > b, then, otherwise)` for vectors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], args[1]), args[2], args[3])

    return a(a, a, a, a), emit


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, kind = f"llvm.sqrt.v{LANES}f64", ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(builder.module.declare_intrinsic(name, fnty=kind), args)

    return vector(vector), emit
