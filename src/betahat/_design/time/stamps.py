"""The times and units of some rows, and the order that they put those rows in."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._design.batch.groups import group_codes, level_at
from betahat._design.batch.windows import as_times
from betahat._design.design import Design
from betahat._design.time.timing import Timing
from betahat._errors import BetahatError
from betahat._sources.cells.dates import period_start
from betahat._sources.chunk import Chunk, Labels
from betahat._sources.columns import as_labels
from betahat._sources.frames.numpy_columns import spell
from betahat._sources.joining import stack

_YEAR_AND_PART = re.compile(r"(\d{4})[-_ /]?[qQmMwWhH]?(\d\d?)")


def _code(name: str, text: str) -> int:
    """202001 for "2020Q1" or "2020m1". The categories of a column may be plain numbers too."""
    if re.fullmatch(r"-?[0-9]{1,15}", text):
        return int(text)
    if (start := period_start(text)) and not _YEAR_AND_PART.fullmatch(text):
        return 100 * start[0] + start[1]
    if not (found := _YEAR_AND_PART.fullmatch(text)):
        raise BetahatError(
            f"The time column {name!r} holds {text!r:.40}, which has no place in time. Convert it "
            "to numbers, dates or periods such as '2020Q1'; for a file, give its date_format."
        )
    return 100 * int(found[1]) + int(found[2])


class Stamps(NamedTuple):
    timing: Timing
    are_dates: bool
    values: NDArray[Any]  # NaN where missing
    remainders: NDArray[Any]  # as in `Chunk`
    units: list[Labels]

    @staticmethod
    def of(design: Design, chunk: Chunk) -> Stamps:
        assert design.timing is not None
        name, units = design.timing.time, [chunk.labels[n] for n in design.timing.unit]
        if are_numbers := bool(design.timing.request(design.types).numbers):
            values = chunk.numbers[name]
        else:
            labels = chunk.labels[name]
            values = np.array([*(_code(name, t) for t in labels.names()), np.nan])[labels.codes]
        remainders = chunk.remainders.get(name, np.zeros(chunk.size, bool))
        are_dates = are_numbers and design.types[name].as_dates().kind == "time"
        return Stamps(design.timing, are_dates, values, remainders, units)

    @staticmethod
    def joined(parts: Sequence[Stamps]) -> Stamps:
        return parts[0]._replace(
            values=np.concatenate([part.values for part in parts]),
            remainders=np.concatenate([part.remainders for part in parts]),
            units=list(map(stack, zip(*(part.units for part in parts), strict=True))),
        )

    def take(self, rows: Any) -> Stamps:
        units = [own._replace(codes=own.codes[rows]) for own in self.units]
        return self._replace(
            values=self.values[rows], remainders=self.remainders[rows], units=units
        )

    def ranks(self) -> Labels:
        """Each row's place among the distinct times, which ascend; -1 if it has none."""
        values, missing = self.values, ~np.isfinite(self.values)
        if self.are_dates:
            times = as_times(values, self.remainders)
            codes, ticks = as_labels(times.view(np.int64), missing)
            return Labels(codes, ticks.view(times.dtype))
        if self.remainders.any():  # These are integers that are too long for float64.
            values = np.where(missing, 0, values).astype(int) + self.remainders.astype(int)
        return as_labels(values, missing)

    def cells(self, ranks: Labels, gaps: NDArray[Any], reach: int) -> Labels:
        """Each row's place in the order of unit and time; -1 if it lacks either.

        `gaps` are the periods between the distinct times. The values ascend, and two of them differ
        by k <= `reach` only if their rows are of one unit and k periods apart.
        """
        periods = np.append(0, np.minimum(gaps, reach + 1).astype(np.int64).cumsum())
        keys, missing = periods.take(ranks.codes), ranks.codes < 0
        if self.units:
            units = group_codes(self.units)[0]
            keys += units * (periods[-1] + reach + 1)
            missing |= units < 0
        cells = as_labels(keys, missing)
        if len(cells.values) < len(keys) - np.count_nonzero(missing):
            repeated = np.bincount(cells.codes + 1)[1:].argmax()
            raise self.repeat_at(int((cells.codes == repeated).argmax()))
        return cells

    def require_distinct(self) -> None:
        """For rows that all have a time and a unit."""
        ranks, (units, keys) = self.ranks(), group_codes(self.units)
        periods = len(ranks.values)
        if len(keys) * periods <= 16 * len(units):  # A table of all the pairs is quickest.
            seen = np.zeros(len(keys) * periods, bool)
            seen[units * np.intp(periods) + ranks.codes] = True
            if np.count_nonzero(seen) == len(units):
                return
        self.cells(ranks, np.ones(periods - 1), 0)

    def repeat_at(self, row: int) -> BetahatError:
        levels = [spell(self.take([row]).ranks().values[0])]
        levels += (level_at(unit, row) for unit in self.units)
        pairs = zip(self.timing.columns, levels, strict=True)
        remedy = "add the column that tells them apart to" if self.units else "for a panel, give"
        return BetahatError(
            f"More than one row has {' and '.join(f'{name} = {v}' for name, v in pairs)}, so their "
            f"order in time is unknown. Remove the repeated rows, or {remedy} unit= (--unit)."
        )
