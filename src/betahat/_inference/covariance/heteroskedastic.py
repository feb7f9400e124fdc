"""HC0 to HC3. The meat is the predictors' moments again, weighted by squared residuals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import inf
from typing import Any, NamedTuple

import numpy as np

from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats, congruence
from betahat._core.levels import LevelSums
from betahat._core.moments import is_positive_definite_above
from betahat._core.summary import Summary, summarise
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError
from betahat._inference.covariance.kind import CovarianceKind
from betahat._inference.covariance.scores import NARROW, Meat, Scores, products, weighted_by_each
from betahat._inference.leverage import Leverage
from betahat._inference.model import LinearModel
from betahat._inference.tests.directions import along
from betahat._inference.tests.wald import LEAST_SHARE

# Of 1 - leverage.
_NO_ROOM = 1e-9  # below this, only rounding is left in the residual
_LITTLE_ROOM = 0.02  # below this, float64 leaves it too few digits


class _Part(NamedTuple):
    sums: Any  # for each response, the meat or a `Summary` to make it from
    least_room: float

    def merge(self, other: _Part) -> _Part:
        room = min(self.least_room, other.least_room)
        if isinstance(self.sums, np.ndarray):
            return _Part(self.sums + other.sums, room)
        return _Part(list(map(Summary.merge, self.sums, other.sums)), room)


@dataclass(frozen=True)
class OneMinusLeverage:
    """Rows -> 1 - leverage."""

    kind: str
    leverage: Leverage
    exact: Projection | None  # the orthonormal coordinates, for rows whose leverage is near 1

    def __call__(self, rows: DesignChunk, coordinates: Floats) -> Floats:
        hat = self.leverage(rows, coordinates)
        room = 1 - (hat if rows.analytic is None else hat * rows.analytic)
        if not len(near := (room < _LITTLE_ROOM).nonzero()[0]):
            return room
        if self.exact is not None:
            z = self.exact.unrounded(rows)[:, near]
            weights = 1.0 if rows.analytic is None else rows.analytic[near]
            room[near] = (1 - (z * z).sum() * weights).hi
        elif len(alone := near[room[near] < _NO_ROOM]):
            raise BetahatError(
                f"{self.kind} is undefined, because {rows.chunk.place(int(alone[0]))} has a "
                "leverage of 1: it alone decides a coefficient, as the only row of a level does. "
                "Use 'HC1', or merge or leave out such levels."
            )
        return room


@dataclass(frozen=True)
class _Reweigh:
    units: Floats  # of the residuals, so that the new weights are near 1
    room: OneMinusLeverage | None
    is_direct: bool  # whether to multiply out coordinates, or to summarise the design's columns

    def __call__(self, rows: DesignChunk, residuals: Floats, *coordinates: Floats) -> _Part:
        """The first `coordinates` are the leverage's, and the last those of the meat."""
        roots, least_room = residuals / self.units[:, None], 1.0
        if rows.analytic is not None:
            roots *= rows.analytic
        if rows.freq is not None:
            roots *= np.sqrt(rows.freq)
        if self.room is not None:
            room = self.room(rows, coordinates[0])
            roots /= room if self.room.kind == "HC3" else np.sqrt(room)
            least_room = float(np.fmin.reduce(room, initial=1))
        if self.is_direct:
            scores = weighted_by_each(coordinates[-1], roots)
            return _Part(np.array([products(rows.without_skipped(s)) for s in scores]), least_room)
        predictors = rows.without_responses()
        values, rounding = predictors.values(), predictors.rounding()
        summaries = [
            summarise(Columns(values, rows.skip, root), rows.blocks, rounding) for root in roots
        ]
        return _Part(summaries, least_room)


