"""Rows go into one model only if each column means the same in all of them."""

from collections.abc import Collection, Iterable, Sequence

from betahat._errors import BetahatError
from betahat._sources.cells import dates
from betahat._sources.cells.similar_levels import FIT_AGAIN, ambiguous_levels, folded
from betahat._sources.cells.style import DATE_HINT
from betahat._sources.chunk import ColumnType, Request
from betahat._sources.table import Table

# Each spelling of true and false, with the name that it has as a level once it is read as such.
_TRUTHS = {
    spelling: digit
    for digit, word in (("1", "true"), ("0", "false"))
    for spelling in (word, word.title(), word.upper(), word[0], word[0].upper())
}


def _described(kind: ColumnType) -> str:
    """What a column of this type holds, in words for a message."""
    if kind.kind == "time":
        zone = " with a zone" if kind.zone else " without a zone"
        return {"date": "dates" + zone, "duration": "durations"}.get(kind.form, "dates or times")
    if kind.kind == "text":
        return "value labels" if kind.form == "labelled" else "text"
    return f"numbers in {kind.unit}" if kind.unit else "bare numbers"


def _conflict(a: ColumnType, b: ColumnType, as_numbers: bool) -> str:
    """The remedy if the two mean different things; empty if they agree."""
    if not as_numbers:
        is_coded = "labelled" in (a.form, b.form) and "number" in (a.kind, b.kind)
        return "Label all the values in both, or in neither." * is_coded
    if (a.kind == "time") != (b.kind == "time"):
        return "Store it the same way in both."
    if a.kind == "time" and a.form and b.form:  # models of format 1 do not say
        if a.form != b.form:
            return "Store it the same way in both."
        if bool(a.zone) != bool(b.zone) and "UTC" not in (a.zone, b.zone):
            return "Give both their zone, as dates without one would count as UTC."
    # As within a file, an amount may go without its unit, but a percentage may not.
    if a.unit != b.unit and ((a.unit and b.unit) or "%" in (a.unit, b.unit)):
        return "Use one unit" + ", as in '20%'" * ("%" in (a.unit, b.unit)) + "."
    return ""


def require_same_meaning(
    name: str, types: tuple[ColumnType, ColumnType], places: tuple[str, str], as_numbers: bool
) -> None:
    """The one rule for the tables of a source, and for updates, merges and predictions."""
    if remedy := _conflict(*types, as_numbers):
        first, second = map(_described, types)
        raise BetahatError(
            f"Column {name!r} holds {first} in {places[0]}, but {second} in {places[1]}. {remedy}"
        )


class Meanings:
    """Refuses a table in which a column means something else than in an earlier table.

    For each column, it keeps the types seen so far and the title of the first table that had each.
    """

    def __init__(self, request: Request) -> None:
        self._seen: dict[tuple[str, bool], dict[ColumnType, str]] = {
            (name, as_numbers): {}
            for as_numbers, names in ((True, request.numbers), (False, request.labels))
            for name in names
        }

    def check(self, table: Table) -> None:
        for (name, as_numbers), seen in self._seen.items():
            kind = table.column_type(name)._replace(levels=())
            if kind in seen or (as_numbers and kind.kind == "text") or _suits_any(table, name):
                continue
            for earlier, title in seen.items():
                require_same_meaning(name, (earlier, kind), (title, table.title), as_numbers)
            seen[kind] = table.title


def _suits_any(table: Table, name: str) -> bool:
    """Whether a column is blank, or is text of zeros, which may go without their unit."""
    column = table.column(name)
    if (style := getattr(column, "style", None)) and style.whole and not style.unit:
        first_rows_then_all = (slice(0, size) for size in (min(table.rows, 100), table.rows))
        cells = (cell for run in first_rows_then_all for cell in column.code(run).values)  # type: ignore[attr-defined]
        return not any(cell.strip(" 0") for cell in cells)
    return column.is_blank()


class ValuedLevels:
    """Refuses one value that two sets of rows have turned into different levels.

    A file that recognises `True` as a boolean names the level by its value, `1`. A file that takes
    the column for text keeps the level `True`. Together they would split one level in two. The same
    happens to a date such as 03/04/2020 when only one file shows whether the day comes first.
    """

    def __init__(self, column: str) -> None:
        self._column, self._by_value, self._written = column, set[str](), dict[str, str]()

    def add(self, by_value: Iterable[str], words: Collection[str], days: Iterable[str]) -> None:
        """Take in the levels of one more set of rows.

        `by_value` were named by their values. `words` and `days` were kept as written: the first
        may be booleans, and the second dates whose order of day and month is unknown.
        """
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


def require_one_spelling(column: str, sets: Sequence[set[str]], may_be_similar: bool) -> None:
    """Refuse to combine fits that spell one level of a column in different ways.

    `sets` has the levels of each fit. Two spellings that occur within one fit are allowed, as they
    were accepted when that fit was made.
    """
    valued, first = ValuedLevels(column), dict[str, str]()
    for levels in sets:
        # The levels 0 and 1 can have come from booleans only if the fit has no other level.
        digits = levels & {"0", "1"}
        valued.add(
            levels if levels == digits else levels - digits, () if digits else levels, levels
        )
        for level in () if may_be_similar else sorted(levels):
            pair = {level, first.setdefault(folded(level), level)}
            if len(pair) > 1 and not any(pair <= each for each in sets):
                raise ambiguous_levels(column, min(pair), max(pair), FIT_AGAIN)
