"""The coefficients' covariance, as the sandwich B M B'.

B is the model's `basis`, and the meat M is the variance of the sum of the scores in orthonormal
coordinates. A kind of covariance supplies only M: see `kind.CovarianceKind`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from betahat._errors import BetahatError
from betahat._formula import parse_expression
from betahat._inference.covariance import autocorrelated, bias_reduced, heteroskedastic  # noqa: F401
from betahat._inference.covariance.clustered import cluster
from betahat._inference.covariance.kind import (
    CLASSICAL,
    KINDS,
    Covariance,
    CovarianceKind,
    FittedBlock,
)
from betahat._inference.covariance.refining import CovarianceRefiner, symmetric, unsound_responses
from betahat._inference.covariance.scores import Meat, Scores, sum_meats
from betahat._inference.model import LinearModel
from betahat._inference.passes import require_source
from betahat._sources.chunk import Source

__all__ = [
    "CLASSICAL",
    "Covariance",
    "FittedBlock",
    "covariances",
    "kind_of",
    "require_rows_for_sandwich",
    "with_clusters",
]


def kind_of(vcov: Any) -> CovarianceKind:
    """The kind that a user's `vcov=` stands for."""
    if isinstance(vcov, CovarianceKind):
        if not all(isinstance(name, str) for name in vcov.id_columns):
            raise BetahatError(
                "Here cluster() takes names of columns, as in cluster('firm', 'year'). "
                "Vectors of ids go to ols_arrays(X, y, vcov=cluster(ids))."
            )
        return vcov
    named = {name.lower(): kind for name, kind in KINDS.items()} | {"classical": KINDS["iid"]}
    named["nw"] = named["hac"]  # as in fixest
    named |= dict.fromkeys(("robust", "hetero"), KINDS["HC1"])  # as in Stata and fixest
    if isinstance(vcov, str) and vcov.lower() in named:
        return named[vcov.lower()]()
    raise BetahatError(
        f"Unknown covariance {vcov!r}. Choose 'iid', 'HC0', 'HC1', 'HC2', 'HC3', "
        "cluster('column'), hac(lags) or 'DK'; on the command line, --cluster or --lags."
    )


def with_clusters(vcov: Any, columns: Any) -> Any:
    """The `vcov=` that the keyword `cluster=` is short for."""
    if columns is None:
        return vcov
    if isinstance(columns, str):  # It may be a formula, as in fixest: "~firm + year".
        columns = parse_expression(columns[1:]).columns() if columns[:1] == "~" else [columns]
    kind = "CR1" if vcov in ("iid", "robust", "cluster") else vcov
    if kind not in ("CR1", "CR2", "CR3"):
        raise BetahatError("With cluster=, leave out vcov=, or make it 'CR1', 'CR2' or 'CR3'.")
    return cluster(*columns if isinstance(columns, list | tuple) else [columns], kind=kind)


def require_rows_for_sandwich(source: Source | None) -> Source:
    return require_source(source, "A robust covariance")


def covariances(
    models: Sequence[LinearModel], kind: CovarianceKind, source: Source | None
) -> list[FittedBlock]:
    """Each block's model, which is refined if it needs more digits, and its covariance."""
    if kind == CLASSICAL:
        return list(map(FittedBlock, models))
    source = require_rows_for_sandwich(source)
    models[0].require(kind.needs, f"Unlike 'HC1' and cluster(...), {kind.name}")
    if models[0].df_resid <= 0:
        raise BetahatError("Robust errors need more rows than coefficients.")
    blocks = [Scores(model, source, model.whitener) for model in models]
    others = [Scores(own, source, own.whitener.take(at)) for own, at in models[0].auxiliary]
    meats = sum_meats(kind.meat, blocks + others)
    auxiliary = tuple(meat.matrix for meat in meats[len(blocks) :])
    fitted = map(partial(_sandwich, kind), blocks, meats)
    return [FittedBlock(model, own._replace(auxiliary=auxiliary)) for model, own in fitted]


def _sandwich(kind: CovarianceKind, scores: Scores, meat: Meat) -> FittedBlock:
    """B M B' for one block, after summing the meat again wherever float64 was not enough."""
    model = scores.model
    if responses := unsound_responses(model, meat):
        return CovarianceRefiner(scores, kind, meat).refined(responses)
    matrix = symmetric(model.basis @ meat.matrix @ model.basis.T)
    return FittedBlock(
        model,
        Covariance(kind, meat.label, meat.matrix, meat.df, meat.notes, matrix, None, meat.freedom),
    )
