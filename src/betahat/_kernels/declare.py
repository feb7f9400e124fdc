"""The decorators and argument types that kernels are written with."""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

from numba.extending import register_jitable

# C-contiguous arrays, by dtype and number of dimensions. Spell any other kind in the same way.
Floats1: TypeAlias = Annotated[Any, "float64", 1]
Floats2: TypeAlias = Annotated[Any, "float64", 2]
Floats3: TypeAlias = Annotated[Any, "float64", 3]
Ints1: TypeAlias = Annotated[Any, "int64", 1]
Ints2: TypeAlias = Annotated[Any, "int64", 2]
Ints3: TypeAlias = Annotated[Any, "int64", 3]
Codes1: TypeAlias = Annotated[Any, "int32", 1]
Codes2: TypeAlias = Annotated[Any, "int32", 2]
Mask1: TypeAlias = Annotated[Any, "bool", 1]

KERNELS: list[Callable[..., None]] = []

# Functions that only compiled code calls, with any types. A helper is inlined into its callers;
# a subroutine is not forced to be, which saves compiling a long one many times.
helper = register_jitable(error_model="numpy", forceinline=True)
subroutine = register_jitable(error_model="numpy")


def kernel(function: Callable[..., None]) -> Any:
    """Mark a function that Python calls. Its annotations fix the types of its arguments."""
    KERNELS.append(function)
    return subroutine(function)
