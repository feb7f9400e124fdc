"""In grouped and rolling fits, each response uses its own rows.

Responses that use the same rows form a set, which is fitted as one model with a design of its own.
A chunk shows which responses agree on its rows, so a set is split when a later chunk disagrees.
Splitting only takes columns out of what was summed, so the data are still read once.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from betahat._design.batch.dense_chunk import DenseChunk
from betahat._design.blocks import response_runs, sets_of_equal
from betahat._design.design import Design, ResponseSet
from betahat._design.provenance import FileRecord, chunk_records
from betahat._design.rows import DesignChunk
from betahat._formula import expand, quote
from betahat._sources.chunk import Chunk

T = TypeVar("T")

# A set holds the products of all its columns, so limiting its size keeps the cost linear in the
# responses. The cost per response is least when they are as many as the predictors.
_SET_SIZE = 16
_LEFT_SIDE = re.compile(r"""(?:`[^`]*`|"[^"]*"|'[^']*'|[^~])*""")


def with_responses(design: Design, chosen: ResponseSet) -> Design:
    responses = design.formula.responses
    if len(chosen) == len(responses):
        return design
    formula = design.formula._replace(responses=tuple(responses[j] for j in chosen))
    return replace(design, formula=formula)


def written_alone(design: Design) -> Design:
    """The design of a set, with a formula that names only its own responses, so it can be saved."""
    formula = design.formula
    left = [quote(y.value) if y.kind == "name" else y.label for y in formula.responses]
    has_arithmetic = any(y.kind == "chain" for y in formula.responses)
    text = f"cbind({', '.join(left)})" if has_arithmetic else " + ".join(left)
    text += " " + _LEFT_SIDE.sub("", formula.text, count=1)
    return replace(design, formula=expand(text, formula.dot))


def set_size(design: Design) -> int:
    return max(_SET_SIZE, len(design.products))


def shared_files(design: Design, chunk: Chunk) -> tuple[FileRecord, ...] | None:
    """A chunk's records for all the responses together; None unless they use the same rows."""
    rows = DesignChunk(design, chunk).with_gaps_marked()
    return None if rows.omitted().lost else chunk_records(design, chunk, int((~rows.skip).sum()))


def _sets_in(design: Design, chunk: Chunk) -> Iterator[ResponseSet]:
    """The sets of responses that use the same rows of a chunk."""
    responses = design.formula.responses

    def rows_left_out(response: int) -> bytes:
        return DenseChunk.of(DesignChunk(with_responses(design, (response,)), chunk)).skip.tobytes()

    for run in response_runs(design, set_size(design)):
        inputs = {name for j in run for name in responses[j].columns()}.intersection(chunk.numbers)
        has_labels = any(name in chunk.labels for j in run for name in responses[j].columns())
        if run[1:] and (has_labels or any(np.isnan(chunk.numbers[n]).any() for n in inputs)):
            yield from sets_of_equal((j, rows_left_out(j)) for j in run)
        else:
            yield run


@dataclass(frozen=True)
class EachSet(Generic[T]):
    """A function of a chunk and a merge, applied to each set of responses. It may go to workers."""

    design: Design
    of_chunk: Callable[[Design, Chunk], T]
    merge_parts: Callable[[Design, T, T], T]
    take_columns: Callable[[T, list[int]], T]  # keeps these of the design's numeric columns

    def __call__(self, chunk: Chunk) -> dict[ResponseSet, T]:
        sets = _sets_in(self.design, chunk)
        return {own: self.of_chunk(with_responses(self.design, own), chunk) for own in sets}

    def merge(self, a: dict[ResponseSet, T], b: dict[ResponseSet, T]) -> dict[ResponseSet, T]:
        """Two responses stay in one set if they share one on both sides."""
        in_a, in_b = ({j: own for own in side for j in own} for side in (a, b))
        return {
            own: self.merge_parts(
                with_responses(self.design, own),
                self._part(a, in_a[own[0]], own),
                self._part(b, in_b[own[0]], own),
            )
            for own in sets_of_equal((j, (in_a[j], in_b[j])) for j in sorted(in_a))
        }

    def _part(self, sets: dict[ResponseSet, T], whole: ResponseSet, chosen: ResponseSet) -> T:
        if chosen == whole:
            return sets[whole]
        first = len(self.design.products)
        columns = [*range(first), *(first + whole.index(j) for j in chosen)]
        return self.take_columns(sets[whole], columns)
