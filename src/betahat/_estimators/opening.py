"""The first step of every estimator: from a formula and data to a design and its source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from betahat._design.binding import bind
from betahat._design.design import Design, require_columns, weight_columns
from betahat._design.filtering import condition_columns
from betahat._design.time.timing import Timing
from betahat._engines import open_data
from betahat._engines.lagged import with_lags
from betahat._errors import BetahatError
from betahat._formula import mentioned
from betahat._sources.chunk import Source


def open_design(
    formula: str,
    data: Any,
    weights: str | None,
    freq: str | None,
    where: str | None,
    timing: Timing | None,
    progress: bool | None,
    *,
    by: tuple[str, ...] = (),
    required: tuple[str, ...] = (),
    not_in_dot: Sequence[str | None] = (),
    takes_instruments: bool = False,
) -> tuple[Design, Source]:
    """Open the data, bind the formula to its columns, and find any lags. Nothing is learnt yet.

    `by` are the keys of groups, which are also the units of lags unless `timing` has its own.
    A row is left out if it lacks a key or one of the `required` columns, such as a cluster id.
    `.` in the formula stands for no key, and for none of the columns `not_in_dot`.
    Instruments are among a formula's terms, so they are refused unless the caller expects them.
    """
    others = tuple(filter(None, not_in_dot))
    named = mentioned(formula) + weight_columns(weights, freq) + condition_columns(where)
    named += by + others + required + (timing.columns if timing else ())
    source = open_data(data, named, progress)
    require_columns(source, others)
    timing = timing and timing._replace(unit=timing.unit or by)
    design = bind(formula, source, weights, freq, by + required, by + others, where, timing)
    if design.formula.endogenous and not takes_instruments:
        raise BetahatError("Only ols() and grouped() take instruments.")
    return with_lags(replace(design, by=by) if by and required else design, source, design.request)
