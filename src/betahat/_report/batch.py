"""Grouped and rolling fits in brief, as text and as HTML."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from betahat._core.batch.moments import Indices
from betahat._models.batch.estimates import Figures
from betahat._report import text
from betahat._report.markup import html_block, html_list, html_table, html_text
from betahat._report.text import number

_MOST_FITS, _MOST_TERMS = 10, 20  # in a summary


def _within_width(header: list[str], rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """A table of fits without the last coefficients, if the page has no room for them."""
    columns = zip(header, *rows, strict=True)
    widths = [max(text.width(text.plain(cell)) for cell in column) + 2 for column in columns]
    widths[0] = min(widths[0], 24)
    room = max(int((np.cumsum(widths) <= text.WIDTH).sum()), 3)
    return header[:room], [row[:room] for row in rows if any(row[:room])]


class Overview(NamedTuple):
    estimates: Figures
    title: str
    heading: str  # of the fits' names
    name: Callable[[int], str]
    listed: Callable[[int], Indices]  # a response's fits; the first and last few are shown
    notes: Sequence[str]

    def _fits(self, y: int, terms: int) -> tuple[list[str], list[list[str]]]:
        """The first and last fits, each with its first `terms` coefficients."""
        estimates, listed, rows = self.estimates, self.listed(y), []
        fits = listed.tolist() if len(listed) <= _MOST_FITS else [*listed[:3], None, *listed[-3:]]
        for fit in fits:
            if fit is None:
                rows.append(["...", *[""] * (terms + 2)])
                continue
            coef, se = estimates.coef[fit, y, :terms], estimates.se[fit, y, :terms]
            r2 = text.fixed(estimates.r2[fit, y], 4)
            shown = (number(value, 4, error) for value, error in zip(coef, se, strict=True))
            rows.append([self.name(int(fit)), f"{estimates.nobs[fit, y]:,}", r2, *shown])
            if not np.isnan(se).all():
                rows.append(["", "", "", *("" if np.isnan(e) else f"({number(e)})" for e in se)])
        return [self.heading, "n", "R-squared", *estimates.names[:terms]], rows

    def _spread(self, y: int) -> tuple[list[str], list[list[str]]]:
        rows = []
        for j, name in enumerate(self.estimates.names[:_MOST_TERMS]):
            coef = self.estimates.coef[:, y, j]
            coef = coef[~np.isnan(coef)]
            points = np.quantile(coef, [0, 0.25, 0.5, 0.75, 1]) if len(coef) else [np.nan] * 5
            rows.append([name, f"{len(coef):,}", *map(number, points)])
        return ["", "Fits", "Lowest", "25%", "Median", "75%", "Highest"], rows

    def _blocks(self, narrow: bool) -> Iterator[str | tuple[list[str], list[list[str]]]]:
        """Sentences and tables."""
        k = len(self.estimates.names)
        yield self.title
        for y, response in enumerate(self.estimates.responses):
            if not (fits := len(self.listed(y))):
                continue
            header, rows = self._fits(y, min(k, _MOST_TERMS))
            if narrow:
                header, rows = _within_width(header, rows)
            hidden = k - (len(header) - 3)
            more = f"; table() has {hidden} more" * bool(hidden)
            yield f"Coefficients for {response} (standard errors){more}"
            yield header, rows
            if hidden or fits > _MOST_FITS:
                yield self._spread(y)
        if self.estimates.errors != "classical":
            yield f"Standard errors: {self.estimates.errors}"

    def as_text(self) -> str:
        blocks = self._blocks(narrow=True)
        parts = [text.paragraph(b) if isinstance(b, str) else text.table(*b) for b in blocks]
        return "\n".join(["\n\n".join(map("\n".join, parts)), *text.notes_section(self.notes)])

    def as_html(self) -> str:
        blocks = self._blocks(narrow=False)
        parts = [f"<p>{html_text(b)}</p>" if isinstance(b, str) else html_table(*b) for b in blocks]
        return html_block("".join(parts) + html_list(self.notes))
