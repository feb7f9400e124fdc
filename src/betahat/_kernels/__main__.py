"""The compiler's process. Given a module and the caller's `sys.path`, it prints an object file."""

import os
import sys
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    sys.path[:] = sys.argv[2:]
    # An empty stand-in for the package lets a wheel be built without betahat's other dependencies.
    sys.modules["betahat"] = ModuleType("betahat")
    sys.modules["betahat"].__path__ = [str(Path(__file__).parents[1])]
    # Numba would optimise each helper again within every caller. The compiler does it once.
    os.environ["NUMBA_OPT"] = "0"

    from betahat._kernels.compiler import object_file

    print("\n" + object_file(sys.argv[1]).hex())  # Site hooks may have printed before this line.
