"""One pass gives each cluster's cross-products of the model's coordinates and residuals.

CR2, the jackknife and the wild bootstrap all refit the model in effect, so they need the whole hat
matrix, with its absorbed effects. The pass therefore also sums those effects' dummies, in sparse
form, with a *slot* for each dummy in each cluster that it meets. A dummy with only one slot is
*local*. It is projected out within its cluster and then plays no part (Pustejovsky and Tipton,
2018, theorem 2). Each of the others, such as a year in a panel of states, is one more coordinate.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod
from operator import add
from typing import Any, NamedTuple

import numpy as np

from betahat import _limits
from betahat._core.buffers import ColumnAddresses, aligned_zeros, buffer
from betahat._core.columns import Columns
from betahat._core.dd import DD, Floats
from betahat._core.tolerances import ZERO_CLUSTER_SHARE
from betahat._design.absorbed.effects import Effect
from betahat._design.keyed import rows_by_code
from betahat._design.keys import Keys
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError
from betahat._inference.clusters.ids import cluster_ids, require_clusters
from betahat._inference.model import LinearModel
from betahat._inference.passes import fold_rows
from betahat._inference.tests.directions import along
from betahat._kernels import kernels, lanes
from betahat._kernels.sizes import WAITING_ROWS
from betahat._sources.chunk import Labels, Source

# The products' rounding grows as the square of the whitener's cancellation.
_MOST_CANCELLATION = 5


def _require_room(count: int, columns: int) -> None:
    if (size := count * columns) > _limits.CLUSTER_PRODUCTS:
        raise BetahatError(
            f"The clusters' cross-products would take {size:,} numbers or more, and the limit is "
            f"{_limits.CLUSTER_PRODUCTS:,}. They grow with the clusters times the square of the "
            "columns, counting absorbed levels that are shared by clusters (for CR2, also those "
            "whose weights vary). Use the plain cluster(...), or fewer columns."
        )


class Sums(NamedTuple):
    """Each sum is made once for every power of the weights."""

    clusters: Keys
    dense: Floats  # clusters x powers x columns x columns, for the coordinates and the residuals
    slots: Keys | None = None  # by cluster and dummy
    mixed: Any = None  # powers x slots x columns
    sparse: Any = None  # for each power, slots x slots

    def merge(self, other: Sums) -> Sums:
        (own, theirs), clusters = Keys.unite([self.clusters, other.clusters])
        _require_room(len(clusters), prod(self.dense.shape[1:]))
        dense = np.zeros((len(clusters), *self.dense.shape[1:]))
        dense[own] = self.dense
        dense[theirs] += other.dense
        if self.slots is None or other.slots is None:
            return Sums(clusters, dense)
        from scipy.sparse import eye_array

        places, slots = Keys.unite([self.slots, other.slots])
        a, b = (eye_array(len(slots), format="csr")[place] for place in places)
        mixed = [a.T @ x + b.T @ y for x, y in zip(self.mixed, other.mixed, strict=True)]
        sparse = [a.T @ x @ a + b.T @ y @ b for x, y in zip(self.sparse, other.sparse, strict=True)]
        return Sums(clusters, dense, slots, mixed, sparse)


def _products_by_code(columns: Columns, shift: Floats, ids: Labels) -> tuple[Any, Floats]:
    """Each cluster's number of rows, and the cross-products of its shifted and scaled columns."""
    count, width, codes = len(ids.values), len(shift), np.ascontiguousarray(ids.codes, np.int32)
    padded, counts = -(-width // lanes()) * lanes(), np.zeros(count, np.int64)
    sums, addresses = aligned_zeros(2, count, width, padded), ColumnAddresses(columns)
    waiting = aligned_zeros(count, WAITING_ROWS, padded)
    kernels("cluster_products").products_by_code(
        addresses.table, shift, columns.skip, buffer(padded + 1), codes, counts, waiting, *sums
    )
    return counts, sums[1, ..., :width]


@dataclass(frozen=True)
class Gather:
    """Rows -> their `Sums`."""

    column: str
    whitener: Projection
    effects: tuple[Effect, ...]
    # If it is given, the sums are made with the weights to the powers 0, 1 and 2, in this unit.
    mean_weight: float | None

    @staticmethod
    def of(model: LinearModel, column: str, all_powers: bool = False) -> Gather:
        mean = float(model.moments.weight.hi) / model.nobs
        unit = mean if all_powers and model.design.weights else None
        return Gather(column, model.whitener, model.implicit_factors, unit)

    def __call__(self, rows: DesignChunk, residuals: Floats) -> Sums:
        ids = cluster_ids(rows, self.column)
        values, shift, whitener = self._columns(rows)
        values, shift = [*values, *residuals], np.pad(shift, (0, len(residuals)))
        weights: list[Any] = [rows.weights]
        if self.mean_weight and rows.analytic is not None:
            relative = rows.analytic / self.mean_weight
            weights = [weights[0] * relative**power for power in (-1, 0, 1)]
        _require_room(len(ids.values), len(weights) * len(values) ** 2)
        each = (Columns(values, rows.skip, own if own is None else own**0.5) for own in weights)
        found = [_products_by_code(own, shift, ids) for own in each]
        met = np.flatnonzero(found[0][0])
        dense = np.stack([sums[met] for _, sums in found], axis=1)
        clusters = Keys.of([Labels(ids.codes, ids.values[met])])[1]
        dummies = self._dummy_sums(rows, ids, values, weights) if self.effects else ()
        if whitener is not None:
            for _ in range(2):  # on the left, and then on the right
                first, rest = np.split(dense, [-len(residuals)], axis=2)
                dense = np.concatenate([whitener @ first, rest], axis=2).mT
        return Sums(clusters, dense, *dummies)

    def _columns(self, rows: DesignChunk) -> tuple[Any, Floats, Floats | None]:
        """What to sum, its shift, and any matrix that must then turn it into the coordinates.

        It is quicker to whiten the sums than the rows, where that loses no digits.
        """
        own = self.whitener
        if own.coding.keys or own.effects or own.cancellation > _MOST_CANCELLATION:
            return own(rows), np.zeros(own.outputs), None
        values = [np.broadcast_to(1.0, rows.skip.shape), *rows.without_responses().values()]
        return values, np.append(0, own.shift[: len(values) - 1]), own.numeric.hi[:, : len(values)]

    def _dummy_sums(
        self, rows: DesignChunk, ids: Labels, values: list[Floats], weights: list[Any]
    ) -> tuple[Keys, Any, Any]:
        from scipy.sparse import csr_array

        used, numbers, entries, count = ~rows.skip, [], [], 0
        for effect in self.effects:
            for index, value in effect.entries(rows):
                numbers.append(index[used] + count)
                entries.append(np.broadcast_to(DD.of(value).hi, used.shape)[used])
            count += effect.width
        codes, slots = Keys.of(
            [
                Labels(ids.codes[used].repeat(len(numbers)), ids.values),
                Labels(np.column_stack(numbers).ravel(), np.arange(count)),
            ]
        )
        starts = np.arange(0, len(codes) + 1, len(numbers))
        shape = len(starts) - 1, len(slots)
        dummies = csr_array((np.column_stack(entries).ravel(), codes, starts), shape)
        weighted = [dummies.T if own is None else dummies.T * own[used] for own in weights]
        dense = np.column_stack(values)[used]
        return slots, [own @ dense for own in weighted], [own @ dummies for own in weighted]


def _solve_singular(matrix: Any, right: Floats) -> Floats:
    """A solution of sparse normal equations that may be singular, by iterated ridge regression."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import splu

    solve = splu((matrix + diags_array(ZERO_CLUSTER_SHARE * matrix.diagonal())).tocsc()).solve
    first = solve(right)
    return first + solve(right - matrix @ first)


def _with_dummies(sums: Sums, slots: Keys) -> tuple[Floats, Floats | None]:
    """`sums.dense` with first columns for the shared dummies, less what the local ones explain.

    It also returns each of those columns' multiple of every dummy (dummies x columns).
    """
    from scipy.sparse import eye_array

    cluster, (codes, numbers) = sums.clusters.find(slots.columns[:1]), slots.columns[1]
    dummy = numbers[codes]
    squares = np.array([own.diagonal() for own in sums.sparse])
    met = squares[0] > 0
    is_local = met & (np.bincount(dummy, met)[dummy] == 1)
    # With several powers, a dummy is local only if its rows have equal weights. Just then is
    # Cauchy's inequality an equality.
    is_local &= squares[0] * squares[-1] <= squares[len(squares) // 2] ** 2 * (1 + 1e-13)
    local, shared = np.flatnonzero(is_local), np.flatnonzero(met & ~is_local)
    if not len(shared):
        return sums.dense, None
    _, place = np.unique(dummy[shared], return_inverse=True)
    count = place.max() + 1
    width = count + sums.dense.shape[-1]
    _require_room(len(sums.dense) * width + len(local), len(squares) * width)
    products = np.pad(sums.dense, [(0, 0), (0, 0), (count, 0), (count, 0)])
    loadings = np.zeros((len(numbers), width))
    loadings[dummy[shared], place] = 1
    by_dummy = eye_array(count, format="csr")[place]
    for own, mixed, sparse in zip(products.swapaxes(0, 1), sums.mixed, sums.sparse, strict=True):
        strips = np.hstack([(sparse.tocsr()[:, shared] @ by_dummy).toarray(), mixed])
        own[cluster[shared], place] = own[cluster[shared], :, place] = strips[shared]
        if len(local):
            strips, owners = strips[local], cluster[local]
            fitted = _solve_singular(sparse.tocsr()[local][:, local], strips)
            loadings[dummy[local]] = -fitted
            for rows in rows_by_code(owners[None]):
                own[owners[rows[0]]] -= strips[rows].T @ fitted[rows]
    # What the local dummies leave of another is known only relative to its whole size.
    sizes = np.ones(width)
    sizes[:count] = np.bincount(place, squares[len(squares) // 2, shared]) ** 0.5
    return products / sizes / sizes[:, None], loadings / sizes


class ClusterProducts(NamedTuple):
    """With Q orthonormal coordinates of the whole model, whose last k are the model's own z."""

    names: list[str]
    information: Floats  # powers x clusters x Q x Q: each cluster's Q'WQ
    scores: Floats  # powers x clusters x Q x responses: its Q'We
    root: Floats  # Its columns give Q in terms of the shared dummies and z.
    loadings: Floats | None  # as from `_with_dummies`

    @staticmethod
    def of(sums: Sums, column: str, responses: int) -> ClusterProducts:
        require_clusters(len(sums.clusters), column)
        products, loadings = (
            (sums.dense, None) if sums.slots is None else _with_dummies(sums, sums.slots)
        )
        products = products.swapaxes(0, 1)[:, :, :-responses]
        information, scores = products[..., :-responses], products[..., -responses:]
        # The total is the identity for z, which is orthogonal to the dummies. So its symmetric
        # inverse root makes the dummies orthonormal, and takes only the rounding out of z.
        values, vectors = np.linalg.eigh(information[len(products) // 2].sum(axis=0))
        kept = values > ZERO_CLUSTER_SHARE
        root = (vectors[:, kept] * values[kept] ** -0.5) @ vectors[:, kept].T
        information, scores = root @ information @ root, root @ scores
        # The scores sum to 0. Making that so takes out the rounding of a far-out row's residual.
        scores -= information @ scores[len(scores) // 2].sum(axis=0)
        return ClusterProducts(sums.clusters.names(), information, scores, root, loadings)

    def information_along(
        self, directions: Floats, model: LinearModel, source: Source, gather: Gather
    ) -> Floats:
        """Each cluster's `directions @ information[-1] @ directions.T`, from another pass.

        Each row is projected before it is squared, so a sum near 0 keeps its digits.
        """
        mixed, size = self.root @ directions.T, len(self.root)
        projection = along(replace(model, exact=True), DD(mixed[size - len(model.names) :].T))
        if self.loadings is not None and (own := projection.effects):
            ends = np.cumsum([effect.width for effect in own.effects])
            tables = np.split((self.loadings[:, :size] @ mixed).T, ends[:-1], axis=1)
            projection = replace(
                projection, effects=own._replace(tables=(*map(add, own.tables, tables),))
            )
        gather, count = replace(gather, whitener=projection, effects=()), len(directions)
        sums = fold_rows(model, source, gather, Sums.merge, count, [gather.column])
        by_name = dict(zip(sums.clusters.names(), sums.dense[:, -1, :count, :count], strict=True))
        return np.array([by_name[name] for name in self.names])
