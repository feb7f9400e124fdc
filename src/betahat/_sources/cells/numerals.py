"""Numbers as people write them: `1.234,50 €`, `(1,200)`, `12%`."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

_SIGNS = str.maketrans("−–－＋．，’\u00a0\u202f\u2009", "---+.,'   ")
_MONEY = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪₫฿¢]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?"
_NUMERAL = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+])? ?(?:(?P<before>{_MONEY}) ?(?P<inner>[-+])?)?"
    r"(?P<digits>\d(?:[\d.,' ]*[\d.,])?|[.,]\d+)(?:[eE](?P<power>[-+]?\d{1,4}))?"
    r" ?(?P<after>[^-+\d\s().,:/][^-\d\s()]{0,11})?(?P<minus>-)?(?(bracket)\))"
)
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{group}' ])\d{{3}}(?:\2\d{{3}})*"
        rf"|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})(?:{re.escape(mark)}(\d*))?"  # 12,34,567
    )
    for mark, group in ((".", ","), (",", r"\."))
}
_GROUPING = str.maketrans("", "", ".,' ")
POINT_OR_THOUSAND = r"-?[1-9][0-9]{0,2}\.[0-9]{3}"  # such as 1.234
is_money = re.compile(_MONEY).fullmatch


class Numeral(NamedTuple):
    """What a cell could mean."""

    readings: dict[str, str]  # a decimal mark that fits -> the number, as `float` takes it
    unit: str = ""

    @property
    def ambiguous(self) -> bool:
        return len(set(self.readings.values())) > 1


def numeral(cell: str) -> Numeral | None:
    """The readings of a cell, or None if it is no number under either decimal mark."""
    if cell.isdecimal():
        return Numeral({".": cell, ",": cell})
    found = _NUMERAL.fullmatch(cell if cell.isascii() else cell.translate(_SIGNS))
    if not found:
        return Numeral({".": cell, ",": cell}) if _INFINITY.fullmatch(cell) else None
    bracket, sign, before, inner, digits, power, after, minus = found.groups("")
    signs = bracket + sign + inner + minus
    if len(signs) > 1 or (before and after):
        return None
    if after == "%":
        power = str(int(power or 0) - 2)  # moving the point is exact; dividing is not
    readings = {}
    for mark, pattern in _DIGITS.items():
        if parts := pattern.fullmatch(digits):
            readings[mark] = (
                ("" if signs in "+" else "-")
                + parts[1].translate(_GROUPING)
                + ("." + parts[3] if parts[3] else "")
                + (power and "e" + power)
            )
    return Numeral(readings, before or after) if readings else None


def shown_mark(cells: Iterable[str]) -> str:
    """The decimal mark that the first few telling cells show; empty if none tells."""
    marked = (numeral(cell) for cell in cells if "." in cell or "," in cell)
    telling = (next(iter(found.readings)) for found in marked if found and len(found.readings) == 1)
    votes = Counter(islice(telling, 3))
    return max(votes, key=votes.__getitem__, default="")
