"""The one model of a table of fits, which every format is written from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from betahat._report.text import Row

Span = tuple[str, int, int]  # a cell's text, and its first and last column


class Figure(str):
    """A number as it is printed, with any stars or parentheses. A spreadsheet gets its `value`."""

    value: float

    @staticmethod
    def of(value: float, shown: str) -> Figure:
        figure = Figure(shown)
        figure.value = float(value)
        return figure


@dataclass(frozen=True, repr=False)
class Cells:
    """Text without markup. Every row starts with its label, and then has a cell for each fit."""

    heading: Sequence[Row]  # the fits' titles, and then their responses
    coefficients: Sequence[Row]  # each row of estimates is followed by their standard errors
    statistics: Sequence[Row]
    notes: Sequence[str]
    caption: str = ""

    @property
    def _rows(self) -> list[Row]:
        return [*self.heading, *self.coefficients, *self.statistics]

    @property
    def _rules(self) -> tuple[int, int]:
        """Where the coefficients and the statistics start among `_rows`."""
        return len(self.heading), len(self.heading) + len(self.coefficients)

    def _merged(self) -> list[list[Span]]:
        """The rows as on paper: the responses come first, each across the fits that share it."""
        titles, (label, *responses), *rows = self._rows
        head = [(label, 0, 0)]
        for response, run in groupby(responses):
            last = head[-1][2]
            head.append((response, last + 1, last + len(list(run))))
        return [head, *([(cell, j, j) for j, cell in enumerate(row)] for row in (titles, *rows))]
