"""The symbols and words of one derivation, tied to the fit's numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from betahat._core.dd import Floats
from betahat._inference.derivation import Derivation
from betahat._inference.measured import Measured
from betahat._inference.partial import Known, known_of
from betahat._report.explain.document import Block, Step, Table
from betahat._report.explain.formula import Expr, call, figure_text, standing_for, symbol
from betahat._report.text import plain, width

Y = -1  # the response's place, after the predictors


@dataclass(frozen=True)
class Cast(Derivation):
    measured: Measured | str  # or why the rows could not be measured
    most: int  # predictors in a table

    @property
    def centred(self) -> bool:
        return self.estimate.model.intercept

    @property
    def weighted(self) -> bool:
        """Whether the weights add up to something other than n."""
        return self.estimate.model.design.weights is not None

    @property
    def known(self) -> Known:
        return known_of(self.estimate)

    @property
    def has_means(self) -> bool:
        """Those of z-scores are known to be 0."""
        return self.known.mean or not self.known.sd

    @property
    def spread(self) -> str:
        return "SD" if self.centred else "RMS"

    @property
    def correlation(self) -> str:
        return "correlation" if self.centred else "uncentred correlation"

    @cached_property
    def ranked(self) -> list[int]:
        """The predictors, from the largest standardised slope down."""
        return np.argsort(-np.abs(np.nan_to_num(self.b)), kind="stable").tolist()

    def leading(self, count: int) -> list[int]:
        return sorted(self.ranked[:count])

    @cached_property
    def shown(self) -> list[int]:
        return self.leading(self.most)

    def index(self, j: int) -> str:
        return "y" if j == Y else "x" if self.p == 1 else str(j + 1)

    def letter(self, j: int) -> str:
        return "x" * self.index(j).isdecimal() + self.index(j)

    def titled(self, j: int) -> str:
        return ": ".join(dict.fromkeys([self.letter(j), self.names[j]]))

    def brief(self, j: int) -> str:
        """A predictor's name, or its letter if the name is long and the tables explain that."""
        is_long = width(plain(self.names[j])) > 14
        return self.letter(j) if is_long and j in self.shown else self.names[j]

    @property
    def n(self) -> Expr:
        return symbol("n", value=self.estimate.stats.nobs)

    @property
    def size(self) -> Expr:
        """The divisor of every mean."""
        if not self.known.n:
            return symbol("n")
        return symbol("W", value=self.weight) if self.weighted else self.n

    def mean_of(self, j: int) -> Expr:
        return symbol("mean", self.index(j), self.mean[j])

    def sd_of(self, j: int) -> Expr:
        return symbol(self.spread, self.index(j), self.sd[j])

    def pair(self, j: int, k: int) -> str:
        return ("," if self.p > 9 else "").join([self.index(j), self.index(k)])

    def r_of(self, j: int, k: int) -> Expr:
        return symbol("r", "" if self.p == 1 else self.pair(j, k), self.r[j, k])

    def cov_of(self, j: int, k: int) -> Expr:
        """The mean product of two columns' distances from their centres."""
        if self.centred:
            name = ("var", self.index(j)) if j == k else ("cov", self.pair(j, k))
            return symbol(*name, self.cov[j, k])
        product = self.variable(j).squared if j == k else self.variable(j) * self.variable(k)
        return standing_for(call("mean", product), self.cov[j, k])

    def variable(self, j: int) -> Expr:
        return symbol(self.letter(j)[0], self.letter(j)[1:])

    def b_of(self, j: int) -> Expr:
        return symbol("b", str(j + 1), self.b[j])

    def beta_of(self, j: int) -> Expr:
        return symbol("beta", str(j + 1), self.slopes[j])

    def stat(self, name: str, field: str) -> Expr:
        return symbol(name, value=getattr(self.estimate.stats, field))

    def by_name(self, values: Floats) -> dict[str, float]:
        """A figure for each predictor and, if there is one more, for the response."""
        return dict(zip(self.names, values.tolist(), strict=False))

    def table(self, columns: dict[str, Any], rows: Sequence[int] | None = None) -> Table:
        """A row for each variable that is shown."""

        def cell(value: float | str) -> str:
            return value if isinstance(value, str) else figure_text(value)

        cells = (
            [self.titled(j), *(cell(column[j]) for column in columns.values())]
            for j in (self.shown if rows is None else rows)
        )
        return Table(["", *columns], list(cells))

    def step(self, key: str, title: str, blocks: Iterable[Block], **values: Any) -> Step:
        response = self.estimate.model.responses[self.estimate.response]
        return Step(key, title, tuple(blocks), values, response)
