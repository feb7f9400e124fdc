"""Solve a model whose fixed effects are absorbed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core import graphs
from betahat._core.absorb import MOST_ITERATIONS, Dummies, NotConvergedError
from betahat._core.columns import Columns, Mask, kernels
from betahat._core.dd import DD, Floats
from betahat._core.moments import Moments
from betahat._core.summary import exceeds
from betahat._design.absorbing import (
    AbsorbedTally,
    EffectSums,
    HeldRows,
    absorbed_chunk,
    merge_absorbed,
)
from betahat._design.coding import Coding, code
from betahat._design.design import Design
from betahat._design.effects import Absorbed, Effect
from betahat._design.tally import with_files
from betahat._engines import fold
from betahat._engines.threads import ordered_map, serial_blas
from betahat._errors import BetahatError
from betahat._inference.model import Model, require_rows, solve_coded
from betahat._sources.chunk import Source


def _loops(compiled: bool) -> Any:
    if compiled:
        from betahat._core import graph_kernels

        return graph_kernels
    return graphs


def _joined(parts: Sequence[HeldRows]) -> HeldRows:
    def columns(lists: Any) -> list[Any]:
        return [np.concatenate(column) for column in zip(*lists, strict=True)]

    weights = [part.weights for part in parts if part.weights is not None]
    codes, responses = columns(p.codes for p in parts), columns(p.responses for p in parts)
    return HeldRows(codes, np.concatenate(weights) if weights else None, responses)


def _singletons(
    effects: Sequence[EffectSums], rows: HeldRows | None, m: int, compiled: bool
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
        _loops(compiled).peel_singletons(numbered, counts, dropped)
    which = np.flatnonzero(dropped)
    weights = np.ones(len(which)) if rows.weights is None else rows.weights[which]
    return (
        np.split(counts, starts[1:-1]),
        dropped,
        weights,
        np.array([y[which] for y in rows.responses], float),
    )


def _total_squares(responses: Moments, weights: Floats, singletons: Floats) -> Floats:
    if len(weights):
        columns = Columns(list(singletons), np.zeros(len(weights), bool), np.sqrt(weights))
        shift = responses.mean.hi
        weight, mean, cross = Moments.from_products(
            kernels(False).exact_products(columns, shift), shift
        )
        responses = responses.merge(Moments(-weight, mean, -cross))
    return responses.cross.hi.diagonal().clip(0)


def _connections(
    rows: HeldRows | None, counts: Sequence[NDArray[np.int64]], dropped: Mask, compiled: bool
) -> tuple[int, list[NDArray[np.int32]]]:
    """The effects' degrees of freedom, and each later factor's components with the first.

    One level of each component is redundant. That is exact for two factors; with more, each
    factor is compared with each earlier one, which may miss a few and so errs on the safe side.
    """
    redundant, components = [0] * len(counts), []
    for a, b in combinations(range(len(counts)), 2):
        assert rows is not None
        size, join = len(counts[a]), _loops(compiled).join_components
        roots = np.arange(size + len(counts[b]), dtype=np.int32)
        ends = rows.codes[a], rows.codes[b] + np.int32(size)
        join(*ends, dropped, roots)
        redundant[b] = max(
            redundant[b], int(((roots[:size] == np.arange(size)) & (counts[a] > 0)).sum())
        )
        if a == 0:
            if dropped.any():
                join(*ends, ~dropped, roots)
            components.append(roots)
    return sum(int(np.count_nonzero(c)) for c in counts) - sum(redundant), components


def _centred_sums(effect: EffectSums, coding: Coding, mean: DD) -> DD:
    """Levels x (predictors, responses): the weighted sums about the overall mean."""
    numeric = effect.sums.shape[1] - len(effect.cells)
    place = {key: numeric + j for j, key in enumerate(effect.cells)}
    sums = effect.sums.T[[*range(1, numeric), *(place[key] for key in coding.keys)]]
    return (coding.from_summary(sums) - mean[:, None] * effect.sums[:, 0]).T


def _inner(left: Sequence[DD], right: Sequence[DD]) -> DD:
    return DD.concatenate(left).T @ DD.concatenate(right)


def _within(dummies: Dummies, sums: Sequence[DD], moments: Moments) -> tuple[DD, list[DD]]:
    """The cross-products of what the effects leave, and each column's effects."""
    total, squares = moments.cross, moments.cross.hi.diagonal()
    means = dummies.solve(sums, squares)
    if len(sums) > 1:
        rough = total.hi - sum(a.hi.T @ b.hi for a, b in zip(means, sums, strict=True))
        # Where little is left, the effects must be finer than float64, so they are refined once.
        exact = not exceeds((rough + rough.T) / 2, 1e-3 * squares)
        if exact:
            gaps = dummies.gaps(sums, means, exact)
            pairs = zip(gaps, dummies.totals, strict=True)
            size = sum((gap.hi**2 / weight.hi[:, None]).sum(axis=0) for gap, weight in pairs)
            # The sums were taken about 0, so below this floor the factors' sums disagree.
            steps = dummies.solve(gaps, size + 1e-32 * moments.squares())
            means = [a + step for a, step in zip(means, steps, strict=True)]
        # Adding the gaps makes the result's error the square of the effects' error.
        gaps = dummies.gaps(sums, means, exact)
        total = total - sum(gap.hi.T @ a.hi for gap, a in zip(gaps, means, strict=True))
    within = total - _inner(means, sums)
    return (within + within.T).rescaled(0.5), means


