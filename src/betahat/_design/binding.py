"""From a formula's text and a source to the design of a new fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain
from math import inf

from betahat import _limits
from betahat._design.design import (
    Design,
    checked_zones,
    design_for,
    require_columns,
    with_nesting_factors,
)
from betahat._design.filtering import condition, condition_columns, filtered
from betahat._design.time.timing import Timing
from betahat._errors import BetahatError
from betahat._formula import expand, mentioned
from betahat._formula.lags import lagged_in, require_no_lags, unshifted
from betahat._formula.spellings import backtick_advice, refuse_stata_operators
from betahat._sources.chunk import TIMES_IN_TEXT, Request, Source, without_index


def bind(
    text: str,
    source: Source,
    weights: str | None = None,
    freq: str | None = None,
    required: Sequence[str] = (),
    not_in_dot: Sequence[str | None] = (),
    where: str | None = None,
    timing: Timing | None = None,
) -> Design:
    """Bind a formula to the columns of a source."""
    named = (*mentioned(text), *filter(None, (weights, freq)), *required, *condition_columns(where))
    timed = timing.columns if timing else ()
    named, excluded = unshifted(named + timed), {freq, *not_in_dot, *timed}
    available = (
        tuple(n for n in without_index(source.names) if n not in excluded) if "." in text else ()
    )
    try:
        require_columns(source, named)
        formula = expand(text, available).for_new_fit()
    except BetahatError as error:
        refuse_stata_operators(text, mentioned(text), source.names)
        raise BetahatError(f"{error}{backtick_advice(text, source.names)}") from None
    types = {name: source.column_type(name) for name in dict.fromkeys(named + formula.dot)}
    lagged = tuple(lagged_in((formula, condition(where))))
    if lagged and timing is None:
        require_no_lags((formula, condition(where)))
    types |= {name: types[name.column] for name in lagged}
    if any(kind.notation in TIMES_IN_TEXT for kind in types.values()):
        # Text that holds dates stays a factor wherever the formula takes it as one.
        numbers, labels, _ = filtered(Design(formula, types), where).request
        sloped = (name for node in chain(*formula.slopes) for name in node.columns())
        types |= {n: types[n].as_dates() for n in ({*numbers} - {*labels}).union(sloped)}
    typed = filtered(Design(formula, types), where)
    types |= checked_zones(typed, source)
    text, pairs = with_nesting_factors(typed), tuple(types.items())
    design = design_for(text, available, pairs, weights, freq, tuple(required), source.options)
    _require_enough_rows(design, source)
    return filtered(replace(design, timing=timing) if timing else design, where)


def _require_enough_rows(design: Design, source: Source) -> None:
    """Refuse a very wide model with fewer rows than columns, before any time goes into it."""
    columns = len(design.products)
    if columns <= _limits.WIDE_COLUMNS or not source.rereadable or (source.rows or inf) >= columns:
        return
    # The rows of files are only estimated, but there seem to be few, so counting them is cheap.
    request = Request(unshifted(design.request.numbers), unshifted(design.request.labels))
    counts = accumulate(part().size for part in source.parts(request))
    if all(rows < columns for rows in counts):
        require_not_too_wide(design, 0)


def require_not_too_wide(design: Design, rows: int) -> None:
    """With fewer rows than columns, solving from moments takes minutes and drops most columns."""
    if (columns := len(design.products)) > max(_limits.WIDE_COLUMNS, rows):
        raise BetahatError(
            f"The model has {columns:,} columns and the data have fewer rows; such a model may "
            f"have {_limits.WIDE_COLUMNS:,} columns. Use fewer, or the estimators of "
            "betahat.sklearn, which take more: LassoCV or RidgeCV for a penalty, and one call of "
            "LinearRegression().fit for the minimum-norm slopes."
        )
