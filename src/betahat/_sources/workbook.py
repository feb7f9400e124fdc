"""The sheet of a workbook that holds the table, as delimited text."""

import csv
import io
import re
from collections.abc import Sequence
from datetime import date
from typing import IO, Any

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from betahat._errors import BetahatError, listing, suggestion
from betahat._sources.blocks import blocks
from betahat._sources.delimited import Delimited
from betahat._sources.numpy_columns import spell
from betahat._sources.options import File
from betahat._sources.text_file import TextFile

_LOOKS_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}").fullmatch


def read_workbook(stream: IO[bytes], title: str, options: File, hints: Sequence[str]) -> Delimited:
    try:
        book = CalamineWorkbook.from_filelike(stream)
        sheets = {
            name: text
            for name in _candidates(book, title, options.sheet)
            if (text := _as_text(*_cells(book, name), options.decimal)).strip(b'\t\n"')
        }
    except CalamineError as error:
        raise BetahatError(
            f"Could not read {title} as a workbook ({error}). It may be damaged or protected by a "
            "password; if it is a zip archive, unpack it."
        ) from error

    def opened(name: str) -> TextFile:
        where = f"sheet {name!r} of {title}" if len(book.sheet_names) > 1 else title
        return TextFile(
            lambda skip: blocks(io.BytesIO(sheets[name]), skip), where, "\t", hints, "row"
        )

    texts = {name: opened(name) for name in sheets}
    if not texts:
        raise BetahatError(f"There is no table in {title}: it is empty.")
    fit = {name: (t.layout.matches, t.width > 1 and bool(t.sample)) for name, t in texts.items()}
    best = [name for name in texts if fit[name] == max(fit.values())]
    if len(best) > 1:
        raise BetahatError(
            f"The table could be on sheets {listing(map(repr, best))} of {title}. "
            "Choose one with sheet=."
        )
    return Delimited(texts[best[0]], options, hints, len(sheets[best[0]]))


def _candidates(book: CalamineWorkbook, title: str, sheet: str | int | None) -> list[str]:
    names = book.sheet_names
    if sheet is None:
        return [
            each.name
            for each in book.sheets_metadata
            if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
        ]
    if isinstance(sheet, str) and sheet in names:
        return [sheet]
    if str(sheet).isdecimal() and int(sheet) < len(names):
        return [names[int(sheet)]]
    raise BetahatError(f"There is no sheet {sheet!r} in {title}. {suggestion(str(sheet), names)}")


def _cells(book: CalamineWorkbook, name: str) -> tuple[list[list[Any]], int]:
    """The rows in use, and how many lie above them. A merged cell holds for each row it covers."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    rows, (top, left) = sheet.to_python(skip_empty_area=True), sheet.start or (0, 0)
    for (first, column), (last, _) in merged:
        if 0 <= first - top < len(rows) and 0 <= column - left < len(rows[0]):
            for row in rows[first - top + 1 : last - top + 1]:
                if any(cell != "" for cell in row):  # not the lower half of a tall header
                    row[column - left] = rows[first - top][column - left]
    return rows, top


def _as_text(rows: list[list[Any]], above: int, decimal: str) -> bytes:
    """A line for each row, so that line numbers are row numbers."""

    def written(cell: Any) -> str:
        if isinstance(cell, str):
            return " ".join(cell.splitlines())
        if isinstance(cell, bool):
            return str(cell).upper()
        text = spell(cell) or ""
        if isinstance(cell, date):
            return text
        if text[-4:-3] == "." and _LOOKS_GROUPED(text):
            text += "0"
        return text.replace(".", decimal) if decimal else text

    text = io.StringIO()
    text.write("\n" * above)
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows(map(written, row) for row in rows)
    return text.getvalue().encode()
