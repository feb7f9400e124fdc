"""A table of fits for Word and for spreadsheets. Users' text is always written as text."""

from __future__ import annotations

import re
from io import BytesIO
from pathlib import Path
from typing import Any, cast

from betahat._errors import BetahatError
from betahat._report.compare.cells import Cells, Figure, Span
from betahat._report.table_files import as_text
from betahat._report.text import width

_FONT = "Times New Roman"
_LONGEST_LABEL = 40  # characters; a longer one wraps
_EXCEL_COLUMNS = 16_384
# In points: the text of a letter page, that of Word's widest page, and a cell's two margins.
_LINE, _WIDEST_LINE, _PADDING = 468, 1440, 11
_PRINTED = re.compile(r"(\(?)-?([\d,]+)(\.\d+)?(e[-+]\d+)?(.*)").fullmatch
_TOP, _BOTTOM = '<w:top w:val="single" w:sz="6"/>', '<w:bottom w:val="single" w:sz="6"/>'


def _widths(rows: list[list[Span]]) -> list[int]:
    """Of the columns, in characters. All the fits get the same width."""
    label = max(width(row[0][0]) for row in rows)
    fit = max(width(cell) // (last - first + 1) for row in rows for cell, first, last in row[1:])
    return [min(label, _LONGEST_LABEL), *[fit + 2] * (len(rows[1]) - 1)]


def _number_format(cell: str) -> str:
    """Excel's format that shows a figure's value as it is printed. Empty for any other cell."""
    parts = isinstance(cell, Figure) and _PRINTED(cell)
    if not parts:
        return ""
    before, whole, fraction, power, after = parts.groups("")
    digits = ("#,##0" if "," in whole else "0") + re.sub(r"\d", "0", fraction)
    shown = ("\\(" if before else "") + digits + ("E+00" if power else "")
    if after:
        shown += f'"{after}"'
    # `_x` is a space as wide as x, so that points align. Negative numbers follow the semicolon.
    space = "_*" * after.count("*")
    return f"{space}{shown};{space}-{shown}_-"


def write_word(table: Cells, path: Path) -> None:
    from docx import Document
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import parse_xml
    from docx.oxml.ns import nsdecls
    from docx.shared import Pt

    widths = _widths(rows := table._merged())
    # A digit is half as wide as its font's size. That falls from 10 to 8; then the page widens.
    digit = min(max((_LINE - _PADDING * len(widths)) / sum(widths), 4), 5)
    total = digit * sum(widths) + _PADDING * len(widths)
    if total > _WIDEST_LINE:
        raise BetahatError("These fits are too many for a page of Word. Save them as .xlsx.")
    document = Document()
    document.core_properties.author = document.core_properties.comments = ""
    page = document.sections[0]
    page.left_margin = page.right_margin = Pt(72)
    page.page_width = Pt(max(total, _LINE) + 144)

    # Formats are set on the text itself, so that they survive being pasted into a paper.
    def write(paragraph: Any, words: str, size: float = 2 * digit, right: float = 0) -> Any:
        font, layout = paragraph.add_run(words).font, paragraph.paragraph_format
        font.name, font.size = _FONT, Pt(size)
        layout.line_spacing, layout.right_indent = Pt(size + 2), Pt(right)
        layout.space_before = layout.space_after = Pt(1.5)
        return layout

    beside = max(_LINE - total, 0)
    write(document.add_paragraph(), table.caption, 11, beside).keep_with_next = True
    grid = document.add_table(0, 0)
    grid.autofit = False
    for characters in widths:
        grid.add_column(Pt(digit * characters + _PADDING))
    for (label, _, _), *spans in rows:
        cells = grid.add_row().cells
        write(cells[0].paragraphs[0], label)
        for words, first, last in spans:
            cell = cells[first].merge(cells[last]) if last > first else cells[first]
            # Stars and minus signs are left out of centring, so that points align.
            stars, minus = len(words) - len(words.rstrip("*")), bool(re.match(r"-\d", words))
            shown = f"−{words[1:]}" if minus else words
            layout = write(cell.paragraphs[0], shown, right=-digit * stars)
            layout.alignment, layout.left_indent = WD_ALIGN_PARAGRAPH.CENTER, Pt(-digit * minus)
    write(document.add_paragraph(), "\n".join(table.notes), 8, beside)
    # python-docx has no call for borders. XPath counts rows and cells from 1.
    borders = {"w:tr[1]/w:tc[1]": _TOP, "w:tr[1]/w:tc[position() > 1]": _TOP + _BOTTOM}
    borders |= {f"w:tr[{i}]/w:tc": _BOTTOM for i in (*table._rules, len(rows))}
    for where, sides in borders.items():
        for properties in document.element.xpath(f"//{where}/w:tcPr"):
            properties.append(parse_xml(f"<w:tcBorders {nsdecls('w')}>{sides}</w:tcBorders>"))
    document.save(str(path))


def write_excel(table: Cells, path: Path) -> None:
    from xlsxwriter import Workbook

    widths, content = _widths(rows := table._merged()), BytesIO()
    if (end := len(widths) - 1) >= _EXCEL_COLUMNS:
        raise BetahatError("These fits are too many for a sheet of Excel. Save them as .csv.")
    ruled = {0, *table._rules, len(rows)}
    rows = [[(table.caption, 0, end)], *rows, [(" ".join(table.notes), 0, end)]]
    with Workbook(content, {"in_memory": True}) as book:
        sheet = book.add_worksheet("Table")
        for i, row in enumerate(rows):
            for words, first, last in row:
                code = _number_format(words)
                style = {
                    "font_name": _FONT,
                    "bold": not i,
                    "bottom": int(i in ruled or (i == 1 and first > 0)),
                    "text_wrap": True,
                    "valign": "top",
                    "align": "center" if first else "left",
                    "num_format": (code or "@") if first else "General",
                }
                form = book.add_format(style)
                if last > first:
                    sheet.merge_range(i, first, i, last, "", form)
                    # Excel does not heighten a row for the lines of a merged cell.
                    sheet.set_row(i, 16 * (width(words) // sum(widths[first : last + 1]) + 1))
                if code:
                    sheet.write_number(i, first, cast(Figure, words).value, form)
                else:
                    sheet.write_string(i, first, words, form)
        sheet.set_column(0, 0, widths[0] + 1)
        sheet.set_column(1, end, widths[1] + 2)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        sheet.hide_gridlines(2)
        sheet.fit_to_pages(1, 0)
    path.write_bytes(content.getvalue())


def write_csv(table: Cells, path: Path) -> None:
    import polars as pl

    (_, *titles), *rows = table._rows
    notes = (
        [note.replace("in parentheses", "in brackets"), *[""] * len(titles)] for note in table.notes
    )
    frame = pl.DataFrame([[table.caption, *titles], *rows, *notes], orient="row")
    # Spreadsheets read (0.5) as accountants do, as -0.5.
    cells = pl.all().str.replace(r"^\(([0-9.e+-]+)\)$", "[$1]").replace("", None)
    frame.select(as_text(cells).name.keep()).write_csv(path, include_header=False, include_bom=True)
