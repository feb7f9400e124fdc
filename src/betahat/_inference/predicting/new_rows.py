"""Opening further data for a fitted model, to predict for or to add."""

from typing import Any

import numpy as np

from betahat._design.design import Design, require_columns
from betahat._engines import open_data
from betahat._engines.lagged import with_lags
from betahat._errors import BetahatError
from betahat._formula.lags import unshifted
from betahat._sources.cells.similar_levels import FIT_AGAIN
from betahat._sources.cells.style import without_zero_fraction
from betahat._sources.chunk import CellOptions, ColumnType, Precedent, Request, Source
from betahat._sources.readings import require_same_meaning


def _are_shares(source: Source, name: str, largest: float) -> bool:
    """Whether numbers in memory are percentages as a model holds them: 0.2, and not 20."""
    if not source.in_memory:
        return False
    chunks = (part() for part in source.parts(Request((name,))))
    return not any((np.abs(chunk.numbers[name]) >= 2 * largest).any() for chunk in chunks)


def open_like_fitted(
    design: Design,
    request: Request,
    data: Any,
    progress: bool | None = None,
    predicts: bool = False,
) -> tuple[Source, dict[str, ColumnType]]:
    """The data, read as the fitted rows were, and the types of the columns in `request`."""
    numbers, labels, _ = request
    declared = (level for name in labels for level in design.types[name].levels)
    verbatim = frozenset(level for level in declared if without_zero_fraction(level) != level)
    dated = frozenset(name for name in numbers + labels if design.types[name].kind == "time")
    # The types hold the decimal mark and the date format, which a later file may overrule.
    options = CellOptions(
        design.options.na, design.options.similar_levels, verbatim=verbatim, dated=dated
    )
    precedent = Precedent(options, design.types, predicts)
    source = open_data(data, unshifted(numbers + labels), progress, precedent)
    _, source = with_lags(design, source, request)
    require_columns(source, numbers + labels)
    types = {name: source.column_type(name) for name in numbers + labels}
    types |= {name: types[name].as_dates() for name in dated}
    starts_merging = source.options.similar_levels == "merge" != design.options.similar_levels
    for name, found in types.items():
        fitted = design.types[name]
        if starts_merging and name in labels and fitted.kind == "text":
            raise BetahatError(f"The fit kept the levels of {name} as they were spelt. {FIT_AGAIN}")
        if (
            fitted.unit == "%"
            and not found.unit
            and name in numbers
            and _are_shares(source, name, fitted.largest)
        ):
            found = found._replace(unit="%")
        require_same_meaning(name, (fitted, found), ("the fit", "these data"), name in numbers)
    return source, types
