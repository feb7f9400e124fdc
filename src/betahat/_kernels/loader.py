"""Load the machine code of a module of kernels, and call it with NumPy arrays."""

import ctypes
import os
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from betahat._kernels.objects import Parameter, obtain
from betahat._kernels.processor import target_machine

_modules: dict[str, SimpleNamespace] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    # A fork waits for any load in progress, or the child would inherit locks that nobody releases.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def kernels(module: str) -> SimpleNamespace:
    """The kernels of a module in this folder, as attributes. They are loaded on first use."""
    if module not in _modules:
        with _lock:
            if module not in _modules:
                _modules[module] = _load(module)
    return _modules[module]


def _load(module: str) -> SimpleNamespace:
    import llvmlite.binding as llvm

    signatures, code = obtain(module)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    callers = {
        name: _caller(name, parameters, engine.get_function_address(f"betahat_{name}"))
        for name, parameters in signatures.items()
    }
    engine.detach()  # The code is never freed, as other threads may still run it at exit.
    return SimpleNamespace(**callers)


def _caller(name: str, parameters: list[Parameter], address: int) -> Callable[..., None]:
    """Wrap an entry point, which takes each array as its address followed by its shape."""
    expected = [(label, np.dtype(dtype), ndim) for label, dtype, ndim in parameters]
    c_types: list[Any] = []
    for _, dtype, ndim in expected:
        scalar = ctypes.c_double if dtype == np.float64 else ctypes.c_int64
        c_types += [ctypes.c_void_p] + [ctypes.c_int64] * ndim if ndim else [scalar]
    entry = ctypes.CFUNCTYPE(ctypes.c_int64, *c_types)(address)

    def call(*arguments: Any) -> None:
        flat = []
        for value, (label, dtype, ndim) in zip(arguments, expected, strict=True):
            if not ndim:
                flat.append(value.item() if isinstance(value, np.generic) else value)
            elif value.dtype == dtype and value.ndim == ndim and value.flags.c_contiguous:
                flat += value.ctypes.data, *value.shape
            else:
                raise TypeError(f"{name} needs {label} as a C-contiguous {ndim}-D {dtype} array")
        if not entry(*flat):
            raise RuntimeError(f"the kernel {name} raised an exception")

    return call
