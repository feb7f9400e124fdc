"""Models side by side."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from betahat._batch import GroupedFit
from betahat._errors import BetahatError
from betahat._fit import Fit, MultiFit
from betahat._report.compare import Comparison, tabulate


def _each_group(title: str, fit: Any) -> list[tuple[str, Any]]:
    if isinstance(fit, GroupedFit):
        return [(f"{title} {name}", own) for name, own in fit._titled_fits()]
    return [(title, fit)]


def compare(
    fits: GroupedFit | Iterable[Fit | MultiFit | GroupedFit] | Mapping[Any, Any],
    *,
    digits: int = 4,
    stars: bool = True,
) -> Comparison:
    """Set fits side by side: estimates, standard errors and the main statistics.

    Parameters
    ----------
    fits
        A list of fits, or a dict whose keys head the columns. A fit of several responses gets a
        column for each, and a grouped fit one for each group.
    digits
        Significant digits of the estimates and standard errors.
    stars
        Whether to mark p-values below 0.05, 0.01 and 0.001.

    Returns
    -------
    Comparison
        Print it, or call ``to_markdown()``, ``to_html()`` or ``to_latex()``.

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"x": [1, 2, 3, 4, 5], "z": [0, 1, 1, 0, 1], "y": [2.0, 4.5, 5.5, 8.0, 9.5]}
    >>> table = bh.compare({"line": bh.ols("y ~ x", data), "both": bh.ols("y ~ x + z", data)})
    >>> table.to_markdown().splitlines()[0].split()
    ['|', '|', 'line', '|', 'both', '|']
    """
    if not isinstance(digits, int) or not 1 <= digits <= 15:
        raise BetahatError(f"digits must be a whole number from 1 to 15; got {digits!r}.")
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
    columns = [(title, estimate) for title, fit in titled for estimate in fit._estimates]
    return tabulate(columns, digits, stars)
