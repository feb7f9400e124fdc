"""Many fits of one formula: what groups and windows have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat._core.batch.figures import Figures, Plan
from betahat._core.columns import Mask
from betahat._core.dd import Floats, bands
from betahat._design.baselines import Baselines
from betahat._design.coding import Coding
from betahat._design.design import Design
from betahat._design.tally import Tally
from betahat._engines.threads import ordered_map
from betahat._errors import count, listing
from betahat._inference import distributions
from betahat._inference.model import INTERCEPT
from betahat._inference.notes import factor_notes, row_notes


def plan_for(design: Design, coding: Coding, tally: Tally) -> Plan:
    blur = coding.of_numeric(tally.blur_of(design)) / tally.rows if tally.blur else None
    return Plan.of(coding.rounding, coding.inputs, design.formula.intercept, blur)


@dataclass(frozen=True, eq=False)
class Estimates:
    """Figures are fits x responses x coefficients, or have as many of those axes as they need."""

    design: Design
    coding: Coding
    tally: Tally  # of all the rows, without a summary
    figures: Figures
    present: Mask  # fits x the cells of factors

    @cached_property
    def names(self) -> tuple[str, ...]:
        predictors = tuple(p.name for p in self.coding.predictors)
        return (INTERCEPT,) * self.design.formula.intercept + predictors

    @property
    def responses(self) -> tuple[str, ...]:
        return tuple(node.label for node in self.design.formula.responses)

    @cached_property
    def fitted(self) -> Mask:
        """Which groups or windows have a fit."""
        return ~np.isnan(self.figures.rank) & (self.figures.nobs > 0)

    @cached_property
    def _undefined(self) -> Mask | None:
        if not self.present.size:
            return None
        undefined = Baselines(self.design, self.coding).undefined(self.present)
        return undefined[:, None] if undefined.any() else None

    def _where_defined(self, values: Floats) -> Floats:
        return values if self._undefined is None else np.where(self._undefined, np.nan, values)

    @cached_property
    def coef(self) -> Floats:
        return self._where_defined(self.figures.coef)

    @cached_property
    def se(self) -> Floats:
        return self._where_defined(self.figures.se)

    @cached_property
    def df(self) -> Floats:
        return np.where(self.fitted, self.figures.nobs - self.figures.rank, np.nan)

    @cached_property
    def t(self) -> Floats:
        return self.coef / np.where(self.se > 0, self.se, np.nan)

    @cached_property
    def p(self) -> Floats:
        t, df = self.t, self.df[:, None, None]
        parts = bands(len(t), t[0].size)
        return np.concatenate(
            list(ordered_map(lambda b: distributions.t_two_sided(t[b], df[b]), parts))
        )

    def margin(self, level: float) -> Floats:
        """Half the width of each confidence interval."""
        distinct, inverse = np.unique(self.df, return_inverse=True)
        return distributions.t_critical(level, distinct)[inverse, None, None] * self.se

    def notes(self, noun: str, name: Callable[[int], str]) -> Iterator[str]:
        """`noun` is what has a fit, and `name` says which one of them."""

        def some(chosen: Mask) -> str:
            fits = np.flatnonzero(chosen & self.fitted)
            names = [name(int(fit)) for fit in fits[:3]] + ["..."] * (len(fits) > 3)
            return f"{count(len(fits), noun)} ({', '.join(names)})" if len(fits) else ""

        design, figures, df = self.design, self.figures, self.df
        yield from row_notes(design, self.tally)
        if learnt := [node.label for node in design.learnt]:
            yield f"Learnt once from all the rows, not for each {noun}: {listing(learnt)}."
        yield from factor_notes(self.coding)
        for factor, movable, lacking in Baselines(design, self.coding).lacking(self.present):
            if where := some(lacking):
                result = (
                    "the first level present is the baseline"
                    if movable
                    else "what compares with it is NaN"
                )
                yield f"No row has {factor.name} = {factor.reference!r} in {where}, so {result}."
        dropped = np.isnan(figures.coef[:, 0]) & (df > 0)[:, None]
        columns = np.flatnonzero(dropped.any(axis=0))
        if len(columns):
            names, where = listing(self.names[j] for j in columns), some(dropped.max(axis=1))
            yield f"Dropped {names} where constant or collinear with earlier columns: in {where}."
        if where := some(df == 0):
            yield f"Too few rows in {where}: errors, and coefficients beyond the rows, are NaN."
        for y, response in enumerate(self.responses):
            flat = np.isnan(figures.r2[:, y])
            if where := some(flat & (df > 0)):
                yield f"{response} is constant in {where}, so R-squared, t and p are undefined."
            if where := some((figures.sigma[:, y] == 0) & ~flat):
                yield f"The model fits {response} exactly in {where}, so t and p are undefined."
        if not design.formula.intercept:
            yield "With no intercept, R-squared measures the fit about zero, not about the mean."
