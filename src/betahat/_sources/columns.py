"""A column in memory, read a run of rows at a time as numbers or as labels."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._errors import BetahatError
from betahat._sources.cells import dates
from betahat._sources.chunk import FLOAT64_ROUNDING, ColumnType, Labels

Mask = NDArray[np.bool_] | None  # true where missing
NO_WORDS: frozenset[str] = frozenset()
NUMBER = ColumnType("number")
WHOLE = ColumnType("number", 0.0)
BOOLEAN = WHOLE._replace(form="boolean")
DATE = ColumnType("time", dates.TIME_ROUNDING, form="date")
DURATION = DATE._replace(form="duration")
_FLOATS = {2: ColumnType("number", 2.0**-11), 4: ColumnType("number", 2.0**-24)}


class Unusable(Exception):
    """A type, such as lists, that is neither numbers nor labels."""

    def naming(self, name: str) -> BetahatError:
        return BetahatError(
            f"Column {name!r} holds values of type {self}. Convert it to numbers, dates or text."
        )


class Numbers(NamedTuple):
    values: NDArray[Any]
    remainders: NDArray[np.float64] | None = None
    spellings: frozenset[str] = NO_WORDS  # of the missing values
    unit: str = ""


class Column(ABC):
    """One column. Nothing is converted until a run of its rows is asked for."""

    @property
    def is_numbers_in_text(self) -> bool:
        """Whether reading it as numbers goes against the type that the user gave it."""
        return False

    @abstractmethod
    def type(self) -> ColumnType: ...

    @abstractmethod
    def numbers(self, rows: slice) -> Numbers: ...

    @abstractmethod
    def labels(self, rows: slice) -> tuple[Labels, frozenset[str]]:
        """The labels, and how the missing ones were spelt."""

    @abstractmethod
    def is_blank(self) -> bool:
        """Whether every cell is missing, so that the type is only a default."""

    def labels_as_text(self, rows: slice) -> Labels:
        labels, _ = self.labels(rows)
        return relabel(labels.codes, labels.names())


class ArrayColumn(Column):
    """Numbers, booleans or times; `fetch` gives rows of them and a mask of the missing ones."""

    def __init__(
        self,
        dtype: np.dtype[Any],
        fetch: Callable[[slice], tuple[NDArray[Any], Mask]],
        zone: str = "",
    ) -> None:
        self.dtype, self.fetch, self.zone = dtype, fetch, zone

    def type(self) -> ColumnType:
        return DATE._replace(zone=self.zone) if self.zone else array_type(self.dtype)

    def numbers(self, rows: slice) -> Numbers:
        return as_numbers(*self.fetch(rows))

    def labels(self, rows: slice) -> tuple[Labels, frozenset[str]]:
        return as_labels(*self.fetch(rows)), NO_WORDS

    def is_blank(self) -> bool:
        return all(np.isnan(self.numbers(rows).values).all() for rows in (slice(1), slice(None)))


class ParsedColumn(ArrayColumn):
    """Floats that a reader of text has parsed, with NaN for the empty cells."""

    def __init__(self, values: NDArray[np.float64]) -> None:
        super().__init__(values.dtype, lambda rows: (values[rows], None))
        self.values = values


def array_type(dtype: np.dtype[Any]) -> ColumnType:
    if dtype.kind == "f":
        return _FLOATS.get(dtype.itemsize, NUMBER)
    return {"M": DATE, "m": DURATION, "b": BOOLEAN}.get(dtype.kind, WHOLE)


def as_numbers(values: NDArray[Any], missing: Mask = None) -> Numbers:
    """A view if the array is fit for a chunk as it is, otherwise a converted copy."""
    dtype, remainders = values.dtype, None
    if not dtype.isnative:
        values = values.astype(dtype.newbyteorder("="))
    if dtype.kind == "f":
        if dtype.itemsize not in (4, 8):
            exact, values = values, values.astype(np.float64)
            if dtype.itemsize > 8:
                finite = np.isfinite(values)
                remainders = np.subtract(exact, values, np.zeros(len(values)), where=finite)
    elif dtype.kind in "mM":
        missing = _either(missing, np.isnat(values))
        ticks, per_day = dates.ticks_of(values)
        values, remainders = dates.split_days(*np.divmod(ticks, per_day), per_day)
    elif missing is not None and missing.any():
        values, remainders = split_integers(values)
    if missing is not None and missing.any():
        values = np.where(missing, np.nan, values)
        remainders = None if remainders is None else np.where(missing, 0.0, remainders)
    return Numbers(values, remainders if remainders is not None and remainders.any() else None)


def split_integers(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.float64] | None]:
    """Integers past float64 as floats and what those leave out. Other values stay as they are."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return values, None
    if max(int(values.max(initial=0)), -int(values.min(initial=0))) * FLOAT64_ROUNDING < 1:
        return values, None
    low = values & 0xFFFFFFFF
    high = (values - low).astype(np.float64)
    rounded = high + low
    return rounded, (high - rounded) + low


