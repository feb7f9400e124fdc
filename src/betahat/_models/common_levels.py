"""Find the levels that `C(g, min_count=)` keeps, for all such factors in one pass."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from betahat._design.design import Design
from betahat._design.rows import DesignChunk
from betahat._engines import fold
from betahat._engines.merges import merge_each
from betahat._formula import transform_of
from betahat._formula.transforms.plain import Kept
from betahat._sources.chunk import Chunk, Source


def _count(design: Design, chunk: Chunk) -> list[Counter[str]]:
    """Only the rows that will be fitted count, since the rest do nothing for a level's estimate."""
    rows = DesignChunk(design, chunk).with_gaps_marked()
    used, counts = ~rows.skip, []
    for factor in design.unlearnt:
        labels = rows.evaluator.labels(factor)
        times = np.bincount(labels.codes[used], None if rows.freq is None else rows.freq[used])
        counts.append(Counter(dict(zip(labels.names(), times.tolist(), strict=False))))
    return counts


def with_common_levels(design: Design, source: Source) -> Design:
    """Learn the factors that have `min_count`. All other transforms must have been learnt."""
    if not design.unlearnt:
        return design
    request = design.sized(design.request, source)
    counts = fold(source, request, partial(_count, design), partial(merge_each, add))
    learnt = dict(design.learnt)
    for factor, own in zip(design.unlearnt, counts, strict=True):
        least = transform_of(factor).options["min_count"]
        learnt[factor] = Kept(tuple(sorted(level for level in own if own[level] >= least)))
    return replace(design, learnt=learnt)
