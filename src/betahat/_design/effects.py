"""Absorbed effects as tables that rows look up by their levels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.columns import Codes
from betahat._core.dd import DD
from betahat._design.design import Design
from betahat._design.keys import Keys
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError
from betahat._sources.chunk import Labels
from betahat._sources.joining import stack


@dataclass(frozen=True, eq=False)
class Effect:
    """One absorbed factor, or combination of factors."""

    columns: tuple[str, ...]
    keys: Keys
    counts: NDArray[np.int64]  # of observations; 0 where all were left out as singletons

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    def codes(self, rows: DesignChunk) -> Codes:
        """Each row's level. In a pass over the fitted rows, this also skips the singletons."""
        if self not in rows.effect_codes:
            labels = [rows.chunk.labels[name] for name in self.columns]
            codes = rows.effect_codes[self] = self.keys.find(labels)
            if rows.fitting and not self.counts.all():
                rows.leave_out(np.append(self.counts == 0, False).take(codes))
        return rows.effect_codes[self]

    def require_seen(self, rows: DesignChunk) -> None:
        unseen = (self.codes(rows) < 0) & ~rows.skip
        if unseen.any():
            row = int(unseen.argmax())
            [level] = (
                Keys(tuple(rows.chunk.labels[name] for name in self.columns)).take([row]).names()
            )
            raise BetahatError(
                f"{self.name} has the level {level!r} at {rows.chunk.place(row)}, which the fit "
                "never saw, so it has no estimated effect."
            )

    def ordered(self, design: Design) -> NDArray[np.intp]:
        """The levels that have rows, in the order that a factor's would be."""
        order = self.keys.order([design.types[name] for name in self.columns])
        return order[self.counts[order] > 0]


class Lookups(NamedTuple):
    """The part of some outputs that depends on the rows' absorbed levels."""

    effects: tuple[Effect, ...]
    components: tuple[NDArray[np.int32], ...]
    tables: tuple[DD, ...]  # outputs x levels

    def codes(self, rows: DesignChunk) -> list[Codes]:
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
        return codes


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
