"""Solve every group from its moments, and apply each group's fit to its own rows."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat import _limits
from betahat._core.batch import moments as batches
from betahat._core.batch.moments import Indices
from betahat._core.batch.results import BatchResults
from betahat._core.batch.solver import predict_rows, solve_batch
from betahat._core.columns import Mask
from betahat._core.dd import Floats, bands
from betahat._core.levels import LevelKey
from betahat._design.batch.baselines import Baselines
from betahat._design.batch.dense_chunk import DenseChunk, coding_for
from betahat._design.batch.group_sums import GroupSums, groups_of_chunk, merge_groups
from betahat._design.batch.groups import Groups, level_at
from betahat._design.batch.responses import EachSet, set_size, shared_files, written_alone
from betahat._design.blocks import block_of
from betahat._design.coding import Coding
from betahat._design.design import Design, ResponseSet, require_columns
from betahat._design.identifiers import require_repeated_levels
from betahat._design.keys import Keys
from betahat._design.provenance import FileRecord, joined
from betahat._design.rows import DesignChunk
from betahat._design.statistics import with_files
from betahat._design.subset import Subset
from betahat._engines import fold, row_outputs
from betahat._engines.threads import ordered_map
from betahat._errors import BetahatError
from betahat._inference.model import LinearModel
from betahat._kernels.batch.layout import WEIGHT
from betahat._models.batch.estimates import Estimates, SetEstimates, finished_statistics, plan_for
from betahat._models.ols import solve_model
from betahat._sources.chunk import Chunk, Source

# The sums of each set, and `shared_files` if the responses are too many for one set.
_Sums = tuple[dict[ResponseSet, GroupSums], tuple[FileRecord, ...] | None]


def _chunk_sums(each: EachSet[GroupSums], chunk: Chunk) -> _Sums:
    are_many = len(each.design.targets) > set_size(each.design)
    return each(chunk), shared_files(each.design, chunk) if are_many else None


def _merge_sums(each: EachSet[GroupSums], a: _Sums, b: _Sums) -> _Sums:
    return each.merge(a[0], b[0]), None if a[1] is None or b[1] is None else joined(a[1], b[1])


def _sum_groups(design: Design, source: Source) -> _Sums:
    # Each level of a factor becomes a column, and their number is not known yet.
    level_columns = _limits.BATCH_COLUMNS if design.factor_sets else 0
    request, m = design.sized(design.request, source, outputs=level_columns), len(design.targets)
    if source.in_memory and source.rows and not design.factor_sets and all(design.plain):
        # Each chunk pays for every group that it meets, so long ones are cheaper.
        longest = min((1 << 23) // (len(design.numeric) + 2), -(-source.rows // 2))
        request = request._replace(rows=max(request.rows, longest))
    merge = partial(merge_groups, m, ordered_map)
    each = EachSet(design, partial(groups_of_chunk, m), merge, GroupSums.take_columns)
    return fold(source, request, partial(_chunk_sums, each), partial(_merge_sums, each))


def _solve(design: Design, coding: Coding, groups: Groups, present: Mask) -> BatchResults:
    plan, baselines = plan_for(design, coding, groups.statistics), Baselines(design, coding)

    def solve(band: slice) -> Floats:
        batch = groups.moments[band]
        if coding.columns.selection is None:
            batch = batches.combine_columns(batch, coding.columns)
        else:
            batch = batches.take_columns(batch, coding.columns.selection)
        if present.size and (cleared := baselines.cleared(present[band])).any():
            batch = batch.copy()  # it may be a view of the groups' own moments
            batches.clear_columns(batch, cleared)
        return solve_batch(batch, plan).rows

    parts = bands(len(present), groups.moments.shape[1], cells=1 << 18)
    return BatchResults(np.concatenate(list(ordered_map(solve, parts))), plan)


@dataclass(frozen=True)
class _Applier:
    """Some groups' coefficients for a set of responses. Its methods may be sent to workers."""

    design: Design
    coding: Coding
    keys: Keys
    results: BatchResults
    present: Mask

    def _groups(self, chunk: Chunk) -> Indices:
        return self.keys.find([chunk.labels[name] for name in self.design.required]).astype(np.intp)

    def sse(self, chunk: Chunk) -> Floats:
        """Groups x responses."""
        dense, groups = DenseChunk.of(DesignChunk(self.design, chunk)), self._groups(chunk)
        rows = np.flatnonzero((groups >= 0) & ~dense.skip)
        table = dense.table(dense.coded(self.coding))
        fitted = predict_rows(self.results, groups[rows], table, rows)
        squares = (table.values(rows)[self.results.plan.p :] - fitted).hi ** 2
        squares *= table.cells[rows, WEIGHT]
        return np.column_stack([np.bincount(groups[rows], s, len(self.keys)) for s in squares])

    def predict(self, levels: Sequence[LevelKey], chunk: Chunk) -> Floats:
        """Responses x rows. `levels` are those that any response has."""
        dense = DenseChunk.of(DesignChunk(self.design, chunk, fitting=False))
        groups = self._groups(chunk)
        has_key = [chunk.labels[name].codes >= 0 for name in self.design.required]
        known = ~dense.skip & np.logical_and.reduce(has_key)
        if (unseen := known & (groups < 0)).any():
            row = int(unseen.argmax())
            raise _never_saw(self._group_in_words(chunk, row), chunk.place(row))
        for block, cells in enumerate(dense.cells(levels)):
            if (unseen := ~dense.skip & (cells < 0)).any():
                row = int(unseen.argmax())
                raise _never_saw(self._cell_in_words(dense, block, row), chunk.place(row))
        for cells in dense.cells(self.coding.keys):
            known &= (cells >= 0) & self.present[groups, cells]
        rows = np.flatnonzero(known & (self.results.nobs[groups] > 0))
        table = dense.table(dense.coded(self.coding))
        values = np.full((self.results.plan.m, chunk.size), np.nan)
        values[:, rows] = predict_rows(self.results, groups[rows], table, rows).hi
        return values + dense.offset

    def _group_in_words(self, chunk: Chunk, row: int) -> str:
        keys = (f"{name} = {level_at(chunk.labels[name], row)!r}" for name in self.design.required)
        return f"the group {', '.join(keys)}"

    def _cell_in_words(self, dense: DenseChunk, block: int, row: int) -> str:
        own, nodes = dense.blocks[block], self.design.factor_sets[block].factors
        pairs = zip(nodes, own.cells[own.codes[row]], strict=True)
        return " with ".join(f"{self.coding.factors[n].name} = {level!r}" for n, level in pairs)


