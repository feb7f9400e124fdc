"""Many small matrix products in double-double."""

from betahat._kernels.declare import Floats3, kernel
from betahat._kernels.simd import dd_add, dd_multiply


@kernel
def add_products(
    a: Floats3, a_low: Floats3, b: Floats3, b_low: Floats3, out: Floats3, out_low: Floats3
) -> None:
    """`out[..., n] += a[..., n] @ b[..., n]`. The loop over n is innermost, so it is vectorised."""
    for i in range(len(a)):
        for c in range(b.shape[1]):
            for j in range(len(b)):
                for n in range(b.shape[2]):
                    high, low = dd_multiply(a[i, j, n], a_low[i, j, n], b[j, c, n], b_low[j, c, n])
                    out[i, c, n], out_low[i, c, n] = dd_add(
                        out[i, c, n], out_low[i, c, n], high, low
                    )