def _cancels(product: Floats, terms: Floats) -> bool:
    """Whether an eigenvalue that is not simply 0 is small beside the terms that leave it."""
    if terms.max(initial=0) < 10 * product.diagonal().max(initial=0):
        return False
    if is_positive_definite_above(product, LEAST_SHARE * terms):
        return False
    shares = np.linalg.eigvalsh(product) / terms.max()
    return bool(((shares > 1e-14) & (shares < LEAST_SHARE)).any())


def _meat(model: LinearModel, whitener: Projection, summary: Summary) -> Floats:
    """The weighted sum of z z', for z the whitener's outputs."""
    width = len(model.design.products)
    levels = summary.levels or LevelSums.empty(width)
    if levels.keys:
        position = {key: index for index, key in enumerate(model.coding.keys)}
        whitener = replace(whitener, levels=whitener.levels[:, [position[k] for k in levels.keys]])
    weight, mean, cross = summary.moments(range(width + len(levels.keys)))
    matrix = DD.concatenate(
        [whitener.numeric[:, 1 : width + 1], whitener.levels[:, : len(levels.keys)]], 1
    )
    gap = mean - np.concatenate([whitener.shift[:width], np.zeros(len(levels.keys))])
    centre = (whitener.numeric[:, 0] + (matrix * gap).T.sum()).hi
    between = weight.hi * np.outer(centre, centre)
    meat = matrix.hi @ cross.hi @ matrix.hi.T + between
    if whitener.cancellation > 100 or _cancels(meat, matrix.hi**2 @ cross.hi.diagonal()):
        return congruence(matrix, cross).hi + between
    return meat


def _needs_coordinates(scores: Scores, are_at_hand: bool) -> bool:
    """Summarising the design's own columns pays for factors and for many rows, if it is sound."""
    model, design = scores.model, scores.model.design
    # The meat squares the weights, and with them any cancellation that they cause.
    if scores.coordinates.effects or scores.coordinates.cancellation > (
        1e4 if design.weights else 1e9
    ):
        return True
    are_cheap = are_at_hand and scores.coordinates.outputs <= NARROW
    is_short = model.statistics.rows * len(design.numeric) < 1 << 17
    is_plain = not design.factor_sets and (are_cheap or is_short)
    return is_plain or scores.coordinates.outputs == 1


def _heteroskedastic_meat(kind: str, scores: Scores) -> Meat:
    model, coordinates, n, sse = scores.model, scores.coordinates, scores.model.nobs, scores.sse
    units = np.sqrt(np.where(sse > 0, sse, 1) * model.moments.weight.hi) / n
    room, extra_projections = None, []
    if kind in ("HC2", "HC3"):
        exact = along(model, DD(np.eye(len(model.names)))) if model.exact else None
        room = OneMinusLeverage(
            kind, Leverage.of(replace(model, exact=False) if exact else model), exact
        )
        extra_projections.append(room.leverage.projection)
    are_at_hand = bool(extra_projections) and extra_projections[0] is coordinates
    if (is_direct := _needs_coordinates(scores, are_at_hand)) and not are_at_hand:
        extra_projections.append(coordinates)
    reweigh, width = (
        _Reweigh(units, room, is_direct),
        sum(part.outputs for part in extra_projections),
    )
    (sums, least_room), peak = scores.fold(
        reweigh, _Part.merge, width=width, extra_projections=extra_projections
    )
    meat = sums if is_direct else np.array([_meat(model, coordinates, part) for part in sums])
    meat *= (units * units * (n / model.df_resid if kind == "HC1" else 1))[:, None, None]
    peak = inf if least_room < _LITTLE_ROOM else peak / least_room
    return Meat(meat, peak, f"heteroskedasticity-robust ({kind})")


class HC0(CovarianceKind):
    """White's (1980) estimator. The others are MacKinnon and White's (1985) corrections of it."""

    name = "HC0"

    def meat(self, scores: Scores) -> Meat:
        return _heteroskedastic_meat(self.name, scores)


class HC1(HC0):
    name = "HC1"


class HC2(HC0):
    name = "HC2"
    needs = "leverage"


class HC3(HC2):
    name = "HC3"
