"""What every step of one response's derivation draws on: its figures, its words and its tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from betahat._core.dd import Floats
from betahat._inference.diagnostics.measured import Measured
from betahat._inference.model import Known
from betahat._report.explain.document import Block, PrintedTable, Step
from betahat._report.explain.formula import Expr, figure_text
from betahat._report.explain.symbols import Symbols
from betahat._report.text import plain, width


@dataclass(frozen=True)
class Workings(Symbols):
    measured: Measured | str  # or why the rows could not be measured
    most: int  # predictors in a table

    @property
    def weighted(self) -> bool:
        """Whether the weights add up to something other than n."""
        return self.estimate.model.design.weights is not None

    @property
    def divisor(self) -> str:
        """The symbol for the divisor of every mean."""
        return "W" if self.weighted else "n"

    @property
    def known(self) -> Known:
        return self.estimate.model.known

    @property
    def has_means(self) -> bool:
        """Those of z-scores are known to be 0."""
        return self.known.mean or not self.known.sd

    @property
    def correlation(self) -> str:
        return "correlation" if self.centred else "uncentred correlation"

    def mean_product(self, j: int, k: int) -> Expr:
        """The covariance of two columns, or without an intercept the mean of their product."""
        about_means, about_zero = ("var_j", "x_j**2") if j == k else ("cov_jk", "x_j * x_k")
        text = about_means if self.centred else f"mean({about_zero})"
        return self.parse(text, j=j, k=k)._replace(value=self.cov[j, k])

    @cached_property
    def ranked(self) -> list[int]:
        """The predictors, from the largest standardised slope down."""
        return np.argsort(-np.abs(np.nan_to_num(self.b)), kind="stable").tolist()

    def strongest(self, count: int) -> list[int]:
        """So many predictors with the largest standardised slopes, in the formula's order."""
        return sorted(self.ranked[:count])

    @cached_property
    def shown(self) -> list[int]:
        """The predictors that tables list."""
        return self.strongest(self.most)

    def short_name(self, j: int) -> str:
        """A predictor's name, or its letter if the name is long and the tables explain that."""
        is_long = width(plain(self.names[j])) > 14
        return self.letter(j) if is_long and j in self.shown else self.names[j]

    def by_name(self, values: Floats) -> dict[str, float]:
        """A figure for each predictor and, if there is one more, for the response."""
        return dict(zip(self.names, values.tolist(), strict=False))

    def table(self, columns: dict[str, Any], rows: Sequence[int] | None = None) -> PrintedTable:
        """Columns of text or numbers, with a row for each variable that is shown."""

        def row(j: int) -> list[str]:
            title = ": ".join(dict.fromkeys([self.letter(j), self.names[j]]))
            cells = (column[j] for column in columns.values())
            return [title, *(c if isinstance(c, str) else figure_text(c) for c in cells)]

        return PrintedTable(["", *columns], list(map(row, rows or self.shown)))

    def step(self, key: str, title: str, blocks: Iterable[Block], **values: Any) -> Step:
        response = self.estimate.name
        return Step(key, title, tuple(blocks), values, response)