def _never_saw(what: str, place: str) -> BetahatError:
    return BetahatError(
        f"The fit never saw {what}, as at {place}, so it has no estimate. Leave out such rows."
    )


def _predict_all(
    appliers: Mapping[ResponseSet, _Applier], levels: Sequence[LevelKey], chunk: Chunk
) -> Floats:
    values = np.empty((sum(map(len, appliers)), chunk.size))
    for chosen, applier in appliers.items():
        values[list(chosen)] = applier.predict(levels, chunk)
    return values


def _sse_of_all(appliers: Sequence[_Applier], chunk: Chunk) -> list[Floats]:
    return [applier.sse(chunk) for applier in appliers]


def _add_each(a: list[Floats], b: list[Floats]) -> list[Floats]:
    return list(map(operator.add, a, b))


class GroupedModel(NamedTuple):
    """The keys are the design's `required` columns. Every set has the same groups."""

    sets: Mapping[ResponseSet, Groups]
    estimates: Estimates
    share_rows: bool  # whether all the responses use the same rows

    @property
    def keys(self) -> Keys:
        return next(iter(self.sets.values())).keys

    def _applier(self, own: SetEstimates, groups: Indices | slice) -> _Applier:
        return _Applier(
            own.design,
            own.coding,
            self.keys.take(groups),
            own.results.take(groups),
            own.present[groups],
        )

    def predict(self, source: Source) -> Floats:
        """Responses x rows, or a lazy column or frame for distributed data."""
        estimates, design = self.estimates, self.estimates.design
        require_columns(source, design.required)
        request = design.prediction_request.plus(labels=design.required)
        request = design.sized(request, source, outputs=len(estimates.names))
        appliers = {s: self._applier(own, slice(None)) for s, own in estimates.sets.items()}
        predict = partial(_predict_all, appliers, estimates.coding.keys)
        return row_outputs(source, request, predict, estimates.responses)

    def measure_tight_fits(self, source: Source) -> None:
        """Sum the residuals themselves where the moments cannot resolve them."""
        design, sets = self.estimates.design, self.estimates.sets.values()
        tight = [(own, groups) for own in sets if len(groups := own.results.tight())]
        if source.rereadable and tight:
            request = design.sized(design.request, source, outputs=len(self.estimates.names))
            appliers = [self._applier(own, groups) for own, groups in tight]
            sums = fold(source, request, partial(_sse_of_all, appliers), _add_each)
            for (own, groups), sse in zip(tight, sums, strict=True):
                own.results.set_sigma(groups, np.sqrt(sse / own.df[groups, None]))

    def one(
        self, group: int, sets: Sequence[ResponseSet], source: Source | None
    ) -> tuple[list[LinearModel], Source | None]:
        """A group's models for sets of responses that share their rows, and those rows, unread."""
        whole, by = replace(self.estimates.design, required=()), self.estimates.design.required
        every = [self.sets[chosen].statistics_of(group, by) for chosen in sets]
        missing = Counter({name: n for own in every for name, n in own.omitted.missing.items()})
        omitted, models = every[0].omitted._replace(missing=missing), list[LinearModel]()
        for chosen, statistics in zip(sets, every, strict=True):
            own = self.estimates.sets[chosen]
            alone = None if self.share_rows else written_alone(replace(own.design, required=()))
            with np.errstate(all="ignore"):
                model = solve_model(
                    alone or block_of(whole, chosen), statistics._replace(omitted=omitted)
                )
            if len(own.results.take([group]).tight()):
                sse = own.results.sigma[group] ** 2 * own.df[group]
                model = replace(model, solution=model.solution._replace(sse=sse))
            models.append(model)
        key = self.keys.take([group])
        return models, source and Subset(source, by, key, every[0].rows_read, every[0].files)


def fit_groups(design: Design, source: Source) -> GroupedModel:
    with np.errstate(all="ignore"):
        (sums, files), sets, solved = _sum_groups(design, source), {}, {}
        all_statistics = {chosen: own.statistics for chosen, own in sums.items()}
        if files:
            first = next(iter(all_statistics.values()))
            files = with_files(design, first._replace(files=files), source).files
        for chosen, own, found in finished_statistics(design, source, all_statistics):
            statistics = found._replace(files=files) if files else found
            require_repeated_levels(own, sums[chosen].levels, statistics.nobs)
            sets[chosen] = (
                sums.pop(chosen)._replace(statistics=statistics).finished(own, ordered_map)
            )
            groups = sets[chosen]
            coding, present = coding_for(own, groups.levels), groups.present()
            results = _solve(own, coding, groups, present)
            solved[chosen] = SetEstimates(own, coding, statistics, results, present)
        model = GroupedModel(sets, Estimates(design, solved), files is not None or len(sets) == 1)
        model.measure_tight_fits(source)
    return model
