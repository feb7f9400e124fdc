"""The state that a grouped fit merges between chunks.

With very many groups, a chunk has only a row or two of each, and their moments would be several
times the size of the rows. So rows wait, unsummed, until they outweigh the moments that would
replace them. Memory stays within a multiple of the final moments, and those are seldom rebuilt.
"""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from betahat._core.batch import moments as batches
from betahat._core.batch.sums import Mapper, group_moments
from betahat._core.columns import Codes
from betahat._core.dd import Floats
from betahat._core.levels import LevelKey
from betahat._design.batch.dense_chunk import DenseChunk, in_key_order, joined_table
from betahat._design.batch.groups import Groups, Totals, group_codes, keys_of, totals_by_group
from betahat._design.design import Design
from betahat._design.keys import Keys, renumbered
from betahat._design.rows import DesignChunk
from betahat._design.statistics import SufficientStatistics, merge_statistics
from betahat._errors import BetahatError
from betahat._sources.chunk import Chunk

# Memory grows as the square of the levels and time as their cube, however few rows a group has.
_MANY_LEVELS = 100
_MOST_BYTES_WITH_MANY_LEVELS = 2e9


class _Waiting(NamedTuple):
    """Rows that are not summed yet."""

    groups: Codes  # of each row; -1 if its key is missing
    rows: DenseChunk

    def take_columns(self, numeric: list[int]) -> _Waiting:
        return self._replace(rows=self.rows.take_columns(numeric))


class _Summed(NamedTuple):
    """The moments of some rows of some groups."""

    groups: Codes
    moments: Floats  # a batch, of the numeric columns and then those of `levels`
    levels: tuple[LevelKey, ...]

    def with_columns(self, numeric: list[int], levels: tuple[LevelKey, ...]) -> _Summed:
        """A level that these rows lack gets a column of zeros."""
        first = batches.width_of(self.moments) - len(self.levels)
        place = {key: first + j for j, key in enumerate(self.levels)}
        columns = [*numeric, *(place.get(key, -1) for key in levels)]
        return _Summed(self.groups, batches.take_columns(self.moments, columns), levels)

    def take_columns(self, numeric: list[int]) -> _Summed:
        return self.with_columns(numeric, self.levels)


class GroupSums(NamedTuple):
    """The fields are those of `Groups`, but the moments are in parts."""

    keys: Keys
    parts: tuple[_Waiting | _Summed, ...]
    levels: tuple[LevelKey, ...]
    totals: Totals
    statistics: SufficientStatistics

    def take_columns(self, numeric: list[int]) -> GroupSums:
        """Some of the numeric columns, and all those of the levels."""
        return self._replace(parts=tuple(part.take_columns(numeric) for part in self.parts))

    def parts_at(self, places: Codes) -> tuple[_Waiting | _Summed, ...]:
        """The parts, once the groups have moved to these places."""
        return tuple(p._replace(groups=renumbered(p.groups, places)) for p in self.parts)

    def _moments(self, design: Design, each: Mapper) -> Floats:
        """One batch, from all the parts."""
        count, width = len(self.keys), len(design.numeric) + len(self.levels)
        if waiting := [part for part in self.parts if isinstance(part, _Waiting)]:
            chunks = [part.rows for part in waiting]
            table = joined_table(chunks, lambda rows: rows.columns(self.levels), width, each)
            moments = group_moments(table, np.concatenate([w.groups for w in waiting]), count, each)
        else:
            moments = np.zeros((count, batches.entries(width), 2))
        for part in self.parts:
            if isinstance(part, _Summed):
                widened = part.with_columns(list(range(len(design.numeric))), self.levels)
                batches.merge_into(moments, part.groups, widened.moments)
        return moments

    def compacted(self, responses: int, design: Design, each: Mapper) -> GroupSums:
        """Sum the parts into one, if that would halve their size. The fit has `responses`."""
        count, width = len(self.keys), len(design.numeric) + len(self.levels)
        per_group = 2 * batches.entries(width)
        _require_room(count, len(self.levels), 8 * per_group * responses / len(design.targets))
        size = sum(
            len(p.groups) * (width if type(p) is _Waiting else per_group) for p in self.parts
        )
        if size < 2 * count * per_group:
            return self
        whole = _Summed(np.arange(count), self._moments(design, each), self.levels)
        return self._replace(parts=(whole,))

    def finished(self, design: Design, each: Mapper) -> Groups:
        """The groups, in the order of their keys."""
        order = self.keys.order([design.types[name] for name in keys_of(design)])
        moments = self._replace(parts=self.parts_at(np.argsort(order)))._moments(design, each)
        totals = {name: values[order] for name, values in self.totals.items()}
        groups = Groups(self.keys.take(order), moments, self.levels, totals, self.statistics)
        return groups.without_filtered()


def _require_room(groups: int, levels: int, bytes_each: float) -> None:
    needed = groups * bytes_each
    if levels > _MANY_LEVELS and needed > _MOST_BYTES_WITH_MANY_LEVELS:
        raise BetahatError(
            f"The first {groups:,} groups, each with {levels:,} columns for the levels of factors, "
            f"need {needed / 1e9:,.1f} GB. Pool rare levels, move the factor to by=, or fit "
            "some of the groups at a time."
        )
    with suppress(AttributeError, OSError):  # Not every system tells how much memory it has.
        if 3 * needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") > 0:
            raise BetahatError(
                f"The sums of {groups:,} groups take {needed / 1e9:,.1f} GB, and merging them "
                "more than this machine has. Fit some of the groups at a time."
            )


def groups_of_chunk(responses: int, design: Design, chunk: Chunk) -> GroupSums:
    """The design has some of the fit's `responses`."""
    rows = DesignChunk(design, chunk)
    dense = DenseChunk.of(rows)
    codes, keys = group_codes([chunk.labels[name] for name in keys_of(design)])
    codes, keys = keys.without_empty(codes)
    levels, totals = (
        in_key_order(design, dense.level_keys()),
        totals_by_group(rows, codes, len(keys)),
    )
    sums = GroupSums(keys, (_Waiting(codes, dense),), levels, totals, dense.statistics)
    compacted = sums.compacted(responses, design, map)
    # While rows wait, views of their columns would keep the whole of a wide table in memory.
    return sums._replace(parts=(_Waiting(codes, dense.copy()),)) if compacted is sums else compacted


def merge_groups(
    responses: int, each: Mapper, design: Design, a: GroupSums, b: GroupSums
) -> GroupSums:
    statistics = merge_statistics(design, a.statistics, b.statistics)
    if not len(a.keys) or not len(b.keys):
        return (a if len(a.keys) else b)._replace(statistics=statistics)
    places, keys = Keys.unite([a.keys, b.keys])
    totals = {name: np.zeros(len(keys)) for name in a.totals | b.totals}
    parts: tuple[_Waiting | _Summed, ...] = ()
    for side, place in zip((a, b), places, strict=True):
        parts += side.parts_at(place)
        for name, values in side.totals.items():
            totals[name][place] += values
    levels = in_key_order(design, a.levels + b.levels)
    return GroupSums(keys, parts, levels, totals, statistics).compacted(responses, design, each)
