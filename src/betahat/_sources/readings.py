"""Each file's cells are judged alone. Refuse to join files whose cells were read in other ways."""

from collections.abc import Collection, Iterable
from threading import Lock

import numpy as np

from betahat._errors import BetahatError
from betahat._sources import dates
from betahat._sources.chunk import Chunk, Part, Request
from betahat._sources.stats_files import LabelledColumn
from betahat._sources.style import DATE_HINT
from betahat._sources.table import Table, units_in

_TRUTHS = {
    spelling: digit
    for digit, word in (("1", "true"), ("0", "false"))
    for spelling in (word, word.title(), word.upper(), word[0], word[0].upper())
}


class Spellings:
    """Notices a level that one set of rows kept as it was written, and another named by value."""

    def __init__(self, column: str) -> None:
        self._column, self._by_value, self._written = column, set[str](), dict[str, str]()

    def add(self, by_value: Iterable[str], words: Collection[str], days: Iterable[str]) -> None:
        """`words` may be booleans as they were written, and `days` dates of an unknown order."""
        self._by_value.update(by_value)
        self._written |= {_TRUTHS[word]: word for word in _TRUTHS.keys() & words}
        for day in days:
            if day[:1].isdecimal() and dates.shown_order([day]):
                times = (dates.written_time(day, order) for order in ("dm", "md"))
                self._written |= {dates.time_name(t): day for t in times if t is not None}
        if twin := min(self._written.keys() & self._by_value, default=""):
            remedy = DATE_HINT
            if twin in ("0", "1"):
                remedy = "Write yes-or-no values as TRUE and FALSE, or put the rows in one file."
            raise BetahatError(
                f"The levels {self._written[twin]!r} and {twin!r} of {self._column} may be one "
                f"value, which two files read in different ways. {remedy}"
            )


def require_one_spelling(column: str, sets: Iterable[set[str]]) -> None:
    """For the levels of several fits, which do not say how their cells were read."""
    spellings = Spellings(column)
    for levels in sets:
        digits = levels & {"0", "1"}  # booleans only if they are all the levels
        spellings.add(
            levels if levels == digits else levels - digits, () if digits else levels, levels
        )


def _two_units(column: str, first: str, second: str) -> BetahatError:
    return BetahatError(f"Column {column!r} is in {first}, but {second}. Use one unit.")


def require_one_unit(notes: Iterable[str]) -> None:
    units: dict[str, str] = {}
    for name, unit in units_in(notes):
        if units.setdefault(name, unit) != unit:
            raise _two_units(name, f"{units[name]} in some rows", f"in {unit} in others")


class Readings:
    """How the files of one pass have read their columns so far."""

    def __init__(self, request: Request) -> None:
        self._units: dict[str, dict[str, str]] = {name: {} for name in request.numbers}
        self._labelled: dict[str, dict[bool, str]] = {name: {} for name in request.labels}
        self._spellings, self._lock = {name: Spellings(name) for name in request.labels}, Lock()

    def check(self, table: Table) -> None:
        self._check_units(table)
        for name, titles in self._labelled.items():
            column = table.column(name)
            has_labels = isinstance(column, LabelledColumn)
            is_new = has_labels not in titles and not column.is_blank()
            if is_new and (has_labels or column.type().kind == "number"):
                titles[has_labels] = table.title
            if len(titles) > 1:
                raise BetahatError(
                    f"Column {name!r} has labels for its values in {titles[True]}, but not for all "
                    f"in {titles[False]}, so their levels would not match. Label them alike."
                )

    def _check_units(self, table: Table) -> None:
        for name, titles in self._units.items():
            style = getattr(table.column(name), "style", None)
            if (unit := style.unit if style else "") in titles:
                continue
            runs = (slice(0, size) for size in (min(table.rows, 100), table.rows))
            values = (table.chunk(Request((name,)), run).numbers[name] for run in runs)
            if unit or any(np.nan_to_num(each).any() for each in values):  # 0 suits any unit
                titles[unit] = table.title
            # As within a file, an amount may go without its unit, but a percentage may not.
            if len(units := sorted(u for u in titles if u or "%" in titles)) > 1:
                second, named = (f"{u or 'no unit'} in {titles[u]}" for u in units[:2])
                raise _two_units(name, named, f"in {second}")

    def checked(self, table: Table, part: Part) -> Chunk:
        """The part's chunk. Any thread may ask for it."""
        chunk = part()
        for name, labels in chunk.labels.items():
            if (style := getattr(table.column(name), "style", None)) and style.kind != "number":
                levels = labels.values.tolist()
                is_valued = style.kind in ("boolean", "time") and not style.ambiguous
                with self._lock:
                    self._spellings[name].add(
                        levels * is_valued, levels * (not is_valued), levels * style.ambiguous
                    )
        return chunk
