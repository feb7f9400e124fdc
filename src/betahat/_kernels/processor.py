"""The class of processor that kernels are compiled for and run on."""

import os
from functools import cache
from typing import Any

# The levels of the x86-64 psABI, by the features that each adds. Code for a level runs on every
# processor that has it, so a wheel is not tied to the model that built it.
_X86_LEVELS = {
    "x86-64-v2": "cx16 sahf popcnt sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


@cache
def processor() -> str:
    """LLVM's name for the best class that this machine can run.

    The variable BETAHAT_PROCESSOR may name a lower x86-64 level, to test it or to build for it.
    """
    import llvmlite.binding as llvm

    if not llvm.get_process_triple().startswith("x86_64"):
        return "generic"
    best, features = "x86-64", llvm.get_host_cpu_features()
    for level, added in _X86_LEVELS.items():
        if best == os.environ.get("BETAHAT_PROCESSOR") or not all(map(features.get, added.split())):
            break
        best = level
    return best


def lanes() -> int:
    """The number of float64s in the kernels' vectors."""
    return 8 if processor() == "x86-64-v4" else 4


def target_machine() -> Any:
    """LLVM's generator of code for this class, in the form that its JIT linker can load."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "pic" if target.name.startswith("ppc") else "default"
    return target.create_target_machine(processor(), opt=3, reloc=relocation, jit=True)
