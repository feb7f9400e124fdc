"""CR2 and CR3: clustered errors whose residuals are enlarged for each cluster's leverage.

With H the hat matrix, a cluster's residuals are multiplied by a power of a matrix B:

    CR2   B = (I - H)_g (I - H)_g', their covariance for independent errors of one variance, to
          the power -1/2 (Bell and McCaffrey, 2002). This is estimatr's rule, also with weights.
    CR3   B = I - H_gg, to the power -1. The score is then what leaving the cluster out changes.

B has a row for each of the cluster's rows, but is I + F C F' for a narrow F. So F'F is all that is
needed (Niccodemi and others, 2020). F is the coordinates Q, with C = -I; or for weighted CR2,
F = [Q, WQ], with C = [[Q'WWQ, -I], [-I, 0]]. A singular B has its Moore-Penrose inverse.

If a cluster holds nearly all the information on some combination of the coefficients, as with a far
outlier, B has an eigenvalue s near 0, which that subtraction leaves with few digits. But s is also
the share that the other clusters hold, so a further pass sums it from their rows. All else then has
errors of about 1e-16 / sqrt(s), and an s too small for 10 digits is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress

import numpy as np

from betahat._core.dd import Floats, bands
from betahat._core.tolerances import (
    LEAST_SUBTRACTED_SHARE,
    UNIDENTIFIED_SHARE,
    ZERO_CLUSTER_SHARE,
    ZERO_SCORE_SHARE,
    ZERO_SUMMED_SHARE,
)
from betahat._design.rows import DesignChunk
from betahat._engines.merges import merge_fields
from betahat._errors import BetahatError, listing
from betahat._inference.clusters.freedom import Freedom
from betahat._inference.clusters.ids import Treated, Treatments, merge_treated
from betahat._inference.clusters.products import ClusterProducts, Gather, Sums
from betahat._inference.covariance.clustered import Cluster, cluster_label
from betahat._inference.covariance.scores import Meat, MeatPass, Scores

# From directions to each cluster's information along them: `ClusterProducts.information_along`.
Measure = Callable[[Floats], Floats]


def _mend_small_values(
    products: ClusterProducts, measure: Measure, start: int, values: Floats, root: Floats
) -> None:
    """Put right B's small eigenvalues and their axes, in place, for the clusters from `start` on.

    For an eigenvector u and t = Q'u, the eigenvalue is |(I - H)_g' u|². That vector is u - WQt in
    the cluster's own rows and -WQt in the others', so its squares add up with no cancelling.
    """
    scores, scales = products.scores[-1], values[:, -1].clip(1)
    size = scores.shape[1]
    clusters, axes = np.nonzero(values < LEAST_SUBTRACTED_SHARE * scales[:, None])
    values[clusters, axes] *= values[clusters, axes] > ZERO_CLUSTER_SHARE * scales[clusters]
    directions = root[clusters, axes, :size]
    # The others' scores along t are of the order of sqrt(s), so they show an s that is not quite 0.
    # Without this test, every model with a dummy for each cluster would pay for the pass.
    least = ZERO_SCORE_SHARE * np.linalg.norm(scores, axis=1, keepdims=True)
    is_other = np.not_equal.outer(range(len(scores)), start + clusters)
    is_positive = ((np.abs(directions @ scores) > least).any(axis=2) & is_other).any(axis=0)
    if not (chosen := np.isin(clusters, clusters[is_positive])).any():
        return
    information = measure(directions[chosen])
    for g in np.unique(clusters[chosen]):
        at, own = clusters[chosen] == g, axes[clusters == g]
        inside = np.eye(len(root[g]))[own] - root[g, own, :size] @ root[g, :, -size:].T
        outside = np.delete(information[:, at][..., at], start + g, axis=0).sum(axis=0)
        # Singular values are never negative, and the least are left with the largest's rounding.
        _, shares, turn = np.linalg.svd(inside @ inside.T + outside)
        shares *= shares > max(ZERO_SUMMED_SHARE * scales[g], 1e-15 * shares[0])
        values[g, own], root[g, own] = shares, turn @ root[g, own]
        if shares[shares < ZERO_CLUSTER_SHARE * scales[g]].any():
            raise BetahatError(
                f"The cluster {products.names[start + g]!r:.60} holds all but a share of "
                f"{shares[shares > 0][-1] / scales[g]:.0e} of the information on some coefficient, "
                "so CR2 and CR3 would keep fewer than 10 digits. Look in it for a far outlier, "
                "such as a code for a missing value, or a huge weight. Or use the plain cluster()."
            )


def _adjusted(
    products: ClusterProducts, measure: Measure, k: int, is_cr2: bool
) -> Iterator[tuple[Floats, ...]]:
    """For some clusters at a time: their adjusted scores, and the fields of their `Freedom`."""
    _, information, scores, *_ = products
    powers, clusters, size, _ = information.shape
    omega, one = information[-1].sum(axis=0), np.eye(size)
    middle = -one if powers == 1 else np.block([[omega, -one], [-one, 0 * one]])
    first = len(middle) - k  # F's last columns are the model's own coordinates, weighted.
    for band in bands(clusters, middle.size, cells=1 << 20):
        own, sums = information[:, band], np.concatenate(scores[:2, band], axis=1)
        values, vectors = np.linalg.eigh(
            own[0] if powers == 1 else np.block([[own[0], own[1]], [own[1], own[2]]])
        )
        # `root` is F on the axes of B's eigenvectors, so that root' root = F'F.
        root = np.sqrt(values.clip(0))[..., None] * vectors.mT
        if powers == 1:  # With C = -I, B has the same axes already.
            values, root = 1 - values[:, ::-1].clip(0), root[:, ::-1]
        else:
            values, vectors = np.linalg.eigh(np.eye(len(middle)) + root @ middle @ root.mT)
            root = vectors.mT @ root
        _mend_small_values(products, measure, band.start, values, root)
        values = values[..., None]
        kept, model_part = values > 0, root[..., first:]
        divisor = np.where(kept, values, np.inf) ** (0.5 if is_cr2 else 1)
        # The power of B is I + F C F' gain(B), for gain(x) = (1 / divisor(x) - 1) / (x - 1).
        gain = np.where(kept, -1 / (divisor + is_cr2 * values), 1)
        adjusted = sums[:, first:] + model_part.mT @ (gain * (root @ (middle @ sums)))
        lost = model_part[~kept[..., 0]]
        if not is_cr2:
            yield adjusted, lost, np.zeros((0, k, k))
            continue
        links = root.mT @ (model_part / divisor)
        a, b = links[:, :size], links[:, -size:]
        terms = np.concatenate([model_part.mT @ (kept * model_part), a, omega @ a / 2 - b], axis=1)
        yield adjusted, lost, terms


def _gather(
    gather: Gather, treatments: Treatments, rows: DesignChunk, residuals: Floats
) -> tuple[Sums, Treated]:
    return gather(rows, residuals), treatments(rows, rows.chunk.labels[gather.column])


class CR2(Cluster):
    """Bell and McCaffrey's errors. With weights, they assume errors of equal variance.

    Every combination of the coefficients has its own degrees of freedom. A joint test is
    Pustejovsky and Tipton's approximate Hotelling test (HTZ). It is undefined if its degrees of
    freedom are not positive, or with both some 50 restrictions and more clusters than that.
    """

    name = "CR2"
    needs = "jackknife"

    def __post_init__(self) -> None:
        if not isinstance(self.columns, tuple) or len(self.columns) != 1:
            raise BetahatError(
                f"{self.name} takes one column of clusters: cluster('state', kind='{self.name}'); "
                f"on the command line, --cluster state --vcov {self.name}."
            )

    def meat(self, scores: Scores) -> MeatPass:
        model, [column], is_cr2 = scores.model, self.columns, self.name == "CR2"
        assert scores.coordinates is model.whitener or scores.directions is not None
        treatments, k = Treatments.of(model), len(model.names)
        sums = Gather.of(model, column, is_cr2)

        def finish(state: tuple[Sums, Treated], peak: float) -> Meat:
            products = ClusterProducts.of(state[0], column, len(scores.sse))
            clusters = len(products.names)
            measure = partial(
                products.information_along, model=model, source=scores.source, gather=sums
            )
            parts = zip(*_adjusted(products, measure, k, is_cr2), strict=True)
            adjusted, lost, terms = map(np.concatenate, parts)
            if scores.directions is not None:
                adjusted = scores.directions @ adjusted
            meat = adjusted.T @ adjusted.T.mT * (1 if is_cr2 else 1 - 1 / clusters)
            # The directions that are lost may be the absorbed effects' alone, or repeat.
            _, sizes, axes = np.linalg.svd(lost, full_matrices=False)
            freedom = Freedom(axes[sizes > UNIDENTIFIED_SHARE], terms)
            notes = list(treatments.notes(state[1], clusters, advice=""))
            if names := list(compress(model.names, freedom.is_lost(model.basis))):
                verdict = "CR2 understates the error" if is_cr2 else "The jackknife gives no error"
                notes.append(
                    f"{verdict} for {listing(names)}, which cannot be estimated with one of the "
                    "clusters left out."
                )
            if is_cr2:
                freedom = freedom._replace(lost=lost[:0])
            label = f"{cluster_label([column], [clusters])}, {self.name}"
            return Meat(meat, peak, label, clusters - 1, tuple(notes), freedom, adjusted.T)

        gather = partial(_gather, sums, treatments)
        merge = partial(merge_fields, (Sums.merge, merge_treated))
        return MeatPass(gather, merge, finish, k + len(treatments.terms), self.columns)


class CR3(CR2):
    """The jackknife: (G - 1) / G times the sum of (b_g - b)(b_g - b)', where b_g omits g."""

    name = "CR3"
