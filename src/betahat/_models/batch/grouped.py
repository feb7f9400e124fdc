"""Solve every group from its moments, and apply each group's fit to its own rows."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from betahat import _limits
from betahat._core.batch import moments as batches
from betahat._core.batch.moments import Indices, RowTable
from betahat._core.batch.results import BatchResults
from betahat._core.batch.solver import predict_rows, solve_batch, solve_bread
from betahat._core.columns import Mask
from betahat._core.dd import Floats, bands
from betahat._core.levels import LevelKey
from betahat._design.batch.baselines import Baselines
from betahat._design.batch.dense_chunk import DenseChunk, coding_for
from betahat._design.batch.group_sums import GroupSums, groups_of_chunk, merge_groups
from betahat._design.batch.groups import Groups, keys_of, level_at, ungrouped
from betahat._design.batch.responses import EachSet, set_size, shared_files, written_alone
from betahat._design.blocks import block_of
from betahat._design.design import Design, ResponseSet, require_columns
from betahat._design.keys import Keys
from betahat._design.levels.coding import Coding
from betahat._design.levels.identifiers import require_repeated_levels
from betahat._design.levels.padding import Padding
from betahat._design.provenance import FileRecord, joined
from betahat._design.rows import DesignChunk
from betahat._design.statistics import with_files
from betahat._design.subset import Subset
from betahat._engines import fold, map_chunks, row_outputs
from betahat._engines.merges import merge_each
from betahat._engines.threads import ordered_map
from betahat._errors import BetahatError
from betahat._inference.covariance import CLASSICAL, FittedBlock, covariances
from betahat._inference.covariance.clustered import ClusterSums, sum_by
from betahat._inference.covariance.kind import CovarianceKind
from betahat._inference.model import LinearModel
from betahat._inference.predicting.prediction import outputs_of_blocks
from betahat._kernels.batch.layout import COUNT, WEIGHT
from betahat._models.batch.estimates import Estimates, SetEstimates, finished_statistics, plan_for
from betahat._models.batch.robust import set_errors
from betahat._models.ols import solve_model
from betahat._sources.chunk import Chunk, Labels, Request, Source
from betahat._sources.columns import as_labels
from betahat._sources.row_order import require_order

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


def _solve(
    design: Design, coding: Coding, groups: Groups, present: Mask, solver: Any = solve_batch
) -> BatchResults:
    plan, baselines = plan_for(design, coding, groups.statistics), Baselines(design, coding)

    def solve(band: slice) -> BatchResults:
        batch = groups.moments[band]
        if coding.columns.selection is None:
            batch = batches.combine_columns(batch, coding.columns)
        else:
            batch = batches.take_columns(batch, coding.columns.selection)
        if present.size and (cleared := baselines.cleared(present[band])).any():
            batch = batch.copy()  # it may be a view of the groups' own moments
            batches.clear_columns(batch, cleared)
        return solver(batch, plan)

    parts = list(ordered_map(solve, bands(len(present), groups.moments.shape[1], cells=1 << 18)))
    return parts[0]._replace(rows=np.concatenate([part.rows for part in parts]))


def groups_for_prediction(design: Design, keys: Keys, chunk: Chunk, skip: Mask) -> Indices:
    """Each row's group, or -1 if it lacks a key. A group that the fit never saw is refused."""
    columns = {name: chunk.labels[name] for name in keys_of(design)}
    groups = keys.find(list(columns.values())).astype(np.intp)
    has_key = np.logical_and.reduce([column.codes >= 0 for column in columns.values()])
    if (unseen := has_key & ~skip & (groups < 0)).any():
        row = int(unseen.argmax())
        words = (f"{name} = {level_at(column, row)!r}" for name, column in columns.items())
        raise _never_saw(f"the group {', '.join(words)}", chunk.place(row))
    return groups


class _FittedRows(NamedTuple):
    dense: DenseChunk
    table: RowTable
    rows: Indices  # those of the chunk that were fitted
    groups: Indices  # of those rows
    fitted: Floats  # responses x those rows, less any offset
    residuals: Floats


