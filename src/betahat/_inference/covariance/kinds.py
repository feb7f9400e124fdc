"""What `vcov=` may be."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

from betahat import _limits
from betahat._errors import BetahatError

_NAMES = {"iid": "iid", "classical": "iid", **{f"hc{k}": f"HC{k}" for k in range(4)}}


@dataclass(frozen=True)
class Cluster:
    columns: tuple[Any, ...]  # names, once `ols_arrays` has named any vectors


@dataclass(frozen=True)
class Hac:
    lags: int | None = None


Kind: TypeAlias = str | Cluster | Hac


def cluster(*columns: Any) -> Cluster:
    """Errors that allow any correlation among rows that share a value of one of the columns.

    They follow fixest: the factor G/(G-1) (n-1)/(n-k) and t(G-1), for the smallest number of
    clusters G. Rows without an id are left out. `ols_arrays` takes vectors of ids instead.

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 6, 4, 7], "firm": list("aabbcc")}
    >>> round(bh.ols("y ~ x", data, vcov=bh.cluster("firm")).se["x"], 3)
    0.141
    """
    if not 1 <= len(columns) <= _limits.CLUSTER_COLUMNS:
        raise BetahatError(
            f"cluster() takes from 1 to {_limits.CLUSTER_COLUMNS} columns, as in cluster('firm')."
        )
    named = all(isinstance(column, str) for column in columns)
    return Cluster(tuple(dict.fromkeys(columns)) if named else columns)


def hac(lags: int | None = None) -> Hac:
    """Newey-West errors for rows in time order, correlated up to `lags` rows apart.

    The kernel is Bartlett's, with no prewhitening or small-sample factor. The default is
    floor(4 (n/100)**(2/9)) lags.

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 6, 4, 7]}
    >>> round(bh.ols("y ~ x", data, vcov=bh.hac(lags=1)).se["x"], 3)
    0.108
    """
    if lags is not None and (not isinstance(lags, Integral) or lags < 0):
        raise BetahatError(f"lags must be a whole number from 0, not {lags!r}.")
    return Hac(None if lags is None else int(lags))


def kind_of(vcov: Any) -> Kind:
    if isinstance(vcov, Cluster) and not all(isinstance(name, str) for name in vcov.columns):
        raise BetahatError(
            "Here cluster() takes names of columns, as in cluster('firm', 'year'). "
            "Vectors of ids go to ols_arrays(X, y, vcov=cluster(ids))."
        )
    if isinstance(vcov, Cluster | Hac):
        return vcov
    if isinstance(vcov, str) and vcov.lower() in (*_NAMES, "hac"):
        return _NAMES.get(vcov.lower(), Hac())
    raise BetahatError(
        f"Unknown covariance {vcov!r}. Choose 'iid', 'HC0', 'HC1', 'HC2', 'HC3', "
        "cluster('column') or hac(lags); on the command line, --cluster or --lags."
    )
