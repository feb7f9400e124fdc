"""A source with the shifted columns that `lag`, `lead` and `diff` need.

The rows may be in any order, so one pass reads the times, the units and the columns to shift into
memory. The shifted copies are kept, and later passes get them beside the columns that they read.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._design.design import Design, require_columns
from betahat._design.time.stamps import Stamps
from betahat._design.time.timing import Clock
from betahat._engines.progress import choices
from betahat._engines.threads import ordered_map
from betahat._errors import BetahatError, count, listing
from betahat._formula.lagged_name import Lagged
from betahat._formula.lags import unshifted
from betahat._sources.chunk import Chunk, ColumnType, Labels, Part, Request, RowSelection, Source
from betahat._sources.gathering import one_chunk
from betahat._sources.row_order import require_order
from betahat._sources.stream import Stream


class WithLags(Source):
    """The rows of `whole`. `shifted` is one chunk of them all, with only the shifted columns."""

    def __init__(self, whole: Source, shifted: Chunk, types: Mapping[str, ColumnType]) -> None:
        self.whole, self.shifted, self.types, self.rows = whole, shifted, types, shifted.size
        self.names, self.paths = [*whole.names, *types], whole.paths
        self.options, self.in_memory = whole.options, whole.in_memory
        if whole in choices:
            choices[self] = choices[whole]

    def column_type(self, name: str) -> ColumnType:
        return self.types[name] if name in self.types else self.whole.column_type(name)

    def zone(self, name: str) -> str:
        return self.types[name].zone if name in self.types else self.whole.zone(name)

    def table(self, columns: Mapping[str, Any], rows: RowSelection = None) -> Any:
        return self.whole.table(columns, rows)

    def _own(self, request: Request) -> Request:
        """What `whole` must read. A reader needs some column, even if only shifts are wanted."""
        numbers, labels = (tuple(n for n in names if n not in self.types) for names in request[:2])
        if not numbers + labels:
            numbers, labels = unshifted(request.numbers), unshifted(request.labels)
        return request._replace(numbers=numbers, labels=labels)

    def _completed(self, chunk: Chunk) -> Chunk:
        """A chunk of `whole`, with the shifted columns."""
        held, rows = self.shifted, slice(chunk.start, chunk.start + chunk.size)
        if rows.stop > held.size:
            raise BetahatError("The data has grown since its lags were found. Fit it again.")
        labels = {name: own._replace(codes=own.codes[rows]) for name, own in held.labels.items()}
        return replace(
            chunk,
            numbers={**chunk.numbers, **{n: v[rows] for n, v in held.numbers.items()}},
            remainders={**chunk.remainders, **{n: v[rows] for n, v in held.remainders.items()}},
            labels={**chunk.labels, **labels},
            notes=chunk.notes + held.notes,
        )

    def _part(self, part: Part) -> Chunk:
        return self._completed(part())

    def parts(self, request: Request) -> Iterator[Part]:
        return (partial(self._part, part) for part in self.whole.parts(self._own(request)))

    def with_cells(self, request: Request) -> Iterator[tuple[Chunk, Any]]:
        """As `Stream.with_cells`, if `whole` is one."""
        assert isinstance(self.whole, Stream)
        for chunk, cells in self.whole.with_cells(self._own(request)):
            yield self._completed(chunk), cells


def _origins(stamps: Stamps, shifts: set[int]) -> tuple[dict[int, NDArray[Any]], Clock, list[str]]:
    """For each shift, the row that each row takes its value from, or -1; the clock; and notes."""
    name, ranks = stamps.timing.time, stamps.ranks()
    if not len(times := ranks.values) and stamps.timing.clock is None:
        raise BetahatError(f"No row has a time in {name!r}, so there are no lags.")
    clock, reach = stamps.timing.clock or Clock.of(times), max(map(abs, shifts))
    places, keys = stamps.cells(ranks, clock.gaps(name, times), reach)
    # The last entry of each table serves the rows whose place is -1.
    rows: NDArray[Any] = np.empty(len(keys) + 1, np.int32 if len(places) < 2**31 else np.int64)
    rows[places] = np.arange(len(places), dtype=rows.dtype)
    rows[-1], origins = -1, {}
    for shift in shifts:
        found = keys.searchsorted(keys - shift)
        found[keys.take(found, mode="clip") != keys - shift] = -1
        origins[shift] = rows.take(np.append(found, -1)).take(places)
    notes = [f"{clock.in_words(name, times)}."] * (clock != Clock(1))
    # A run of consecutive periods begins with a unit's first row, or after a gap.
    breaks = np.flatnonzero(np.diff(keys) > 1)
    earlier, later, same_unit = rows[breaks], rows[breaks + 1], np.ones(len(breaks), bool)
    for unit in stamps.units:
        same_unit &= unit.codes[later] == unit.codes[earlier]
    if gaps := int(same_unit.sum()):
        notes.append(f"Found {count(gaps, 'gap')} in {name}, where a lag or a lead is missing.")
    return origins, clock, notes


def _shifted_columns(whole: Chunk, wanted: Request, origins: Mapping[int, Any]) -> Chunk:
    def shift(values: Any, name: Any, missing: Any) -> Any:
        return np.append(values, missing).take(origins[name.periods])

    name: Any
    numbers, labels, remainders = {}, {}, {}
    for name in wanted.numbers:
        numbers[name] = shift(whole.numbers[name.column], name, np.nan)
        if name.column in whole.remainders:
            remainders[name] = shift(whole.remainders[name.column], name, 0.0)
    for name in wanted.labels:
        codes, values = whole.labels[name.column]
        labels[name] = Labels(shift(codes, name, np.int32(-1)), values)
    return Chunk(whole.size, numbers, labels, remainders)


def with_lags(design: Design, source: Source, request: Request) -> tuple[Design, Source]:
    """The source with the shifted columns in `request`, and the design with its clock.

    New data for a fitted model may bring those columns themselves, under their names.
    """
    numbers, labels = (tuple(n for n in own if isinstance(n, Lagged)) for own in request[:2])
    wanted = Request(numbers, labels)
    names: tuple[Any, ...] = wanted.numbers + wanted.labels
    if not names or design.timing is None:
        return design, source
    if design.timing.clock and set(names) <= set(source.names):
        return design, source
    if not source.rereadable:
        raise BetahatError(
            f"{names[0]} needs a first look at all the rows, but this source can be read only "
            "once. Pass a file, a table or a list of tables."
        )
    needed = design.timing.request(design.types).plus(*map(unshifted, wanted[:2]))
    try:
        require_columns(source, needed.numbers + needed.labels)
    except BetahatError as error:
        own = listing(map(repr, names))
        raise BetahatError(f"{error} Or give the lags themselves, as {own}.") from None
    if source.in_memory and source.rows:
        needed = needed._replace(rows=source.rows)
    whole = one_chunk(list(ordered_map(call, source.parts(needed))))
    require_order(source)
    origins, clock, notes = _origins(Stamps.of(design, whole), {name.periods for name in names})
    if design.timing.clock is None:
        for name in names:
            if origins[name.periods].max() < 0:
                raise BetahatError(
                    f"No row has a value of {name}. {''.join(f'{note} ' for note in notes)}"
                    "If the periods were misread, number them 1, 2, 3... and pass that as time=."
                )
        design = replace(design, timing=design.timing._replace(clock=clock))
    shifted = replace(_shifted_columns(whole, wanted, origins), notes=tuple(notes))
    zones = {name: design.types[name].zone for name in names}
    types = {n: source.column_type(n.column)._replace(zone=zones[n]) for n in names}
    return design, WithLags(source, shifted, types)
