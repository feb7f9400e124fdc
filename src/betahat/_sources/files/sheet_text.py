"""The cells of a sheet as delimited text, so that the rules for text files hold for them too."""

import re
from datetime import date, time, timedelta
from typing import Any, NamedTuple

from betahat._sources.cells.dates import written_time
from betahat._sources.cells.numerals import POINT_OR_THOUSAND
from betahat._sources.frames.numpy_columns import spell
from betahat._sources.text.records import Malformed, Record

_LOOKS_GROUPED = re.compile(POINT_OR_THOUSAND).fullmatch
_SERIALS = 10_000, 80_000  # Excel's numbers for days in 1927 and 2119


def _written(cell: Any, decimal: str) -> str:
    if isinstance(cell, str):
        cell = " ".join(cell.splitlines())
        return '"' + cell.replace('"', '""') + '"' if '"' in cell or "\t" in cell else cell
    if isinstance(cell, bool):
        return str(cell).upper()
    text = spell(cell) or ""
    return text.replace(".", decimal) if decimal and not isinstance(cell, date) else text


def as_text(rows: list[list[Any]], above: int, decimal: str) -> bytes:
    """A line for each row, so that line numbers are row numbers."""

    def written(cell: Any) -> str:
        if type(cell) is not float or cell.is_integer():
            return _written(cell, decimal)
        text = repr(cell)
        # The number 1.234 could pass for a thousand, but 1.2340 cannot.
        return text + "0" if not decimal and _LOOKS_GROUPED(text) else text.replace(".", mark)

    mark = decimal or "."
    lines = ("\t".join(map(written, row)) for row in rows)
    return "\n".join([*[""] * above, *lines, ""]).encode()


def _shown(cell: Any) -> str:
    """A cell as a spreadsheet shows it, where `_written` gives what the model is to read."""
    if isinstance(cell, time):
        return cell.isoformat("auto" if cell.second or cell.microsecond else "minutes")
    if isinstance(cell, timedelta):
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        minutes = str(rest).partition(":")[2].removesuffix(":00")
        return f"{'-' * (cell.days < 0)}{hours:02}:{minutes}"
    return cell if isinstance(cell, str) else _written(cell, "")


def _is_date(cell: Any) -> bool:
    if isinstance(cell, str):
        return any(written_time(cell.strip(), order) is not None for order in ("dm", "md"))
    return isinstance(cell, date)


class Sheet(NamedTuple):
    """The cells with their types, which their text does not show."""

    rows: list[list[Any]]
    above: int  # empty rows

    def shown(self, row: Record) -> Record:
        """A row of the sheet's text, as it is to be copied."""
        return Record(row.line, list(map(_shown, self.rows[row.line - 1 - self.above])))

    def require_clear(self, position: int, first_row: int) -> None:
        """Refuse a column whose cells mix types in a way that could change their meaning."""
        rows = self.rows[max(first_row - 1 - self.above, 0) :]
        while rows and float not in map(type, rows[-1]):  # These may be notes.
            rows.pop()
        cells = [row[position] for row in rows]
        numbers = [cell for cell in cells if type(cell) is float]
        others = list(dict.fromkeys(cell for cell in cells if type(cell) is not float))
        serial = next((cell for cell in numbers if _SERIALS[0] < cell < _SERIALS[1]), None)
        if serial and any(map(_is_date, others)):
            raise Malformed(
                first_row + cells.index(serial),
                f"has the number {spell(serial)} in a column with dates. It may be Excel's serial "
                "number for a date: give the whole column a date format, or correct the cell.",
            )
