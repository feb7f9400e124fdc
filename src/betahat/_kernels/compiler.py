"""Compile a module's kernels to an object file that needs nothing of Numba's to run."""

import json
import math
import re
import sys
import zlib
from collections.abc import Callable
from importlib import import_module
from inspect import get_annotations
from typing import Any, get_args

import llvmlite.binding as llvm
import numba
import numpy as np

from betahat._kernels.declare import KERNELS, helper
from betahat._kernels.processor import target_machine

_SCALARS = {int: "int64", float: "float64", bool: "bool"}
# The arrays belong to the caller, so there are no references to count. Numba's counting does
# nothing for such arrays, but its calls would keep loops from being optimised.
_COUNTING = re.compile(r"^.*\bcall void @\"?NRT_(incref|decref)\b.*$", re.MULTILINE)


def _parameters(function: Callable[..., None]) -> list[tuple[Any, ...]]:
    """The name, dtype and number of dimensions of each."""
    hints = get_annotations(function, eval_str=True)
    if hints.pop("return") is not None:
        raise TypeError(f"{function.__name__} must put its results in arrays, and return None")
    return [
        (name, _SCALARS[hint], 0) if hint in _SCALARS else (name, *get_args(hint)[1:])
        for name, hint in hints.items()
    ]


def _entry_point(function: Callable[..., None]) -> Any:
    """An LLVM module with a C function that takes each array as a pointer and a shape.

    The function returns 1. If the kernel raises, Numba's wrapper returns 0 in its place.
    """
    types: dict[str, Any] = {}
    arguments = []
    for name, dtype, ndim in _parameters(function):
        if ndim:
            shape = [f"{name}_length{axis}" for axis in range(ndim)]
            types[name] = numba.types.CPointer(numba.from_dtype(np.dtype(dtype)))
            types |= dict.fromkeys(shape, numba.int64)
            arguments.append(f"_carray({name}, ({', '.join(shape)},))")
        else:
            types[name] = numba.float64 if dtype == "float64" else numba.int64
            arguments.append(f"{name} != 0" if dtype == "bool" else name)
    scope = {"_kernel": function, "_carray": numba.carray}
    exec(f"def entry({', '.join(types)}): _kernel({', '.join(arguments)}); return 1", scope)
    compiled = numba.cfunc(numba.int64(*types.values()), error_model="numpy")(scope["entry"])
    module = llvm.parse_assembly(_COUNTING.sub("", compiled.inspect_llvm()))
    module.get_function(compiled.native_name).name = f"betahat_{function.__name__}"
    return module


def _undefined(module: Any) -> list[Any]:
    """The symbols that a module needs beyond LLVM's intrinsics and C's mathematical functions."""
    return [
        symbol
        for symbol in (*module.functions, *module.global_variables)
        if symbol.is_declaration
        and not (symbol.name.startswith("llvm.") or hasattr(math, symbol.name))
    ]


@helper
def _raises() -> None:
    raise ValueError


def _stubs() -> Any:
    """Functions that do nothing, in place of those with which Numba reports an exception."""
    lines = []
    for function in _undefined(_entry_point(_raises)):
        if function.is_function:
            result, *parameters = map(str, function.global_value_type.elements)
            value = "void" if result == "void" else f"{result} zeroinitializer"
            lines.append(
                f"define {result} @{function.name}({', '.join(parameters)}) {{ret {value}}}"
            )
    return llvm.parse_assembly("\n".join(lines))


def _check_imports(name: str) -> None:
    """Refuse a module that depends on sources which its object file's checksum leaves out."""
    objects = sys.modules["betahat._kernels.objects"]
    known = {f"betahat._kernels.{source}" for source in [*objects.sources(name), "loader"]}
    for imported, module in sys.modules.items():
        is_source = imported.startswith("betahat.") and not hasattr(module, "__path__")
        if is_source and imported not in {*known, objects.__name__, "betahat._errors"}:
            raise ImportError(f"{name} imports {imported}; see the rules in betahat._kernels")


def object_file(name: str) -> bytes:
    """A line of JSON with the kernels' signatures, then their machine code; all compressed."""
    source = import_module(f"betahat._kernels.{name}")
    _check_imports(name)
    functions = [function for function in KERNELS if function.__module__ == source.__name__]
    module, *others = map(_entry_point, functions)
    for other in *others, _stubs():
        module.link_in(other)
    for symbol in *module.functions, *module.global_variables:
        if not symbol.is_declaration and not symbol.name.startswith("betahat_"):
            symbol.linkage = "internal"  # The optimiser may then specialise it, or drop it.
    machine = target_machine()
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    if needed := [symbol.name for symbol in _undefined(module)]:
        raise TypeError(f"A kernel in {name} allocates or otherwise needs Numba to run: {needed}")
    header = json.dumps({function.__name__: _parameters(function) for function in functions})
    return zlib.compress(header.encode() + b"\n" + machine.emit_object(module))
