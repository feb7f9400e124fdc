"""Columns as the kernels take them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import DD

Column: TypeAlias = NDArray[Any] | DD
Mask: TypeAlias = NDArray[np.bool_]
Codes: TypeAlias = NDArray[np.signedinteger]


class Columns(NamedTuple):
    """Columns of equal length, of any stride and real type.

    Kernels leave out the rows marked in `skip`, and mark there the rows that are not finite.
    The mask belongs to the `DesignChunk` that made these columns, which says why it is shared.
    """

    values: Sequence[Column]
    skip: Mask
    scale: Column | None = None  # multiplies each row after the shift: the root of its weight
