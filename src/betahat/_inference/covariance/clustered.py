"""Clustered errors: the meat is the sum of s s', for s the sum of a cluster's scores.

Several ways of clustering are combined by inclusion and exclusion (Cameron, Gelbach and Miller,
2011). The small-sample factors are fixest's.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from betahat import _limits
from betahat._core.columns import Mask
from betahat._core.dd import Floats, bands, rounded
from betahat._design.absorbed.effects import Effect, Nesting
from betahat._design.keys import Keys
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError, listing
from betahat._inference.clusters.ids import (
    Treated,
    Treatments,
    cluster_ids,
    merge_treated,
    require_clusters,
)
from betahat._inference.covariance.kind import KINDS, CovarianceKind
from betahat._inference.covariance.scores import Meat, MeatPass, Scores, products
from betahat._sources.chunk import Labels
from betahat._sources.joining import stack

FEW_CLUSTERS = 30
_REMEDIES = (
    " Use kind='CR2' or 'CR3' in cluster(), or wild_bootstrap(); on the command line, --vcov CR2 "
    "or --bootstrap."
)
_NARROW = 20  # columns; for so few, it is quickest to compute the coordinates of every row


class ClusterSums(NamedTuple):
    """Scores summed by cluster. The factors' columns are sparse, as a cluster meets few levels."""

    ids: Sequence[Labels]
    dense: Floats  # (responses x columns) x clusters
    sparse: Any  # clusters x (responses x the factors' columns), or None

    def merge(self, *others: ClusterSums) -> ClusterSums:
        return regrouped([self, *others], range(len(self.ids)))


def sum_by(
    ids: Sequence[Labels], skip: Mask, dense: Iterable[Floats], sparse: Any = None
) -> ClusterSums:
    """Add up each vector in `dense`, and the rows of `sparse`, by the ids."""
    codes, keys = Keys.of(ids, skip)
    size, codes = len(keys), codes.astype(np.intp)
    codes[skip] = size  # The skipped rows go to a last bin, which is thrown away.
    met = np.flatnonzero(np.bincount(codes)[:size])
    used = slice(size) if len(met) == size else met
    if sparse is not None:
        from scipy.sparse import csc_array

        shape, rows = (size + 1, len(codes)), np.arange(len(codes) + 1)
        membership = csc_array((np.ones(len(codes)), codes, rows), shape).tocsr()
        sparse = (membership @ sparse)[used]
    sums = [np.bincount(codes, values)[used] for values in dense]
    return ClusterSums(keys.take(used).columns, np.reshape(sums, (len(sums), len(met))), sparse)


def regrouped(parts: Sequence[ClusterSums], by: Sequence[int]) -> ClusterSums:
    """The sums of all the parts, by some of their id columns."""
    if len(parts) == 1 and len(by) == len(parts[0].ids):
        return parts[0]
    ids, sparse = [stack([part.ids[column] for part in parts]) for column in by], None
    if parts[0].sparse is not None:
        from scipy.sparse import vstack

        sparse = vstack([part.sparse for part in parts], format="csr")
    dense = map(np.concatenate, zip(*(part.dense for part in parts), strict=True))
    return sum_by(ids, np.zeros(len(ids[0].codes), bool), dense, sparse)


class _State(NamedTuple):
    parts: list[ClusterSums]
    nesting: Nesting
    treated: Treated  # among the clusters of the first column

    def merge(self, other: _State) -> _State:
        parts = self.parts + other.parts
        sizes = [part.dense.shape[1] for part in parts]
        # Many clusters wait to be matched in batches, which keeps the total work linear.
        if not 1000 < sum(sizes) < 2 * max(sizes) + (1 << 23) // (len(parts[0].dense) + 1):
            parts = [ClusterSums.merge(*parts)]
        return _State(
            parts, self.nesting.merge(other.nesting), merge_treated(self.treated, other.treated)
        )


