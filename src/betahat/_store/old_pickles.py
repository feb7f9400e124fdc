"""Estimators that were pickled before their state became a model document.

Those pickles name internal classes, by where they were then. All but `DD` were named tuples, so
they are read here by position. Where such a name is gone, a plain tuple stands in for it. Where it
is still in use, that class is built from the old fields, and must keep them first and in order.
"""

import sys
from collections import Counter
from importlib import import_module
from types import ModuleType
from typing import Any, Self

from betahat._core.dd import DD
from betahat._core.moments import CentredMoments
from betahat._core.summary import Summary
from betahat._design.rows import Omitted
from betahat._design.statistics import SufficientStatistics

_OLD_NAMES = {
    "betahat._core.dd": "DD",
    "betahat._core.moments": "Moments",
    "betahat._core.summary": "Summary",
    "betahat._design.rows": "Omitted",
    "betahat._design.tally": "Tally",
    "betahat._estimators.matrix": "Layout",
    "betahat._sources.chunk": "ColumnType",
}


class _StandIn(tuple[Any, ...]):
    """It takes the fields of any named tuple, or the attributes of a `DD`."""

    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


def register_names() -> None:
    """Let `pickle` find every old name."""
    for path, name in _OLD_NAMES.items():
        try:
            module = import_module(path)
        except ModuleNotFoundError:
            module = sys.modules[path] = ModuleType(path)
        vars(module).setdefault(name, _StandIn)


def take_moments(state: dict[str, Any]) -> tuple[tuple[Any, ...], SufficientStatistics] | None:
    """Remove the old private attributes from an estimator's state, and return what they held.

    That is the fields of `MatrixColumns`, and the statistics; None if the fit kept no moments.
    """
    layout, tally = state.pop("_layout", None), state.pop("_tally", None)
    if tally is None:
        return None
    predictors, responses, x_types, y_types, weighted, intercept = layout
    x_rounding, y_rounding = (tuple(kind[1] for kind in types) for types in (x_types, y_types))
    summary, rows, nobs, log_weights, omitted = tally[:5]
    moments = CentredMoments(*(DD(part.hi, part.lo) for part in summary[0]))
    statistics = SufficientStatistics(
        Summary(moments), rows, nobs, log_weights, Omitted(Counter(), weightless=omitted[2])
    )
    return (predictors, responses, x_rounding, y_rounding, weighted, intercept), statistics
