"""Fit a model whose fixed effects are absorbed.

One pass sums every column by level. From those sums come, in turn, the singleton rows, the effects'
degrees of freedom, and the cross-products that the effects leave, which are solved as usual.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core import row_sums
from betahat._core.absorbing import graphs
from betahat._core.absorbing.dummies import Dummies
from betahat._core.absorbing.gradients import MOST_ITERATIONS, NotConvergedError
from betahat._core.absorbing.projecting import (
    Projected,
    Unevenness,
    project_on_one,
    project_on_several,
)
from betahat._core.columns import Columns, Mask
from betahat._core.dd import DD, Floats, bands
from betahat._core.moments import CentredMoments
from betahat._core.tolerances import SMALLEST_SHARE, UNEVEN_WEIGHT_RATIO
from betahat._design.blocks import for_later_passes
from betahat._design.coding import Coding, code
from betahat._design.design import Design
from betahat._design.effects import Effect
from betahat._design.identifiers import require_repeated_levels
from betahat._engines.threads import ordered_map, serial_blas
from betahat._errors import BetahatError
from betahat._models.absorbed.level_sums import (
    AbsorbedStatistics,
    EffectSums,
    HeldRows,
    absorbed_chunk,
    merge_absorbed,
)
from betahat._models.absorbed.model import Absorbed, AbsorbedModel
from betahat._models.absorbed.rank import effects_rank
from betahat._models.first_pass import FirstPass
from betahat._models.solving import require_rows
from betahat._sources.chunk import Source

_LIGHT_ROWS_NOTE = (
    "The least weight is lost beside the total. The slopes are accurate, but effects that only "
    "the lightest rows determine, and those rows' fitted values, may not be."
)


def _joined(parts: Sequence[HeldRows]) -> HeldRows:
    def columns(lists: Any) -> list[Any]:
        return [np.concatenate(column) for column in zip(*lists, strict=True)]

    weights = [part.weights for part in parts if part.weights is not None]
    codes, responses = columns(p.codes for p in parts), columns(p.responses for p in parts)
    largest = np.max([part.largest for part in parts], axis=0)
    return HeldRows(codes, np.concatenate(weights) if weights else None, responses, largest)


def _singletons(
    effects: Sequence[EffectSums], rows: HeldRows | None, m: int
) -> tuple[list[NDArray[np.int64]], Mask, Floats, Floats]:
    """The counts left in each level, and the singleton rows: which, their weights and responses."""
    if rows is None:
        [(_, counts, sums, cells)] = effects
        alone, end = counts == 1, sums.shape[1] - len(cells)
        responses = (sums[alone, end - m : end] / sums[alone, :1]).hi.T
        return [np.where(alone, 0, counts)], alone, sums.hi[alone, 0], responses
    counts = np.concatenate([e.counts for e in effects])
    dropped = np.zeros(len(rows.codes[0]), bool)
    starts = list(accumulate((len(e.counts) for e in effects), initial=0))
    if (counts == 1).any():
        numbered = np.array(
            [codes + np.int32(start) for codes, start in zip(rows.codes, starts, strict=False)]
        )
        left, numbers = np.zeros(len(counts), np.int64), np.arange(len(dropped))
        for codes in numbered:
            np.add.at(left, codes, numbers)
        graphs.peel_singletons(numbered, counts, left, dropped)
    which = np.flatnonzero(dropped)
    weights = np.ones(len(which)) if rows.weights is None else rows.weights[which]
    return (
        np.split(counts, starts[1:-1]),
        dropped,
        weights,
        np.array([y[which] for y in rows.responses], float),
    )


def _total_squares(responses: CentredMoments, weights: Floats, singletons: Floats) -> Floats:
    """Each response's SST without the singletons, which are merged in with negative weights."""
    if len(weights):
        columns = Columns(list(singletons), np.zeros(len(weights), bool), np.sqrt(weights))
        shift = responses.mean.hi
        weight, mean, cross = CentredMoments.from_products(
            row_sums.exact_products(columns, shift), shift
        )
        responses = responses.merge(CentredMoments(-weight, mean, -cross))
    return responses.cross.hi.diagonal().clip(0)


def _centred_sums(effect: EffectSums, coding: Coding, mean: DD) -> DD:
    """Levels x (predictors, responses): the weighted sums about the overall mean."""
    numeric = effect.sums.shape[1] - len(effect.cells)
    place = {key: numeric + j for j, key in enumerate(effect.cells)}
    columns = [*range(1, numeric), *(place[key] for key in coding.keys)]
    centred = DD.zeros(len(effect.keys), len(mean.hi))

    def centre(levels: slice) -> None:
        sums = effect.sums[levels].T
        centred[levels] = (coding.columns(sums[columns]) - mean[:, None] * sums[0].copy()).T

    list(ordered_map(centre, bands(*centred.shape)))
    return centred


