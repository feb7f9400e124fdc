"""The sheet of a workbook that holds the table."""

import io
import posixpath
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from typing import IO, Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile, is_zipfile

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from betahat._errors import BetahatError, listing, suggestion
from betahat._sources.files.options import File
from betahat._sources.files.sheet_text import Sheet, as_text
from betahat._sources.text.blocks import TextBlock, blocks
from betahat._sources.text.choosing import chosen_lines
from betahat._sources.text.delimited import Delimited
from betahat._sources.text.text_file import TextFile

_INDEX = "xl/workbook.xml"
_BY_XLSXWRITER = re.compile(rb'rupBuild="4505".*fullCalcOnLoad="1"', re.DOTALL).search
_FORMULA_VALUES = re.compile(rb"</f><v>([^<]*)").findall
_FILLED = rb'"[^>]*+(?<!/)>(?!</)'  # This follows the address of a cell that has a value.
_FILLED_COLUMNS = re.compile(rb' r="([A-Z]+)\d+' + _FILLED).findall
_LAST_FILLED_ROW = re.compile(rb'.* r="[A-Z]+(\d+)' + _FILLED, re.DOTALL).match
# A sheet is refused if it spans more cells than this, and so many for each one that is filled.
_VAST_CELLS, _SPARSEST = 4_000_000, 100


def read_workbook(stream: IO[bytes], title: str, options: File, hints: Sequence[str]) -> Delimited:
    try:
        book = CalamineWorkbook.from_filelike(_without_placeholders(stream))
        chosen, hidden = _candidates(book, title, options.sheet)
        _require_compact(stream, chosen, title)
        cells = {name: Sheet(*_cells(book, name)) for name in chosen}
        sheets = {
            name: text
            for name, sheet in cells.items()
            if (text := as_text(*sheet, options.decimal)).strip(b'\t\n"')
        }
    except (CalamineError, BadZipFile, zlib.error, KeyError, ElementTree.ParseError) as error:
        raise BetahatError(
            f"Could not read {title} as a workbook ({error}). It may be damaged or protected by a "
            "password; if it is a zip archive, unpack it."
        ) from error

    def opened(name: str, lines: slice, hints: Sequence[str] = ()) -> TextFile:
        def read(skip: int | None, has_ids: bool) -> Iterator[TextBlock]:
            return blocks(io.BytesIO(sheets[name]), lines, skip, has_ids)

        where = f"sheet {name!r} of {title}" if len(book.sheet_names) > 1 else title
        return TextFile(read, where, replace(options, sep="\t"), hints, lines, "row")

    # The sheet is chosen first, as the others may have too few lines or tables for the options.
    skip = options.skip or 0
    long_enough = (name for name in sheets if b"".join(sheets[name].splitlines()[skip:]).strip())
    texts = {name: opened(name, slice(skip, None), hints) for name in long_enough}
    if hidden and not any(text.layout.matches or not hints for text in texts.values()):
        raise BetahatError(
            f"No visible sheet of {title} has those columns. To read a hidden one "
            f"({listing(map(repr, hidden))}), name it with sheet=."
        )
    if not texts:
        raise BetahatError(f"There is no table in {title}: it is empty.")
    fit = {name: (t.layout.matches, t.width > 1 and bool(t.sample)) for name, t in texts.items()}
    best = [name for name in texts if fit[name] == max(fit.values())]
    if len(best) > 1:
        raise BetahatError(
            f"The table could be on sheets {listing(map(repr, best))} of {title}. "
            "Choose one with sheet=."
        )
    table = texts[name := best[0]]
    if options.table is not None:
        table = opened(name, chosen_lines(partial(opened, name), options), hints)
    return Delimited(table, hints, len(sheets[name]), sheet=cells[name])


def _require_compact(stream: IO[bytes], sheets: list[str], title: str) -> None:
    """Refuse a vast sheet with few cells. Calamine would fill the whole rectangle round them."""
    if not is_zipfile(stream) or _INDEX not in (book := ZipFile(stream)).namelist():
        return
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    parts = {link.get("Id"): link.attrib["Target"] for link in links}
    for sheet in ElementTree.fromstring(book.read(_INDEX)).iterfind("{*}sheets/{*}sheet"):
        if (name := sheet.get("name")) not in sheets:
            continue
        [link] = (value for key, value in sheet.items() if key.endswith("}id"))
        cells = book.read(posixpath.join("/xl", parts[link]).lstrip("/"))
        if not (last := _LAST_FILLED_ROW(cells)):
            continue
        filled, bottom = _FILLED_COLUMNS(cells), int(last[1])
        right = max(set(filled), key=lambda letters: (len(letters), letters))
        width = reduce(lambda number, letter: 26 * number + letter - ord("@"), right, 0)
        if width * bottom > max(_VAST_CELLS, _SPARSEST * len(filled)):
            raise BetahatError(
                f"Sheet {name!r} of {title} is nearly empty, but has cells as far as column "
                f"{right.decode()} and row {bottom}. Delete the stray cells outside the table."
            )


def _without_placeholders(stream: IO[bytes]) -> IO[bytes]:
    """XlsxWriter saves 0 for each formula's value, and asks Excel to work them out on opening."""
    if is_zipfile(stream) and _INDEX in (book := ZipFile(stream)).namelist():
        is_stale = _BY_XLSXWRITER(book.read(_INDEX))
        parts = {name: book.read(name) for name in book.namelist()} if is_stale else {}
        if {found for part in parts.values() for found in _FORMULA_VALUES(part)} == {b"0"}:
            with ZipFile(stream := io.BytesIO(), "w") as copy:
                for name, part in parts.items():
                    copy.writestr(name, part.replace(b"</f><v>0</v>", b"</f>"))
    stream.seek(0)
    return stream


def _candidates(
    book: CalamineWorkbook, title: str, sheet: str | int | None
) -> tuple[list[str], list[str]]:
    """The sheets that may hold the table, and those that are passed over for being hidden."""
    names = book.sheet_names
    if sheet is None:
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        shown = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
        return shown, [each.name for each in sheets if each.name not in shown]
    if sheet not in names and str(sheet).isdecimal() and int(sheet) < len(names):
        return [names[int(sheet)]], []
    if str(sheet) in names:
        return [str(sheet)], []
    raise BetahatError(f"There is no sheet {sheet!r} in {title}. {suggestion(str(sheet), names)}")


def _cells(book: CalamineWorkbook, name: str) -> tuple[list[list[Any]], int]:
    """The rows in use, and how many lie above them. A merged cell holds for each row it covers."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    rows, (top, left) = sheet.to_python(skip_empty_area=True), sheet.start or (0, 0)
    above_numbers = next((at for at, row in enumerate(rows) if float in map(type, row)), 0)
    for (first, column), (last, _) in merged:
        first, last, column = first - top, last - top, column - left
        if 0 <= first < len(rows) and 0 <= column < len(rows[0]):
            value = rows[first][column]
            covered = [row for row in rows[first : last + 1] if any(cell != "" for cell in row)]
            above = (row for row in islice(rows, first) if len(row) - row.count("") > 1)
            # A tall header's names are those in its lowest row.
            if last + 1 == above_numbers and not any(row[column] != "" for row in above):
                rows[first][column], covered = "", covered[-1:]
            for row in covered:
                row[column] = value
    return rows, top