def _either(first: Mask, second: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return second if first is None else first | second


def as_labels(values: NDArray[Any], missing: Mask = None) -> Labels:
    """Code an array by its distinct values."""
    kind = values.dtype.kind
    if kind in "fmM":
        missing = _either(missing, np.isnan(values))
    if missing is not None and missing.any():
        present = as_labels(values[~missing])
        codes = np.full(len(values), -1, np.int32)
        codes[~missing] = present.codes
        return Labels(codes, present.values)
    if kind in "mM":
        ticks, per_day = dates.ticks_of(values)
        codes, distinct = _code_integers(ticks)
        if kind == "m":
            return Labels(codes, distinct / per_day)
        scale = dates.NANOSECONDS_PER_DAY // per_day
        return Labels(codes, objects([dates.time_name(t * scale) for t in distinct.tolist()]))
    if kind == "f":
        return _code_floats(values)
    if kind == "u" and values.max(initial=0) >= 2**63:
        distinct, inverse = np.unique(values, return_inverse=True)
        return Labels(inverse.astype(np.int32), objects(list(map(str, distinct.tolist()))))
    return _code_integers(values.astype(np.int64, copy=False))


def _code_floats(values: NDArray[Any]) -> Labels:
    if float(np.abs(values).max(initial=0)) < 2.0**63 and (values == np.rint(values)).all():
        return _code_integers(values.astype(np.int64))
    distinct, codes = np.unique(values, return_inverse=True)
    return Labels(codes.astype(np.int32), widened(distinct))


def widened(floats: NDArray[Any]) -> NDArray[np.float64]:
    """As levels, in float64: float32's 0.1 is the level 0.1."""
    wide = floats.astype(np.float64)
    if floats.itemsize >= 8:
        return wide
    return np.where(floats == np.rint(floats), wide, floats.astype(str).astype(float))


def _code_integers(values: NDArray[np.int64]) -> Labels:
    if len(values):
        least = int(values.min())
        span = int(values.max()) - least + 1
        if span <= 8 * len(values):  # a table of the range is quicker than sorting
            offsets = values - least
            seen = np.zeros(span, np.bool_)
            seen[offsets] = True
            used = np.flatnonzero(seen)
            table = np.empty(span, np.int32)
            table[used] = np.arange(len(used), dtype=np.int32)
            return Labels(table.take(offsets), used + least)
    distinct, codes = np.unique(values, return_inverse=True)
    return Labels(codes.astype(np.int32), distinct)


def objects(items: Sequence[Any]) -> NDArray[Any]:
    return np.fromiter(items, object, len(items))


def relabel(codes: NDArray[Any], names: Sequence[str | None]) -> Labels:
    """Labels whose codes point into `names`: equal names become one level, None is missing."""
    if len(names) > max(len(codes), 1000):  # most are unused, and each costs time in Python
        codes, used = as_labels(codes, codes < 0)
        names = [names[code] for code in used.tolist()]
    distinct = dict.fromkeys(names)
    if len(distinct) == len(names) and None not in distinct:
        return Labels(codes.astype(np.int32, copy=False), objects(names))
    distinct.pop(None, None)
    position = {name: code for code, name in enumerate(distinct)}
    table = np.array([*(position.get(name, -1) for name in names), -1], np.int32)
    return Labels(table[codes], objects(list(distinct)))


def code_cells(cells: Collection[Any]) -> tuple[NDArray[np.int32], list[Any]]:
    """Codes of Python objects, and the distinct objects in order of appearance."""
    position = defaultdict[Any, int](count().__next__)
    return np.fromiter(map(position.__getitem__, cells), np.int32, len(cells)), list(position)
