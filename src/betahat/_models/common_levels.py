"""Find the levels that `C(g, min_count=)` keeps, for all such factors in one pass."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat._design.design import Design
from betahat._design.keys import Keys
from betahat._design.rows import DesignChunk
from betahat._engines import fold
from betahat._engines.merges import merge_each
from betahat._formula import transform_of
from betahat._formula.transforms.plain import Kept
from betahat._sources.chunk import Chunk, Source

_Counts = tuple[Keys, Any]  # levels, and the rows of each


def _count(design: Design, chunk: Chunk) -> list[_Counts]:
    """Only the rows that will be fitted count, since the rest do nothing for a level's estimate."""
    rows = DesignChunk(design, chunk).with_gaps_marked()
    used, counts = ~rows.skip, []
    for factor in design.unlearnt:
        labels = rows.evaluator.labels(factor)
        times = np.bincount(labels.codes[used], None if rows.freq is None else rows.freq[used])
        counts.append((Keys.of([labels])[1].take(np.arange(len(times))), times))
    return counts


def _merge(first: _Counts, second: _Counts) -> _Counts:
    places, levels = Keys.unite([first[0], second[0]])
    return levels, np.bincount(np.concatenate(places), np.append(first[1], second[1]))


def with_common_levels(design: Design, source: Source) -> Design:
    """Learn the factors that have `min_count`. All other transforms must have been learnt."""
    if not design.unlearnt:
        return design
    request = design.sized(design.request, source)
    counts = fold(source, request, partial(_count, design), partial(merge_each, _merge))
    learnt = dict(design.learnt)
    for factor, (levels, times) in zip(design.unlearnt, counts, strict=True):
        least = transform_of(factor).options["min_count"]
        learnt[factor] = Kept(tuple(sorted(levels.take(times >= least).names())))
    return replace(design, learnt=learnt)
