"""A fit for each group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from betahat._batch import GroupedFit
from betahat._design.binding import bind
from betahat._design.design import Design, require_columns, weight_columns
from betahat._engines import open_data
from betahat._errors import BetahatError
from betahat._formula import mentioned
from betahat._models.batch.grouped import fit_groups
from betahat._models.learning import learn
from betahat._sources.chunk import Source


def key_columns(by: Any) -> tuple[str, ...]:
    names = (by,) if isinstance(by, str) else by
    if not (
        isinstance(names, list | tuple) and names and all(isinstance(n, str) and n for n in names)
    ):
        raise BetahatError("by= names a column of the data, or is a list of such names.")
    return tuple(dict.fromkeys(names))


def open_batch(
    formula: str,
    data: Any,
    by: tuple[str, ...],
    on: tuple[str, ...],
    weights: str | None,
    freq: str | None,
    progress: bool | None,
) -> tuple[Design, Source]:
    """The design, whose `required` columns are the keys; '.' stands for no key or time."""
    source = open_data(data, mentioned(formula) + weight_columns(weights, freq) + by + on, progress)
    require_columns(source, on)
    design = bind(formula, source, weights, freq, by, by + on)
    if design.formula.absorbed:
        raise BetahatError(
            "Grouped and rolling fits do not absorb effects. Write a factor with few levels as a "
            "term, as in y ~ x + C(year)."
        )
    return design, source


def grouped(
    formula: str,
    data: Any,
    by: str | Sequence[str],
    *,
    weights: str | None = None,
    freq: str | None = None,
    progress: bool | None = None,
) -> GroupedFit:
    """Fit a linear model to each group of rows, in one pass over data in any order.

    Parameters
    ----------
    formula, data, weights, freq, progress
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
    design, source = open_batch(formula, data, key_columns(by), (), weights, freq, progress)
    return GroupedFit(fit_groups(learn(design, source), source), source)
