"""Absorbed effects as tables that rows look up by their levels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.absorbing.slopes import Entry, Slopes
from betahat._core.columns import Codes, Mask
from betahat._core.dd import DD
from betahat._core.tolerances import CONSTANT_IN_LEVEL_SHARE
from betahat._design.design import Design
from betahat._design.keys import Keys
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError
from betahat._sources.chunk import Labels
from betahat._sources.joining import stack

FOR_UNSEEN = "To predict anyway, set unseen= to 'nan' or 'average'."


def _variables(rows: DesignChunk, slopes: Slopes) -> list[DD]:
    return [DD.of(rows.exact_evaluator.column(rows.design.numeric[j])) for j in slopes.columns]


@dataclass(frozen=True, eq=False)
class Effect:
    """One absorbed factor, or combination of factors."""

    columns: tuple[str, ...]
    keys: Keys
    counts: NDArray[np.int64]  # of observations; 0 where all were left out as singletons
    slopes: Slopes | None = None

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def width(self) -> int:
        """The number of its columns: for each level, a dummy and any slopes."""
        return len(self.keys) + (self.slopes.known.size if self.slopes else 0)

    def codes(self, rows: DesignChunk) -> Codes:
        """Each row's level. In a pass over the fitted rows, this also skips the singletons."""
        if self not in rows.effect_codes:
            labels = [rows.chunk.labels[name] for name in self.columns]
            codes = rows.effect_codes[self] = self.keys.find(labels)
            if rows.fitting and not self.counts.all():
                rows.leave_out(np.append(self.counts == 0, False).take(codes))
        return rows.effect_codes[self]

    def entries(self, rows: DesignChunk) -> list[Entry]:
        """Each row's entry in the dummies, and then in the columns of each slope."""
        codes, slopes = self.codes(rows), self.slopes
        if slopes is None:
            return [(codes, 1.0)]
        if (self, "slopes") not in rows.effect_codes:
            if not rows.fitting:
                reason = "where the fitted rows have too few distinct values to give it a slope."
                self._refuse(rows, self.lacks_slope(rows), reason)
            rows.effect_codes[self, "slopes"] = slopes.entries(codes, _variables(rows, slopes))
        return [(codes, 1.0), *rows.effect_codes[self, "slopes"]]

    def _refuse(self, rows: DesignChunk, faulty: Mask, reason: str) -> None:
        if (faulty := faulty & ~rows.skip).any():
            row, labels = int(faulty.argmax()), (rows.chunk.labels[name] for name in self.columns)
            [level] = Keys(tuple(labels)).take([row]).names()
            place = rows.chunk.place(row)
            raise BetahatError(f"{self.name} has the level {level!r} at {place}, {reason}")

    def require_seen(self, rows: DesignChunk) -> None:
        reason = "which the fit never saw, so it has no estimated effect."
        self._refuse(rows, self.codes(rows) < 0, f"{reason} {FOR_UNSEEN}")

    def lacks_slope(self, rows: DesignChunk) -> Mask:
        """The new rows whose prediction depends on a slope that their level's rows left open."""
        codes, slopes, found = self.codes(rows), self.slopes, np.zeros(rows.chunk.size, bool)
        if slopes and not slopes.known.all():
            variables = _variables(rows, slopes)
            for a, left in enumerate(slopes.remainders(codes, variables)):
                size = variables[a].hi ** 2 + slopes.shares.hi[a, 0, codes] ** 2
                found |= (left.hi**2 > 100 * CONSTANT_IN_LEVEL_SHARE * size) & ~slopes.known[
                    a, codes
                ]
        return found & (codes >= 0)

    def ordered(self, design: Design) -> NDArray[np.intp]:
        """The levels that have rows, in the order that a factor's would be."""
        order = self.keys.order([design.types[name] for name in self.columns])
        return order[self.counts[order] > 0]


class Lookups(NamedTuple):
    """The part of some outputs that depends on the rows' absorbed levels."""

    effects: tuple[Effect, ...]
    components: tuple[NDArray[np.int32], ...]
    tables: tuple[DD, ...]  # outputs x each effect's columns

    def lookups(self, rows: DesignChunk) -> list[tuple[DD, Codes, DD | None]]:
        """The terms `table[:, index] * value` of the outputs. A dummy's value of 1 is None."""
        self._require_estimable(rows)
        return [
            (table, index, value if isinstance(value, DD) else None)
            for effect, table in zip(self.effects, self.tables, strict=True)
            for index, value in effect.entries(rows)
        ]

    def _require_estimable(self, rows: DesignChunk) -> None:
        codes = [effect.codes(rows) for effect in self.effects]
        for effect in self.effects:
            effect.require_seen(rows)
        first = self.effects[0]
        for effect, own, roots in zip(self.effects[1:], codes[1:], self.components, strict=True):
            if not rows.fitting and roots.any():
                apart = (roots[codes[0]] != roots[len(first.keys) + own]) & ~rows.skip
                if apart.any():
                    raise BetahatError(
                        f"No chain of fitted rows links the {first.name} and the {effect.name} at "
                        f"{rows.chunk.place(int(apart.argmax()))}, so the sum of their effects "
                        "is unknown."
                    )


class Nesting(NamedTuple):
    """For each effect and cluster column, each level's cluster; None once a level has two."""

    clusters: list[list[Labels | bool | None]]  # True where the effect includes the column itself

    @staticmethod
    def of(effects: Sequence[Effect], rows: DesignChunk, columns: Sequence[str]) -> Nesting:
        def clusters(effect: Effect, name: str) -> Labels | bool | None:
            if name in effect.columns:
                return True
            table, (ids, values) = np.full(len(effect.keys), -1, np.int32), rows.chunk.labels[name]
            for part in slice(4096), slice(None):  # a few rows usually settle it
                used = ~rows.skip[part]
                levels, own = effect.codes(rows)[part][used], ids[part][used]
                table[levels] = own
                if (table[levels] != own).any():
                    return None
            return Labels(table, values)

        return Nesting([[clusters(effect, name) for name in columns] for effect in effects])

    def merge(self, other: Nesting) -> Nesting:
        def both(a: Labels | bool | None, b: Labels | bool | None) -> Labels | bool | None:
            if not isinstance(a, Labels) or not isinstance(b, Labels):
                return a and b
            codes, values = stack([a, b])
            first, second = np.split(codes, 2)
            clash = (first != second) & (first >= 0) & (second >= 0)
            return None if clash.any() else Labels(np.maximum(first, second), values)

        return Nesting(
            [list(map(both, a, b)) for a, b in zip(self.clusters, other.clusters, strict=True)]
        )

    def nested(self) -> list[bool]:
        """For each effect, whether its levels lie within the clusters of some column."""
        return [any(found is not None for found in row) for row in self.clusters]
