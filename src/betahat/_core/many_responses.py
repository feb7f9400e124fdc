"""Sum many responses a batch at a time. No model needs their products with one another."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats, bands, rounded
from betahat._core.levels import Block
from betahat._core.moments import Moments, bordered
from betahat._core.row_sums import combine, float64_moments
from betahat._core.summary import (
    OutOfRangeError,
    Rounding,
    Summary,
    Tolerances,
    check_range,
    summarise,
)

_BATCH = 48  # responses, or as many as there are predictors, which each batch sums again


def are_many(predictors: int, responses: int) -> bool:
    return responses > max(16, 2 * predictors)


def _each_exceeds(cross: Floats, floor: Floats, p: int) -> bool:
    """`is_positive_definite_above`, for the first p columns together with any one of the others."""
    used = np.flatnonzero(floor[:p] > 0)
    try:
        factor = np.linalg.cholesky(cross[used[:, None], used] - np.diag(floor[used]))
    except np.linalg.LinAlgError:
        return False
    effects = np.linalg.inv(factor) @ cross[used, p:]
    left = cross.diagonal()[p:] - np.vecdot(effects.T, effects.T)
    return bool(((left > floor[p:]) | (floor[p:] == 0)).all())


def _joined(parts: Sequence[DD], p: int) -> DD:
    """Along the last axis: the predictors of the first part, and the responses of all."""
    return DD.concatenate([parts[0][..., :p], *(part[..., p:] for part in parts)], axis=-1)


def _assembled(parts: Sequence[Summary], p: int) -> Summary:
    moments, levels = [part.numeric for part in parts], parts[0].levels
    squares = _joined([each.cross.diagonal() for each in moments], p)
    cross = bordered(_joined([each.cross[:p] for each in moments], p), squares[p:])
    if levels:
        levels = levels._replace(cross=_joined([s.levels.cross for s in parts if s.levels], p))
    mean = _joined([each.mean for each in moments], p)
    return Summary(Moments(moments[0].weight, mean, cross), levels)


def summarise_apart(
    p: int,
    columns: Columns,
    blocks: Sequence[Block] = (),
    rounding: Rounding | None = None,
    exact: bool = False,
) -> Summary:
    """`summarise`, but with 0 for the cross-product of any two columns after the first p.

    The batches must agree on the predictors' sums, so all are in float64 or all are exact.
    """
    responses = range(p, len(columns.values))
    batches = [[*range(p), *responses[band]] for band in bands(len(responses), 1, max(_BATCH, p))]
    exact_values = rounding and cache(rounding.exact_values)

    def summed(batch: list[int], exact: bool) -> Summary | None:
        own, own_rounding = columns._replace(values=[columns.values[j] for j in batch]), None
        if rounding and exact_values:
            relative, absolute = rounding.relative[batch], rounding.absolute[batch]
            own_rounding = Rounding(relative, absolute, lambda: [exact_values()[j] for j in batch])
        try:
            if exact:
                return summarise(own, blocks, own_rounding, exact=True)
            moments, squares = float64_moments(own)
            check_range(own, moments)
        except OutOfRangeError as error:
            raise OutOfRangeError(batch[error.args[0]]) from None
        tolerances = Tolerances.of(columns)
        floor = tolerances.eigenvalue * squares
        if own_rounding:
            floor += own_rounding.floor(tolerances, moments, squares)
        return Summary(moments) if _each_exceeds(moments.cross.hi, floor, p) else None

    exact = exact or bool(blocks)
    while True:
        parts, skipped = [], set()
        for batch in batches:
            if (part := summed(batch, exact)) is None:
                exact = True
                break
            parts.append(part)
            skipped.add(np.count_nonzero(columns.skip))
        # A later batch may find rows with missing values that an earlier one has summed.
        if len(parts) == len(batches) and len(skipped) == 1:
            return _assembled(parts, p)


def combine_apart(columns: Columns, shift: Floats, matrix: Any) -> Any:
    """`combine`, for outputs that each use few of the responses."""
    runs, parts = bands(matrix.shape[0], 1, _BATCH), list[Any]()
    if len(runs) < 2:
        return combine(columns, shift, matrix)
    used = np.array([rounded(matrix)[run, 1:].any(axis=0) for run in runs])
    used[-1] |= ~used.any(axis=0)  # so that all the missing values are found
    for run, chosen in zip(runs, map(np.flatnonzero, used), strict=True):
        own = columns._replace(values=[columns.values[j] for j in chosen.tolist()])
        parts.append(combine(own, shift[chosen], matrix[run][:, np.append(0, chosen + 1)]))
    total: Any = DD.concatenate(parts) if isinstance(matrix, DD) else np.concatenate(parts)
    total[:, np.flatnonzero(columns.skip)] = 0.0
    return total