@dataclass(frozen=True)
class _Gather:
    """Rows -> the sums of their scores by cluster.

    The coordinates z are linear in the design's columns, so those are summed and only each
    cluster's sum is whitened. Where that would cancel, or z has other parts, z itself is summed.
    """

    columns: tuple[str, ...]
    factors: tuple[Effect, ...]  # those that may be nested in the clusters
    whitener: Projection
    treatments: Treatments

    @property
    def by_row(self) -> bool:
        whitener = self.whitener
        is_narrow = whitener.outputs <= _NARROW and not whitener.coding.keys
        return is_narrow or whitener.exact or bool(whitener.effects)

    def __call__(self, rows: DesignChunk, residuals: Floats) -> _State:
        ids = [cluster_ids(rows, name) for name in self.columns]
        if rows.weights is not None:
            residuals *= rows.weights
        sparse = None if self.by_row else self._level_scores(rows, residuals)
        sums = sum_by(ids, rows.skip, self._dense_scores(rows, residuals), sparse)
        return _State(
            [sums], Nesting.of(self.factors, rows, self.columns), self.treatments(rows, ids[0])
        )

    def _dense_scores(self, rows: DesignChunk, residuals: Floats) -> Iterator[Floats]:
        """For each response, its residuals times each column. They share one array in turn."""
        scratch = np.empty(rows.chunk.size)
        if self.by_row:
            z = self.whitener(rows)
            yield from (np.multiply(column, e, out=scratch) for e in residuals for column in z)
            return
        values = rows.without_responses().values()
        for e in residuals:
            yield e
            for column, shift in zip(values, self.whitener.shift, strict=False):
                np.subtract(rounded(column), shift, out=scratch)
                yield np.multiply(scratch, e, out=scratch)

    def _level_scores(self, rows: DesignChunk, residuals: Floats) -> Any:
        """Rows x (responses x the factors' columns), as a sparse matrix."""
        if not (count := len(self.whitener.coding.keys)):
            return None
        from scipy.sparse import csr_array

        size, shape = rows.chunk.size, (rows.chunk.size, count * len(residuals))
        if not (entries := list(self.whitener.level_entries(rows))):
            return csr_array(shape)
        values = np.column_stack(
            [rows.without_skipped(e * value) for e in residuals for _, value in entries]
        )
        places = np.column_stack(
            [keys + j * count for j in range(len(residuals)) for keys, _ in entries]
        )
        starts = np.arange(size + 1) * values.shape[1]
        return csr_array((values.ravel(), places.ravel(), starts), shape)

    def whitened(self, scores: ClusterSums, responses: int, j: int, band: slice) -> Floats:
        """Response j's scores in some clusters, as coordinates x clusters."""
        width, count = len(scores.dense) // responses, len(self.whitener.coding.keys)
        sums = scores.dense[j * width : (j + 1) * width, band]
        if not self.by_row:
            sums = self.whitener.numeric.hi[:, : len(sums)] @ sums
        if scores.sparse is not None:
            own = scores.sparse[band, j * count : (j + 1) * count]
            sums = sums + (own @ self.whitener.levels.hi.T).T
        return sums

    def meat(self, scores: ClusterSums, responses: int) -> Floats:
        size = self.whitener.outputs
        meat = np.zeros((responses, size, size))
        for j in range(responses):
            for band in bands(scores.dense.shape[1], size, cells=1 << 20):
                meat[j] += products(self.whitened(scores, responses, j, band))
        return meat


# A model file has no other record of each count than its label, so `compare` finds them there.
CLUSTER_COUNT = re.compile(r" \(([\d,]+) clusters\)")


def cluster_label(names: Sequence[str], counts: Sequence[int]) -> str:
    """`CLUSTER_COUNT` must match each count in it, as it does in the labels of older files."""
    each = (f"{name} ({count:,} clusters)" for name, count in zip(names, counts, strict=True))
    return f"clustered by {listing(each)}"


def _clustered_meat(gather: _Gather, scores: Scores, state: _State, peak: float) -> Meat:
    model, size, responses = scores.model, scores.coordinates.outputs, len(scores.sse)
    names = gather.columns
    finest, sizes = ClusterSums.merge(*state.parts), []
    meat = np.zeros((responses, size, size))
    for ways in range(1, len(names) + 1):
        for subset in combinations(range(len(names)), ways):
            sums = regrouped([finest], subset)
            meat -= (-1) ** ways * gather.meat(sums, responses)
            sizes.append(sums.dense.shape[1])
    sizes = sizes[: len(names)]
    clusters, n = min(sizes), model.nobs
    require_clusters(clusters, names[sizes.index(clusters)])
    parameters = model.clustered_parameters(state.nesting.nested())
    meat *= clusters / (clusters - 1) * (n - 1) / (n - parameters)

    notes, advice = [], _REMEDIES * (len(names) == 1 and model.supports("jackknife"))
    if clusters < FEW_CLUSTERS:
        notes.append(
            f"With only {clusters} clusters, clustered errors tend to be too small.{advice}"
        )
    notes += gather.treatments.notes(state.treated, sizes[0], advice)
    root = None
    if len(names) == 1 and clusters <= size + 1:
        root = np.array(
            [gather.whitened(sums, responses, j, slice(None)) for j in range(responses)]
        )
    return Meat(meat, peak, cluster_label(names, sizes), clusters - 1, tuple(notes), root=root)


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

    def meat(self, scores: Scores) -> MeatPass:
        model = scores.model
        gather = _Gather(
            self.columns, model.implicit_factors, scores.coordinates, Treatments.of(model)
        )
        finish, width = partial(_clustered_meat, gather, scores), scores.coordinates.outputs
        return MeatPass(gather, _State.merge, finish, width * gather.by_row, self.columns)


def cluster(*columns: Any, kind: str = "CR1") -> Cluster:
    """Errors that allow any correlation among rows that share a value of one of the columns.

    Rows without an id are left out. `ols_arrays` takes vectors of ids instead. The kinds are:

    - "CR1" follows fixest: the factor G/(G-1) (n-1)/(n-k) and t(G-1), for the smallest number of
      clusters G.
    - "CR2", for few or uneven clusters of one column, follows estimatr: bias-reduced errors, with
      Satterthwaite's degrees of freedom for each coefficient.
    - "CR3", likewise, is the jackknife that leaves out one cluster at a time, with t(G-1).

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 6, 4, 7], "firm": list("aabbcc")}
    >>> round(bh.ols("y ~ x", data, vcov=bh.cluster("firm")).se["x"], 3)
    0.141
    >>> round(bh.ols("y ~ x", data, vcov=bh.cluster("firm", kind="CR3")).se["x"], 3)
    0.35
    """
    kinds: dict[str, Any] = {"CR1": Cluster, "CR2": KINDS["CR2"], "CR3": KINDS["CR3"]}
    if (chosen := kinds.get(str(kind).upper())) is None:
        raise BetahatError(f"kind must be 'CR1', 'CR2' or 'CR3'; got {kind!r:.60}.")
    named = all(isinstance(column, str) for column in columns)
    return chosen(tuple(dict.fromkeys(columns)) if named else columns)