def _project(
    effects: Sequence[EffectSums],
    rows: HeldRows | None,
    coding: Coding,
    moments: Moments,
    compiled: bool,
) -> tuple[DD, list[DD]]:
    """The first factor is eliminated exactly, so the largest goes first."""
    order = sorted(range(len(effects)), key=lambda f: -len(effects[f].keys))
    roots = None if rows is None or rows.weights is None else np.sqrt(rows.weights)
    dummies = Dummies(
        [rows.codes[f] for f in order] if rows else [],
        None if roots is None else DD(roots) * roots,  # rounded as they were for the sums
        [effects[f].sums[:, 0] for f in order],
        compiled,
        ordered_map,
    )
    sums = [_centred_sums(effects[f], coding, moments.mean) for f in order]
    try:
        within, means = _within(dummies.localised(), sums, moments)
    except NotConvergedError:
        raise BetahatError(
            f"The absorbed effects did not converge in {MOST_ITERATIONS:,} iterations. "
            "Absorb fewer factors, or check the weights for extreme values."
        ) from None
    return within, [means[order.index(f)] for f in range(len(effects))]


def _solve(design: Design, state: AbsorbedTally, compiled: bool) -> Model:
    tally, effects = state.tally, state.effects
    require_rows(tally)
    coding, m = code(design, tally.summary), len(design.formula.responses)
    moments, rows = coding.moments(tally.summary), _joined(state.rows) if state.rows else None
    counts, dropped, weights, responses = _singletons(effects, rows, m, compiled)
    if len(weights) == tally.rows:
        raise BetahatError(
            "No rows are left: each is a singleton, alone in a level of the absorbed effects. "
            "Absorb only factors whose levels repeat."
        )
    df, components = _connections(rows, counts, dropped, compiled)
    # Singletons stay in the projection: their own effects fit them, so they change nothing else.
    within, means = _project(effects, rows, coding, moments, compiled)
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
    )
    return solve_coded(design, tally, coding, moments, absorbed)


def absorbed_model(design: Design, source: Source) -> Model:
    """One pass over the rows; several factors then iterate on the rows' levels alone."""
    request, large = design.sized(design.request, source), design.is_large(source)
    state = fold(
        source, request, partial(absorbed_chunk, design, large), partial(merge_absorbed, design)
    )
    state = state._replace(tally=with_files(design, state.tally, source))
    with serial_blas():
        return _solve(design, state, large or state.tally.rows > 200_000)


def fixed_effects(model: Model, response: int) -> dict[str, Any]:
    """A row for each level.

    The first factor carries the constant. In each component, the others' first levels are 0.
    """
    absorbed = model.absorbed
    if absorbed is None:
        raise BetahatError("This fit absorbs no effects. They go after a bar: y ~ x | firm + year.")
    tables = [table[response] for table in model.effects]
    tables[0] = tables[0] + model.constant[response]
    orders = [effect.ordered(model.design) for effect in absorbed.effects]
    for later, roots in enumerate(absorbed.components, 1):
        first_roots, own_roots = np.split(roots, [len(absorbed.effects[0].keys)])
        anchors, backwards = DD.zeros(len(roots)), orders[later][::-1]
        anchors[own_roots[backwards]] = tables[later][backwards]
        tables[0], tables[later] = (
            tables[0] + anchors[first_roots],
            tables[later] - anchors[own_roots],
        )
    parts = list(zip(absorbed.effects, orders, tables, strict=True))
    return {
        "effect": [effect.name for effect, order, _ in parts for _ in order],
        "level": [name for effect, order, _ in parts for name in effect.keys.take(order).names()],
        "coef": np.concatenate([table.hi[order] for _, order, table in parts]),
        "nobs": np.concatenate([effect.counts[order] for effect, order, _ in parts]),
    }
