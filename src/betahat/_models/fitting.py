"""From a bound design and its rows to the model that its formula asks for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from betahat._design.blocks import block_of
from betahat._design.design import Design
from betahat._errors import BetahatError
from betahat._formula import Formula
from betahat._inference.covariance import FittedBlock, covariances, kind_of
from betahat._inference.covariance.kind import MissingIdsError
from betahat._inference.model import LinearModel
from betahat._inference.passes import with_measured_sse
from betahat._inference.selected import SELECTED
from betahat._models.absorbed.fitting import fit_absorbed
from betahat._models.ols import fit_ols
from betahat._sources.chunk import Source

# A function that fits the blocks of responses.
Estimator = Callable[[Sequence[Design], Source], Sequence[LinearModel]]


def estimator_for(formula: Formula) -> Estimator:
    """The one place that chooses among the models."""
    if formula.absorbed:
        return fit_absorbed
    return fit_ols


def with_constraints(design: Design, constraints: str | Sequence[str] | None) -> Design:
    """The design with a user's `constraints=`. They are parsed once the levels are known."""
    if constraints is None:
        return design
    texts: Any = constraints if isinstance(constraints, list | tuple) else [constraints]
    if not all(isinstance(text, str) for text in texts):
        raise BetahatError("constraints= takes text, such as 'a + b = 1, c >= 0', or a list of it.")
    if texts and design.formula.endogenous:
        raise BetahatError(
            "constraints= is not available with instruments. Write an equality into the formula: "
            "for a = b, use the one term I(a + b)."
        )
    return replace(design, constraints=", ".join(texts) or None)


def finished(model: LinearModel) -> LinearModel:
    """The model that a design asks for, given least squares on all of its terms.

    Fitting, merging and loading all end with this, so such a model needs no sums of its own.
    """
    if model.design.constraints:
        from betahat._models.constrained.active_set import constrained

        return constrained(model, model.design.constraints)
    if not model.design.formula.endogenous:
        return model
    from betahat._models.instrumental.model import two_stage

    return two_stage(model)


def fit_blocks(designs: Sequence[Design], source: Source) -> list[LinearModel]:
    """A model for each block of responses, corrected against the rows if the fit is very tight."""
    models = estimator_for(designs[0].formula)(designs, source)
    return with_measured_sse(list(map(finished, models)), source)


def noted(model: LinearModel, notes: Sequence[str]) -> LinearModel:
    """The model with further notes, which come first and are saved along with it."""
    statistics = model.statistics._replace(notes=(*notes, *model.statistics.notes))
    return replace(model, statistics=statistics)


def with_covariance(
    models: Sequence[LinearModel], vcov: Any, source: Source | None
) -> list[FittedBlock]:
    """Each model with the covariance that `vcov` asks for.

    If some fitted rows have no cluster id, the models are fitted again without those rows. So the
    result is the same as if `vcov` had been given to the first fit.
    """
    kind, whole = kind_of(vcov), models[0].design.whole
    try:
        return covariances(models, kind, source)
    except MissingIdsError:
        assert source is not None
        models[0].require_standalone("Leaving out the rows that have no cluster id")
        required = tuple(dict.fromkeys(whole.required + kind.id_columns))
        types = {**whole.types, **{name: source.column_type(name) for name in required}}
        whole = replace(whole, required=required, types=types)
        again = fit_blocks([block_of(whole, m.design.response_set) for m in models], source)
        if SELECTED in models[0].statistics.notes:
            again = [noted(again[0], [SELECTED])]
        return covariances(again, kind, source)
