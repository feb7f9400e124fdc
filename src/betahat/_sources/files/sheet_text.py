"""The cells of a sheet as delimited text, so that the rules for text files hold for them too."""

import re
from datetime import date, time, timedelta
from typing import Any, NamedTuple

from betahat._sources.cells.dates import written_time
from betahat._sources.cells.numerals import POINT_OR_THOUSAND
from betahat._sources.frames.numpy_columns import spell
from betahat._sources.text.blocks import line_count
from betahat._sources.text.records import Malformed, Record
from betahat._sources.text.text_file import TextFile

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


class Sheet(NamedTuple):
    """The cells with their types, which their text does not show."""

    rows: list[list[Any]]
    above: int  # empty rows

    def shown(self, row: Record, text: TextFile) -> Record:
        """A row of the sheet's text, as it is to be copied."""
        cells = self.rows[text.above + row.line - 1 - self.above]
        return Record(row.line, list(map(_shown, cells)))

    def require_clear(self, position: int, text: TextFile) -> None:
        """Refuse a column of dates, some of which have lost their format and become numbers."""
        first = text.layout.body_line
        start, size = text.above + first - self.above, sum(map(line_count, text.look_ahead()))
        cells = [row[position] for row in self.rows[max(start, 0) : start + size]]
        while cells and float not in map(type, self.rows[start + len(cells) - 1]):
            cells.pop()  # These may be remarks.
        serial = next((c for c in cells if type(c) is float and _SERIALS[0] < c < _SERIALS[1]), 0)
        others = {str(cell) for cell in cells if type(cell) is not float and serial}
        if any(written_time(cell.strip(), order) for cell in others for order in ("dm", "md")):
            complaint = (
                f"has the number {spell(serial)} in a column with dates. It may be Excel's serial "
                "number for a date: give the whole column a date format, or correct the cell."
            )
            raise text.refusal(Malformed(first + 1 + cells.index(serial), complaint))
