"""Clustered errors, one-way or multi-way (Cameron, Gelbach and Miller), with fixest's factors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np

from betahat import _limits
from betahat._core.columns import Mask
from betahat._core.dd import Floats, bands, rounded
from betahat._design.effects import Effect, Nesting
from betahat._design.keys import Keys
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError, listing
from betahat._inference.covariance.kind import CovarianceKind, MissingIdsError
from betahat._inference.covariance.scores import NARROW, Meat, Scores, products, weighted_by_each
from betahat._sources.chunk import Labels
from betahat._sources.joining import stack

FEW_CLUSTERS = 30


class _Sums(NamedTuple):
    """Scores summed by group. The factors' columns are sparse, as a group meets few levels."""

    ids: Sequence[Labels]
    dense: Floats  # (responses x columns) x groups
    sparse: Any  # groups x (responses x the factors' columns), or None

    def regrouped(self, columns: Sequence[int]) -> _Sums:
        ids = [self.ids[column] for column in columns]
        return _sum_by(ids, None, self.dense, len(self.dense), self.sparse)


def _sum_by(ids: Sequence[Labels], skip: Mask | None, dense: Any, width: int, sparse: Any) -> _Sums:
    """Add up the `width` vectors of `dense`, and the rows of `sparse`, by the ids."""
    codes, keys = Keys.of(ids, skip)
    size, codes = len(keys), codes.astype(np.intp)
    if skip is not None:
        codes[skip] = size  # a bin to throw away
    sums = np.empty((width, size + 1))
    for j, values in enumerate(dense):
        sums[j] = np.bincount(codes, values, size + 1)
    used = np.bincount(codes, minlength=size + 1)[:size].nonzero()[0]
    if sparse is not None:
        from scipy.sparse import csc_array

        shape, rows = (size + 1, len(codes)), np.arange(len(codes) + 1)
        membership = csc_array((np.ones(len(codes)), codes, rows), shape).tocsr()
        sparse = (membership @ sparse)[used]
    if len(used) == size:
        return _Sums(keys.columns, sums[:, :size], sparse)
    return _Sums(keys.take(used).columns, sums.take(used, axis=1), sparse)


class _State(NamedTuple):
    parts: list[_Sums]
    nesting: Nesting


def _compacted(parts: Sequence[_Sums]) -> _Sums:
    if len(parts) == 1:
        return parts[0]
    ids = [stack(column) for column in zip(*(part.ids for part in parts), strict=True)]
    sparse = None
    if parts[0].sparse is not None:
        from scipy.sparse import vstack

        sparse = vstack([part.sparse for part in parts], format="csr")
    width = len(parts[0].dense)
    dense = (np.concatenate([part.dense[j] for part in parts]) for j in range(width))
    return _sum_by(ids, None, dense, width, sparse)


def _merge(a: _State, b: _State) -> _State:
    parts = a.parts + b.parts
    sizes = [part.dense.shape[1] for part in parts]
    # Many groups are matched in batches, which keeps the total work linear.
    wait = 1000 < sum(sizes) < 2 * max(sizes) + (1 << 23) // (len(parts[0].dense) + 1)
    return _State(parts if wait else [_compacted(parts)], a.nesting.merge(b.nesting))


@dataclass(frozen=True)
class _Gather:
    columns: tuple[str, ...]
    factors: tuple[Effect, ...]  # those that may be nested in the clusters
    whitener: Projection
    whiten_first: bool  # else the sums are of centred columns, and are whitened later

    def __call__(
        self, rows: DesignChunk, residuals: Floats, coordinates: Floats | None = None
    ) -> _State:
        ids = [rows.chunk.labels[name] for name in self.columns]
        for name, labels in zip(self.columns, ids, strict=True):
            if name not in rows.design.required and ((labels.codes < 0) & ~rows.skip).any():
                raise MissingIdsError(f"Some of the fitted rows have no {name!r} to cluster by.")
        weighted = residuals if rows.weights is None else residuals * rows.weights
        if coordinates is not None:
            dense: Iterable[Floats] = chain.from_iterable(weighted_by_each(coordinates, weighted))
            sparse = None
            width = len(weighted) * len(coordinates)
        else:
            dense, sparse = self._centred(rows, weighted), self._level_scores(rows, weighted)
            width = len(weighted) * (len(rows.design.products) + 1)
        skip = rows.skip if rows.skip.any() else None
        nesting = Nesting.of(self.factors, rows, self.columns)
        return _State([_sum_by(ids, skip, dense, width, sparse)], nesting)

    def _centred(self, rows: DesignChunk, weighted: Floats) -> Iterator[Floats]:
        values, scratch = rows.without_responses().values(), np.empty(rows.chunk.size)
        for residuals in weighted:
            yield residuals
            for column, shift in zip(values, self.whitener.shift, strict=False):
                np.subtract(rounded(column), shift, out=scratch)
                yield np.multiply(scratch, residuals, out=scratch)

    def _level_scores(self, rows: DesignChunk, weighted: Floats) -> Any:
        if not (count := len(self.whitener.coding.keys)):
            return None
        from scipy.sparse import csr_array

        size, shape = rows.chunk.size, (rows.chunk.size, count * len(weighted))
        if not (entries := list(self.whitener.level_entries(rows))):
            return csr_array(shape)
        values = np.column_stack(
            [rows.without_skipped(e * value) for e in weighted for _, value in entries]
        )
        places = np.column_stack(
            [keys + j * count for j in range(len(weighted)) for keys, _ in entries]
        )
        return csr_array(
            (values.ravel(), places.ravel(), np.arange(size + 1) * values.shape[1]), shape
        )

    def meat(self, scores: _Sums, responses: int) -> Floats:
        size, groups = self.whitener.outputs, scores.dense.shape[1]
        count, meat = len(self.whitener.coding.keys), np.zeros((responses, size, size))
        for j, dense in enumerate(scores.dense.reshape(responses, -1, groups)):
            sparse = (
                None if scores.sparse is None else scores.sparse[:, j * count : (j + 1) * count]
            )
            for band in bands(groups, size, cells=1 << 20):
                sums = dense[:, band]
                if not self.whiten_first:
                    sums = self.whitener.numeric.hi[:, : len(dense)] @ sums
                if sparse is not None:
                    sums += (sparse[band] @ self.whitener.levels.hi.T).T
                meat[j] += products(sums)
        return meat


