"""Learn the state of transforms such as poly() from the data, before the pass that fits.

As in R, each sees every row where its own inputs are present, whatever the analytic weights.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from betahat._core.dd import Floats
from betahat._core.moments import CentredMoments
from betahat._design.design import Design
from betahat._design.rows import DesignChunk
from betahat._engines import fold
from betahat._errors import BetahatError
from betahat._formula import Formula, Node, transform_of
from betahat._models.common_levels import with_common_levels
from betahat._models.first_pass import source_statistics
from betahat._models.solving import require_rows
from betahat._sources.chunk import Chunk, Source

T = TypeVar("T")


def _of_values(function: Callable[[Floats, Floats | None], T], design: Design, chunk: Chunk) -> T:
    rows = DesignChunk(design, chunk)
    values = rows.evaluator.settled(design.targets[0])
    present = np.isfinite(values) & ~rows.skip
    return function(values[present], None if rows.freq is None else rows.freq[present])


class _TrainingRows(NamedTuple):
    """What `Transform.learn` is given; its protocol describes the methods."""

    design: Design
    source: Source
    node: Node

    def _design_of(self, state: Any = None) -> Design:
        responses, terms = ((), ((self.node,),)) if state else (self.node.args[:1], ())
        formula = Formula(self.design.formula.text, responses, terms)
        learnt = {**self.design.learnt, self.node: state}
        return replace(self.design, formula=formula, weights=None, required=(), learnt=learnt)

    def moments(self, state: Any = None) -> CentredMoments:
        [statistics] = source_statistics([self._design_of(state)], self.source)
        require_rows(statistics)
        return statistics.summary.numeric

    def fold(self, function: Callable[[Floats, Floats | None], T], merge: Callable[[T, T], T]) -> T:
        design = self._design_of()
        return fold(self.source, design.request, partial(_of_values, function, design), merge)


def learn(design: Design, source: Source) -> Design:
    """The design with all of its transforms learnt."""
    for node in design.unlearnt:
        if not source.rereadable:
            example = transform_of(node).fixed_form.format(x=node.args[0].spelling)
            raise BetahatError(
                f"{node.label} needs a first look at all the rows, but this source can be read "
                f"only once. Pass a list or a file, or fix it in the formula, as in {example}."
            )
        if node.value == "C":  # Levels are counted last, for all such factors in one pass.
            continue
        state = transform_of(node).learn(_TrainingRows(design, source, node))
        design = replace(design, learnt={**design.learnt, node: state})
    return with_common_levels(design, source)
