"""The moments of groups and of windows in plain NumPy, for small jobs.

The same steps serve both precisions: numbers are DDs if `exact`, and float64 arrays if not. Each
sum gives entries x fits, and for each column the sum of squares that its errors are relative to.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import methodcaller
from typing import Any

import numpy as np

from betahat._core.batch.moments import (
    COUNT,
    MEAN,
    WEIGHT,
    Indices,
    RowTable,
    Weighted,
    cross_entries,
    entries,
    merged,
    share_of,
    team_leaders,
    triangle,
)
from betahat._core.dd import DD, Floats, from_levels, power_of_two, rounded, slices, two_sum

_PLAIN_TERMS = 1024  # a running sum of more would lose a digit
_PADDING = 8192  # numbers; summing this many in vain costs as much as one more round of calls


def _each(function: Callable[[Floats], Floats], values: Any) -> Any:
    """Rearrange an array, or both parts of a DD."""
    return (
        DD(*map(function, (values.hi, values.lo))) if isinstance(values, DD) else function(values)
    )


def _empty(shape: tuple[int, ...], exact: bool) -> Any:
    return DD(*np.empty((2, *shape))) if exact else np.empty(shape)


def _less(values: Floats | DD, shift: Floats, exact: bool) -> Any:
    if isinstance(values, DD):
        return values - shift if exact else (values.hi - shift) + values.lo
    return DD(*two_sum(values, -shift)) if exact else values - shift


def _by_column(width: int) -> Iterator[tuple[int, slice]]:
    """Each column, and the entries of its products with itself and the later ones."""
    for i, first in enumerate(cross_entries(width).diagonal().tolist()):
        yield i, slice(first, first + width - i)


def _shifted_back(moments: Any, shift: Floats) -> DD:
    means, moments = slice(MEAN, MEAN + len(shift)), DD.of(moments)
    high, error = two_sum(shift, moments.hi[means])
    moments[means] = DD(*two_sum(high, error + moments.lo[means]))
    return moments


def sum_groups(rows: Weighted, order: Indices, sizes: Indices, exact: bool) -> tuple[DD, Floats]:
    """The first of `sizes` rows in `order` make a group, and so on. None is skipped or empty."""
    starts, width = sizes.cumsum() - sizes, len(rows.values)

    def total(terms: Any) -> Any:
        if not isinstance(terms, DD):
            return np.add.reduceat(terms, starts, axis=-1)  # pairwise, so length costs no digits
        unit = power_of_two(np.maximum.reduceat(np.abs(terms.hi), starts, axis=-1))
        parts = slices(terms.rescaled((1 / unit).repeat(sizes, axis=-1)))
        return from_levels(total(parts)).rescaled(unit)

    values = _empty((width, len(order)), any(isinstance(column, DD) for column in rows.values))
    for j, column in enumerate(rows.values):
        values[j] = column[order]
    weights = None if rows.weights is None else rows.weights[order]

    def weighted(terms: Any) -> Any:
        return terms if weights is None else terms * weights

    moments = _empty((entries(width), len(sizes)), exact)
    moments[COUNT] = sizes if rows.freq is None else total(rows.freq[order])
    moments[WEIGHT] = sizes if weights is None else total(DD(weights) if exact else weights)
    shift = total(weighted(rounded(values))) / rounded(moments[WEIGHT])
    centred = _less(values, shift.repeat(sizes, axis=1), exact)
    pulls = weighted(centred)
    sums = total(pulls)
    for i, own in _by_column(width):
        moments[own] = total(pulls[i] * centred[i:])
    squares = rounded(moments)[cross_entries(width).diagonal()]
    moments[MEAN : MEAN + width] = offsets = sums / moments[WEIGHT]
    first, second = triangle(width)
    moments[MEAN + width :] -= sums[first] * offsets[second]
    return _shifted_back(moments, shift), squares


def _running_with_errors(terms: Floats) -> tuple[Floats, Floats]:
    """Running sums along the last axis, and exactly what each addition lost."""
    sums, errors = terms.cumsum(axis=-1), np.zeros(terms.shape)
    errors[..., 1:] = two_sum(sums[..., :-1], terms[..., 1:])[1]
    return sums, errors


def _running(terms: Any) -> Any:
    """Running sums along the last axis, in the precision of the terms."""
    if terms.shape[-1] <= _PLAIN_TERMS and not isinstance(terms, DD):
        return terms.cumsum(axis=-1)
    high, errors = _running_with_errors(rounded(terms))
    if not isinstance(terms, DD):
        return high + errors.cumsum(axis=-1)
    middle, errors = _running_with_errors(errors)
    return DD(*two_sum(high, middle)) + (errors + terms.lo).cumsum(axis=-1)


def _prefixes(cells: Floats, width: int, moments: Any) -> None:
    """Fill in the moments of every prefix of each arm, by Welford's update.

    `cells` are a table's columns x arms x rows. An arm's first row is its shift, and is not summed.
    """
    exact, high, low = isinstance(moments, DD), cells[MEAN : MEAN + width], cells[MEAN + width :]
    values = _less(DD(high, low) if len(low) else high, high[..., :1], exact)
    cells[:MEAN, :, 0] = 0
    weights = cells[WEIGHT]
    moments[COUNT] = cells[COUNT].cumsum(axis=-1)
    moments[WEIGHT] = weight = _running(DD(weights) if exact else weights)
    inverse = share_of(1.0, weight)
    moments[MEAN : MEAN + width] = means = _running(values * weights) * inverse
    gaps = values[..., 1:] - means[..., :-1]
    pulls = gaps * (weight[:, :-1] * inverse[:, 1:] * weights[:, 1:])
    moments[MEAN + width :, :, 0] = 0.0
    for i, own in _by_column(width):
        moments[own, :, 1:] = _running(pulls[i] * gaps[i:])


def _alike(lengths: Indices, padding: int) -> Iterator[Indices]:
    """Sets of arms, each with its longest first, that little padding brings to one length."""
    arms = np.argsort(-lengths, kind="stable")
    while len(arms):
        taken = (lengths[arms[0]] - lengths[arms]).cumsum().searchsorted(padding, "right")
        yield arms[:taken]
        arms = arms[taken:]


def _sum_arms(
    table: RowTable, order: Indices, pivots: Indices, lengths: Indices, exact: bool
) -> tuple[Any, Indices]:
    """The prefixes of the arms behind and then ahead of the pivots, and where each arm's begin."""
    size, teams, places, at = entries(table.width), len(pivots), np.empty_like(lengths), 0
    sets = [(arms, int(lengths[arms[0]])) for arms in _alike(lengths, _PADDING // size)]
    prefixes = _empty((size, sum(len(arms) * length for arms, length in sets)), exact)
    for arms, length in sets:
        steps, end = np.arange(length), at + len(arms) * length
        moves = np.where((arms < teams)[:, None], np.minimum(1 - steps, 0), steps)
        rows = order.take(pivots[arms % teams, None] + moves, mode="clip")
        cells = table.cells.take(rows, axis=0).transpose(2, 0, 1).copy()
        room = _each(methodcaller("reshape", size, len(arms), length), prefixes[:, at:end])
        _prefixes(cells, table.width, room)
        places[arms], at = np.arange(at, end, length), end
    return prefixes, places


def sum_windows(
    table: RowTable, order: Indices, starts: Indices, stops: Indices, exact: bool
) -> tuple[DD, Floats]:
    """The windows hold `order[start:stop]`. No row is skipped, and no window is empty.

    The windows of a team share a row, the pivot. Each is a prefix of the arm of rows that runs back
    from the pivot, merged with a prefix of the arm that follows it.
    """
    width, leaders = table.width, team_leaders(starts, stops)
    pivots, members = stops[leaders] - 1, np.append(leaders[1:], len(stops)) - leaders
    after = (pivots + 1).repeat(members)
    reaches = np.array([after - starts, stops - after])
    lengths = 1 + np.maximum.reduceat(reaches, leaders, axis=1).ravel()
    prefixes, places = _sum_arms(table, order, pivots, lengths, exact)
    slots = places.reshape(2, -1).repeat(members, axis=1) + reaches
    behind, ahead = [_each(methodcaller("take", own, axis=1), prefixes) for own in slots]
    moments = merged(behind, ahead, width)
    rough = rounded(moments)
    centred, offsets = rough[cross_entries(width).diagonal()], rough[MEAN : MEAN + width]
    # Values and means are rounded at their distance from the pivot, and then multiply the gaps.
    squares = np.sqrt(centred) * np.sqrt(centred + rough[WEIGHT] * offsets * offsets)
    shift = table.cells[order[pivots], MEAN : MEAN + width].T.repeat(members, axis=1)
    return _shifted_back(moments, shift), squares
