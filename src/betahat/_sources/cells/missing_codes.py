"""Numbers that stand for a missing value, such as -999: masking listed ones, and finding others."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import inf, isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._errors import BetahatError, count, listing
from betahat._sources.cells import dates
from betahat._sources.cells.style import Dialect, Unreadable
from betahat._sources.chunk import CellOptions, Labels, level_names
from betahat._sources.columns import Column, Numbers, as_numbers

# The digits of the usual codes: 99, 998, -999.25, 777, the limits of integer types, and 1e+20.
_USUAL = re.compile(
    r"-?(99+(\d|25)?|9[6-8]|77+|88+|3276[78]|65535|214748364[78]|\d+e\+[2-9]\d)|-(6+6|[7-9])"
).fullmatch
# These are also natural settings in an experiment, so they count only beside many other values.
_ROUND = re.compile(r"-(1|\d5?00+|\d50|([1-5])\2\2+)").fullmatch
_MANY_VALUES = 8
_MOST_CODES = 4  # at one end of a column; surveys use 96 to 99


def _listed_values(words: Sequence[str], is_time: bool) -> dict[float, str]:
    """The values that the words of `na=` spell, each with its word."""
    values = {}
    for word in words:
        with suppress(ValueError, TypeError), np.errstate(over="ignore"):
            if is_time:
                values[dates.written_time(word, "") / dates.NANOSECONDS_PER_DAY] = word  # type: ignore[operator]
            else:  # a code may have been stored in float32
                value = float(word.replace(",", "."))
                values |= {value: word, float(np.float32(value)): word}
    return values


def masked_numbers(numbers: Numbers, column: Column, words: Sequence[str]) -> Numbers:
    """With NaN for the values that `words` spell."""
    listed = _listed_values(words, column.type().kind == "time")
    if not (is_listed := np.isin(numbers.values, list(listed))).any():
        return numbers
    found = {listed[value] for value in np.unique(numbers.values[is_listed]).tolist()}
    values, remainders, *_ = as_numbers(numbers.values, is_listed)
    if numbers.remainders is not None:
        remainders = np.where(is_listed, 0.0, numbers.remainders)
    return Numbers(values, remainders, numbers.spellings | found, numbers.unit)


def masked_labels(
    labels: Labels, spellings: frozenset[str], column: Column, rows: slice, words: Sequence[str]
) -> tuple[Labels, frozenset[str]]:
    """Without the levels that `words` name, or whose codes they spell if they are value labels."""
    codes, values = labels
    if values.dtype == object:
        is_missing = Dialect(CellOptions(tuple(words))).missing_words(any_case=False)
        is_listed = np.fromiter(map(is_missing, values), bool, len(values))
    else:
        is_listed = np.isin(values, list(_listed_values(words, False)))
    codes = np.where(np.append(is_listed, False)[codes], np.int32(-1), codes)
    if column.type().form == "labelled":
        with suppress(Unreadable):  # SPSS also labels text
            numbers = masked_numbers(column.numbers(rows), column, words)
            codes[np.isnan(numbers.values)], spellings = -1, spellings | numbers.spellings
    return Labels(codes, values), spellings.union(filter(None, level_names(values[is_listed])))


def _digits(value: float) -> str:
    """Without the point, and without the noise of float32."""
    text = f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e15 else f"{value:.7g}"
    return text.replace(".", "")


def _may_be_code(value: float) -> bool:
    if not isfinite(value) or -7 < value < 70:
        return value == -1
    return bool(_USUAL(_digits(value)) or (value % 1 == 0 and _ROUND(_digits(value))))


class Extremes:
    """The values at the two ends of a column that look like codes, and the range of the rest."""

    def __init__(self) -> None:
        self.suspects: Counter[float] = Counter()
        self.low, self.high = inf, -inf
        self.some_values: set[float] = set()

    @staticmethod
    def of(values: NDArray[Any]) -> "Extremes":
        found = Extremes()
        for extreme in np.fmin, np.fmax:  # these two pass over NaN
            for codes_left in range(_MOST_CODES, -1, -1) if len(values) else ():
                end = float(extreme.reduce(values))
                if not (codes_left and _may_be_code(end)):
                    found.low, found.high = min(found.low, end), max(found.high, end)
                    break
                others = values[values != end]
                found.suspects[end] += len(values) - len(others)
                if not len(values := others):
                    break
        sample = values[:: len(values) // 200 + 1]
        found.some_values = set(np.unique(sample[sample == sample])[:_MANY_VALUES].tolist())
        return found

    def add(self, other: "Extremes") -> None:
        self.suspects += other.suspects
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.some_values = set(sorted(self.some_values | other.some_values)[:_MANY_VALUES])

    def _codes(self) -> Iterator[float]:
        """A code is further from the rest than their range is wide, or is their one negative."""
        low, high, has_many = self.low, self.high, len(self.some_values) >= _MANY_VALUES
        are_prices = low > 0 and _digits(low)[-1] == _digits(high)[-1] == "9"  # 19, 49, 199
        for value in sorted(self.suspects, key=lambda value: abs(value - self.low)):
            gap, digits = max(low - value, value - high), _digits(value)
            is_far = gap > high - low and (high > low or abs(value) >= 999)
            is_lone_sign = has_many and value < 0 <= self.low and self.low - value >= 3
            is_odd = (has_many or _USUAL(digits)) and not (are_prices and value > 0)
            if not (is_odd and (is_far or is_lone_sign)):
                low, high = min(low, value), max(high, value)
            elif self.suspects[value] > 1 or re.fullmatch("-999+", digits):
                yield value

    def require_no_codes(self, column: str, title: str) -> None:
        if self.low > self.high or not (codes := list(self._codes())):
            return
        words = [f"{code:.0f}" if 1e6 <= abs(code) < 1e15 else f"{code:.7g}" for code in codes]
        found = (
            f"{w} in {count(self.suspects[c], 'row')}" for c, w in zip(codes, words, strict=True)
        )
        raise BetahatError(
            f"Column {column!r} of {title} has {listing(found)}, far outside its other values "
            f"({self.low:g} to {self.high:g}), as a code for a missing value would be. If it is "
            f"one, list it with na={words[0]!r}; if it is real, say so with na='NA'."
        )
