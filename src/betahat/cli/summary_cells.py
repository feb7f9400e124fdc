"""The cells of a small table, as they are written. Its rows may be as ragged as a triangle."""

import re
import sys
from pathlib import Path

import betahat as bh
from betahat._sources.files.options import File
from betahat._sources.text.records import records

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MOST_BYTES = 1 << 24


def _sheet(path: str, sheet: str | int | None) -> list[list[str]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        if sheet not in book.sheet_names and str(sheet or 0).isdecimal():
            rows = book.get_sheet_by_index(int(sheet or 0), load_merged_cells=False).to_python()
        else:
            rows = book.get_sheet_by_name(str(sheet), load_merged_cells=False).to_python()
    except CalamineError as error:
        raise bh.BetahatError(f"Could not read the table in {path}: {error}.") from None
    return [[f"{c:.15g}" if isinstance(c, float) else str(c) for c in row] for row in rows]


def _delimited(path: str, file: File) -> tuple[list[list[str]], str]:
    with sys.stdin.buffer if path == "-" else Path(path).open("rb") as stream:
        content = stream.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise bh.BetahatError(f"{path} is too large for a summary. For rows, leave out --summary.")
    try:
        text = content.decode(encoding := file.encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise bh.BetahatError(f"{path} is not text in {encoding}. Try --encoding.") from None
    sep = file.sep or next((mark for mark in "\t;|," if mark in text), " ")
    rows = [record.cells for record in records(text, sep) if not record.is_blank()]
    if sep == "|":  # a Markdown table has bars round its edges too
        rows = [row[1:] for row in rows] if not any(row[0].strip() for row in rows) else rows
    commas = sep != "," and re.search(r",\d", text) and not re.search(r"\.\d", text)
    return rows, "," if commas else "."


def read_cells(file: File) -> tuple[list[list[str]], str]:
    """The header and rows, padded to one length, and the decimal mark."""
    if not isinstance(file, File) or len(file.patterns) != 1:
        raise bh.BetahatError("--summary reads one file, on this machine.")
    [path] = file.patterns
    is_workbook = path.lower().endswith(_WORKBOOKS)
    rows, decimal = (_sheet(path, file.sheet), ".") if is_workbook else _delimited(path, file)
    rows = [[cell.strip() for cell in row] for row in rows]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    # A title or a footnote is one cell. So is the first variable of a bare lower triangle.
    wide = [place for place, row in enumerate(rows) if len(row) > 1]
    if not wide:
        raise bh.BetahatError(f"There is no table in {path}.")
    header, last = rows[wide[0]], wide[-1]
    last += bool(rows[last + 1 :]) and len(rows[last + 1]) == 1 and rows[last + 1][0] in header
    rows = list(filter(None, rows[wide[0] : last + 1]))
    for row in rows:
        if len(row) > len(header):
            raise bh.BetahatError(f"The row of {row[0]!r} in {path} is longer than the header.")
    return [row + [""] * (len(header) - len(row)) for row in rows], file.decimal or decimal
