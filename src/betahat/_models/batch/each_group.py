"""Fit the groups one by one, for what the batch solver lacks: absorbed effects, instruments and
most covariances. The data are still read once, as the columns used are held in memory.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from heapq import nlargest
from operator import call
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import Floats
from betahat._design.batch.dense_chunk import DenseChunk
from betahat._design.batch.groups import group_codes, keys_of, level_at, ungrouped
from betahat._design.batch.held import HeldGroup, rows_of_each
from betahat._design.batch.responses import with_responses, written_alone
from betahat._design.design import Design, ResponseSet, require_columns
from betahat._design.keys import Keys
from betahat._design.levels.padding import Padding
from betahat._design.rows import DesignChunk
from betahat._design.statistics import SufficientStatistics, merge_statistics, with_files
from betahat._engines.threads import ordered_map, serial_blas
from betahat._errors import BetahatError, listing
from betahat._inference.covariance import FittedBlock, covariances
from betahat._inference.covariance.kind import CovarianceKind
from betahat._inference.estimate import Estimate
from betahat._inference.notes import row_notes
from betahat._inference.predicting import prediction
from betahat._models.batch.estimates import Figures, some_fits
from betahat._models.batch.grouped import groups_for_prediction
from betahat._models.fitting import fit_blocks
from betahat._models.solving import require_rows
from betahat._sources.chunk import Chunk, Source
from betahat._sources.gathering import one_chunk
from betahat._sources.row_order import require_order

_COUNTS = re.compile(r" \([\d,]+ \w+\)")
_MOST_NOTES = 4  # of each kind, about only some of the groups


class _Outcome(NamedTuple):
    """One response in one group. With both fields, the fit is sound but its errors were refused."""

    fit: Estimate | None
    refusal: str = ""


def _outcome(design: Design, kind: CovarianceKind, rows: Source) -> _Outcome:
    fit = None
    try:
        models = fit_blocks([design], rows)
        fit = Estimate(*FittedBlock(models[0]))
        return _Outcome(Estimate(*covariances(models, kind, rows)[0]))
    except BetahatError as error:
        return _Outcome(fit, str(error))


@dataclass(frozen=True, eq=False)
class EachEstimates(Figures):
    design: Design
    outcomes: Sequence[Sequence[_Outcome]]  # responses x groups
    statistics: Sequence[SufficientStatistics]  # of each response's rows, without a summary
    errors: str
    names: tuple[str, ...]
    coef: Floats
    se: Floats
    t_df: Floats
    nobs: NDArray[np.int64]
    df: Floats
    r2: Floats
    sigma: Floats

    @staticmethod
    def of(
        design: Design,
        outcomes: Sequence[Sequence[_Outcome]],
        statistics: Sequence[SufficientStatistics],
    ) -> EachEstimates:
        fits = [
            ((group, y), fit, refusal)
            for y, own in enumerate(outcomes)
            for group, (fit, refusal) in enumerate(own)
            if fit
        ]
        each = sorted((fit.model.names for _, fit, _ in fits), key=len, reverse=True)
        names = tuple(dict.fromkeys(name for own in each for name in own))
        shape = len(outcomes[0]), len(outcomes)
        coef, se, t_df = np.full((3, *shape, len(names)), np.nan)
        (df, r2, sigma), nobs = np.full((3, *shape), np.nan), np.zeros(shape, np.int64)
        for at, fit, refusal in fits:
            own = *at, list(map(names.index, fit.model.names))
            coef[own], se[own], t_df[own] = fit.coef, np.nan if refusal else fit.se, fit.coef_df
            explained, total, _ = fit.model.variation(0, fit.sse)
            nobs[at], df[at], sigma[at] = fit.model.nobs, fit.model.df_resid, fit.variance**0.5
            r2[at] = explained / total if total > 0 else np.nan
        # The groups' labels differ in their counts of clusters, periods and default lags.
        labels = (fit.covariance.label for _, fit, refusal in fits if not refusal)
        errors = listing(sorted({_COUNTS.sub("", label) for label in labels}))
        figures = coef, se, t_df, nobs, df, r2, sigma
        return EachEstimates(design, outcomes, statistics, errors, names, *figures)

    def _group_notes(self, y: int, noun: str, name: Callable[[int], str]) -> Iterator[str]:
        """The commonest notes, each with its groups. The reasons for missing figures come first."""
        refusals, remarks = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
        levels = defaultdict[str, set[object]](set)
        for group, (fit, refusal) in enumerate(self.outcomes[y]):
            if refusal:
                refusals[f"The {'errors' if fit else 'figures'} are NaN. {refusal}"].append(group)
            if fit is None:
                continue
            if fit.model.nobs < fit.model.statistics.nobs:
                remarks["Singleton rows were left out."].append(group)
            if not fit.model.kept.all():
                remarks["Collinear columns were dropped."].append(group)
            for note in fit.covariance.notes:
                remarks[note].append(group)
            for factor in fit.model.coding.factors.values():
                levels[factor.name].add(tuple(factor.levels))
        for notes in refusals, remarks:
            for note in nlargest(_MOST_NOTES, notes, key=lambda note: len(notes[note])):
                yield f"In {some_fits(np.bincount(notes[note]) > 0, noun, name)}: {note}"
        if uneven := [factor for factor, seen in levels.items() if len(seen) > 1]:
            yield f"Some groups lack levels of {listing(uneven)}, so each has its own contrasts."

    def notes(
        self, noun: str, name: Callable[[int], str], on_gaps: Callable[[ResponseSet], str]
    ) -> Iterator[str]:
        for y, statistics in enumerate(self.statistics):
            scope = f"For {self.responses[y]}: " * (len(self.outcomes) > 1)
            of_rows = row_notes(with_responses(self.design, (y,)), statistics)
            yield from (scope + note for note in (*of_rows, *self._group_notes(y, noun, name)))
        yield from self.formula_notes(noun)


class EachGroup(NamedTuple):
    """It offers what `GroupedModel` does. Each response is a set of its own."""

    keys: Keys
    estimates: EachEstimates
    rows: Sequence[HeldGroup] = ()  # a pickle has none

    @property
    def sets(self) -> list[ResponseSet]:
        return [(y,) for y in range(len(self.estimates.outcomes))]

    @property
    def share_rows(self) -> bool:
        return len(self.sets) == 1

    def __reduce__(self) -> tuple[type, tuple[Keys, EachEstimates]]:
        return EachGroup, (self.keys, self.estimates)

    def one(
        self, group: int, sets: Sequence[ResponseSet], source: Source | None
    ) -> tuple[list[FittedBlock], Source | None]:
        fit, refusal = self.estimates.outcomes[sets[0][0]][group]
        if refusal or fit is None:
            raise BetahatError(refusal)
        return [FittedBlock(fit.model, fit.covariance)], source and self.rows[group]

    def _by_row(
        self, groups: Sequence[HeldGroup], values_of: Callable[[list[Estimate], Source], Floats]
    ) -> Floats:
        require_order(groups[0].whole)
        values = np.full((len(self.sets), groups[0].held.size), np.nan)
        for own, outcomes in zip(values, self.estimates.outcomes, strict=True):
            for rows, (fit, _) in zip(groups, outcomes, strict=True):
                if fit and rows.rows:
                    own[rows.positions] = values_of([fit], rows)[0]
        return values

    def of_fitted_rows(self, source: Source, residuals: bool) -> Floats:
        return self._by_row(self.rows, prediction.residuals if residuals else prediction.fitted)

    def predict(self, source: Source, unseen: str) -> Floats:
        design, by = self.estimates.design, keys_of(self.estimates.design)
        require_columns(source, by)
        parts = source.parts(design.prediction_request.plus(labels=by))
        held = Padding({}, [(by, self.keys)])(one_chunk(list(ordered_map(call, parts))))
        groups = groups_for_prediction(design, self.keys, held, np.full(held.size, unseen == "nan"))
        each = enumerate(rows_of_each(groups, len(self.keys)))
        rows = [HeldGroup(source, by, self.keys.take([g]), held, own) for g, own in each]
        return self._by_row(rows, partial(prediction.predict, scoring=prediction.Scoring(unseen)))


def _account(design: Design, source: Source, chunks: Sequence[Chunk]) -> SufficientStatistics:
    """Count the rows that are left out. A faulty one is refused here, and not only in its group."""
    each = ordered_map(lambda c: DenseChunk.of(DesignChunk(design, c)).statistics, chunks)
    statistics = reduce(partial(merge_statistics, design), each)
    require_rows(statistics)
    return with_files(design, statistics, source)


def fit_each_group(design: Design, source: Source, kind: CovarianceKind) -> EachGroup:
    chunks = list(ordered_map(call, source.parts(design.request)))
    held, by = one_chunk(chunks), keys_of(design)
    designs = [with_responses(design, (y,)) for y in range(len(design.targets))]
    accounts = [_account(own, source, chunks) for own in designs]
    del chunks
    codes, keys = group_codes([held.labels[name] for name in by])
    positions, rows = rows_of_each(codes, len(keys)), []
    with np.errstate(all="ignore"):
        is_filtered = DesignChunk(designs[0], held).filtered
    order = keys.order([design.types[name] for name in by])
    order = order[[not is_filtered[positions[group]].all() for group in order]]
    for group in order:
        key = tuple(zip(by, (level_at(column, group) for column in keys.columns), strict=True))
        files = tuple(file._replace(used=0, group=key) for file in accounts[0].files)
        rows.append(HeldGroup(source, by, keys.take([group]), held, positions[group], files))
    alone = [ungrouped(written_alone(own) if designs[1:] else own) for own in designs]
    with serial_blas():
        outcomes = [[_outcome(own, kind, group) for group in rows] for own in alone]
    if all(outcome.refusal for own in outcomes for outcome in own):
        raise BetahatError(outcomes[0][0].refusal)
    return EachGroup(keys.take(order), EachEstimates.of(design, outcomes, accounts), rows)
