"""CR2 and CR3: clustered errors whose residuals are enlarged for each cluster's leverage.

With H the hat matrix, a cluster's residuals are multiplied by a power of a matrix B:

    CR2   B = (I - H)_g (I - H)_g', their covariance for independent errors of one variance, to
          the power -1/2 (Bell and McCaffrey, 2002). This is estimatr's rule, also with weights.
    CR3   B = I - H_gg, to the power -1. The score is then what leaving the cluster out changes.

B has a row for each of the cluster's rows, but is I + F C F' for a narrow F. So F'F is all that is
needed (Niccodemi and others, 2020). F is the coordinates Q, with C = -I; or for weighted CR2,
F = [Q, WQ], with C = [[Q'WWQ, -I], [-I, 0]]. A singular B has its Moore-Penrose inverse.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import compress

import numpy as np

from betahat._core.dd import Floats, bands
from betahat._core.tolerances import UNIDENTIFIED_SHARE, ZERO_CLUSTER_SHARE
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError, listing
from betahat._inference.clusters.freedom import Freedom
from betahat._inference.clusters.ids import Treated, Treatments, merge_treated
from betahat._inference.clusters.products import ClusterProducts, Gather, Sums
from betahat._inference.covariance.clustered import Cluster
from betahat._inference.covariance.scores import Meat, MeatPass, Scores


def _adjusted(products: ClusterProducts, k: int, is_cr2: bool) -> Iterator[tuple[Floats, ...]]:
    """For some clusters at a time: their adjusted scores, and the fields of their `Freedom`."""
    _, information, scores = products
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
        values, vectors = np.linalg.eigh(np.eye(len(middle)) + root @ middle @ root.mT)
        root, values = vectors.mT @ root, values[..., None]
        kept, model_part = values > ZERO_CLUSTER_SHARE * values[:, -1:].clip(1), root[..., first:]
        divisor = np.where(kept, values, np.inf) ** (0.5 if is_cr2 else 1)
        # The power of B is I + F C F' gain(B), for gain(x) = (1 / divisor(x) - 1) / (x - 1).
        gain = np.where(kept, -1 / (divisor + is_cr2 * values), 1)
        adjusted = sums[:, first:] + model_part.mT @ (gain * (root @ (middle @ sums)))
        if not is_cr2:
            yield adjusted, model_part[~kept[..., 0]], np.zeros((0, k, k))
            continue
        links = root.mT @ (model_part / divisor)
        a, b = links[:, :size], links[:, -size:]
        terms = np.concatenate([model_part.mT @ (kept * model_part), a, omega @ a / 2 - b], axis=1)
        yield adjusted, np.zeros((0, k)), terms


def _gather(
    gather: Gather, treatments: Treatments, rows: DesignChunk, residuals: Floats
) -> tuple[Sums, Treated]:
    return gather(rows, residuals), treatments(rows, rows.chunk.labels[gather.column])


def _merge(first: tuple[Sums, Treated], second: tuple[Sums, Treated]) -> tuple[Sums, Treated]:
    return first[0].merge(second[0]), merge_treated(first[1], second[1])


class CR2(Cluster):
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

        def finish(state: tuple[Sums, Treated], peak: float) -> Meat:
            products = ClusterProducts.of(state[0], column, len(scores.sse))
            clusters = len(products.names)
            parts = zip(*_adjusted(products, k, is_cr2), strict=True)
            adjusted, lost, terms = map(np.concatenate, parts)
            if scores.directions is not None:
                adjusted = scores.directions @ adjusted
            meat = adjusted.T @ adjusted.T.mT * (1 if is_cr2 else 1 - 1 / clusters)
            # The directions that are lost may be the absorbed effects' alone, or repeat.
            _, sizes, axes = np.linalg.svd(lost, full_matrices=False)
            freedom = Freedom(axes[sizes > UNIDENTIFIED_SHARE], terms)
            notes = list(treatments.notes(state[1], clusters, advice=""))
            if names := list(compress(model.names, freedom.is_lost(model.basis))):
                notes.append(
                    f"The jackknife gives no error for {listing(names)}, which cannot be "
                    "estimated with one of the clusters left out."
                )
            label = f"clustered by {column} ({clusters:,} clusters), {self.name}"
            return Meat(meat, peak, label, clusters - 1, tuple(notes), freedom)

        gather = partial(_gather, Gather.of(model, column, is_cr2), treatments)
        return MeatPass(gather, _merge, finish, k + len(treatments.terms), self.columns)


class CR3(CR2):
    """The jackknife: (G - 1) / G times the sum of (b_g - b)(b_g - b)', where b_g omits g."""

    name = "CR3"
