"""Whether the model's own dates allow the order of the rows to stand for the order in time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from betahat._design.design import Design
from betahat._design.rows import DesignChunk
from betahat._design.time.stamps import Stamps
from betahat._errors import BetahatError, listing
from betahat._sources.chunk import Source
from betahat._sources.row_order import require_order


def _date_columns(design: Design) -> list[str]:
    """The dates among the predictors. A response or a duration does not say when a row was seen."""
    if design.timing:
        return [design.timing.time]
    request = design.prediction_request
    types = {name: design.types[name] for name in request.numbers + request.labels}
    return [name for name, of in types.items() if of.kind == "time" and of.form != "duration"]


class _Steps(NamedTuple):
    """How one column moves from each fitted row to the next."""

    signs: frozenset[float]  # 1 if it ever rises, -1 if it ever falls, and 0 if it ever repeats
    first: tuple[float, float] = (0, 0)  # days, and the remainder that float64 leaves out of them
    last: tuple[float, float] = (0, 0)

    @staticmethod
    def of(rows: DesignChunk, name: str) -> _Steps:
        chunk, used = rows.chunk, ~rows.skip
        days = (
            Stamps.of(rows.design, chunk).values if rows.design.timing else chunk.numbers.get(name)
        )
        # A date that is a factor must repeat, as a level for each row would leave no residuals.
        if days is None or (rows.freq is not None and (rows.freq[used] > 1).any()):
            return _Steps(frozenset([0]))
        days = days[used].astype(float)
        rest = chunk.remainders[name][used] if name in chunk.remainders else np.zeros(len(days))
        signs = np.unique(np.sign(np.diff(days) + np.diff(rest))).tolist()
        return _Steps(
            frozenset(signs), (days.item(0), rest.item(0)), (days.item(-1), rest.item(-1))
        )

    def merge(self, later: _Steps) -> _Steps:
        across = (later.first > self.last) - (later.first < self.last)
        return _Steps(self.signs | later.signs | {across}, self.first, later.last)


class TimeOrder(NamedTuple):
    """The steps of each date column in consecutive rows; empty if none of those rows is fitted."""

    steps: dict[str, _Steps]

    @staticmethod
    def of(rows: DesignChunk) -> TimeOrder:
        names = [] if rows.skip.all() else _date_columns(rows.design)
        return TimeOrder({name: _Steps.of(rows, name) for name in names})

    def merge(self, later: TimeOrder) -> TimeOrder:
        if not (self.steps and later.steps):
            return TimeOrder(self.steps or later.steps)
        return TimeOrder({name: own.merge(later.steps[name]) for name, own in self.steps.items()})

    @property
    def fault(self) -> str:
        """What is wrong, in words; empty without dates, or if one column only rises or falls."""
        if any(steps.signs in ({1}, {-1}) for steps in self.steps.values()):
            return ""
        return listing(
            f"the dates in {name!r} {'repeat' if 0 in steps.signs else 'are not sorted'}"
            for name, steps in self.steps.items()
        )

    def require(self, source: Source, what: str) -> None:
        """Call it after the pass, for something that takes neighbouring rows as adjacent times."""
        require_order(source)
        if self.fault:
            raise BetahatError(
                f"{what} needs one row for each time, in time order, but {self.fault}. Sort the "
                "rows by date, with one row for each. For a panel, use vcov=cluster(...) "
                "(--cluster), or hac() with time= and unit=. If these dates are not the times of "
                "the rows, turn them into numbers."
            )
