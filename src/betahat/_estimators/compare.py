"""Models side by side."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from betahat._batch import GroupedFit
from betahat._errors import BetahatError
from betahat._fit import Fit, MultiFit
from betahat._penalised import unwrapped
from betahat._report.compare import Comparison
from betahat._report.compare.contents import STATISTICS, USUAL, Contents
from betahat._report.compare.names import Labels


def _each_group(title: str, fit: Any) -> list[tuple[str, Any]]:
    if isinstance(fit, GroupedFit):
        return [(f"{title} {name}", own) for name, own in fit._titled_fits()]
    return [(title, unwrapped(fit))]


def _columns(fits: Any) -> list[tuple[str, Any]]:
    """The title and the fit of each column: one for each response of each fit or group."""
    if isinstance(fits, GroupedFit):
        titled = list(fits._titled_fits())
    elif isinstance(fits, Mapping):
        titled = [(str(title), fit) for title, fit in fits.items()]
    else:
        listed = fits if isinstance(fits, Iterable) else [fits]
        titled = [(f"({number})", fit) for number, fit in enumerate(listed, 1)]
    titled = [pair for title, fit in titled for pair in _each_group(title, fit)]
    if not titled or not all(isinstance(fit, Fit | MultiFit) for _, fit in titled):
        raise BetahatError("compare needs a list or a dict of fits, such as compare([fit1, fit2]).")
    for title, fit in titled:
        fit._known.require(f"Comparing {title}")
    return [
        (title, own)
        for title, fit in titled
        for own in (fit if isinstance(fit, MultiFit) else [fit])
    ]


def _require(holds: bool, option: str, expected: str, value: Any) -> None:
    if not holds:
        raise BetahatError(f"{option}= must be {expected}; got {value!r:.60}.")


def _listed(option: str, value: Any, kind: type = str, of: str = "names") -> list[Any]:
    """One value or several, as a list."""
    values = (
        list(value)
        if isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        else [value]
    )
    _require(all(isinstance(each, kind) for each in values), option, f"a list of {of}", value)
    return values


def compare(
    fits: GroupedFit | Iterable[Fit | MultiFit | GroupedFit] | Mapping[Any, Any],
    *,
    keep: str | Iterable[str] | None = None,
    drop: str | Iterable[str] | None = None,
    labels: Mapping[str, str] | None = None,
    stars: bool | float | Iterable[float] = True,
    digits: int | None = None,
    decimals: int | None = None,
    stats: str | Iterable[str] | None = None,
    rows: Mapping[str, Iterable[Any]] | None = None,
    caption: str = "",
) -> Comparison:
    """Set fits side by side, in a table for a terminal, a notebook or a paper.

    Below the estimates come a Yes/No row for each absorbed effect, the statistics, the number of
    clusters and the first-stage F. Notes give each fit's errors, instruments, sample and weights.

    Parameters
    ----------
    fits
        A list of fits, or a dict whose keys head the columns. A fit of several responses gets a
        column for each, and a grouped fit one for each group.
    keep, drop
        The coefficients to show, in this order, and those to leave out. Give a coefficient's name,
        a term such as ``"town"`` for all its columns, or a pattern in which ``*`` is any text.
        `drop` also takes the rows below the estimates, such as ``"Clusters"``.
    labels
        What to print for a coefficient, variable, response, absorbed effect or row, by its name.
        Levels and interactions follow their variables: ``town[Oslo]`` becomes ``Town: Oslo``.
        Here and in `keep` and `drop`, a name that no fit has is refused.
    stars
        The p-values below which an estimate gains a star, such as ``(0.1, 0.05, 0.01)``. True is
        0.05, 0.01 and 0.001, and False is no stars.
    digits, decimals
        Significant digits (4 by default), or else a fixed number of decimal places.
    stats
        The statistics to show, in order. The default is nobs, r2, adj_r2, r2_within, sigma, aic
        and bic. The others are df_resid, rmse, f, loglik, and cv_rmse and cv_r2, which come from
        each fit's ``cross_validate()`` and so read its rows again.
    rows
        Rows of your own, each with a value for every column: ``{"Controls": [False, True]}``.
        True and False are printed as Yes and No, and None as an empty cell.
    caption
        The table's title.

    Returns
    -------
    Comparison
        Print it, ``save(path)`` it, or call ``to_markdown()``, ``to_html()`` or ``to_latex()``.

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"x": [1, 2, 3, 4, 5], "z": [0, 1, 1, 0, 1], "y": [2.0, 4.5, 5.5, 8.0, 9.5]}
    >>> table = bh.compare({"line": bh.ols("y ~ x", data), "both": bh.ols("y ~ x + z", data)})
    >>> table.to_markdown().splitlines()[0].split()
    ['|', '|', 'line', '|', 'both', '|']
    """
    columns = _columns(fits)
    for option, value, least in ("digits", digits, 1), ("decimals", decimals, 0):
        is_whole = isinstance(value, Integral) and value in range(least, 16)
        _require(value is None or is_whole, option, f"a whole number from {least} to 15", value)
    _require(None in (digits, decimals), "digits", "left out if decimals= is given", digits)
    for option, named in ("labels", labels), ("rows", rows):
        _require(isinstance(named, Mapping | None), option, "a dict", named)
    if isinstance(stars, Integral | np.bool_ | None) and stars in (True, False, None):
        stars = (0.05, 0.01, 0.001) if stars else ()
    levels = _listed("stars", stars, Real, "p-values")
    _require(all(0 < level < 1 for level in levels), "stars", "p-values between 0 and 1", stars)
    stats = USUAL if stats is None else _listed("stats", stats)
    for name in stats:
        _require(name in STATISTICS, "stats", f"among {', '.join(STATISTICS)}", name)
    own_rows = {str(name): _listed("rows", row, object) for name, row in (rows or {}).items()}
    for row in own_rows.values():
        _require(len(row) == len(columns), "rows", f"lists of {len(columns)}, one per column", row)
    contents = Contents(
        None if keep is None else _listed("keep", keep),
        _listed("drop", () if drop is None else drop),
        Labels(labels or {}),
        sorted(set(map(float, levels)), reverse=True),
        int(digits or 4),
        decimals and int(decimals),
        stats,
        own_rows,
        str(caption or ""),
    )
    return contents.table(*zip(*columns, strict=True))
