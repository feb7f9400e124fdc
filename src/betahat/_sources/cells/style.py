"""How a column of text is written, judged from its cells, and what each cell then means."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import filterfalse
from math import frexp
from typing import Literal, NamedTuple, TypeVar

from betahat._sources.cells import dates
from betahat._sources.cells.numerals import POINT_OR_THOUSAND, is_money, numeral, shown_mark
from betahat._sources.chunk import CellOptions, level_name

T = TypeVar("T")

MISSING = ("NA", "N/A", "#N/A", "NaN", "NULL")
_BOOLEANS = dict.fromkeys(("1", "true", "t", "yes"), "1")
_BOOLEANS |= dict.fromkeys(("0", "false", "f", "no"), "0")
# Where the cells that decide a column's kind are taken. Golden steps fall in with no period.
_SPREAD = [step * 0.618033988749895 % 1 for step in range(100)]
_FEW = 20  # with fewer cells than this, look further
# These four take a line for each cell.
_PLAIN = re.compile(r"(?:[-+]?+[0-9]++(?:[.,][0-9]++)?+(?:[eE][-+]?[0-9]+)?+\n)*+").fullmatch
_WHOLE = re.compile(r"(?:[-+]?\d+\n)*+").fullmatch
_SHOWS_POINT = re.compile(r"\.(?!\d{3}\D)").search  # 1.234 may be a thousand and more
_LONG_INTEGERS = re.compile(r"\n[-+]?(\d{16,})(?=\n)").findall
# However many cells hold one of these, they do not make a column of numbers a factor.
FILLERS = frozenset(
    [
        "-",
        "--",
        "---",
        ":",
        "–",
        "—",
        ".",
        "..",
        "...",
        "?",
        "*",
        "\\n",
        "n.a.",
        "none",
        "missing",
        "unknown",
    ]
) | {"#div/0!", "#value!", "#ref!", "#num!", "#null!"}
_HAS_DIGIT = re.compile(r"\d").search
_ZERO_FRACTION = re.compile(r"(-?\d+)\.0+")
_FRACTION = re.compile(r"-?\d+\.\d+").fullmatch
_PADDED_FRACTION = re.compile(r"[.,]\d*[1-9]0+\n").search
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}").fullmatch
_POINT_OR_THOUSAND = re.compile(POINT_OR_THOUSAND).fullmatch
# 5.091 may mean 5091 if the whole numbers beside it are at least this many times its size.
_THOUSANDS_RATIO = 100
_IS_SERIAL = re.compile(r"[1-7]\d{4}([.,]\d+)?").fullmatch  # Excel's days from 1927 to 2119
_FOOTNOTE_MARKS = "*#†‡"  # After a number, they say how it was measured, and are no unit.
DATE_HINT = "Give the form with date_format=, such as '%d/%m/%Y' or '%m/%d/%Y'."
FACTOR_HINT = "If the column holds categories, write C() around it."


class Unreadable(Exception):
    """A cell that cannot be read as asked. Whoever knows more fills in the rest."""

    def __init__(self, cell: str, reason: str, row: int = 0) -> None:
        self.cell, self.reason, self.row = cell, reason, row


@dataclass(frozen=True)
class Dialect:
    """What holds for all the text of one table."""

    options: CellOptions = CellOptions()  # noqa: RUF009
    in_file: bool = False  # text in memory is already as the user wants it
    point_likely: bool = True  # 1.234 has a decimal point unless something shows otherwise
    other_columns_mark: Callable[[], str] = field(default=lambda: "")

    @property
    def missing(self) -> tuple[str, ...]:
        return MISSING if self.options.na is None else self.options.na

    @property
    def decimal(self) -> str:
        return self.options.decimal

    def missing_words(self, any_case: bool, mark: str = "") -> Callable[[str], bool]:
        """A test for missing cells. Among words, `Na` and `Nan` are not missing."""
        words = {"", *(form for w in self.missing for form in (w, w.lower(), w.upper()))}
        if self.has_numeric_spelling:  # -999.0 is -999
            points = set(map(_shortest, words))

            def is_missing(cell: str) -> bool:
                if _shortest(cell.lower()) not in points:
                    return False
                is_grouped = mark and (found := _GROUPED(cell)) and found[1] != mark
                return not is_grouped or cell in words  # 999,000 is not 999

            return is_missing
        return (lambda cell: cell.lower() in words) if any_case else words.__contains__

    @property
    def has_numeric_spelling(self) -> bool:
        """Whether a spelling of missing values, such as -999, could pass for a number."""
        return bool(_HAS_DIGIT("".join(self.missing)))

    def tidy(self, cell: str) -> str:
        return unicodedata.normalize("NFC", cell.strip()) if self.in_file else cell


class Style(NamedTuple):
    """How a column is written. `blank` means that no cell shows it."""

    kind: Literal["blank", "text", "number", "boolean", "time"]
    mark: str = ""  # the decimal mark, if known
    unit: str = ""
    order: str = ""  # of day and month
    plain: bool = False  # bare digits, which a typed reader takes
    whole: bool = False
    huge: bool = False  # whole numbers that float64 cannot hold
    ambiguous: bool = False
    zone: str = ""
    date_format: str = ""
    largest: float = 0.0  # as in `ColumnType`
    trimmed: bool = False  # there are fractions, and none ends in 0
    # The median size of the whole numbers, if it is large and no cell shows a decimal point.
    whole_size: float = 0.0
    period: str = ""  # as `period_of` names it. Such cells are times if numbers are asked for.

    @property
    def is_float(self) -> bool:
        """Whether a reader may turn the cells into floats, as no rule needs their text."""
        return self.plain and not self.huge and not self.whole_size


def spread(items: list[T]) -> list[T]:
    """A sample from all over a list."""
    return items if len(items) <= len(_SPREAD) else [items[int(at * len(items))] for at in _SPREAD]


def judge(batches: Iterable[Sequence[str]], dialect: Dialect, earlier: str = "") -> Style:
    """The style of a column, from no more batches of its cells than it takes.

    `earlier` is the notation of the column's earlier rows. It settles what the cells leave open.
    """
    date_format = dialect.options.date_format or earlier * ("%" in earlier)
    sample: list[str] = []
    style = Style("blank")
    for batch in batches:
        cells = [*sample, *batch]
        plain = not dialect.has_numeric_spelling and bool(_PLAIN("\n".join([*cells, ""])))
        if not plain:
            cells = list(filterfalse(dialect.missing_words(any_case=True), map(str.strip, cells)))
            if not FILLERS.isdisjoint(map(str.lower, spread(cells))):
                style = Style("text")  # unless there are other cells
                cells = [cell for cell in cells if cell.lower() not in FILLERS]
        if sample := spread(cells):
            style = _style(sample, cells, dialect.decimal, date_format, plain)
        if len(sample) >= _FEW and not style.ambiguous:
            break
    if style.kind == "time" and style.order in ("", "?") and earlier in ("dm", "md"):
        return style._replace(order=earlier, ambiguous=False)
    if style.kind in ("number", "blank") and not style.mark:
        mark = dialect.decimal or dialect.other_columns_mark() or earlier * (earlier in (".", ","))
        if not mark and dialect.point_likely and style.ambiguous:
            mark = "" if any("," in cell for cell in sample) else "."
        is_open = sample and mark != "," and earlier not in (".", ",") and not dialect.decimal
        return style._replace(mark=mark, whole_size=_whole_size(sample) if is_open else 0.0)
    return style


def _whole_size(cells: list[str]) -> float:
    """The median size of the whole numbers; 0 if they are small, or may be a code such as 999."""
    readings = (found.readings.get(".", "") for found in filter(None, map(numeral, cells)))
    sizes = sorted(abs(float(number)) for number in readings if number.lstrip("-").isdecimal())
    sizes = [size for size in sizes if size]
    if len(set(sizes)) < 2 and 2 * len(sizes) < len(cells):
        return 0.0
    median = sizes[len(sizes) // 2]
    return median if median > _THOUSANDS_RATIO else 0.0


def _style(
    sample: list[str], cells: list[str], decimal: str, date_format: str, plain: bool
) -> Style:
    """`plain` says that all the cells are known to be."""
    lines = "\n".join([*sample, ""])
    plain, unit = plain or bool(_PLAIN(lines)), ""
    counts = {} if plain and not date_format else Counter(sample)

    def mostly(test: Callable[[str], object]) -> bool:
        """By cells, or by distinct values if one word fills much of a column of many values."""
        passing = [times for cell, times in counts.items() if test(cell)]
        return 2 * sum(passing) > len(sample) or len(passing) > 5 * (len(counts) - len(passing))

    words = {cell.lower() for cell in counts}
    if words & {"true", "false"} and words <= {"true", "false", "0", "1"}:
        return Style("boolean")
    if not _HAS_DIGIT(lines):
        if counts.keys() == {"T", "F"} or mostly(lambda cell: cell.lower() in ("true", "false")):
            return Style("boolean")
        return Style("number" if words <= {"inf", "-inf"} else "text")
    if date_format and mostly(lambda cell: dates.formatted_time(cell, date_format) is not None):
        return Style("time", zone=dates.shown_zone(sample), date_format=date_format)
    if not plain:
        if mostly(lambda cell: any(dates.written_time(cell, o) is not None for o in ("dm", "md"))):
            order = dates.shown_order(dict.fromkeys(cells))
            return Style("time", order=order, ambiguous=order == "?", zone=dates.shown_zone(sample))
        periods = Counter(map(dates.period_of, sample))
        are_fiscal = all(c[:4].isdecimal() and c[5:] == str(int(c[:4]) + 1)[2:] for c in counts)
        if mostly(dates.period_of) and not are_fiscal:  # 2001-02, 2002-03... are years.
            return Style("text", period=max(filter(None, periods), key=periods.__getitem__))
        units = {
            cell: found.unit.strip(_FOOTNOTE_MARKS) for cell in counts if (found := numeral(cell))
        }
        known = {cell for cell, u in units.items() if u in ("", "%") or is_money(u)}
        if all(cell[-1] in _FOOTNOTE_MARKS for cell in counts):  # as in hotels of 3* and 4*
            return Style("text")
        if mostly(known.__contains__):
            units = {cell: units[cell] for cell in counts if cell in known}
        elif not mostly(units.__contains__) or not _are_measurements(units):
            return Style("text")
        unit = Counter(units.values()).most_common(1)[0][0]
    has_point = plain and "," not in lines and _SHOWS_POINT(lines)
    mark = decimal or ("." if has_point else shown_mark(dict.fromkeys(cells)))
    whole = bool(_WHOLE(lines))
    ambiguous = not (mark or whole) and any((n := numeral(c)) and n.ambiguous for c in sample)
    huge = any(float(digits) >= 2.0**53 for digits in _LONG_INTEGERS("\n" + lines))
    trimmed = not whole and not _PADDED_FRACTION(lines)
    style = Style("number", mark, unit, "", plain, whole, huge, ambiguous, trimmed=trimmed)
    return style._replace(largest=_largest_share(sample, mark)) if unit == "%" else style


def _largest_share(cells: list[str], mark: str) -> float:
    readings = (found.readings.get(mark or ".", "0") for found in filter(None, map(numeral, cells)))
    return 2.0 ** frexp(max(abs(float(reading)) for reading in readings))[1]


def _are_measurements(units: dict[str, str]) -> bool:
    """Whether cells with units are like 12.5 kg. Doses have few values; 7A and 7B are codes."""
    kinds = len(set(units.values()))
    are_codes = kinds > 1 and all(map(str.isalnum, units))
    return len(units) > 12 and kinds <= 3 and not are_codes


def read_numbers(cells: Sequence[str], style: Style, dialect: Dialect) -> list[str]:
    """Cells that are not missing, as `float` takes them."""
    if style.kind in ("boolean", "text") and all(cell.lower() in _BOOLEANS for cell in cells):
        return [_BOOLEANS[cell.lower()] for cell in cells]
    if style.kind == "boolean":
        stray = next(cell for cell in cells if cell.lower() not in _BOOLEANS)
        raise Unreadable(stray, f"which is neither true nor false. {FACTOR_HINT}")
    mark, unit = style.mark or shown_mark(cells), style.unit
    if style.whole_size:
        _require_no_thousands(cells, style.whole_size)
    lines = "\n".join([*cells, ""])
    if not unit and "," not in lines and (mark == "." or "." not in lines) and _PLAIN(lines):
        return list(cells)
    if mark == "," and not style.mark and dialect.point_likely:
        mark = ""  # an earlier chunk may have read 1.234 with a point
    numbers = []
    for cell in cells:
        found = numeral(cell)
        if found and not found.unit.strip(_FOOTNOTE_MARKS):
            found = found._replace(unit="")
        if found and not unit and is_money(found.unit):
            unit = found.unit
        if not found or (found.unit and not unit and found.unit != "%"):
            remedy = "Correct it, or list it as missing with na=."
            if re.search(r"[^\W\d]{3}", cell):
                remedy += " If its line is not data, see skip= with names=, or table=."
            remedy = remedy if dialect.in_file else "Correct it, or make it a missing value."
            raise Unreadable(cell, f"which is not a number. {remedy} {FACTOR_HINT}")
        if found.unit != unit and (found.unit or (unit == "%" and cell.strip("0.,"))):
            others = f"are in {unit}" if unit else "have no unit"
            raise Unreadable(cell, f"but its other cells {others}. Use one unit. {FACTOR_HINT}")
        if not mark and ("," in cell or (found.ambiguous and not dialect.point_likely)):
            remedy = "Say which with decimal='.' or decimal=','."
            remedy = remedy if dialect.in_file else "Convert the column to numbers first."
            raise Unreadable(cell, f"and nothing shows which mark is the decimal one. {remedy}")
        if (mark or ".") not in found.readings:
            raise Unreadable(
                cell,
                f"but the decimal mark was taken to be {mark!r}. Correct the cell"
                + (", or name the mark with decimal=." if dialect.in_file else "."),
            )
        numbers.append(found.readings[mark or "."])
    return numbers


def _require_no_thousands(cells: Sequence[str], whole_size: float) -> None:
    """Refuse a cell such as 5.091 among whole numbers such as 4800."""
    pointed = [cell for cell in cells if "." in cell]
    for cell in () if shown_mark(pointed) else pointed:
        number = found.readings.get(".", "") if (found := numeral(cell)) else ""
        if _POINT_OR_THOUSAND(number) and _THOUSANDS_RATIO * abs(float(number)) < whole_size:
            raise Unreadable(
                cell,
                f"among whole numbers of about {whole_size:.0f}, so its point may mark thousands. "
                f"Write it as {number.replace('.', '')} or as {number}0, or say which mark is the "
                "decimal one with decimal=',' or decimal='.' in betahat.file().",
            )


def read_time(cell: str, style: Style, dialect: Dialect, is_level: bool = False) -> int:
    """Nanoseconds since 1970."""
    if style.period:
        if dates.period_of(cell) != style.period:
            remedy = "Correct it, or list it as missing with na=."
            raise Unreadable(cell, f"which is not a {style.period} like its other cells. {remedy}")
        return dates.period_time(cell)
    time = dates.formatted_time(cell, style.date_format) if style.date_format else None
    if time is not None:
        return time
    if (time := dates.written_time(cell, style.order)) is None:
        remedy = DATE_HINT if dialect.in_file else "Convert the column to dates first."
        if _IS_SERIAL(cell):
            raise Unreadable(
                cell,
                "which may be Excel's serial number for a date. Give the whole column a date "
                "format in the spreadsheet, or write the cell as a date.",
            )
        if style.ambiguous and dates.shown_order([cell]):
            if "%y" in dates.format_of(cell, "dm"):
                remedy = remedy.replace("%Y' or '%m/%d/%Y", "%y', '%m/%d/%y' or '%y/%m/%d")
                raise Unreadable(cell, f"and nothing shows the order of its parts. {remedy}")
            raise Unreadable(cell, f"and nothing shows the order of day and month. {remedy}")
        raise Unreadable(cell, f"which is not a date like its other cells. {remedy}")
    if not is_level and dates.hides_century(cell):
        remedy = " If they run up to 2068, date_format= with %y reads them so." * dialect.in_file
        raise Unreadable(cell, f"whose century is not shown. Write years in four digits.{remedy}")
    return time


def without_zero_fraction(cell: str) -> str:
    return found[1] if (found := _ZERO_FRACTION.fullmatch(cell)) else cell


def _shortest(cell: str) -> str:
    """With a point for a comma, and no zeros at the end of a fraction."""
    cell = cell.replace(",", ".")
    return cell.rstrip("0").removesuffix(".") if _FRACTION(cell) else cell


def read_level(cell: str, style: Style, dialect: Dialect) -> str:
    """The name of a cell of a file as a level, the same for every spelling of its value."""
    if style.kind == "boolean":
        return _BOOLEANS.get(cell.lower(), cell)
    if style.period:  # It is the same level whether or not its file has enough rows for a factor.
        return cell
    if style.kind == "time":
        try:
            return dates.time_name(read_time(cell, style, dialect, is_level=True))
        except Unreadable:
            return cell
    is_label = cell.isdecimal() or cell in dialect.options.verbatim  # 007 and 7 may be two ids
    found = None if is_label else numeral(cell)
    if not found or found.unit or (found.ambiguous and not style.mark):
        return cell
    number = found.readings.get(style.mark or next(iter(found.readings)), "inf")
    if abs(float(number)) > 1e30 or "e" in cell.lower().replace("e+", "").replace("e-", ""):
        return cell  # 12e345 is more likely a code than a number
    exact = Decimal(number)
    if exact == int(exact):
        return str(int(exact))
    is_by_value = len(number) < 25 and dialect.options.similar_levels != "keep"
    return level_name(float(number)) if is_by_value else number
