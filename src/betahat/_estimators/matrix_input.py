"""The names and the rounding of the columns that the scikit-learn estimators are given."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from betahat._design.design import Design, design_for
from betahat._errors import BetahatError, listing
from betahat._formula import quote
from betahat._inference.model import INTERCEPT
from betahat._sources.chunk import FLOAT64_ROUNDING, ColumnType

# The types that are read as they are, and the relative rounding of their values.
ROUNDING_OF = {np.dtype("f8"): FLOAT64_ROUNDING, np.dtype("f4"): 2.0**-24} | {
    np.dtype(code): 0.0 for code in "?bhilqBHILQ"
}


class MatrixColumns(NamedTuple):
    """What a `Design` is made from. X may have more columns than a design can hold."""

    predictors: tuple[str, ...] | None  # None for x1, x2, ...
    responses: tuple[str, ...] | None
    x_rounding: tuple[float, ...]
    y_rounding: tuple[float, ...]
    weighted: bool
    intercept: bool

    def design(self) -> Design:
        p, m = len(self.x_rounding), len(self.y_rounding)
        types: dict[str, ColumnType] = {}
        names = (
            *(self.predictors or (f"x{j + 1}" for j in range(p))),
            *(self.responses or ((f"y{j + 1}" for j in range(m)) if m > 1 else ["y"])),
            *(["weights"] if self.weighted else []),
        )
        roundings = *self.x_rounding, *self.y_rounding, FLOAT64_ROUNDING
        for name, rounding in zip(names, roundings, strict=False):
            while name in types or name in ("", INTERCEPT):
                name += "_"
            types[name] = ColumnType("number", rounding)
        names = tuple(types)
        responses = " + ".join(map(quote, names[p : p + m]))
        formula = f"{responses} ~ ." if self.intercept else f"{responses} ~ 0 + ."
        weights = names[-1] if self.weighted else None
        return design_for(formula, names[:p], tuple(types.items()), weights, None, ())

    def after(self, earlier: Design) -> MatrixColumns:
        """The columns of earlier rows and these. The coarser rounding decides what is collinear."""
        p, m = len(self.x_rounding), len(earlier.formula.responses)
        if len(self.y_rounding) != m:
            raise BetahatError(f"y has {len(self.y_rounding)} targets, but it had {m}.")
        names, types = zip(*earlier.types.items(), strict=True)
        before, now = names[p : p + m], self.responses or ()
        if before != now and set(before) == set(now):
            raise BetahatError(f"The columns of y must stay in the order {listing(before)}.")
        roundings = [kind.rounding for kind in types]
        return MatrixColumns(
            names[:p],
            before,
            tuple(map(max, self.x_rounding, roundings)),
            tuple(map(max, self.y_rounding, roundings[p:])),
            self.weighted or earlier.weights is not None,
            self.intercept,
        )


def column_names(data: Any) -> tuple[str, ...] | None:
    """The names of a frame's columns or of a series, if they are all distinct text."""
    is_frame = hasattr(data, "columns") and getattr(data, "ndim", 2) == 2
    labels: Any = list(data.columns) if is_frame else [getattr(data, "name", None)]
    named = set(map(type, labels)) == {str} and len(set(labels)) == len(labels)
    return tuple(labels) if named else None


def column_rounding(array: Any, given: Any) -> tuple[float, ...]:
    """The rounding of each of an array's columns. One that was float32 in a frame keeps its own."""
    common = ROUNDING_OF[array.dtype]
    if array.shape[1] == 1 or not hasattr(given, "dtypes"):
        return (common,) * array.shape[1]
    single = ROUNDING_OF[np.dtype("f4")]
    return tuple(single if str(kind).lower() == "float32" else common for kind in given.dtypes)