@dataclass(frozen=True)
class _Applier:
    """Some groups' coefficients for a set of responses. Its methods may be sent to workers."""

    design: Design
    coding: Coding
    keys: Keys
    results: BatchResults
    present: Mask

    def _fitted_rows(self, chunk: Chunk) -> _FittedRows:
        dense = DenseChunk.of(DesignChunk(self.design, chunk))
        groups = self.keys.find([chunk.labels[name] for name in keys_of(self.design)])
        rows = np.flatnonzero((groups >= 0) & ~dense.skip)
        table, groups = dense.table(dense.coded(self.coding)), groups[rows].astype(np.intp)
        fitted = predict_rows(self.results, groups, table, rows)
        residuals = table.values(rows)[self.results.plan.p :] - fitted
        return _FittedRows(dense, table, rows, groups, fitted.hi, residuals.hi)

    def sse(self, chunk: Chunk) -> Floats:
        """Groups x responses."""
        own = self._fitted_rows(chunk)
        squares = own.residuals**2 * own.table.cells[own.rows, WEIGHT]
        return np.column_stack([np.bincount(own.groups, s, len(self.keys)) for s in squares])

    def of_fitted_rows(self, residuals: bool, chunk: Chunk) -> Floats:
        """Responses x rows: the residuals or the fitted values."""
        own, values = self._fitted_rows(chunk), np.full((self.results.plan.m, chunk.size), np.nan)
        values[:, own.rows] = own.residuals if residuals else own.fitted
        return values if residuals else values + own.dense.offset

    def influences(self, bread: BatchResults, clusters: Sequence[str], chunk: Chunk) -> ClusterSums:
        _, table, rows, groups, _, residuals = self._fitted_rows(chunk)
        freq, weights = table.cells[rows, COUNT], table.cells[rows, WEIGHT]
        values = (residuals * weights)[:, None] * predict_rows(bread, groups, table, rows).hi
        ids = [as_labels(groups)]
        ids += (Labels(chunk.labels[n].codes[rows], chunk.labels[n].values) for n in clusters)
        values = np.concatenate(values)
        return sum_by(
            ids, np.zeros(len(rows), bool), values if clusters else values * values / freq
        )

    @cached_property
    def _padding(self) -> Padding:
        return Padding(self.coding.factors, [(keys_of(self.design), self.keys)])

    def predict(self, levels: Sequence[LevelKey], unseen: str, chunk: Chunk) -> Floats:
        """Responses x rows. `levels` are those that any response has."""
        chunk = self._padding(chunk)
        dense = DenseChunk.of(DesignChunk(self.design, chunk, fitting=False))
        excused = dense.skip | (unseen == "nan")
        groups = groups_for_prediction(self.design, self.keys, chunk, excused)
        known = ~dense.skip & (groups >= 0)
        for block, cells in enumerate(dense.cells(levels)):
            if (refused := ~excused & (cells < 0)).any():
                row = int(refused.argmax())
                raise _never_saw(self._cell_in_words(dense, block, row), chunk.place(row))
        for cells in dense.cells(self.coding.keys):
            known &= (cells >= 0) & self.present[groups, cells]
        rows = np.flatnonzero(known & (self.results.nobs[groups] > 0))
        table = dense.table(dense.coded(self.coding))
        values = np.full((self.results.plan.m, chunk.size), np.nan)
        values[:, rows] = predict_rows(self.results, groups[rows], table, rows).hi
        return values + dense.offset

    def _cell_in_words(self, dense: DenseChunk, block: int, row: int) -> str:
        own, nodes = dense.blocks[block], self.design.factor_sets[block].factors
        pairs = zip(nodes, own.cells[own.codes[row]], strict=True)
        return " with ".join(f"{self.coding.factors[n].name} = {level!r}" for n, level in pairs)


def _never_saw(what: str, place: str) -> BetahatError:
    return BetahatError(
        f"The fit never saw {what}, as at {place}, so it has no estimate. Set unseen= to 'nan'."
    )


def _apply_each(functions: Sequence[Callable[[Chunk], Any]], chunk: Chunk) -> list[Any]:
    return [function(chunk) for function in functions]


