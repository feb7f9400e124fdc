"""A table of models side by side, as text, Markdown, HTML and LaTeX."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import isnan
from typing import TypeAlias

from betahat._design.coding import term_label
from betahat._errors import listing
from betahat._inference.estimate import Estimate
from betahat._inference.model import INTERCEPT
from betahat._inference.nesting import row_difference
from betahat._report import text
from betahat._report.summary import html_block, html_table, html_text, share
from betahat._report.text import fixed, number, plain

Row: TypeAlias = Sequence[str]

_DROPPED = "dropped"
_STAR_LEVELS = (0.05, 0.01, 0.001)
_LATEX = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    # At the start of a row, `[` and `*` would be read as options of the line break before.
    | {"[": "{[}", "]": "{]}", "*": "{*}", '"': "''"}
)
_FIGURE = re.compile(r"(\(?-?[0-9.]+)(?:e\+?(-?)0*([0-9]+))?(\)?)(\**)")


def _latex(value: str) -> str:
    return plain(value).translate(_LATEX).replace("--", "-{}-")


def _latex_figure(cell: str) -> str:
    if not (match := _FIGURE.fullmatch(cell)):
        return _latex(cell)
    value, sign, exponent, closing, stars = match.groups()
    power = rf" \times 10^{{{sign}{exponent}}}" if exponent else ""
    return f"${value}{power}{closing}{f'{{}}^{{{stars}}}' if stars else ''}$"


def _markdown(value: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|$~^@]", r"\\\g<0>", plain(value))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _pad(cell: str, size: int, left: bool = False) -> str:
    gap = " " * (size - text.width(cell))
    return cell + gap if left else gap + cell


def _padded(rows: Sequence[Row]) -> list[list[str]]:
    sizes = [max(map(text.width, column)) for column in zip(*rows, strict=True)]
    return [[_pad(cell, sizes[j], j == 0) for j, cell in enumerate(row)] for row in rows]


@dataclass(frozen=True, repr=False)
class Comparison:
    """Fits side by side. Every row starts with its label, and then has a cell for each fit."""

    heading: Sequence[Row]
    coefficients: Sequence[Row]
    statistics: Sequence[Row]
    notes: Sequence[str]

    def _rows(self, escape: Callable[[str], str]) -> list[list[str]]:
        rows = (*self.heading, *self.coefficients, *self.statistics)
        return [list(map(escape, row)) for row in rows]

    def _sections(self, lines: list[str], rule: str) -> list[str]:
        top, bottom = len(self.heading), len(lines) - len(self.statistics)
        return [*lines[:top], rule, *lines[top:bottom], rule, *lines[bottom:]]

    def to_text(self) -> str:
        """For a terminal. Fits that would pass its edge continue below."""
        rows, start = self._rows(plain), len(self.heading)
        figures = rows[start : start + len(self.coefficients)]
        for j in range(1, len(rows[0])):
            tails = [len(row[j].lstrip("(-0123456789")) for row in figures]
            longest = max(tails, default=0)
            for row, tail in zip(figures, tails, strict=True):  # line up the units digits
                row[j] += " " * (longest - tail) * (row[j] != _DROPPED)
        labels, *columns = zip(*_padded(rows), strict=True)
        panels: list[list[str]] = []
        for column in columns:
            if not panels or text.width(f"{panels[-1][0]}   {column[0]}") > text.WIDTH:
                panels.append(list(labels))
            panels[-1] = [f"{a}   {b}" for a, b in zip(panels[-1], column, strict=True)]
        lines = []
        for panel in panels:
            lines += [*self._sections(panel, "-" * text.width(panel[0])), ""]
        lines += [line for note in self.notes for line in text.paragraph(note)]
        return "\n".join(map(str.rstrip, lines))

    def to_markdown(self) -> str:
        """A pipe table, with the notes below it."""
        header, *rows = _padded(self._rows(_markdown))
        dashes = ["-" * max(text.width(cell) - 1, 2) for cell in header]
        rule = [f":{dashes[0]}", *(f"{dash}:" for dash in dashes[1:])]
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        return "\n".join([*lines, "", *map(_markdown, self.notes)])

    def to_html(self) -> str:
        """A fragment for a page or a notebook."""
        header, *rows = self._rows(str)
        notes = "<br>".join(map(html_text, self.notes))
        return html_block(f"{html_table(header, rows)}<p>{notes}</p>")

    def to_latex(self) -> str:
        r"""A `tabular` and its notes, for a document with `\usepackage{booktabs}`."""
        rows, start = self._rows(_latex), len(self.heading)
        for row, cells in zip(rows[start:], self.coefficients, strict=False):
            row[1:] = map(_latex_figure, cells[1:])
        lines = [" & ".join(row) + r" \\" for row in _padded(rows)]
        return "\n".join(
            [
                rf"\begin{{tabular}}{{l{'c' * (len(rows[0]) - 1)}}}",
                r"\toprule",
                *self._sections(lines, r"\midrule"),
                r"\bottomrule",
                r"\end{tabular}",
                "",
                rf"{{\footnotesize {_latex(' '.join(self.notes))}\par}}",
            ]
        )

    __repr__ = to_text
    _repr_html_ = to_html


def _cells(estimate: Estimate, digits: int, stars: bool) -> dict[tuple[str, int], tuple[str, str]]:
    """Each coefficient's two cells, by its name and by how many before it share that name."""
    cells: dict[tuple[str, int], tuple[str, str]] = {}
    figures = estimate.coef, estimate.se, estimate.p
    for name, coef, se, p in zip(estimate.model.names, *figures, strict=True):
        marks = "*" * sum(stars and p < level for level in _STAR_LEVELS)
        pair = number(coef, digits, se) + marks, f"({number(se, digits)})"
        cells[name, int((name, 0) in cells)] = (_DROPPED, "") if isnan(coef) else pair
    return cells


