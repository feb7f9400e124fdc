"""A fit for each group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from betahat._batch import GroupedFit
from betahat._design.binding import bind
from betahat._design.design import Design, require_columns, weight_columns
from betahat._design.filtering import condition_columns
from betahat._design.time.timing import Timing, named_columns, timing_of
from betahat._engines import open_data
from betahat._engines.lagged import with_lags
from betahat._errors import BetahatError
from betahat._formula import mentioned
from betahat._models.batch.grouped import fit_groups
from betahat._models.learning import learn
from betahat._sources.chunk import Source


def open_batch(
    formula: str,
    data: Any,
    by: tuple[str, ...],
    on: tuple[str, ...],
    weights: str | None,
    freq: str | None,
    progress: bool | None,
    where: str | None,
    timing: Timing | None,
) -> tuple[Design, Source]:
    """The design, whose `required` columns are the keys; '.' stands for no key or time."""
    named = mentioned(formula) + weight_columns(weights, freq) + condition_columns(where)
    source = open_data(data, named + by + on + (timing.columns if timing else ()), progress)
    require_columns(source, on)
    design = bind(
        formula,
        source,
        weights,
        freq,
        by,
        by + on,
        where,
        timing and timing._replace(unit=timing.unit or by),
    )
    if design.formula.absorbed:
        raise BetahatError(
            "Grouped and rolling fits do not absorb effects. Write a factor with few levels as a "
            "term, as in y ~ x + C(year)."
        )
    return with_lags(design, source, design.request)


def grouped(
    formula: str,
    data: Any,
    by: str | Sequence[str],
    *,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    time: str | None = None,
    unit: str | Sequence[str] | None = None,
    progress: bool | None = None,
) -> GroupedFit:
    """Fit a linear model to each group of rows, in one pass over data in any order.

    Parameters
    ----------
    formula, data, weights, freq, where, progress
        As for `ols`.
    by
        The column, or columns, whose values make the groups. A row without one is left out.

    Returns
    -------
    GroupedFit
        `coef`, `se`, `t` and `p` as groups x coefficients, with NaN for what a group cannot
        determine; `nobs`, `r2`, `sigma`, `table()` and `predict`. Index it by a key for a `Fit`.

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"shop": list("abababa"), "x": [1, 1, 2, 2, 3, 4, 4], "y": [2, 9, 4, 8, 6, 6, 8]}
    >>> shops = bh.grouped("y ~ x", data, by="shop")
    >>> shops.coef.round(6).tolist()
    [[0.0, 2.0], [10.0, -1.0]]
    >>> shops["b"].stats.nobs
    3
    """
    keys, timing = named_columns("by", by), timing_of(time, unit)
    design, source = open_batch(formula, data, keys, (), weights, freq, progress, where, timing)
    return GroupedFit(fit_groups(learn(design, source), source), source)
