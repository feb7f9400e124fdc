"""Short chunks as one long one. Each chunk costs some time in Python, however few rows it has."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._sources.chunk import Chunk, Labels, Part, Request, level_names
from betahat._sources.columns import as_labels, code_cells, objects, split_integers
from betahat._sources.table import Table

_CELLS = 1 << 19  # of a joined chunk, which then stays in cache


def _would_round(arrays: Sequence[NDArray[Any]]) -> bool:
    """Whether joining them would turn long integers into floats."""
    kinds = {array.dtype for array in arrays}
    is_float = len(kinds) > 1 and np.result_type(*kinds).kind == "f"
    return is_float and any(split_integers(array)[1] is not None for array in arrays)


def stack(parts: Sequence[Labels]) -> Labels:
    """Several runs of one column, one after another, coded alike."""
    distinct = [part.values for part in parts]
    if all(values is distinct[0] for values in distinct):
        return Labels(np.concatenate([part.codes for part in parts]), distinct[0])
    if any(values.dtype == object for values in distinct) or _would_round(distinct):
        codes, names = code_cells([name for values in distinct for name in level_names(values)])
        both = Labels(codes, objects(names))
    else:
        both = as_labels(np.concatenate(distinct))
    starts = accumulate(map(len, distinct), initial=0)
    tables = (
        np.append(both.codes[start : start + len(values)], np.int32(-1))
        for start, values in zip(starts, distinct, strict=False)
    )
    return Labels(
        np.concatenate([t.take(p.codes) for t, p in zip(tables, parts, strict=True)]), both.values
    )


def _joined(tables: Sequence[Table], request: Request) -> Chunk:
    chunks = [table.chunk(request, slice(0, table.rows)) for table in tables]
    numbers, remainders = {}, {}
    for name in request.numbers:
        highs, lows = [c.numbers[name] for c in chunks], [c.remainders.get(name) for c in chunks]
        if _would_round(highs):
            pairs = list(map(split_integers, highs))
            highs = [high for high, _ in pairs]
            lows = [low if own is None else own for low, (_, own) in zip(lows, pairs, strict=True)]
        numbers[name] = np.concatenate(highs)
        if any(low is not None for low in lows):
            sized = zip(lows, chunks, strict=True)
            remainders[name] = np.concatenate(
                [np.zeros(c.size) if r is None else r for r, c in sized]
            )
    spellings: dict[str, frozenset[str]] = {}
    for name, words in (pair for chunk in chunks for pair in chunk.spellings.items()):
        spellings[name] = words.union(spellings.get(name, ()))
    return Chunk(
        sum(chunk.size for chunk in chunks),
        numbers,
        {name: stack([chunk.labels[name] for chunk in chunks]) for name in request.labels},
        remainders,
        chunks[0].start,
        spellings=spellings,
        notes=tuple(dict.fromkeys(note for chunk in chunks for note in chunk.notes)),
    )


def joined_parts(tables: Iterable[Table], request: Request) -> Iterator[Part]:
    """The parts of consecutive tables that are from no file; short ones share a part."""
    width = max(len(request.numbers) + len(request.labels), 1)
    most, run, rows = min(request.rows, max(_CELLS // width, 8 * width)), list[Table](), 0

    def parts() -> Iterable[Part]:
        return [partial(_joined, run, request)] if run[1:] else run[0].parts(request)

    for table in tables:
        # A table is held whole, with the columns that are not asked for.
        weight = table.rows * max(1, len(table.names) // (8 * width))
        if run and rows + weight > most:
            yield from parts()
            run, rows = [], 0
        run.append(table)
        rows += weight
    yield from parts() if run else ()
