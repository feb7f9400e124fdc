"""Robust covariances. Each family supplies its meat, and `sandwich` does the rest."""

from __future__ import annotations

from functools import partial
from typing import Any

from betahat._errors import BetahatError
from betahat._inference.covariance import autocorrelated, clustered, heteroskedastic
from betahat._inference.covariance.kinds import Cluster, Hac, Kind, cluster, hac, kind_of
from betahat._inference.covariance.sandwich import assemble
from betahat._inference.estimate import Covariance
from betahat._inference.model import LinearModel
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

_FAMILIES: dict[type, object] = {Cluster: clustered, Hac: autocorrelated}


def require_rows_for_sandwich(source: Source | None) -> Source:
    return require_source(source, "A robust covariance")


def covariance(
    model: LinearModel, vcov: Any, source: Source | None
) -> tuple[LinearModel, Covariance]:
    """The covariance that `vcov` names, and the model, with more digits if that needs them."""
    kind = kind_of(vcov)
    if kind == "iid":
        return model, Covariance()
    source = require_rows_for_sandwich(source)
    if model.absorbed and (isinstance(kind, Hac) or kind in ("HC2", "HC3")):
        raise BetahatError(
            f"{'HAC' if isinstance(kind, Hac) else kind} errors are not available with absorbed "
            "effects. Use 'HC1' or cluster(...), or write the effects as factors: C(firm)."
        )
    if model.df_resid <= 0:
        raise BetahatError("Robust errors need more rows than coefficients.")
    family: Any = _FAMILIES.get(type(kind), heteroskedastic)
    return assemble(model, source, partial(family.summed, kind))
