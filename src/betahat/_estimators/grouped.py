"""A fit for each group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from betahat._arguments import named_columns
from betahat._batch import GroupedFit
from betahat._design.time.timing import timing_of
from betahat._estimators.opening import open_design
from betahat._inference.covariance import (
    CLASSICAL,
    kind_of,
    require_rows_for_sandwich,
    with_clusters,
)
from betahat._models.batch.each_group import fit_each_group
from betahat._models.batch.grouped import fit_groups
from betahat._models.batch.robust import is_batched
from betahat._models.learning import learn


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
    vcov: Any = "iid",
    cluster: str | Sequence[str] | None = None,
    progress: bool | None = None,
) -> GroupedFit:
    """Fit a linear model to each group of rows, in one pass over data in any order.

    Parameters
    ----------
    formula, data, weights, freq, where, vcov, cluster, progress
        As for `ols`.
    by
        The column, or columns, whose values make the groups. A row without one is left out.
    time, unit
        As for `ols`. Lags follow `unit` from one group into another; without it, each group is
        a unit.

    Returns
    -------
    GroupedFit
        `coef`, `se`, `t` and `p` as groups x coefficients, with NaN for what a group cannot
        determine; `nobs`, `r2`, `sigma`, `table()`, `predict`, `fitted()` and `residuals()`.
        Index it by a key for a `Fit`.

    Notes
    -----
    Within one group or window, a constant or collinear column, or an absent level, has a NaN
    coefficient. With no more rows than coefficients, the first ones are given, without errors. If
    the baseline level is absent, the first level that is present takes its place and is NaN. If the
    level of `ref=` is absent, what compares with it is NaN. `predict` refuses a group or level that
    the data never had.

    `result[key]` reads no rows, but its residuals, diagnostics and robust errors do. It merges with
    other groups of the same `by`, and not with a fit of the whole file. Under HC0, HC1 or clusters,
    a pickled result has only the arrays.

    With several responses, each uses its own rows, and the figures gain a last axis. `nobs` and
    `df_resid` gain one only if the responses differ in them, and the wide table then has `y1_nobs`
    and so on. `result[key]["y1"]` is one response's `Fit`.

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
    kind = kind_of(with_clusters(vcov, cluster))
    rows = weights, freq, where, timing, progress
    design, source = open_design(
        formula, data, *rows, by=keys, required=kind.id_columns, takes_instruments=True
    )
    design = learn(design, source)
    if design.formula.absorbed or design.formula.endogenous or not is_batched(kind):
        return GroupedFit(fit_each_group(design, source, kind), source)
    if kind != CLASSICAL:
        require_rows_for_sandwich(source)
    return GroupedFit(fit_groups(design, source, kind), source)
