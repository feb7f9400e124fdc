"""From a bound design and its rows to a solved model and its covariance."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from betahat._core.levels import INDICATOR
from betahat._core.solver import SMALLEST_SHARE
from betahat._design.design import Design
from betahat._design.identifiers import require_repeated_levels
from betahat._errors import BetahatError
from betahat._inference.covariance import Cluster, covariance, kind_of
from betahat._inference.covariance.clustered import MissingIdsError
from betahat._inference.estimate import Covariance
from betahat._inference.model import LinearModel, solve_model
from betahat._inference.passes import with_measured_sse
from betahat._models.absorbed.fitting import absorbed_model
from betahat._models.first_pass import source_statistics
from betahat._sources.chunk import Source


def _require_resolved_products(model: LinearModel) -> None:
    """A factor times a number is summed about 0, so its digits count from its whole size."""
    if not any(key.multiplier != INDICATOR for key in model.coding.keys):
        return
    spread = model.unscaled_variances[model.intercept :] * model.moments.squares()[: model.p]
    for predictor, cancellation in zip(model.coding.predictors, spread.tolist(), strict=True):
        is_product = predictor.numeric not in (INDICATOR, *predictor.parts)
        if is_product and cancellation * SMALLEST_SHARE > 5:
            raise BetahatError(
                f"{predictor.name} is too far from 0, beside what the other terms leave of it, to "
                "keep 10 digits. Centre its numeric part, as in center(x), or even out the weights."
            )


def fit_design(design: Design, source: Source) -> LinearModel:
    if design.absorbed:
        model = absorbed_model(design, source)
    else:
        statistics = source_statistics(design, source)
        if levels := statistics.summary.levels:
            require_repeated_levels(design, levels.keys, statistics.nobs)
        model = solve_model(design, statistics)
        _require_resolved_products(model)
    return with_measured_sse(model, source)


def with_covariance(
    model: LinearModel, vcov: Any, source: Source | None
) -> tuple[LinearModel, Covariance]:
    """Another covariance. Rows without a cluster id leave, as if it had been asked for at first."""
    kind = kind_of(vcov)
    try:
        return covariance(model, kind, source)
    except MissingIdsError:
        assert isinstance(kind, Cluster)
        assert source is not None
        required = tuple(dict.fromkeys(model.design.required + kind.columns))
        types = {**model.design.types, **{name: source.column_type(name) for name in required}}
        model = fit_design(replace(model.design, required=required, types=types), source)
        return covariance(model, kind, source)