def _unevenness(rows: HeldRows | None, coding: Coding) -> Unevenness:
    if rows is None or rows.weights is None:
        return Unevenness()
    is_numeric = coding.of_numeric(np.ones(len(rows.largest)))
    largest = np.where(is_numeric, coding.of_numeric(rows.largest), 1)
    return Unevenness(float(rows.weights.max() / rows.weights.min()), largest)


def _not_resolved(uneven: Unevenness) -> BetahatError:
    if uneven.ratio > UNEVEN_WEIGHT_RATIO:
        return BetahatError(
            "The absorbed effects cannot be found to full accuracy, because the weights are so "
            f"uneven: the least is {1 / uneven.ratio:.0e} of the greatest. Narrow their range, "
            "give negligible rows a weight of 0, or absorb one factor and write the others as "
            "C(name)."
        )
    return BetahatError(
        f"The absorbed effects did not converge in {MOST_ITERATIONS:,} iterations. "
        "Absorb fewer factors, or check the weights for extreme values."
    )


def _project(
    effects: Sequence[EffectSums],
    rows: HeldRows | None,
    coding: Coding,
    moments: CentredMoments,
    uneven: Unevenness,
) -> Projected:
    """The first factor is eliminated exactly, so the largest goes first."""
    order = sorted(range(len(effects)), key=lambda f: -len(effects[f].keys))
    sums = [_centred_sums(effects[f], coding, moments.mean) for f in order]
    totals = [effects[f].sums[:, 0] for f in order]
    if rows is None:
        return project_on_one(sums[0], totals[0], moments)
    roots = None if rows.weights is None else np.sqrt(rows.weights)
    weights = None if roots is None else DD(roots) * roots  # rounded as they were for the sums
    dummies = Dummies([rows.codes[f] for f in order], weights, totals, ordered_map)
    longest = max(*dummies.sizes, *(int(e.counts.max()) for e in effects))
    drift = longest * float(effects[0].counts.sum()) ** 0.5
    try:
        projected = project_on_several(dummies, sums, moments, uneven, drift)
    except NotConvergedError:
        raise _not_resolved(uneven) from None
    return projected._replace(effects=[projected.effects[f] for f in np.argsort(order)])


def _solve(design: Design, state: AbsorbedStatistics) -> AbsorbedModel:
    statistics, effects = state.statistics, state.effects
    if levels := statistics.summary.levels:
        require_repeated_levels(design, levels.keys, statistics.nobs)
    # An earlier fit's margins may not hold here.
    design = for_later_passes(replace(design, spanned=frozenset()), statistics)
    require_rows(statistics)
    coding, m = code(design, statistics.summary), len(design.formula.responses)
    moments, rows = coding.moments(statistics.summary), _joined(state.rows) if state.rows else None
    counts, dropped, weights, responses = _singletons(effects, rows, m)
    if len(weights) == statistics.rows:
        raise BetahatError(
            "No rows are left: each is a singleton, alone in a level of the absorbed effects. "
            "Absorb only factors whose levels repeat."
        )
    df, components, redundant = effects_rank(rows.codes if rows else [], counts, dropped)
    uneven = _unevenness(rows, coding)
    if uneven.ratio * statistics.rows * SMALLEST_SHARE > 1:
        statistics = statistics._replace(notes=(*statistics.notes, _LIGHT_ROWS_NOTE))
    # Singletons stay in the projection: their own effects fit them, so they change nothing else.
    within, means, cancels = _project(effects, rows, coding, moments, uneven)
    p = len(coding.predictors)
    absorbed = Absorbed(
        tuple(map(Effect, design.absorbed, (e.keys for e in effects), counts)),
        tuple(components),
        df,
        len(weights),
        float(np.log(weights).sum()),
        _total_squares(moments.take(range(p, p + m)), weights, responses),
        within,
        tuple(means),
        redundant=redundant,
    )
    model = AbsorbedModel.solve(
        design, statistics, coding, moments, absorbed, within
    ).with_baselines()
    return replace(model, exact=True) if cancels else model


def fit_absorbed(designs: Sequence[Design], source: Source) -> list[AbsorbedModel]:
    """One pass over the rows; several factors then iterate on the rows' levels alone."""
    first_pass = FirstPass(designs, absorbed_chunk, merge_absorbed, attrgetter("statistics"))
    states, files = first_pass.over(source)
    with serial_blas():
        return [
            _solve(design, state._replace(statistics=state.statistics._replace(files=files)))
            for design, state in zip(designs, states, strict=True)
        ]
