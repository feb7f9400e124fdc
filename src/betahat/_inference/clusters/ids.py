"""The clusters of a chunk's rows, and which of them are treated."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from betahat._core.dd import DD
from betahat._design.projection import Projection
from betahat._design.rows import DesignChunk
from betahat._errors import BetahatError, count
from betahat._formula import transform_of
from betahat._formula.transforms.plain import Indicators
from betahat._inference.covariance.kind import MissingIdsError
from betahat._inference.model import LinearModel
from betahat._sources.chunk import Labels, level_names

_FEW_TREATED = 2
_MOST_TREATMENTS = 20  # terms that are watched; each costs a little for every row
_SAMPLE = slice(None, None, 101)


def cluster_ids(rows: DesignChunk, name: str) -> Labels:
    labels = rows.chunk.labels[name]
    if name not in rows.design.required and ((labels.codes < 0) & ~rows.skip).any():
        raise MissingIdsError(f"Some of the fitted rows have no {name!r} to cluster by.")
    return labels


def require_clusters(clusters: int, name: str) -> None:
    if clusters < 2:
        raise BetahatError(
            f"Clustered errors need two clusters or more, but {name!r} has one value."
        )


Treated = list[set[str]]  # for each treatment, its clusters: all of them only if they are few


def merge_treated(first: Treated, second: Treated) -> Treated:
    return [a if len(a) > _FEW_TREATED else a | b for a, b in zip(first, second, strict=True)]


@dataclass(frozen=True)
class Treatments:
    """The terms whose columns hold only 0 and 1. The moments show which those are.

    A term's treated rows are those with a 1 in any of its columns, so neither a factor's rare
    levels nor dummies for the clusters count as few. For a lone column they are its rarer value.
    In an event study each period is a treatment of its own, so of `i()` the rarest is watched.
    """

    terms: list[str]
    indicators: Projection  # positive in the treated rows

    @staticmethod
    def of(model: LinearModel) -> Treatments:
        p, moments = model.p, model.moments
        mean, variance = moments.mean.hi[:p], moments.cross.hi.diagonal()[:p] / moments.weight.hi
        is_binary = np.isclose(variance, mean * (1 - mean), rtol=1e-9, atol=0)
        term = [predictor.term for predictor in model.coding.predictors]
        members = np.equal.outer(range(len(model.coding.terms)), term) & model.solution.kept
        watched = members.any(axis=1) & ~(members & ~is_binary).any(axis=1)
        watched &= watched.cumsum() <= _MOST_TREATMENTS
        names = list(model.coding.terms)
        for at in np.flatnonzero(watched):
            if any(isinstance(transform_of(n), Indicators) for n in model.design.formula.terms[at]):
                rarest = np.where(members[at], mean, np.inf).argmin()
                members[at], names[at] = (
                    np.arange(p) == rarest,
                    model.coding.predictors[rarest].name,
                )
        members = members[watched]
        share = members @ mean
        sign = np.where((members.sum(axis=1) == 1) & (share > 0.5), -1.0, 1.0)
        matrix = np.pad(members * sign[:, None], [(0, 0), (0, len(moments.mean.hi) - p)])
        indicators = model.project(DD(matrix), DD(sign * (share - 0.5)), np.ones(len(sign)))
        return Treatments(list(compress(names, watched)), indicators)

    def __call__(self, rows: DesignChunk, ids: Labels) -> Treated:
        found = []
        for indicator in self.indicators(rows) if self.terms else ():
            for part in _SAMPLE, slice(None):  # A sample usually shows that they are not few.
                met = np.flatnonzero(np.bincount(ids.codes[part][indicator[part] > 0]))
                if len(met) > _FEW_TREATED:
                    break
            found.append(set(level_names(ids.values[met[: _FEW_TREATED + 1]])))
        return found

    def notes(self, treated: Treated, clusters: int, advice: str) -> Iterator[str]:
        for term, own in zip(self.terms, treated, strict=True):
            if len(own) <= _FEW_TREATED < clusters - len(own):
                yield (
                    f"The term {term} sets only {count(len(own), 'cluster')} apart from the rest, "
                    f"so its clustered error can be far too small.{advice * (len(own) > 1)}"
                    + " With one, no clustered test is reliable."
                    * (len(own) == 1)
                )
