"""Text and tables in HTML and Markdown, where users' text stays text, and numbers in LaTeX.

A table is a header and rows of cells, with names in the first column and figures in the others.
`text.py` has the same for a terminal.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape

from betahat._report.text import Row, padded, plain

# Between the words of a name such as `lot_area:Sale.Type[New]`.
NAME_BREAKS = re.compile(r"(?<=[ :_])|(?=\[)|(?<=[a-z]\.)(?=[A-Za-z])")


def html_text(value: str) -> str:
    """Escaped text, in which a long name may break between its words and so fit a narrow page."""
    marked = re.sub(
        r"\S{24,}", lambda name: NAME_BREAKS.sub("<wbr/>", name[0]), escape(plain(value))
    )
    # Notebooks typeset whatever lies between dollar signs, so each gets an element of its own.
    return marked.replace("$", "<span>$</span>")


def html_table(header: Row, rows: Sequence[Row]) -> str:
    """An empty header is left out."""

    def row(cells: Row, tag: str) -> str:
        name, *figures = map(html_text, cells)
        rest = "".join(
            f'<{tag} style="text-align:right;white-space:nowrap">{f}</{tag}>' for f in figures
        )
        return f'<tr><th style="text-align:left">{name}</th>{rest}</tr>'

    head = f"<thead>{row(header, 'th')}</thead>" if header else ""
    body = "".join(row(cells, "td") for cells in rows)
    return (
        '<div style="overflow-x:auto"><table style="font-variant-numeric:tabular-nums">'
        f"{head}<tbody>{body}</tbody></table></div>"
    )


def html_list(items: Sequence[str]) -> str:
    points = "".join(f"<li>{html_text(item)}</li>" for item in items)
    return f"<ul>{points}</ul>" if points else ""


def html_block(content: str) -> str:
    """Wrap a whole fragment, and tell a notebook's MathJax to leave it alone."""
    return f'<div class="betahat tex2jax_ignore mathjax_ignore">{content}</div>'


def markdown_text(value: str) -> str:
    """Escape whatever could start a link, a tag, a formula, a citation, a heading or a list."""
    inline = re.sub(r"[\\`*_\[\]|$~^@#]", r"\\\g<0>", plain(value))
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", escape(inline, quote=False))


def markdown_table(header: Row, rows: Sequence[Row]) -> str:
    titles, *body = ([markdown_text(cell) for cell in row] for row in (header, *rows))
    alignments = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in padded([titles, alignments, *body]))


def latex_number(digits: str) -> str:
    r"""For math mode: `1.5e-09` becomes `1.5 \times 10^{-9}`."""
    return re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", digits)
