"""The part of each row's leverage that is due to the absorbed effects: d' inverse(D'WD) d.

By the Frisch-Waugh-Lovell theorem the whole leverage is this plus that of the within regression.
With one factor it is 1 / the level's weight. Otherwise the inverse is partitioned: for the first
factor's columns A and the rest's B, let F = inverse(A'WA) A'WB, and P invert B'WB - F'A'WB. Then

    inverse(D'WD) = [ inverse(A'WA) + F P F'    -F P ]
                    [ -P F'                       P  ]

A row needs only a few entries of it, and of the first block only those within its own level.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from betahat._core.absorbing.dummies import Dummies
from betahat._core.absorbing.gram import Gram, in_one_run
from betahat._core.dd import DD, Floats
from betahat._design.absorbed.effects import Effect
from betahat._design.rows import DesignChunk


@dataclass(frozen=True)
class EffectsLeverage:
    effects: Sequence[Effect]  # the largest first
    starts: Sequence[int]  # of the later ones' columns
    first: Floats  # (1 + slopes) x its columns: each column's entries with those of its level
    across: Floats  # F P
    rest: Floats  # P

    @staticmethod
    def of(effects: Sequence[Effect], dummies: Dummies) -> EffectsLeverage:
        levels, totals = len(effects[0].keys), dummies.totals[0].hi
        first = np.repeat(np.eye(len(totals) // levels), levels, axis=1) / totals
        if not effects[1:]:
            return EffectsLeverage(effects, (), first, np.zeros(0), np.zeros(0))
        gram = Gram(dummies.codes, dummies.weights, dummies.totals, map, dummies.slopes)
        means, rest = gram.products[0], gram.reduced_inverse[0].toarray()
        across, shape = means @ rest, (len(first), levels, -1)
        within_level = "alr,blr->abl", means.toarray().reshape(shape), across.reshape(shape)
        first += np.einsum(*within_level).reshape(first.shape)
        return EffectsLeverage(effects, gram.starts, first, across, rest)

    def __call__(self, rows: DesignChunk) -> Floats:
        """NaN in skipped rows."""
        first, *others = (
            [(index, DD.of(value).hi) for index, value in effect.entries(rows)]
            for effect in self.effects
        )
        rest, total = in_one_run(others, self.starts), np.where(rows.skip, np.nan, 0)
        for (own, (_, u)), (j, v) in product(zip(self.first, first, strict=True), first):
            total += own[j] * (u * v)
        for left, matrix, times in (first, self.across, -2), (rest, self.rest, 1):
            for (i, u), (j, v) in product(left, rest):
                total += matrix[i, j] * (times * u * v)
        return total
