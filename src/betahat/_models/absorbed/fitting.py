"""Fit a model whose fixed effects are absorbed.

One pass sums every column by level. From those sums come, in turn, the singleton rows, the effects'
degrees of freedom, and the cross-products that the effects leave, which are solved as usual.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain

import numpy as np
from numpy.typing import NDArray

from betahat._core import row_sums
from betahat._core.absorbing import graphs
from betahat._core.absorbing.dummies import Dummies
from betahat._core.absorbing.gram import Gram
from betahat._core.columns import Columns, Mask
from betahat._core.dd import Floats
from betahat._core.moments import CentredMoments
from betahat._core.tolerances import SMALLEST_SHARE
from betahat._design.absorbed.effect_sums import EffectSums, HeldRows
from betahat._design.absorbed.effects import Effect
from betahat._design.blocks import for_later_passes
from betahat._design.design import Design
from betahat._design.levels.coding import code
from betahat._design.levels.identifiers import require_repeated_levels
from betahat._design.rows import label
from betahat._design.statistics import SufficientStatistics
from betahat._engines.threads import serial_blas
from betahat._errors import BetahatError
from betahat._models.absorbed.model import Absorbed, AbsorbedModel, has_exact_leverage
from betahat._models.absorbed.rank import effects_rank
from betahat._models.absorbed.within import Within
from betahat._models.first_pass import source_statistics
from betahat._models.solving import require_rows
from betahat._sources.chunk import Source

_LIGHT_ROWS_NOTE = (
    "The least weight is lost beside the total. The slopes are accurate, but effects that only "
    "the lightest rows determine, and those rows' fitted values, may not be."
)


def _singletons(
    effects: Sequence[EffectSums], rows: HeldRows | None, m: int
) -> tuple[list[NDArray[np.int64]], Mask, Floats, Floats]:
    """The counts left in each level, and the singleton rows: which, their weights and responses."""
    if rows is None:
        counts, sums = effects[0].counts, effects[0].tables[0]
        alone, end = counts == 1, effects[0].numeric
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
    weights = np.ones(len(which)) if rows.roots is None else rows.roots[which] ** 2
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


def _slopes_df(
    within: Within, effects: Sequence[Effect], plain: int, dropped: int
) -> tuple[int, int]:
    """The slopes that their levels' rows determine, and how many of them other effects span.

    `plain` is the rank of the dummies. In `state[year] + year` the years span the mean trend.
    """
    own = [(e.slopes.known.sum(axis=0), e.counts) for e in effects if e.slopes]
    slopes = sum(int(np.minimum(known, counts - 1).clip(0).sum()) for known, counts in own)
    gram = within.dummies
    if not isinstance(gram, Gram) or not gram.is_small:
        return slopes, 0
    first = effects[within.order[0]]
    rank = len(first.keys) + (int(first.slopes.known.sum()) if first.slopes else 0)
    # These ranks include the singletons, each of which adds exactly 1.
    return slopes, plain + slopes - (rank + gram.reduced_inverse[1] - dropped)


def _require_resolved_slopes(design: Design, numeric: CentredMoments) -> None:
    """Beside a vast offset, a variable would pass for constant within its levels."""
    for j in chain(*design.slopes):
        if 0 < numeric.cross.hi[j, j] < SMALLEST_SHARE * numeric.squares()[j]:
            name = label(design.numeric[j])
            raise BetahatError(
                f"{name} is too far from 0, beside its spread, for absorbed slopes to keep 10 "
                f"digits. Subtract a number near its values: [{name} - {numeric.mean.hi[j]:.0f}]."
            )


def _links(within: Within) -> Dummies | None:
    """What the leverages need, without the fit's work space; None if they would cost too much."""
    if within.dummies is None:
        return Dummies([], None, [within.columns[0].totals])
    return replace(within.dummies) if has_exact_leverage(within.dummies.sizes) else None


def _solve(design: Design, statistics: SufficientStatistics) -> AbsorbedModel:
    # An earlier fit's margins may not hold here.
    design = for_later_passes(replace(design, spanned=frozenset()), statistics)
    require_rows(statistics)
    summary, m = statistics.summary, len(design.formula.responses)
    _require_resolved_slopes(design, summary.numeric)
    coding, within = code(design, summary), Within.of(design, summary)
    moments, rows = coding.moments(summary), within.rows
    counts, dropped, weights, responses = _singletons(within.effects, rows, m)
    if len(weights) == statistics.rows:
        raise BetahatError(
            "No rows are left: each is a singleton, alone in a level of the absorbed effects. "
            "Absorb only factors whose levels repeat."
        )
    df, components, redundant = effects_rank(rows.codes if rows else [], counts, dropped)
    keys, slopes = (e.keys for e in within.effects), (own.slopes for own in within.columns)
    effects = tuple(map(Effect, design.absorbed, keys, counts, slopes))
    slope_count, spanned = _slopes_df(within, effects, df, len(weights))
    if within.unevenness(coding).ratio * statistics.rows * SMALLEST_SHARE > 1:
        statistics = statistics._replace(notes=(*statistics.notes, _LIGHT_ROWS_NOTE))
    if rows:  # The sums of several factors are of no use without the rows' levels, so both go.
        statistics = statistics._replace(summary=summary._replace(absorbed=None))
    # Singletons stay in the projection: their own effects fit them, so they change nothing else.
    projected, p = within.project(coding, moments), len(coding.predictors)
    absorbed = Absorbed(
        effects,
        tuple(components),
        df + slope_count - spanned,
        len(weights),
        float(np.log(weights).sum()),
        _total_squares(moments.take(range(p, p + m)), weights, responses),
        projected.within,
        tuple(projected.effects),
        redundant=redundant,
        spanned_slopes=spanned,
        error=within.error(projected, moments),
        links=_links(within),
    )
    model = AbsorbedModel.solve(
        design, statistics, coding, moments, absorbed, projected.within
    ).with_baselines()
    return replace(model, exact=True) if projected.cancels else model


def solve_absorbed(design: Design, statistics: SufficientStatistics) -> AbsorbedModel:
    """Solve a design from its statistics, whose summary has the sums by level."""
    with serial_blas():
        return _solve(design, statistics)


def fit_absorbed(designs: Sequence[Design], source: Source) -> list[AbsorbedModel]:
    """One pass over the rows; several factors then iterate on the rows' levels alone."""
    every = source_statistics(designs, source)
    if levels := every[0].summary.levels:
        require_repeated_levels(designs[0], levels.keys, every[0].nobs)
    return list(map(solve_absorbed, designs, every))
