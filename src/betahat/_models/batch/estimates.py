"""Many fits of one formula: what groups and windows have in common."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core.batch.results import BatchPlan, BatchResults
from betahat._core.columns import Mask
from betahat._core.dd import Floats, bands
from betahat._design.batch.baselines import Baselines
from betahat._design.batch.dense_chunk import coding_for, in_key_order
from betahat._design.batch.responses import with_responses
from betahat._design.design import Design, ResponseSet
from betahat._design.levels.coding import Coding
from betahat._design.provenance import Fingerprint
from betahat._design.statistics import SufficientStatistics, with_files
from betahat._engines.threads import ordered_map
from betahat._errors import count, listing
from betahat._inference import distributions
from betahat._inference.covariance.clustered import FEW_CLUSTERS
from betahat._inference.model import INTERCEPT
from betahat._inference.notes import factor_notes, row_notes
from betahat._models.solving import require_rows
from betahat._sources.chunk import Source


def plan_for(design: Design, coding: Coding, statistics: SufficientStatistics) -> BatchPlan:
    input_error = (
        coding.of_numeric(statistics.input_error_of(design)) / statistics.rows
        if statistics.input_error
        else None
    )
    return BatchPlan.of(coding.rounding, coding.inputs, design.formula.intercept, input_error)


def finished_statistics(
    design: Design, source: Source, all_statistics: Mapping[ResponseSet, SufficientStatistics]
) -> Iterator[tuple[ResponseSet, Design, SufficientStatistics]]:
    """Each set of responses with its design, and the statistics of a fit of that alone."""
    fingerprint, inputs = cache(Fingerprint.of), {*design.request.numbers, *design.request.labels}
    for chosen, statistics in all_statistics.items():
        own = with_responses(design, chosen)
        # Chunks that were read before the set was split also tell of other responses.
        others = inputs.difference(own.request.numbers, own.request.labels)
        missing = Counter(
            {n: gaps for n, gaps in statistics.omitted.missing.items() if n not in others}
        )
        files = tuple(
            file._replace(first_row=tuple(c for c in file.first_row if c[0] not in others))
            for file in statistics.files
        )
        statistics = statistics._replace(
            omitted=statistics.omitted._replace(missing=missing), files=files
        )
        require_rows(statistics)
        yield chosen, own, with_files(own, statistics, source, fingerprint)


def _names(design: Design, coding: Coding) -> tuple[str, ...]:
    return (INTERCEPT,) * design.formula.intercept + tuple(p.name for p in coding.predictors)


@dataclass(frozen=True, eq=False)
class SetEstimates:
    """The fits of a set of responses that use the same rows."""

    design: Design
    coding: Coding
    statistics: SufficientStatistics  # of all the rows, without a summary
    results: BatchResults
    present: Mask  # fits x the cells of factors
    clusters: Floats | None = None  # in each fit, if its errors are clustered

    @cached_property
    def names(self) -> tuple[str, ...]:
        return _names(self.design, self.coding)

    @cached_property
    def fitted(self) -> Mask:
        """Which groups or windows have a fit."""
        return ~np.isnan(self.results.rank) & (self.results.nobs > 0)

    @cached_property
    def df(self) -> Floats:
        return np.where(self.fitted, self.results.nobs - self.results.rank, np.nan)

    def where_defined(self, values: Floats) -> Floats:
        """Fits x responses x coefficients, with NaN for what compares with an absent level."""
        if not self.present.size:
            return values
        undefined = Baselines(self.design, self.coding).undefined(self.present)
        return np.where(undefined[:, None], np.nan, values) if undefined.any() else values

    def notes(self, noun: str, name: Callable[[int], str], whole: Coding) -> Iterator[str]:
        """`whole` is the coding of the levels that any response has."""
        design, results, df = self.design, self.results, self.df

        def some(chosen: Mask) -> str:
            return some_fits(chosen & self.fitted, noun, name)

        yield from row_notes(design, self.statistics)
        yield from factor_notes(self.coding)
        for node, factor in self.coding.factors.items():
            usual = whole.factors[node].reference
            if factor.reference != usual and node in self.coding.contrasted:
                yield f"No row has {factor.name} = {usual!r}; {factor.reference!r} takes its place."
        for factor, movable, lacking in Baselines(design, self.coding).lacking(self.present):
            if where := some(lacking):
                result = (
                    "the first level present is the baseline"
                    if movable
                    else "what compares with it is NaN"
                )
                yield f"No row has {factor.name} = {factor.reference!r} in {where}, so {result}."
        dropped = np.isnan(results.coef[:, 0]) & (df > 0)[:, None]
        columns = np.flatnonzero(dropped.any(axis=0))
        if len(columns):
            names, where = listing(self.names[j] for j in columns), some(dropped.max(axis=1))
            yield f"Dropped {names} where constant or collinear with earlier columns: in {where}."
        if where := some(df == 0):
            yield f"Too few rows in {where}: errors, and coefficients beyond the rows, are NaN."
        if self.clusters is not None:
            if where := some(self.clusters < 2):
                yield f"There is only one cluster in {where}, so the errors are NaN."
            if where := some((self.clusters > 1) & (self.clusters < FEW_CLUSTERS)):
                yield f"With few clusters in {where}, the errors tend to be too small; try CR2."


def some_fits(chosen: Mask, noun: str, name: Callable[[int], str]) -> str:
    fits = np.flatnonzero(chosen)
    names = [name(int(fit)) for fit in fits[:3]] + ["..."] * (len(fits) > 3)
    return f"{count(len(fits), noun)} ({', '.join(names)})" if len(fits) else ""


class Figures:
    """What a subclass supplies, and what follows. Arrays are fits x responses (x coefficients)."""

    design: Design
    errors: str  # their kind, in words
    # These may be fields or cached properties.
    names: Any
    coef: Any
    se: Any
    t_df: Any  # the degrees of freedom of t; the last axis may have length 1
    nobs: Any
    df: Any  # of the residuals
    r2: Any
    sigma: Any

    @property
    def responses(self) -> tuple[str, ...]:
        return tuple(node.label for node in self.design.formula.responses)

    def __len__(self) -> int:
        return len(self.nobs)

    @cached_property
    def counts_agree(self) -> bool:
        """Whether one `nobs` and one `df` serve all the responses of every fit."""
        pairs = ((own[:, 0], other) for own in (self.nobs, self.df) for other in own.T[1:])
        return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)

    @cached_property
    def t(self) -> Floats:
        return self.coef / np.where(self.se > 0, self.se, np.nan)

    @cached_property
    def p(self) -> Floats:
        t, df = self.t, self.t_df
        parts = bands(len(t), t[0].size)
        return np.concatenate(
            list(ordered_map(lambda b: distributions.t_two_sided(t[b], df[b]), parts))
        )

    def margin(self, level: float) -> Floats:
        """Half the width of each confidence interval."""
        distinct, inverse = np.unique(self.t_df.ravel(), return_inverse=True)
        return distributions.t_critical(level, distinct)[inverse].reshape(self.t_df.shape) * self.se

    def formula_notes(self, noun: str) -> Iterator[str]:
        if learnt := [node.label for node in self.design.learnt]:
            yield f"Learnt once from all the rows, not for each {noun}: {listing(learnt)}."
        if not self.design.formula.intercept:
            yield "With no intercept, R-squared measures the fit about zero, not about the mean."


@dataclass(frozen=True, eq=False)
class Estimates(Figures):
    """The fits of all the responses, from the batch solver."""

    design: Design
    sets: Mapping[ResponseSet, SetEstimates]
    errors: str = "classical"

    @cached_property
    def coding(self) -> Coding:
        """Of the levels that any response has. Its names include those of every set."""
        first, *others = codings = [own.coding for own in self.sets.values()]
        if all(other.keys == first.keys for other in others):
            return first
        design = with_responses(self.design, (0,))
        return coding_for(design, in_key_order(design, (k for own in codings for k in own.keys)))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return _names(self.design, self.coding)

    def __len__(self) -> int:
        return len(next(iter(self.sets.values())).results.rows)

    def side_by_side(self, parts: Iterable[NDArray[Any]]) -> NDArray[Any]:
        """Join an array for each set, whose second axis is its responses or has length 1."""
        first, *others = parts = list(parts)
        shape = len(first), len(self.responses), *first.shape[2:]
        if not others:
            return np.broadcast_to(first, shape)
        joined = np.empty(shape, first.dtype)
        for chosen, part in zip(self.sets, parts, strict=True):
            joined[:, chosen] = part
        return joined

    def _by_name(self, own: SetEstimates, values: Floats) -> Floats:
        """A set's figures under the names of all, with NaN for the levels that it lacks."""
        values = own.where_defined(values)
        if own.names == self.names:
            return values
        wide = np.full((*values.shape[:2], len(self.names)), np.nan)
        wide[..., list(map(self.names.index, own.names))] = values
        return wide

    @cached_property
    def coef(self) -> Floats:
        return self.side_by_side(self._by_name(own, own.results.coef) for own in self.sets.values())

    @cached_property
    def se(self) -> Floats:
        return self.side_by_side(self._by_name(own, own.results.se) for own in self.sets.values())

    @cached_property
    def r2(self) -> Floats:
        return self.side_by_side(own.results.r2 for own in self.sets.values())

    @cached_property
    def sigma(self) -> Floats:
        return self.side_by_side(own.results.sigma for own in self.sets.values())

    @cached_property
    def nobs(self) -> NDArray[np.int64]:
        counts = (own.results.nobs[:, None].astype(np.int64) for own in self.sets.values())
        return self.side_by_side(counts)

    @cached_property
    def df(self) -> Floats:
        """NaN where there is no fit."""
        return self.side_by_side(own.df[:, None] for own in self.sets.values())

    @cached_property
    def t_df(self) -> Floats:
        each = (own.df if own.clusters is None else own.clusters - 1 for own in self.sets.values())
        return self.side_by_side(df[:, None, None] for df in each)

    def notes(
        self, noun: str, name: Callable[[int], str], on_gaps: Callable[[ResponseSet], str]
    ) -> Iterator[str]:
        """`noun` is what has a fit, and `name` says which one of them.

        `on_gaps` says where a set has no fit. A note names its responses unless it holds for all.
        """
        responses = self.responses
        holders: dict[str, set[int]] = {}
        for chosen, own in self.sets.items():
            for note in filter(None, (*own.notes(noun, name, self.coding), on_gaps(chosen))):
                holders.setdefault(note, set()).update(chosen)
        for note, held in holders.items():
            scope = f"For {listing(responses[y] for y in sorted(held))}: "
            yield scope * (len(held) < len(responses)) + note
        for y, response in enumerate(responses):
            flat, df = np.isnan(self.r2[:, y]), self.df[:, y]
            if where := some_fits(flat & (df > 0), noun, name):
                yield f"{response} is constant in {where}, so R-squared, t and p are undefined."
            if where := some_fits((self.sigma[:, y] == 0) & ~flat & (df >= 0), noun, name):
                yield f"The model fits {response} exactly in {where}, so t and p are undefined."
        yield from self.formula_notes(noun)