def _clustered_meat(names: tuple[str, ...], scores: Scores) -> Meat:
    model, whitener = scores.model, scores.coordinates
    responses = len(scores.sse)
    # Whitening each row costs a multiplication for every two columns, so it suits a few.
    is_narrow = whitener.outputs <= NARROW and not model.design.factor_sets
    gather = _Gather(
        names,
        model.implicit_factors,
        whitener,
        is_narrow or whitener.exact or bool(whitener.effects),
    )
    width, extra_projections = (whitener.outputs, [whitener]) if gather.whiten_first else (0, [])
    state, peak = scores.fold(gather, _merge, names, width, extra_projections)
    finest, sizes = _compacted(state.parts), []
    meat = np.zeros((responses, whitener.outputs, whitener.outputs))
    for ways in range(1, len(names) + 1):
        for subset in combinations(range(len(names)), ways):
            sums = finest if ways == len(names) else finest.regrouped(subset)
            meat -= (-1) ** ways * gather.meat(sums, responses)  # inclusion and exclusion
            sizes.append(sums.dense.shape[1])
    sizes = sizes[: len(names)]
    clusters, n = min(sizes), model.nobs
    if clusters < 2:
        name = names[sizes.index(clusters)]
        raise BetahatError(
            f"Clustered errors need two clusters or more, but {name!r} has one value."
        )
    parameters = model.clustered_parameters(state.nesting.nested())
    meat *= clusters / (clusters - 1) * (n - 1) / (n - parameters)

    notes = []
    if clusters < FEW_CLUSTERS:
        notes.append(f"With only {clusters} clusters, clustered errors tend to be too small.")
    by = listing(f"{name} ({size:,} clusters)" for name, size in zip(names, sizes, strict=True))
    return Meat(meat, peak, f"clustered by {by}", clusters - 1, tuple(notes))


@dataclass(frozen=True)
class Cluster(CovarianceKind):
    name = "cluster"
    columns: tuple[Any, ...] = ()  # names, once `ols_arrays` has named any vectors

    def __post_init__(self) -> None:
        if (
            not isinstance(self.columns, tuple)
            or not 1 <= len(self.columns) <= _limits.CLUSTER_COLUMNS
        ):
            raise BetahatError(
                f"cluster() takes from 1 to {_limits.CLUSTER_COLUMNS} columns, as in "
                "cluster('firm'); on the command line, --cluster firm."
            )

    @property
    def id_columns(self) -> tuple[Any, ...]:
        return self.columns

    @property
    def allows_correlation(self) -> bool:
        return True

    @property
    def may_be_indefinite(self) -> bool:
        return len(self.columns) > 1

    def meat(self, scores: Scores) -> Meat:
        return _clustered_meat(self.columns, scores)


def cluster(*columns: Any) -> Cluster:
    """Errors that allow any correlation among rows that share a value of one of the columns.

    They follow fixest: the factor G/(G-1) (n-1)/(n-k) and t(G-1), for the smallest number of
    clusters G. Rows without an id are left out. `ols_arrays` takes vectors of ids instead.

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 6, 4, 7], "firm": list("aabbcc")}
    >>> round(bh.ols("y ~ x", data, vcov=bh.cluster("firm")).se["x"], 3)
    0.141
    """
    named = all(isinstance(column, str) for column in columns)
    return Cluster(tuple(dict.fromkeys(columns)) if named else columns)
