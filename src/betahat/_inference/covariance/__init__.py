"""Robust covariances. Each family supplies its meat; `Estimate` wraps it in the model's basis."""

from __future__ import annotations

from typing import Any

from betahat._errors import BetahatError
from betahat._inference.covariance import autocorrelated, clustered, heteroskedastic
from betahat._inference.covariance.kinds import Cluster, Hac, Kind, cluster, hac, kind_of
from betahat._inference.estimate import Covariance
from betahat._inference.model import Model
from betahat._inference.passes import require_source
from betahat._sources.chunk import Source

__all__ = [
    "Cluster",
    "Hac",
    "Kind",
    "cluster",
    "covariance",
    "hac",
    "kind_of",
    "require_rows_for_sandwich",
]


def require_rows_for_sandwich(source: Source | None) -> Source:
    return require_source(source, "A robust covariance")


def covariance(model: Model, vcov: Any, source: Source | None) -> Covariance:
    """The covariance that `vcov` names, in the coordinates where the columns are orthonormal."""
    kind = kind_of(vcov)
    if kind == "iid":
        return Covariance()
    source = require_rows_for_sandwich(source)
    if model.absorbed and (isinstance(kind, Hac) or kind in ("HC2", "HC3")):
        raise BetahatError(
            f"{'HAC' if isinstance(kind, Hac) else kind} errors are not available with absorbed "
            "effects. Use 'HC1' or cluster(...), or write the effects as factors: C(firm)."
        )
    if model.df_resid <= 0:
        raise BetahatError("Robust errors need more rows than coefficients.")
    if isinstance(kind, Cluster):
        return clustered.covariance(model, kind, source)
    if isinstance(kind, Hac):
        return autocorrelated.covariance(model, kind, source)
    return heteroskedastic.covariance(model, kind, source)
