"""The within transformation: from sums by level to the cross-products that the effects leave."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from betahat._core.absorbing.dummies import Dummies
from betahat._core.absorbing.gradients import MOST_ITERATIONS, NotConvergedError
from betahat._core.absorbing.gram import Gram
from betahat._core.absorbing.projecting import (
    Projected,
    Unevenness,
    project_on_one,
    project_on_several,
)
from betahat._core.absorbing.slopes import Entry, Orthogonal, orthogonalised
from betahat._core.dd import DD, Floats, bands
from betahat._core.moments import CentredMoments
from betahat._core.summary import Summary
from betahat._core.tolerances import SLOPE_SUM_ROUNDING, SMALLEST_SHARE, UNEVEN_WEIGHT_RATIO
from betahat._design.absorbed.effect_sums import EffectSums, HeldRows
from betahat._design.design import Design
from betahat._design.levels.coding import Coding
from betahat._engines.threads import ordered_map
from betahat._errors import BetahatError


def _centred_sums(effect: EffectSums, sums: DD, coding: Coding, mean: DD) -> DD:
    """The effect's columns x (predictors, responses): the weighted sums about the overall mean."""
    place = {key: effect.numeric + j for j, key in enumerate(effect.cells)}
    columns = [*range(1, effect.numeric), *(place[key] for key in coding.keys)]
    centred = DD.zeros(sums.shape[0], len(mean.hi))

    def centre(levels: slice) -> None:
        own = sums[levels].T
        centred[levels] = (coding.columns(own[columns]) - mean[:, None] * own[0].copy()).T

    list(ordered_map(centre, bands(*centred.shape)))
    return centred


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


class Within(NamedTuple):
    """The effects' columns, ready to be projected out of any coding of the summed ones."""

    effects: list[EffectSums]
    columns: list[Orthogonal]
    order: list[int]  # The first factor is eliminated exactly, so the largest goes first.
    rows: HeldRows | None  # with several factors
    dummies: Dummies | None  # likewise; its factors are in that order

    @staticmethod
    def of(design: Design, summary: Summary) -> Within:
        sums = summary.absorbed
        assert sums is not None
        effects = list(sums.effects)
        pairs = zip(effects, design.slopes, strict=True)
        columns = [orthogonalised(own.tables, slopes, own.origins) for own, slopes in pairs]
        order = sorted(range(len(effects)), key=lambda f: -len(columns[f].totals.hi))
        if not sums.rows:
            return Within(effects, columns, order, None, None)
        rows = HeldRows.joined(sums.rows)

        def slope_entries(factor: int) -> list[Entry]:
            if (own := columns[factor].slopes) is None:
                return []
            return own.entries(rows.codes[factor], [rows.variables[j] for j in own.columns])

        dummies = (Gram if any(design.slopes) else Dummies)(
            [rows.codes[f] for f in order],
            None if rows.roots is None else DD(rows.roots) * rows.roots,  # as they were summed
            [columns[f].totals for f in order],
            ordered_map,
            list(map(slope_entries, order)),
        )
        return Within(effects, columns, order, rows, dummies)

    def unevenness(self, coding: Coding) -> Unevenness:
        rows = self.rows
        if rows is None or rows.roots is None:
            return Unevenness()
        is_numeric = coding.of_numeric(np.ones(len(rows.largest)))
        largest = np.where(is_numeric, coding.of_numeric(rows.largest), 1)
        return Unevenness(float(rows.roots.max() / rows.roots.min()) ** 2, largest)

    def project(self, coding: Coding, moments: CentredMoments) -> Projected:
        effects, dummies = self.effects, self.dummies
        sums = [
            _centred_sums(effects[f], self.columns[f].sums, coding, moments.mean)
            for f in self.order
        ]
        if dummies is None:
            return project_on_one(sums[0], self.columns[0].totals, moments)
        longest = max(*dummies.sizes, *(int(e.counts.max()) for e in effects))
        drift, uneven = longest * float(effects[0].counts.sum()) ** 0.5, self.unevenness(coding)
        try:
            projected = project_on_several(dummies, sums, moments, uneven, drift)
        except NotConvergedError:
            raise _not_resolved(uneven) from None
        return projected._replace(effects=[projected.effects[f] for f in np.argsort(self.order)])

    def error(self, projected: Projected, moments: CentredMoments) -> Floats:
        """How much of what the effects leave of each column may be only rounding.

        It is relative to what there was before, and to the products that gave each slope.
        """
        error = SMALLEST_SHARE * moments.cross.hi.diagonal()
        for columns, means in zip(self.columns, projected.effects, strict=True):
            if columns.slopes:
                error += SLOPE_SUM_ROUNDING * columns.scales @ means.hi[-len(columns.scales) :] ** 2
        return error
