"""Ordinary and weighted least squares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from betahat._design.blocks import blocks_of
from betahat._design.time.timing import Timing, timing_of
from betahat._errors import BetahatError
from betahat._estimators.moments import Moments, fit_moments
from betahat._estimators.opening import open_design
from betahat._fit import result
from betahat._formula import quote
from betahat._inference.covariance import (
    CLASSICAL,
    covariances,
    kind_of,
    require_rows_for_sandwich,
    with_clusters,
)
from betahat._inference.covariance.clustered import Cluster
from betahat._models.fitting import fit_blocks, with_constraints
from betahat._models.learning import learn
from betahat._sources.frames.arrays import one_column, split_columns, table_of


def ols(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    freq: str | None = None,
    where: str | None = None,
    constraints: str | Sequence[str] | None = None,
    time: str | None = None,
    unit: str | Sequence[str] | None = None,
    vcov: Any = "iid",
    cluster: str | Sequence[str] | None = None,
    progress: bool | None = None,
) -> Any:
    """Fit a linear model by least squares.

    Parameters
    ----------
    formula
        As in R: ``"log(price) ~ area + I(area**2) + district"``. ``"y1 + y2 ~ x"`` fits several
        responses, and ``"y ~ x | firm + year"`` absorbs fixed effects. ``"y ~ x | d ~ z"``
        is two-stage least squares, with ``z`` as the instrument for ``d``.
    data
        A path, glob or list of paths; `file`; a pandas, Polars, Arrow, Dask or Spark table; a
        dict of columns; an iterable of tables; or `Moments`.
    weights
        The column of analytic weights, proportional to 1 / variance.
    freq
        The column that says how many times each row occurred.
    where
        Fit only the rows where this is true, such as ``"age > 30 & town != 'Oslo'"``.
    constraints
        Linear equalities and inequalities in the coefficients' names: ``"a + b = 1, c >= 0"``.
        ``town[*]`` is each level's coefficient and ``.`` each slope, so ``"sum(.) = 1, . >= 0"``
        gives the weights of a portfolio. Each equality returns a degree of freedom, as does each
        inequality that binds. Errors then take it as known which bind, and a note says so.
    time, unit
        The column of dates or periods and, in a panel, that of the ids. ``lag``, ``lead`` and
        ``diff`` in the formula follow them, as `hac` does, so the rows may be in any order.
    vcov
        ``"iid"``, ``"HC0"`` to ``"HC3"``, `cluster`, `hac` or `driscoll_kraay`.
        ``"robust"`` is ``"HC1"``.
    cluster
        One or more columns of ids: short for ``vcov=cluster(...)``.
    progress
        Whether long passes show a progress bar; by default they do on a terminal.

    Returns
    -------
    Fit, or MultiFit for several responses

    Notes
    -----
    As in R, `.` includes the `weights` column, and a note says so. Unlike in R, a column removed by
    `-` does not cost the rows where it is missing. In an option of a function, `[1, 2]`, `c(1, 2)`
    and `1:2` are lists, and `T`, `F`, `Inf` and `NULL` are constants; anywhere else those four are
    names of columns.

    In conditions, false and missing is false, true or missing is true, and `%in%` is false for a
    missing value. A time that the clocks skip or repeat, or in a column with several offsets, must
    be written with its offset. In a frame, text such as "2024-01-31" is a date wherever one is
    expected, and a factor as a term by itself.

    A boolean is one column, so `x:flag` is a product; `C(flag)` has a column for each level, and
    `flag/x` a slope for each. Absorbed effects count as lower-order terms, so `C(t, ref=5):treat |
    id + t` leaves out period 5. `i()` leaves out its references whatever the other terms are.

    `min_count` counts rows by `freq`, never pools the `ref=` level, and takes one more pass.
    `update` keeps its choice of levels and `merge` refuses different ones, so use `keep=` for
    generators, rolling fits and parts that you will merge.

    Knots are R's type 7 quantiles of the rows where the input is present and `where` holds; `freq`
    counts and `weights` does not. Tied quantiles stay as a repeated knot, and those that tie with a
    boundary move an eighth of the way to the next knot. `cut` of dates takes whole days in the
    column's zone, and each interval holds its first day.

    What is learnt from the rows goes outside a lag: `poly(lag(x), 2)`. With dates, a period that no
    unit has is not a gap; if it should be, number the periods.

    Examples
    --------
    >>> import betahat as bh
    >>> fit = bh.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [2.0, 4.5, 5.5, 8.0]})
    >>> round(fit.coef["x"], 2), round(fit.stats.r2, 3)
    (1.9, 0.976)
    """
    timing = timing_of(time, unit)
    vcov = with_clusters(vcov, cluster)
    if isinstance(data, Moments):
        if timing:
            raise BetahatError("time= needs the rows, and moments hold only their summary.")
        return fit_moments(formula, data, weights, freq, vcov, where, constraints)
    return _fit(
        formula,
        data,
        weights,
        freq,
        vcov,
        constraints,
        where=where,
        timing=timing,
        progress=progress,
    )


def _fit(
    formula: str,
    data: Any,
    weights: str | None,
    freq: str | None,
    vcov: Any,
    constraints: str | Sequence[str] | None = None,
    *,
    where: str | None = None,
    timing: Timing | None = None,
    not_in_dot: Sequence[str | None] = (),
    several: bool = False,
    progress: bool | None = None,
) -> Any:
    """The steps of one fit, which docs/architecture.md describes in the same order.

    `not_in_dot` are columns that `.` in the formula must not stand for, and `several` asks for a
    `MultiFit` even if there is one response.
    """
    kind = kind_of(vcov)
    rows = weights, freq, where, timing, progress
    design, source = open_design(
        formula,
        data,
        *rows,
        required=kind.id_columns,
        not_in_dot=not_in_dot,
        takes_instruments=True,
    )
    if kind != CLASSICAL:
        # A sandwich reads the rows twice, so refuse a stream before the first pass uses it up.
        require_rows_for_sandwich(source)
    design = with_constraints(design, constraints)
    models = fit_blocks(blocks_of(learn(design, source)), source)
    return result(covariances(models, kind, source), source, several)


def ols_arrays(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    freq: Any = None,
    names: Sequence[str] | None = None,
    constraints: str | Sequence[str] | None = None,
    vcov: Any = "iid",
) -> Any:
    """Fit `y` on the columns of `X`, which are not copied.

    Parameters
    ----------
    X
        Rows x predictors, or one predictor as a vector. NaN marks a missing value.
    y
        A vector, or rows x responses.
    intercept
        Whether to add an intercept.
    weights, freq
        Vectors of analytic and of frequency weights.
    names
        For the columns of `X`; by default their own, or ``x1, x2, ...``.
    constraints
        As for `ols`, in those names.
    vcov
        As for `ols`; `cluster` takes vectors of ids here.

    Returns
    -------
    Fit, or MultiFit if `y` has two dimensions

    Examples
    --------
    >>> import betahat as bh
    >>> bh.ols_arrays([[1, 0], [2, 1], [3, 0], [5, 1]], [3, 8, 7, 14]).coef
    Intercept  1.00000
    x1         2.00000
    x2         3.00000
    """
    (predictors, own_names), (responses, y_names) = split_columns("X", X), split_columns("y", y)
    if names is None:
        names = own_names or [f"x{j + 1}" for j in range(len(predictors))]
    x_names = list(names)
    distinct = {name for name in x_names if isinstance(name, str) and name}
    if isinstance(names, str) or not len(x_names) == len(distinct) == len(predictors):
        raise BetahatError(
            f"names= must be a list of {len(predictors)} different names, one per column of X."
        )
    if not responses:
        raise BetahatError("y has no columns.")
    columns = dict(zip(x_names, predictors, strict=True))

    def add(name: str, values: Any) -> str:
        while name in columns:
            name += "_"
        columns[name] = values
        return name

    several = len(getattr(y, "shape", ())) == 2 or len(responses) > 1
    y_names = y_names or ([f"y{j + 1}" for j in range(len(responses))] if several else ["y"])
    left = " + ".join(quote(add(*pair)) for pair in zip(y_names, responses, strict=True))
    weights, freq = (
        None if values is None else add(name, one_column(name, values))
        for name, values in (("weights", weights), ("freq", freq))
    )
    clusters: tuple[str, ...] = ()
    if isinstance(vcov, Cluster):
        if any(isinstance(ids, str) for ids in vcov.columns):
            raise BetahatError("With arrays, cluster() takes vectors of ids: cluster(firm_ids).")
        clusters = tuple(add("cluster", one_column("cluster", ids)) for ids in vcov.columns)
        vcov = replace(vcov, columns=clusters)
    formula = f"{left} ~ {'.' if intercept else '0 + .'}"
    table, not_in_dot = table_of(columns), (weights, *clusters)
    return _fit(
        formula, table, weights, freq, vcov, constraints, not_in_dot=not_in_dot, several=several
    )
