"""A fit for each window."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from numbers import Integral
from typing import Any

import numpy as np

from betahat._arguments import named_columns
from betahat._batch import RollingFit
from betahat._design.batch.windows import Window
from betahat._design.design import Design
from betahat._design.time.timing import timing_of
from betahat._errors import BetahatError
from betahat._estimators.opening import open_design
from betahat._formula import expand, mentioned, transform_of
from betahat._formula.lags import lagged_in
from betahat._models.batch.rolling import fit_windows
from betahat._sources.cells.zones import SEVERAL, as_tzinfo
from betahat._sources.chunk import ColumnType
from betahat._sources.row_order import require_order


def _check_options(window: Window, on: Any, min_rows: Any, counts_rows: bool) -> None:
    if on is not None and not (isinstance(on, str) and on):
        raise BetahatError("on= names the column of dates, times or numbers that orders the rows.")
    if on is None and (window.is_timed or window.units):
        raise BetahatError(
            f"A span of {window.label} needs on=, the column that it is measured in."
        )
    if min_rows is None:
        return
    if not isinstance(min_rows, Integral) or isinstance(min_rows, bool) or int(min_rows) < 1:
        raise BetahatError(f"min_rows must be a whole number from 1, not {min_rows!r}.")
    if counts_rows and 0 < window.rows < int(min_rows):
        raise BetahatError(
            f"min_rows is {min_rows}, but a window has only {window.label}. Lower it."
        )


def _check_ordering(window: Window, on: str, column: ColumnType) -> None:
    kind = column.kind
    if kind == "text" and column.form != "digits":
        raise BetahatError(
            f"The column {on!r} holds text or categories, which cannot order windows. Convert it "
            "to dates or numbers; for a file, give its date_format."
        )
    if window.is_timed and kind != "time":
        raise BetahatError(
            f"A span of {window.label} needs dates or times, but {on!r} holds numbers. Convert "
            "it, or give the span in its own units, such as '30i'."
        )
    if window.units and kind == "time":
        raise BetahatError(
            f"The column {on!r} holds times, so give a span such as '{window.units}d' or "
            f"'{window.units}mo'."
        )


def _require_nothing_learnt(design: Design) -> None:
    for node in design.unlearnt:
        example = transform_of(node).fixed_form.format(x=node.args[0].label)
        raise BetahatError(
            f"{node.label} is learnt from all the rows, so each window and its forecast would see "
            f"later ones. In a rolling fit use fixed numbers, as in {example}."
        )


def _in_zone(window: Window, on: str, zone: str) -> Window:
    if (rules := as_tzinfo(zone)) is not None:
        return window._replace(zone=rules)
    cause = (
        "has several offsets from UTC" if zone == SEVERAL else f"is in the unknown zone {zone!r}"
    )
    raise BetahatError(
        f"A window of {window.label} follows the calendar, but {on!r} {cause}, so it is not known "
        "when its days begin. Convert it to a named zone, such as 'Europe/Oslo', or to local "
        "times without an offset; or give the span in hours, such as '720h'."
    )


def rolling(
    formula: str,
    data: Any,
    window: int | str | timedelta | np.timedelta64 | None = None,
    *,
    on: str | None = None,
    by: str | Sequence[str] | None = None,
    halflife: float | str | timedelta | np.timedelta64 | None = None,
    min_rows: int | None = None,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    time: str | None = None,
    unit: str | Sequence[str] | None = None,
    progress: bool | None = None,
) -> RollingFit:
    """Fit a linear model to the window that ends at each row.

    Every window equals a fresh fit of its rows, and a long one costs no more than a short one.

    Parameters
    ----------
    formula, data, weights, freq, where, progress
        As for `ols`. The columns used are held in memory. `center`, `scale` and orthogonal
        `poly` are refused, as they would learn from later rows.
    window
        A number of rows; ``"expanding"`` or None for all rows so far; or a span of `on`, such as
        ``"30d"``, ``"1h30min"``, ``"6mo"`` or a timedelta, which holds the times in
        ``(t - span, t]``. ``"10i"`` is 10 units of a numeric `on`.
    on
        The column that orders the rows, which need not be sorted. By default, the data's order.
    by
        The column, or columns, whose groups each have windows of their own.
    halflife
        Halve a row's weight each time that it ages by this many rows, or by this span of `on`.
        The errors allow for such weights, which say nothing about a row's variance.
    time, unit
        For lags, as in `grouped`. `time` and `on` each stand for the other if only one is given.
    min_rows
        Fit as soon as a window has this many usable rows. By default it needs one for each
        coefficient, and must also be full: it may not reach back before the first row.

    Returns
    -------
    RollingFit
        `coef`, `se`, `t` and `p` as input rows x coefficients; `nobs`, `r2`, `sigma`, `table()`,
        `plot()`, and `predicted`, each row's prediction by the window before it.

    Notes
    -----
    A span is full once it no longer reaches back before its group's first row. Days and longer
    units follow the calendar of the column's zone, as in Polars: "1d" may last 23 or 25 hours, and
    "24h" never does. They are refused for times with several offsets and no named zone. Months are
    counted back to the same day, so "3mo" from 30 April holds 31 January. In a span, or an
    expanding window with `on`, rows of one time share a window, and are predicted from the window
    of the time before. `predicted` never uses the row's own response.

    With a half-life, let d be the rows' weights, A = X'DX and B = X'D^2 X. The covariance is
    sigma^2 inverse(A) B inverse(A), with the unbiased sigma^2 = SSE / (sum(d) - trace(inverse(A)
    B)). `df_resid` is that divisor times sum(d) / sum(d^2), which is about 2.9 half-lives of rows
    less the coefficients. A row leaves after 100 half-lives, or sooner if `window` is given too.
    Rows that share a time are of one age. In a half-life a day has 24 hours, and a month is a
    twelfth of an average year.

    Examples
    --------
    >>> import betahat as bh
    >>> path = bh.rolling("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [1, 2, 3, 7, 11]}, window=3)
    >>> path.coef[:, 1].round(6).tolist()
    [nan, nan, 1.0, 2.5, 4.0]
    >>> path.predicted.round(6).tolist()
    [nan, nan, nan, 4.0, 9.0]
    """
    span, keys = Window.of(window), () if by is None else named_columns("by", by)
    decay, on = (
        None if halflife is None else Window.of_halflife(halflife),
        time if on is None else on,
    )
    spans = [span, decay] if decay else [span]
    _check_options(span, on, min_rows, counts_rows=freq is None)
    if decay:
        _check_options(decay, on, None, counts_rows=False)
    if time is None and (
        unit is not None or (mentioned(formula) and any(lagged_in(expand(formula))))
    ):
        time = on
    rows = weights, freq, where, timing_of(time, unit), progress
    design, source = open_design(formula, data, *rows, by=keys, not_in_dot=[on])
    if design.formula.absorbed:
        raise BetahatError(
            "Rolling fits do not absorb effects. Write a factor with few "
            "levels as a term, as in y ~ x + C(year)."
        )
    _require_nothing_learnt(design)
    if on:
        for each in spans:
            _check_ordering(each, on, source.column_type(on).as_dates())
        if span.days or span.months:
            span = _in_zone(span, on, source.zone(on))
    with np.errstate(all="ignore"):
        model = fit_windows(design, source, span, on, min_rows and int(min_rows), decay)
    require_order(source)
    return RollingFit(model, source)
