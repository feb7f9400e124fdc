"""From a bound design and its rows to the model that its formula asks for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from betahat._design.design import Design
from betahat._formula import Formula
from betahat._inference.covariance import Covariance, covariance, kind_of
from betahat._inference.covariance.kind import MissingIdsError
from betahat._inference.model import LinearModel
from betahat._inference.passes import with_measured_sse
from betahat._models.absorbed.fitting import fit_absorbed
from betahat._models.absorbed.model import AbsorbedModel
from betahat._models.ols import OlsModel, fit_ols
from betahat._sources.chunk import Source


class Estimator(NamedTuple):
    model: type[LinearModel]
    fit: Callable[[Design, Source], LinearModel]


def estimator_for(formula: Formula) -> Estimator:
    """The one place that chooses among the models."""
    if formula.absorbed:
        return Estimator(AbsorbedModel, fit_absorbed)
    return Estimator(OlsModel, fit_ols)


def fit_design(design: Design, source: Source) -> LinearModel:
    return with_measured_sse(estimator_for(design.formula).fit(design, source), source)


def with_covariance(
    model: LinearModel, vcov: Any, source: Source | None
) -> tuple[LinearModel, Covariance]:
    """Another covariance. Rows without a cluster id leave, as if it had been asked for at first."""
    kind = kind_of(vcov)
    try:
        return covariance(model, kind, source)
    except MissingIdsError:
        assert source is not None
        required = tuple(dict.fromkeys(model.design.required + kind.id_columns))
        types = {**model.design.types, **{name: source.column_type(name) for name in required}}
        model = fit_design(replace(model.design, required=required, types=types), source)
        return covariance(model, kind, source)