def _statistics(estimate: Estimate) -> dict[str, str]:
    stats, design = estimate.stats, estimate.model.design
    formula = design.formula
    return {
        "Observations": f"{stats.nobs:,}",
        "R-squared": share(stats.r2) + " (uncentred)" * (not formula.intercept),
        "Adjusted R-squared": share(stats.adj_r2),
        "Within R-squared": share(stats.r2_within) if formula.absorbed else "",
        "Sigma": number(stats.sigma),
        "AIC": fixed(stats.aic, 1),
        "BIC": fixed(stats.bic, 1),
        "Absorbed": ", ".join(map(term_label, formula.absorbed)),
        "Offset": ", ".join(offset.args[0].label for offset in formula.offsets),
        "Weights": ", ".join(filter(None, (design.weights, design.freq))),
    }


def _notes(columns: Sequence[tuple[str, Estimate]], stars: bool) -> Iterator[str]:
    titles: dict[str, dict[str, None]] = {}
    baselines: dict[str, set[str]] = {}
    for title, estimate in columns:
        titles.setdefault(estimate.covariance.label, {})[title] = None
        coding = estimate.model.coding
        for factor in map(coding.factors.__getitem__, coding.contrasted):
            if not factor.sum_coded:
                baselines.setdefault(factor.name, set()).add(factor.reference)
    kinds = [
        label + f" for {listing(chosen, most=len(columns))}" * (len(titles) > 1)
        for label, chosen in titles.items()
    ]
    yield f"Standard errors in parentheses: {'; '.join(kinds)}."
    if stars:
        levels = enumerate(_STAR_LEVELS, 1)
        yield f"Stars: {', '.join('*' * n + f' p < {level}' for n, level in levels)}."
    if moved := sorted(name for name, references in baselines.items() if len(references) > 1):
        yield f"The baseline of {listing(moved)} differs between fits."
    if any(row_difference(columns[0][1], estimate) for _, estimate in columns[1:]):
        yield "Rows, weights or responses differ, so R-squared, AIC and BIC are not all comparable."


def tabulate(columns: Sequence[tuple[str, Estimate]], digits: int, stars: bool) -> Comparison:
    """Lay out titled estimates, with the coefficients in order of first appearance."""
    titles, estimates = zip(*columns, strict=True)
    cells = [_cells(estimate, digits, stars) for estimate in estimates]
    keys = dict.fromkeys(key for column in cells for key in column)
    coefficients = [
        [label, *(column.get(key, ("", ""))[line] for column in cells)]
        for key in sorted(keys, key=lambda key: key != (INTERCEPT, 0))
        for line, label in enumerate((key[0], ""))
    ]
    figures = list(map(_statistics, estimates))
    statistics = [[label, *(column[label] for column in figures)] for label in figures[0]]
    return Comparison(
        [["", *titles], ["Response", *(e.model.responses[e.response] for e in estimates)]],
        coefficients,
        [row for row in statistics if any(row[1:])],
        list(_notes(columns, stars)),
    )
