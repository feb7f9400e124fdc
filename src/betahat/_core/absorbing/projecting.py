"""Project columns onto several sets of dummies, given only the columns' sums by level.

An iteration sees the *gaps*: each level's sum, less the sum of its fitted values. A wrong effect
leaves a gap in proportion to the weight of the rows that show it to be wrong, so the lighter the
lightest row, the smaller the gaps must be before the effects can be trusted.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from operator import add
from typing import NamedTuple

import numpy as np

from betahat._core import tolerances
from betahat._core.absorbing.dummies import Dummies
from betahat._core.absorbing.gradients import NotConvergedError, ReducedSystem
from betahat._core.dd import DD, Floats, bands
from betahat._core.moments import CentredMoments, is_positive_definite_above

_MOST_ROUNDS = 7  # of refinement; each gains up to 12 digits


class Projected(NamedTuple):
    within: DD  # the cross-products of what the effects leave
    effects: list[DD]  # by factor, levels x columns
    cancels: bool = False  # whether a row's effects are far larger than their sum


class Unevenness(NamedTuple):
    """What bounds the error in an effect that only rows of little weight would reveal."""

    ratio: float = 1.0  # the greatest weight over the least
    largest: Floats | float = 0.0  # each column's greatest magnitude


def project_on_one(sums: DD, totals: DD, moments: CentredMoments) -> Projected:
    """`sums` are by level, about the overall mean."""
    means = sums / totals[:, None]
    return Projected(_symmetric(moments.cross - means.T @ sums), [means])


def project_on_several(
    dummies: Dummies, sums: Sequence[DD], moments: CentredMoments, uneven: Unevenness, drift: float
) -> Projected:
    """`drift` is the most terms in a sum by or over levels, times the root of the row count.

    Where values repeat, the roundings in such a sum all point one way, and standard errors shrink
    beside them as the rows grow.
    """
    is_uneven = uneven.ratio > tolerances.UNEVEN_WEIGHT_RATIO
    system, squares = ReducedSystem(dummies, is_uneven), moments.cross.hi.diagonal()
    first_sums, rest_sums = sums[0], DD.concatenate(sums[1:])
    if is_uneven:  # In float64, `wanted` would get a part in the null space, which no step removes.
        wanted = (rest_sums - dummies.sweep(DD.zeros(*rest_sums.shape), first_sums)[1]).hi
    else:
        wanted = rest_sums.hi - dummies.sweep(np.zeros(rest_sums.shape), first_sums.hi)[1]
    rest = system.solve(wanted, squares)
    first, fitted = dummies.sweep(rest, first_sums.hi)
    # For effects a, sums s and A = D'WD, a'(2s - A a) errs only by the square of the error in a.
    explained = first.T @ first_sums.hi + rest.T @ (2 * rest_sums.hi - fitted)
    within = _symmetric(moments.cross - explained)
    # Float64 is not enough if the effects leave little of a column, if some rows are very light,
    # or if large effects cancel. `effect_squares` measures those: their weighted sum of squares.
    effects, effect_squares = DD(rest), dummies.rest_totals @ rest**2
    for_weights = tolerances.WITHIN_SHARE_PER_WEIGHT_RATIO * uneven.ratio
    floor = max(tolerances.LEAST_WITHIN_SHARE, for_weights) * squares
    floor += tolerances.WITHIN_EFFECTS_SHARE * effect_squares
    product_error = (
        tolerances.WITHIN_SHARE_PER_DRIFT * drift * (np.abs(explained.diagonal()) + effect_squares)
    )
    if is_positive_definite_above(within.hi, floor + product_error):
        return Projected(within, _by_factor(dummies, DD(first), effects))
    if is_positive_definite_above(within.hi, floor):
        # The effects are accurate, and only their products need extended precision.
        first, fitted = dummies.sweep(effects, first_sums)
        pairs = (first, first_sums), (effects, rest_sums + (rest_sums - fitted))
        return Projected(_unexplained(dummies, moments, pairs), _by_factor(dummies, first, effects))

    # Iterative refinement: the gaps are found in extended precision, and solved for in float64.
    rounding = tolerances.LEVEL_SUM_ROUNDING_SHARE * moments.squares()
    wanted_size = np.maximum(
        tolerances.GAP_SHARE * squares / uneven.ratio, tolerances.GAP_ROUNDING_SHARE * rounding
    )
    expected = np.full(len(squares), np.inf)
    for rounds_left in reversed(range(_MOST_ROUNDS + 1)):
        first, fitted = dummies.sweep(effects, first_sums)
        gaps, effect_squares = (rest_sums - fitted).hi, dummies.rest_totals @ effects.hi**2
        size = np.einsum("ij,ij->j", gaps, gaps / dummies.rest_totals[:, None])
        unmet = size > np.maximum(wanted_size, tolerances.GAP_EFFECTS_SHARE * effect_squares)
        if not rounds_left or not unmet.any():
            break
        # Slow progress is the sign of weak links, which the diagonal cannot see.
        system.is_hard |= is_uneven and bool((size > expected)[unmet].any())
        effects = effects + system.solve(gaps, size + rounding)
        expected = tolerances.SLOW_REFINEMENT_SHARE * size
    within = _unexplained(dummies, moments, [(first, first_sums), (effects, rest_sums + gaps)])
    if is_uneven or not rounds_left:
        # The squares still to be explained are the gaps times the errors in the effects. Those
        # are at most the gaps over the least weight, and not far beyond the values themselves.
        hidden = np.minimum(size * uneven.ratio, np.abs(gaps).sum(axis=0) * uneven.largest)
        _require_resolved(within.hi, moments, hidden, uneven.ratio)
    cancels = (effect_squares > tolerances.MOST_EFFECT_SQUARES * squares).any()
    return Projected(within, _by_factor(dummies, first, effects), bool(cancels))


def _unexplained(dummies: Dummies, moments: CentredMoments, pairs: Sequence[tuple[DD, DD]]) -> DD:
    """The cross-products, less those of each pair of effects and sums."""
    width = len(moments.mean.hi)
    parts = [(a[band], b[band]) for a, b in pairs for band in bands(len(a.hi), width, 1 << 16)]
    products = dummies.parallel_map(lambda part: part[0].T @ part[1], parts)
    return _symmetric(moments.cross - reduce(add, products))


def _require_resolved(
    within: Floats, moments: CentredMoments, hidden: Floats, ratio: float
) -> None:
    """Refuse unless the squares that light rows could hide are tiny beside those that stay."""
    left, squares = within.diagonal(), moments.cross.hi.diagonal()
    varies = squares > tolerances.ABSORBED_CONSTANT_SHARE * moments.squares()
    resolution = tolerances.SMALLEST_SHARE * squares
    stays = varies & (left > resolution)
    # The others will count as explained by the effects, though they may vary in the light rows.
    possible = np.maximum(left, tolerances.LEAST_LEFT_BY_EFFECTS_SHARE * squares) * ratio
    too_light = varies & ~stays & (possible > tolerances.MOST_LIGHT_ROWS_SHARE * squares)
    if too_light.any() or not is_positive_definite_above(
        within, stays * (tolerances.HIDDEN_SQUARES_MULTIPLE * hidden - resolution)
    ):
        raise NotConvergedError


def _symmetric(matrix: DD) -> DD:
    return (matrix + matrix.T).rescaled(0.5)


def _by_factor(dummies: Dummies, first: DD, rest: DD) -> list[DD]:
    return [first, *(rest[a:b] for a, b in pairwise(dummies.starts))]
