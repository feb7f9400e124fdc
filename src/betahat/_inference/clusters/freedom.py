"""Degrees of freedom that depend on what is tested, as under CR2 and the jackknife."""

from __future__ import annotations

from math import nan
from typing import NamedTuple

import numpy as np

from betahat import _limits
from betahat._core.columns import Mask
from betahat._core.dd import Floats, bands
from betahat._core.tolerances import MOST_CLUSTER_LINK, UNIDENTIFIED_SHARE, ZERO_CLUSTER_SHARE


def _variance(blocks: Floats) -> Floats:
    """For each test, the sum of tr(P)² + tr(P P) over its q x q blocks P."""
    terms = np.einsum("...ss", blocks) ** 2 + np.einsum("...st,...ts", blocks, blocks)
    return terms.sum(axis=tuple(range(1, terms.ndim)))


class Freedom(NamedTuple):
    """Directions are rows in the model's k orthonormal coordinates.

    CR2's variance of a direction c is the sum over clusters of (p_g' error)². Its distribution for
    independent normal errors of one variance follows from the products P_gh = p_g' p_h, which are

        c' own_g c  if g = h,  and otherwise  (a_g c)'(t_h c) + (t_g c)'(a_h c).
    """

    lost: Floats  # what has a part along one of these rows is unidentified without some cluster
    terms: Floats  # for each cluster, the rows of own, a and t; the jackknife has none

    def is_lost(self, directions: Floats) -> Mask:
        parts = np.linalg.norm(directions @ self.lost.T, axis=-1)
        return parts > UNIDENTIFIED_SHARE * np.linalg.norm(directions, axis=-1)

    def df(self, directions: Floats, otherwise: int) -> Floats:
        """Satterthwaite's degrees of freedom of t for each direction (Bell and McCaffrey, 2002)."""
        df = np.where(self.is_lost(directions), nan, otherwise)
        if clusters := len(self.terms):
            rows = self.terms.shape[1]
            for band in bands(len(df), rows * max(clusters, rows), cells=1 << 20):
                df[band] = self._wishart_df(directions[band, None])
        return df

    def joint(self, f: float, directions: Floats, otherwise: int) -> tuple[float, float]:
        """Wald's F of the directions together, as adjusted, and its denominator's df.

        For CR2 this is the approximate Hotelling test of Pustejovsky and Tipton (2018), "HTZ".
        """
        if self.is_lost(directions).any():
            return nan, nan
        if not len(self.terms):
            return f, otherwise
        q = len(directions)
        if np.isnan(f) or (min(self.terms.shape[:2]) * q) ** 2 > _limits.CLUSTER_PRODUCTS:
            return nan, nan
        df = float(self._wishart_df(directions[None])[0]) - q + 1
        return (f * df / (df + q - 1), df) if df > 0 else (nan, nan)

    def _wishart_df(self, directions: Floats) -> Floats:
        """For tests x q x k: the df of the Wishart matrix that varies as much as their CR2 does."""
        _, q, k = directions.shape
        usable = np.isfinite(directions).all(axis=(1, 2))
        directions = np.nan_to_num(directions)
        # Standardise the directions, so that their covariance is the identity on average.
        values, vectors = np.linalg.eigh(directions @ self.terms[:, :k].sum(axis=0) @ directions.mT)
        usable &= values[:, 0] > ZERO_CLUSTER_SHARE * np.square(directions).sum(axis=(1, 2))
        values[~usable] = np.inf
        directions = vectors.mT @ directions / np.sqrt(values)[..., None]
        terms = np.einsum("gjk,nsk->ngjs", self.terms, directions, optimize=True)
        own, left = directions[:, None] @ terms[:, :, :k], terms[:, :, k:]
        clusters, links = left.shape[1:3]
        right = np.roll(left, links // 2, axis=2)
        # Many clusters are summed without forming their pairs, and each one's product with itself
        # is then taken out. That would cancel for a cluster of very high leverage.
        paired = (np.abs(self.terms).max(axis=(1, 2)) > MOST_CLUSTER_LINK) | (clusters <= links)
        pairs = np.einsum("ngjs,nhjt->nghst", left[:, paired], right, optimize=True)
        pairs[:, range(paired.sum()), np.flatnonzero(paired)] = 0
        total = _variance(own) + 2 * _variance(pairs) - _variance(pairs[:, :, paired])
        if not paired.all():
            left, right = left[:, ~paired], right[:, ~paired]
            a, b = (np.einsum("ngis,ngjt->nijst", x, x, optimize=True) for x in (left, right))
            total += np.einsum("nijst,nijst->n", a, b + b.mT) - _variance(left.mT @ right)
        return q * (q + 1) / np.where(usable, total, nan)
