"""A table of models side by side, as text, Markdown, HTML and LaTeX."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isnan

from betahat._errors import listing
from betahat._inference.estimate import Estimate
from betahat._inference.model import INTERCEPT
from betahat._inference.tests.nesting import row_difference
from betahat._report import markup, text
from betahat._report.text import Row, fixed, number, share

_DROPPED = "dropped"
_STAR_LEVELS = (0.05, 0.01, 0.001)


def _latex_figure(cell: str) -> str:
    """An estimate with its stars, or a standard error in brackets, in math mode."""
    if not any(map(str.isdigit, cell)):
        return cell
    figure, star, more = cell.partition("*")
    stars = f"{{}}^{{{star}{more}}}" if star else ""
    return f"${markup.latex_number(figure)}{stars}$"


@dataclass(frozen=True, repr=False)
class Comparison:
    """Fits side by side. Every row starts with its label, and then has a cell for each fit."""

    heading: Sequence[Row]
    coefficients: Sequence[Row]
    statistics: Sequence[Row]
    notes: Sequence[str]

    @property
    def _rows(self) -> list[Row]:
        return [*self.heading, *self.coefficients, *self.statistics]

    @property
    def _rules(self) -> tuple[int, int]:
        """Where the coefficients and the statistics start among `_rows`."""
        return len(self.heading), len(self.heading) + len(self.coefficients)

    def to_text(self) -> str:
        """For a terminal. Fits that would pass its edge continue below."""
        rows, (start, stop) = self._rows, self._rules
        if self.coefficients:
            labels, *columns = zip(*self.coefficients, strict=True)
            rows[start:stop] = zip(labels, *map(text.align_points, columns), strict=True)
        notes = (line for note in self.notes for line in text.paragraph(note))
        return "\n".join([*text.table(rows[0], rows[1:], rules=self._rules), "", *notes])

    def to_markdown(self) -> str:
        """A pipe table, with the notes below it."""
        header, *rows = self._rows
        notes = map(markup.markdown_text, self.notes)
        return "\n".join([markup.markdown_table(header, rows), "", *notes])

    def to_html(self) -> str:
        """A fragment for a page or a notebook."""
        header, *rows = self._rows
        notes = "<br>".join(map(markup.html_text, self.notes))
        return markup.html_block(f"{markup.html_table(header, rows)}<p>{notes}</p>")

    def to_latex(self) -> str:
        r"""A `tabular` and its notes, for a document with `\usepackage{booktabs}`."""
        rows, (start, stop) = [list(map(markup.latex_text, row)) for row in self._rows], self._rules
        for row, cells in zip(rows[start:stop], self.coefficients, strict=True):
            row[1:] = map(_latex_figure, cells[1:])
        lines = [" & ".join(row) + r" \\" for row in text.padded(rows)]
        return "\n".join(
            [
                rf"\begin{{tabular}}{{l{'c' * (len(rows[0]) - 1)}}}",
                r"\toprule",
                *lines[:start],
                r"\midrule",
                *lines[start:stop],
                r"\midrule",
                *lines[stop:],
                r"\bottomrule",
                r"\end{tabular}",
                "",
                rf"{{\footnotesize {markup.latex_text(' '.join(self.notes))}\par}}",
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
    formula, has_likelihood = design.formula, estimate.model.minimises_sse
    return {
        "Observations": f"{stats.nobs:,}",
        "R-squared": share(stats.r2) + " (uncentred)" * (not formula.intercept),
        "Adjusted R-squared": share(stats.adj_r2),
        "Within R-squared": share(stats.r2_within) if formula.absorbed else "",
        "Sigma": number(stats.sigma),
        "AIC": fixed(stats.aic, 1) * has_likelihood,
        "BIC": fixed(stats.bic, 1) * has_likelihood,
        **dict(estimate.model.assess(estimate.covariance.auxiliary).settings),
        "Absorbed": ", ".join(formula.effect_labels),
        "Offset": ", ".join(offset.args[0].label for offset in formula.offsets),
        "Where": design.where.label if design.where else "",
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
    labels = dict.fromkeys(label for column in figures for label in column)
    statistics = [[label, *(column.get(label, "") for column in figures)] for label in labels]
    return Comparison(
        [["", *titles], ["Response", *(e.name for e in estimates)]],
        coefficients,
        [row for row in statistics if any(row[1:])],
        list(_notes(columns, stars)),
    )