class GroupedModel(NamedTuple):
    """Every set has the same groups."""

    sets: Mapping[ResponseSet, Groups]
    estimates: Estimates
    share_rows: bool  # whether all the responses use the same rows
    kind: CovarianceKind = CLASSICAL

    @property
    def keys(self) -> Keys:
        return next(iter(self.sets.values())).keys

    def _applier(self, own: SetEstimates, groups: Indices | slice = slice(None)) -> _Applier:
        return _Applier(
            own.design,
            own.coding,
            self.keys.take(groups),
            own.results.take(groups),
            own.present[groups],
        )

    def _outputs(self, method: Callable[..., Floats], *arguments: Any) -> Callable[[Chunk], Floats]:
        """Chunk -> responses x rows, from a method of each set's `_Applier`."""
        sets = self.estimates.sets
        functions = [partial(method, self._applier(own), *arguments) for own in sets.values()]
        return partial(outputs_of_blocks, functions, list(sets))

    def _request(self, source: Source) -> Request:
        design = self.estimates.design
        return design.sized(design.request, source, outputs=len(self.estimates.names))

    def _fold(self, source: Source, functions: Sequence[Any], merge: Any) -> list[Any]:
        each = partial(_apply_each, functions), partial(merge_each, merge)
        return fold(source, self._request(source), *each)

    def predict(self, source: Source, unseen: str) -> Floats:
        """Responses x rows, or a lazy column or frame for distributed data."""
        estimates, design = self.estimates, self.estimates.design
        require_columns(source, keys_of(design))
        request = design.prediction_request.plus(labels=keys_of(design))
        request = design.sized(request, source, outputs=len(estimates.names))
        outputs = self._outputs(_Applier.predict, estimates.coding.keys, unseen)
        return row_outputs(source, request, outputs, estimates.responses)

    def of_fitted_rows(self, source: Source, residuals: bool) -> Floats:
        """Responses x rows: the residuals or the fitted values."""
        outputs = self._outputs(_Applier.of_fitted_rows, residuals)
        parts = list(map_chunks(source, self._request(source), outputs))
        require_order(source)
        return np.concatenate(parts, axis=1)

    def measure_tight_fits(self, source: Source) -> None:
        """Sum the residuals themselves where the moments cannot resolve them."""
        sets = self.estimates.sets.values()
        tight = [(own, groups) for own in sets if len(groups := own.results.tight())]
        if source.rereadable and tight:
            sums = self._fold(source, [self._applier(*pair).sse for pair in tight], operator.add)
            for (own, groups), sse in zip(tight, sums, strict=True):
                own.results.set_sigma(groups, np.sqrt(sse / own.df[groups, None]))

    def with_errors(self, source: Source, kind: CovarianceKind) -> GroupedModel:
        """See `robust.py`. The classical errors are overwritten."""
        sets, functions = dict(self.estimates.sets), []
        for chosen, own in sets.items():
            bread = _solve(own.design, own.coding, self.sets[chosen], own.present, solve_bread)
            functions.append(partial(self._applier(own).influences, bread, kind.id_columns))
        sums = self._fold(source, functions, ClusterSums.merge)
        for (chosen, own), found in zip(sets.items(), sums, strict=True):
            sets[chosen] = replace(own, clusters=set_errors(own.results, kind, found))
        label = f"heteroskedasticity-robust ({kind.name})"
        label = f"clustered by {kind.id_columns[0]}" if kind.id_columns else label
        return self._replace(estimates=Estimates(self.estimates.design, sets, label), kind=kind)

    def one(
        self, group: int, sets: Sequence[ResponseSet], source: Source | None
    ) -> tuple[list[FittedBlock], Source | None]:
        """A group's models for sets of responses that share their rows, and those rows."""
        whole, by = ungrouped(self.estimates.design), keys_of(self.estimates.design)
        every = [self.sets[chosen].statistics_of(group, by) for chosen in sets]
        missing = Counter({name: n for own in every for name, n in own.omitted.missing.items()})
        omitted, models = every[0].omitted._replace(missing=missing), list[LinearModel]()
        for chosen, statistics in zip(sets, every, strict=True):
            own = self.estimates.sets[chosen]
            alone = None if self.share_rows else written_alone(ungrouped(own.design))
            with np.errstate(all="ignore"):
                model = solve_model(
                    alone or block_of(whole, chosen), statistics._replace(omitted=omitted)
                )
            if len(own.results.take([group]).tight()):
                sse = own.results.sigma[group] ** 2 * own.df[group]
                model = replace(model, solution=model.solution._replace(sse=sse))
            models.append(model)
        key = self.keys.take([group])
        rows = source and Subset(source, by, key, every[0].rows_read, every[0].files)
        return covariances(models, self.kind, rows), rows


def fit_groups(design: Design, source: Source, kind: CovarianceKind) -> GroupedModel:
    with np.errstate(all="ignore"):
        (sums, files), sets, solved = _sum_groups(design, source), {}, {}
        all_statistics = {chosen: own.statistics for chosen, own in sums.items()}
        if files:
            first = next(iter(all_statistics.values()))
            files = with_files(design, first._replace(files=files), source).files
        for chosen, own, found in finished_statistics(design, source, all_statistics):
            statistics = found._replace(files=files) if files else found
            require_repeated_levels(own, sums[chosen].levels, statistics.nobs)
            groups = sums.pop(chosen).finished(own, ordered_map)
            sets[chosen] = groups = groups._replace(statistics=statistics)
            coding, present = coding_for(own, groups.levels), groups.present()
            results = _solve(own, coding, groups, present)
            solved[chosen] = SetEstimates(own, coding, statistics, results, present)
        model = GroupedModel(sets, Estimates(design, solved), files is not None or len(sets) == 1)
        model.measure_tight_fits(source)
        return model if kind == CLASSICAL else model.with_errors(source, kind)
