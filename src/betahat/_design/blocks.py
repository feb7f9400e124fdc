"""Many responses are fitted in blocks, each as a model of its own.

A summary holds the product of every two columns, but no model needs those of two responses. So
limiting the responses in a summary keeps time, memory and model files linear in their number.
A block's design remembers the whole one, whose responses all decide which rows are used.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from betahat._design.conversion.selection import column_map
from betahat._design.design import Design, Membership, ResponseSet
from betahat._design.statistics import SufficientStatistics

Summed = tuple[Design, SufficientStatistics]


def block_of(whole: Design, chosen: ResponseSet, reads_whole: bool = True) -> Design:
    """The design of some of the responses."""
    responses = whole.formula.responses
    if chosen == tuple(range(len(chosen))) and len(chosen) == len(responses):
        return whole
    formula = whole.formula._replace(responses=tuple(responses[j] for j in chosen))
    block = replace(whole, formula=formula, membership=Membership(whole, chosen, reads_whole))
    return replace(block, learnt={n: whole.learnt[n] for n in block.learnable if n in whole.learnt})


def response_runs(design: Design, size: int) -> list[ResponseSet]:
    positions = range(len(design.targets))
    return [tuple(positions[first : first + size]) for first in positions[::size]]


def blocks_of(whole: Design) -> list[Design]:
    return [block_of(whole, run) for run in response_runs(whole, whole.block_size)]


def sets_of_equal(keys: Iterable[tuple[int, Hashable]]) -> list[ResponseSet]:
    """Gather the responses that have the same key."""
    sets: dict[Hashable, list[int]] = {}
    for response, key in keys:
        sets.setdefault(key, []).append(response)
    return list(map(tuple, sets.values()))


def for_later_passes(design: Design, statistics: SufficientStatistics) -> Design:
    """A block need not read the other responses again if their gaps cost it no rows."""
    if design.membership is None or statistics.omitted.lost or design.optional:
        return design
    return replace(design, membership=design.membership._replace(reads_whole=False))


def _statistics_for(
    wanted: Design, held: Design, own: SufficientStatistics
) -> SufficientStatistics:
    """The statistics of a block, from those of one that has its responses, however it is spelt."""
    if held.formula == wanted.formula:
        return own
    formula = held.formula._replace(offsets=wanted.formula.offsets)
    return own.map(column_map(replace(held, formula=formula), wanted))


def in_common_blocks(
    whole: Design, fits: Sequence[Sequence[Summed]]
) -> list[tuple[Design, list[SufficientStatistics]]]:
    """Blocks of the responses that all the fits hold, each with every fit's statistics for it.

    Two responses stay together if each fit has them in one block.
    """
    responses, size = whole.formula.responses, whole.block_size
    places = [
        {y: b for b, (design, _) in enumerate(fit) for y in design.formula.responses}
        for fit in fits
    ]
    keys = (
        (j, (j // size, *(place[y] for place in places)))
        for j, y in enumerate(responses)
        if all(y in place for place in places)
    )
    blocks = []
    for chosen in sets_of_equal(keys):
        block, y = block_of(whole, chosen), responses[chosen[0]]
        holders = (fit[place[y]] for fit, place in zip(fits, places, strict=True))
        blocks.append((block, [_statistics_for(block, *holder) for holder in holders]))
    return blocks
