"""All of betahat's compiled code, and its loader.

Kernels are written for Numba, but compiled when the package is built, so a fit imports neither
Numba nor the kernels' sources. `loader.py` finds their machine code and calls it through ctypes.

To add a kernel, write it in any module of this folder or of a subfolder:

    # _kernels/scaling.py
    from betahat._kernels.declare import Floats1, Floats2, kernel

    @kernel
    def scale_rows(matrix: Floats2, factors: Floats1, offset: float) -> None:
        for i in range(len(matrix)):
            for j in range(matrix.shape[1]):
                matrix[i, j] = matrix[i, j] * factors[i] + offset

Call it from anywhere by the module's name within this folder ("batch.solver" in a subfolder):

    from betahat._kernels import kernels

    kernels("scaling").scale_rows(matrix, factors, 0.5)

- Each argument is an `int`, a `float`, a `bool`, or a C-contiguous array of a fixed type and
  number of dimensions. A call checks the arrays and releases the GIL. Indices are not checked.
- A kernel returns nothing and allocates nothing: its caller passes the arrays that it fills.
- It may call other kernels, and functions marked `@helper` or `@subroutine`. Never use `fastmath`,
  which reorders the sums that extended precision depends on.
- Of betahat, its module imports only from this folder, as `from betahat._kernels.x import name`.
  Those lines tell the loader which sources the machine code depends on.
- Constants that callers need too go in a module that does not import Numba, such as `sizes.py`.
  The number of float64s in a vector is `simd.LANES` in a kernel, and `lanes()` in a caller.

After an edit, the modules that it affects are compiled on their next use, and cached for the user.
"""

from betahat._kernels.loader import kernels
from betahat._kernels.processor import lanes

__all__ = ["kernels", "lanes"]
