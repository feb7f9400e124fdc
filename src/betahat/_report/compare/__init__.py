"""A table of models side by side, and the files that it can be saved as."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from betahat._errors import BetahatError
from betahat._files import PathLike, atomic_path, real_path
from betahat._report import markup, text
from betahat._report.compare import latex, office
from betahat._report.compare.cells import Cells

_PAGE = """<!DOCTYPE html>
<meta charset="utf-8">
<title>Regression table</title>
<style>
.betahat {{ font-family: serif; width: min-content; margin: 2em auto }}
.betahat table {{ border-collapse: collapse; border-block: 2px solid; min-width: 20em }}
.betahat tr > * {{ padding: 0.1em 0.7em; font-weight: normal; white-space: nowrap }}
.betahat tr > * + * {{ text-align: center !important }}
.betahat tbody tr:is(:nth-child({}), :nth-child({})) {{ border-top: 1px solid }}
.betahat p:last-child {{ font-size: 85% }}
</style>
{}"""


class Comparison(Cells):
    """Fits side by side: what `compare` returns. Print it, or `save` it."""

    def to_text(self) -> str:
        """For a terminal. Fits that would pass its edge continue below."""
        rows, (start, stop) = self._rows, self._rules
        if self.coefficients:
            labels, *columns = zip(*self.coefficients, strict=True)
            rows[start:stop] = zip(labels, *map(text.align_points, columns), strict=True)
        notes = (line for note in self.notes for line in text.paragraph(note))
        table = text.table(rows[0], rows[1:], rules=self._rules)
        return "\n".join([*text.paragraph(self.caption), *table, "", *notes])

    def to_markdown(self) -> str:
        """A pipe table, with the notes below it."""
        header, *rows = self._rows
        caption, *notes = map(markup.markdown_text, (self.caption, *self.notes))
        return "\n".join([caption, "", markup.markdown_table(header, rows), "", *notes]).lstrip()

    def to_html(self) -> str:
        """A fragment for a page or a notebook."""
        header, *rows = self._rows
        caption = f"<p><b>{markup.html_text(self.caption)}</b></p>" if self.caption else ""
        notes = "<br>".join(map(markup.html_text, self.notes))
        return markup.html_block(f"{caption}{markup.html_table(header, rows)}<p>{notes}</p>")

    def to_latex(self) -> str:
        """A `tabular` and its notes; with a caption, inside a `table`.

        The document needs booktabs. If it has graphicx too, a large table shrinks to fit the page.
        """
        return latex.fragment(self)

    def save(self, path: PathLike) -> None:
        r"""Write the table as `.tex`, `.docx`, `.xlsx`, `.html`, `.md` or `.csv`.

        The `.tex` file compiles alone, and can also be `\input` in a paper. A character that the
        document has no font for, as Chinese under pdflatex, is printed as its code. In `.csv`,
        errors are in square brackets, because spreadsheets read `(0.5)` as -0.5.
        """
        write = writer_for(path)
        with atomic_path(path) as draft:
            write(self, draft)

    __repr__ = to_text
    _repr_html_ = to_html


_Writer = Callable[[Comparison, Path], object]


def _as_text(form: Callable[[Comparison], str]) -> _Writer:
    return lambda table, path: path.write_text(form(table) + "\n", "utf-8")


_WRITERS: dict[str, _Writer] = {
    ".tex": _as_text(latex.document),
    ".docx": office.write_word,
    ".xlsx": office.write_excel,
    ".html": _as_text(lambda table: _PAGE.format(*table._rules, table.to_html())),
    ".md": _as_text(Comparison.to_markdown),
    ".csv": office.write_csv,
}


def writer_for(path: PathLike) -> _Writer:
    real_path(path)  # refuses what is not a path
    if write := _WRITERS.get(Path(path).suffix.lower()):
        return write
    raise BetahatError(f"The name {path} must end in one of {', '.join(_WRITERS)}.")
