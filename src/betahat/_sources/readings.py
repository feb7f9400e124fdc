"""Each file's cells are judged alone. Refuse to join files whose cells were read in other ways."""

from collections.abc import Iterable, Sequence

from betahat._errors import BetahatError
from betahat._sources import dates
from betahat._sources.chunk import Request
from betahat._sources.style import Style
from betahat._sources.table import Table, units_in

_TYPED = Style("number")  # stands in for columns that are not text
_ORDER = "Give the form with date_format=, such as '%d/%m/%Y' or '%m/%d/%Y'."
_WORDS = "Write yes-or-no values as TRUE and FALSE, or else put the rows in one file."


def _clash(a: Style, b: Style, is_label: bool) -> tuple[str, str, str] | None:
    """What a column holds under each of two styles, and the remedy, if they cannot be joined."""
    if not is_label:
        if a.unit and a.unit != b.unit and (b.unit or a.unit == "%"):
            return f"numbers in {a.unit}", b.unit or "bare ones", "Use one unit."
    elif a.kind == b.kind == "time" and a.ambiguous > b.ambiguous:
        return "dates that do not show the order of day and month", "others that do", _ORDER
    elif a.kind == "boolean" and b.has_truths:
        return "true and false", "other words", _WORDS
    return None


class Readings:
    """The styles that some files' columns have had, and the first file to have each."""

    def __init__(self) -> None:
        self._seen: dict[str, dict[Style, str]] = {}

    def add(self, table: Table, request: Request) -> None:
        for name in (*request.numbers, *request.labels):
            column, seen = table.column(name), self._seen.setdefault(name, {})
            style = getattr(column, "style", _TYPED)
            if style in seen or column.is_blank():
                continue
            seen[style] = table.title
            for other in seen:
                for a, b in (style, other), (other, style):
                    if found := _clash(a, b, name not in request.numbers):
                        raise BetahatError(
                            f"Column {name!r} holds {found[0]} in {seen[a]}, but {found[1]} in "
                            f"{seen[b]}. {found[2]}"
                        )


def require_one_unit(notes: Iterable[str]) -> None:
    units: dict[str, str] = {}
    for name, unit in units_in(notes):
        if units.setdefault(name, unit) != unit:
            raise BetahatError(
                f"Column {name!r} is in {units[name]} in some rows and {unit} in others. "
                "Use one unit."
            )


def require_one_spelling(name: str, levels: Sequence[str]) -> None:
    """Refuse a level that one file kept as it was written, and another named by its value."""
    known = set(levels)
    twins = [(level, "1", _WORDS) for level in levels if level.lower() in ("t", "true")]
    twins += ((level, "0", _WORDS) for level in levels if level.lower() in ("f", "false"))
    twins *= {level for level in levels if level.isdecimal()} <= {"0", "1"}
    for level in levels:
        if level[:1].isdecimal() and dates.shown_order([level]):
            times = (dates.written_time(level, order) for order in ("dm", "md"))
            twins += ((level, dates.time_name(t), _ORDER) for t in times if t is not None)
    for level, twin, remedy in twins:
        if twin in known:
            raise BetahatError(
                f"The levels {level!r} and {twin!r} of {name} may be one value, read in two ways. "
                + remedy
            )
