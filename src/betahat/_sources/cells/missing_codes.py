"""Numbers that stand for a missing value, such as -999: masking listed ones, and finding others."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from math import inf, isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._errors import BetahatError, count, listing
from betahat._sources.cells import dates
from betahat._sources.cells.style import MISSING, Dialect, Unreadable
from betahat._sources.chunk import CellOptions, Labels, level_names
from betahat._sources.columns import Column, Numbers, as_numbers

# The digits of the usual codes: 99, 998, -999.25, 777, the limits of integer types, and 1e+20.
_USUAL = re.compile(
    r"-?(99+(\d|25)?|9[6-8]|77+|88+|3276[78]|65535|214748364[78]|(\d|9+|3402823|996921)e\+[2-9]\d)|-(6+6|[7-9]|\d999+)"
).fullmatch
# Round negative numbers such as -1, -200 and -111 are used as codes too. But they are also natural
# settings in an experiment, so they need more evidence.
_ROUND = re.compile(r"-([1-6]|\d5?00+|\d50|([1-5])\2\2+)").fullmatch
# With this many distinct ordinary values, a column's range is taken to be well known.
_MANY_VALUES = 8
# At most this many codes are looked for at each end of a column; surveys use 96 to 99.
_MOST_CODES = 4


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


def is_settled(column: str, na: Sequence[str] | None) -> bool:
    """Whether `na=` has said what a column's codes are, so that none need be sought.

    Any list does, except one that only adds `column=code` words to the usual spellings. That
    speaks of the columns that it names, so a misspelt name cannot hide a code.
    """
    added = set(na or ()).difference(MISSING)
    if added and set(na or ()) >= set(MISSING) and all("=" in word for word in added):
        return any(word.startswith(f"{column}=") for word in added)
    return na is not None


def masked_numbers(numbers: Numbers, column: Column, words: Sequence[str]) -> Numbers:
    """The numbers, with NaN in place of each value that the words of `na=` spell."""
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
    """The labels with those that `na=` lists made missing, and the spellings that were met.

    A value label of Stata or SPSS is also made missing if `words` has its numeric code.
    """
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
    """A number as text without its point. A fraction keeps the 7 digits that float32 holds."""
    text = f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e15 else f"{value:.7g}"
    return text.replace(".", "")


def _may_be_code(value: float) -> bool:
    """Whether a value looks like a code, whatever the rest of its column holds."""
    if not isfinite(value):
        return False
    # Most data lie in this range, where only -0.99 and the whole numbers -1 to -6 can be codes.
    if -7 < value < 70:
        return value == -0.99 or (value < 0 and value % 1 == 0)
    return bool(_USUAL(_digits(value)) or (value % 1 == 0 and _ROUND(_digits(value))))


class Extremes:
    """The values at the two ends of a column that look like codes, and the range of the rest."""

    def __init__(self) -> None:
        self.suspects: Counter[float] = Counter()
        self.low, self.high = inf, -inf
        self.sample: NDArray[Any] = np.empty(0)  # of the rest; after `add`, its distinct values

    @staticmethod
    def of(values: NDArray[Any]) -> "Extremes":
        """Peel likely codes off each end of a chunk's column, until an ordinary value is met."""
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
        found.sample = values[:: len(values) // 200 + 1]
        return found

    def add(self, other: "Extremes") -> None:
        """Merge in the extremes of another chunk."""
        self.suspects += other.suspects
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        if len(self.sample) < _MANY_VALUES:
            # Comparing the sample with itself leaves out NaN.
            self.sample = np.union1d(self.sample, other.sample[other.sample == other.sample])

    def codes(self) -> Iterator[float]:
        """The suspects that lie so far from the ordinary values that they are taken for codes.

        The distance is the `gap` to the range of those values, and it is judged against the `width`
        of that range. Suspects are taken in order of their distance from the lowest ordinary value,
        and one that is not far becomes ordinary and widens the range. A far value that occurs only
        once is left alone as an outlier, unless it is -999, -9999 or the like.
        """
        low, high, has_many = self.low, self.high, len(self.sample) >= _MANY_VALUES
        # Among prices such as 19, 49 and 199, a value of 999 is one more price.
        are_prices = low > 0 and _digits(low)[-1] == _digits(high)[-1] == "9"
        for value in sorted(self.suspects, key=lambda value: abs(value - self.low)):
            gap, width, digits = max(low - value, value - high), high - low, _digits(value)
            is_notorious = bool(re.fullmatch("-999+", digits))
            if width <= 0:  # There is at most one ordinary value to compare it with.
                is_far = abs(value) >= 999 or is_notorious or (value <= -200 and width < 0)
            elif value > 0:  # It must be twice the largest, which 99 among years 92 to 95 is not.
                is_far = gap > width and value > 2 * high and not are_prices
            elif has_many and self.low >= 0:  # The column is otherwise never negative.
                is_far = gap >= 3 or gap > width
            elif has_many or _USUAL(digits):
                is_far = gap > width / (4 if is_notorious else 1)
            else:
                # A round number among a few others is most likely a setting of an experiment.
                is_far = gap > 15 * width
            if not is_far:
                low, high = min(low, value), max(high, value)
            elif self.suspects[value] > 1 or is_notorious:
                yield value


def _spelt(code: float) -> str:
    """The code as text: in 7 digits if `na=` would match it by those, and otherwise in full."""
    short = f"{code:.7g}"
    return short if code in _listed_values([short], False) else repr(code).removesuffix(".0")


def require_no_codes(columns: Mapping[str, Extremes], spellings: Set[str], title: str) -> None:
    """Refuse columns that seem to hold codes for a missing value.

    Giving `na=` replaces the usual spellings of a missing value. So the remedy lists the
    `spellings` that are in force, as well as the codes. Beside other columns' own codes, which a
    model may remember, only `column=NA` can say that a column has none.
    """
    findings, words, real = [], dict[str, None](), sorted(spellings) or ["NA"]
    for name, found in columns.items():
        if codes := list(found.codes()):
            words |= {f"{name}={_spelt(code)}": None for code in codes}  # It may be real elsewhere.
            real += [f"{name}=NA"] * any("=" in word for word in spellings)
            each = (f"{_spelt(code)} in {count(found.suspects[code], 'row')}" for code in codes)
            rest = f" beside {found.low:g} to {found.high:g}" * (found.low <= found.high)
            findings.append(f"{name!r} has {listing(each)}{rest}")
    if findings:
        raise BetahatError(
            f"Some values in {title} look like codes for a missing value: "
            f"{'; '.join(findings[:6])}. If they are, list them with "
            f"na={[*words, *sorted(spellings)]!r}. If they are real, say so with "
            f"na={real!r}."
        )
