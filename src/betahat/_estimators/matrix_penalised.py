"""Penalised fits of a matrix, with scikit-learn's folds and with the columns in their own units."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from betahat._core.dd import Floats, bands
from betahat._core.moments import CentredMoments
from betahat._core.solving.elastic_net import ElasticNet
from betahat._core.solving.solver import CollinearityFloor
from betahat._design.design import Design
from betahat._design.keyed import Keyed
from betahat._design.levels.coding import code
from betahat._design.statistics import SufficientStatistics
from betahat._engines.threads import ordered_map
from betahat._estimators.matrix import Matrix
from betahat._models.folded import MOST_PRODUCTS, Folded, Split

# Eigenvalues have errors in proportion to the largest, so one below this share has under 8 digits.
_LEAST_EIGENVALUE_SHARE = 1e-8


class Target(NamedTuple):
    """The moments of the predictors and then one response."""

    moments: CentredMoments
    rounding: Floats
    intercept: bool

    @staticmethod
    def each(design: Design, statistics: SufficientStatistics) -> Iterator[Target]:
        coding = code(design, statistics.summary)
        for response in coding.responses:
            own = [*range(len(coding.predictors)), response]
            moments = statistics.summary.moments(own)
            yield Target(moments, coding.rounding[own], design.formula.intercept)

    @property
    def weight(self) -> float:
        return float(self.moments.weight.hi)

    def net(self, moments: CentredMoments | None = None) -> ElasticNet:
        """The problem for these rows, or for some of them."""
        moments, inputs = moments or self.moments, [frozenset[object]()] * len(self.rounding)
        floor = CollinearityFloor.of(self.rounding, moments.squares(), inputs)
        return ElasticNet(moments, self.intercept, floor, standardise=False)

    def solve(self, penalty: float, l1_ratio: float) -> tuple[Floats, float]:
        slopes, mean = self.net().slopes(penalty, l1_ratio), self.moments.mean
        # The intercept is the response's mean less the slopes times the predictors' means.
        return slopes, float((mean * np.append(-slopes, 1)).sum().hi) if self.intercept else 0.0


def targets(rows: Matrix) -> list[Target]:
    return [target for block in rows.statistics() for target in Target.each(*block)]


def _folded(rows: Matrix, parts: Sequence[Any], is_forward: bool = False) -> Folded:
    summed = Keyed[str, SufficientStatistics]()
    for number, part in enumerate(parts):
        is_run = len(part) and (np.diff(part) == 1).all()
        own = slice(part[0], part[-1] + 1) if is_run else part  # A slice is not copied.
        weights = None if rows.weights is None else rows.weights[own]
        [(_, summed[str(number)])] = Matrix(
            rows.X[own], rows.y[own], weights, rows.columns
        ).statistics()
    return Folded(rows.design, summed, is_forward)


def held_out(rows: Matrix, pairs: Sequence[Sequence[Any]]) -> tuple[Target, Iterator[Split]]:
    """All the rows, and the split for each pair of training and test rows.

    If the test sets share out the rows and each is predicted from the rest, every row is summed
    once. Other splitters, such as `ShuffleSplit`, have each of their sets summed.
    """

    def is_partition(parts: Sequence[Any]) -> bool:
        """Whether every row is in exactly one of the parts."""
        seen = np.zeros(rows.rows, bool)
        for part in parts:
            seen[part] = True
        return sum(map(len, parts)) == rows.rows and bool(seen.all())

    # A splitter may give masks in place of positions.
    pairs = [
        tuple(np.flatnonzero(a) if a.dtype == bool else a for a in map(np.asarray, pair))
        for pair in pairs
    ]
    tests = [test for _, test in pairs]
    fits_memory = len(pairs) * rows.X.shape[1] ** 2 < MOST_PRODUCTS
    if fits_memory and is_partition(tests) and all(map(is_partition, pairs)):
        folded = _folded(rows, tests)
        return next(Target.each(rows.design, folded.statistics)), folded.splits()
    # Going forward through two folds gives one split, in which the first predicts the second.
    splits = (split for pair in pairs for split in _folded(rows, pair, is_forward=True).splits())
    return targets(rows)[0], splits


def leave_one_out(rows: Matrix, target: Target, alphas: Floats) -> Floats | None:
    """For each of ridge's alphas, the mean of w (e / (1 - h))²; None if float64 cannot find it.

    In the eigenvectors of X'WX, the leverage h is w (1 / sum(w) + sum_j z_j² / (value_j + alpha)).
    """
    moments, intercept = target.moments, target.intercept
    cross = (moments.cross if intercept else moments.about_zero()).hi
    values, vectors = np.linalg.eigh(cross[:-1, :-1])
    if values[0] + alphas.min() <= _LEAST_EIGENVALUE_SHARE * values[-1]:
        return None
    inverses, mean = 1 / (values[:, None] + alphas), moments.mean.hi * intercept
    slopes = (cross[-1, :-1] @ vectors)[:, None] * inverses

    def squares(band: slice) -> Any:
        z = (rows.X[band] - mean[:-1]) @ vectors
        w = np.ones(len(z)) if rows.weights is None else rows.weights[band]
        leverages = w[:, None] * (z**2 @ inverses + intercept / target.weight)
        return w @ ((rows.y[band] - mean[-1] - z @ slopes) / (1 - leverages)) ** 2

    runs = bands(rows.rows, max(len(values), len(alphas)), cells=1 << 17)
    return np.sum(list(ordered_map(squares, runs)), axis=0) / rows.rows
