"""Columns of NumPy arrays, of lists, and of Python objects of any type."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._sources.cells import dates
from betahat._sources.cells.style import Style, judge
from betahat._sources.cells.text_column import TextColumn, past_float64
from betahat._sources.cells.zones import zone_name
from betahat._sources.chunk import ColumnType, Labels, level_name
from betahat._sources.columns import (
    BOOLEAN,
    DATE,
    DURATION,
    ArrayColumn,
    Column,
    Numbers,
    Unusable,
    as_numbers,
    code_cells,
    objects,
    relabel,
)

_REAL = {float, int, bool, type(None), np.float64, np.int64, Decimal}
_TIMES = (date, np.datetime64)


def numpy_column(values: NDArray[Any]) -> Column:
    kind = values.dtype.kind
    if type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray):
        data, mask = np.asarray(values.data), np.ma.getmaskarray(values)
        if kind in "fiubmM":
            return ArrayColumn(data.dtype, lambda rows: (data[rows], mask[rows]))
        return ObjectColumn(np.where(mask, np.array(None), data))
    if kind in "fiubmM":
        return ArrayColumn(values.dtype, lambda rows: (values[rows], None))
    if kind in "OUST":
        return ObjectColumn(values)
    raise Unusable(values.dtype)


def array_of(cells: Sequence[Any]) -> NDArray[Any]:
    """An array of a list, without NumPy's habit of turning mixed cells into text or floats."""
    kinds = set(map(type, cells))
    if kinds <= {float, int, bool}:
        values = np.array(cells)
        if values.dtype.kind != "f" or int not in kinds or not past_float64(values).any():
            return values
    elif len(kinds) == 1 and issubclass(kinds.pop(), np.generic):
        return np.array(cells)
    return objects(cells)


def spell(cell: Any) -> str | None:
    """Any cell as text that reads back to its value; None if it is missing."""
    if isinstance(cell, str):
        return str.__str__(cell)
    if cell is None or type(cell).__name__ == "NAType" or cell != cell:
        return None
    if type(cell) in (float, int):  # as most are, and the tests below are slow
        return level_name(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, _TIMES):
        return _time_level(cell)
    if isinstance(cell, time):
        cell = timedelta(0, cell.second, cell.microsecond, 0, cell.minute, cell.hour)
    if isinstance(cell, timedelta):
        return level_name(cell / timedelta(days=1))
    if isinstance(cell, np.timedelta64):
        return level_name(float(cell / np.timedelta64(1, "D")))
    if isinstance(cell, Decimal) and cell.is_finite() and cell == int(cell):
        return str(int(cell))
    if isinstance(cell, Decimal | Real) and not isinstance(cell, Integral):
        return level_name(float(cell))
    return level_name(cell.item() if isinstance(cell, np.generic) else cell)


def _time_level(cell: Any) -> str:
    written = str(cell) if isinstance(cell, np.datetime64) else cell.isoformat()
    nanoseconds = dates.written_time(written, "")
    return written if nanoseconds is None else dates.time_name(nanoseconds)


def spelt_labels(codes: NDArray[Any], distinct: Sequence[Any]) -> Labels:
    all_text = set(map(type, distinct)) <= {str}
    return relabel(codes, distinct if all_text else list(map(spell, distinct)))


class ObjectColumn(TextColumn):
    """Python objects: text, numbers, dates, or a mixture."""

    def __init__(
        self, values: NDArray[Any], factorize: Callable[[Any], tuple[Any, Any]] = code_cells
    ) -> None:
        """`factorize` gives the codes of some cells, and the distinct cells that they point to."""
        self.values, self._factorize = values, factorize
        super().__init__(len(values), self._code_objects)

    def _code_objects(self, rows: slice) -> Labels:
        cells = self.values[rows]
        try:
            return spelt_labels(*self._factorize(cells.astype(object, copy=False)))
        except TypeError as error:
            raise Unusable(str(error).rpartition(": ")[2]) from None

    @cached_property
    def style(self) -> Style:
        style = judge(self.samples(), self.dialect)
        return style._replace(mark=".") if isinstance(self._first, float) else style

    @cached_property
    def _first(self) -> Any:
        return next((cell for cell in self.values if spell(cell) is not None), None)

    @cached_property
    def holds_text(self) -> bool:  # type: ignore[override]
        return any(issubclass(kind, str | bytes) for kind in set(map(type, self.values)))

    @cached_property
    def _is_all_whole_text(self) -> bool:
        return isinstance(self._first, str | bytes) and super()._is_all_whole_text

    def type(self) -> ColumnType:
        if self.style.kind == "time" and isinstance(self._first, _TIMES):
            return DATE._replace(zone=zone_name(getattr(self._first, "tzinfo", None)))
        if isinstance(self._first, time | timedelta | np.timedelta64):
            return DURATION
        if isinstance(self._first, bool | np.bool_) and self.style.whole:
            return BOOLEAN
        return super().type()

    def _quick(self, rows: slice) -> Numbers | None:
        """The cells that are numbers or times already, so that no rule for text applies to them."""
        cells = self.values[rows]
        kinds = set(map(type, cells))
        with suppress(OverflowError, ValueError, TypeError):  # Such cells are read as text.
            if kinds - {type(None)} == {datetime}:
                return as_numbers(_as_times(cells.tolist()))
            if self.style.kind == "number" and not self.style.unit and kinds & _REAL:
                if not kinds <= _REAL:
                    cells = np.where([type(cell) in _REAL for cell in cells], cells, np.nan)
                values = cells.astype(np.float64)
                return Numbers(np.where(past_float64(values), np.nan, values))
        return None


def _as_times(cells: list[Any]) -> NDArray[np.datetime64]:
    """NumPy's own conversion is slower, and warns of zones."""
    epoch = datetime(1970, 1, 1, tzinfo=next(filter(None, cells)).tzinfo and UTC)
    tick, missing = timedelta(microseconds=1), np.iinfo(np.int64).min
    ticks = [missing if cell is None else (cell - epoch) // tick for cell in cells]
    return np.array(ticks, np.int64).view("M8[us]")
