"""A robust variance from the meat or from the matrix, as each loses digits in some directions."""

from collections.abc import Sequence

import numpy as np

from betahat._core.dd import Floats


def least_cancelling(forms: Sequence[tuple[Floats, Floats]]) -> Floats:
    """z'M z for each column z, from whichever equivalent pair (z, M) has the smallest terms."""
    variances = [np.einsum("ij,ij->j", matrix @ z, z) for z, matrix in forms]
    if len(forms) == 1:
        return variances[0]
    terms = [matrix.diagonal() @ (z * z) for z, matrix in forms]
    return np.where(terms[1] < terms[0], variances[1], variances[0])
