"""Several chunks as one, for work that needs all the rows at once."""

from collections.abc import Sequence

import numpy as np

from betahat._errors import BetahatError
from betahat._sources.chunk import Chunk
from betahat._sources.columns import split_integers
from betahat._sources.joining import stack


def one_chunk(chunks: Sequence[Chunk]) -> Chunk:
    """Integers that are too long for float64 become floats and remainders."""
    if not chunks:
        raise BetahatError("The data has no rows.")
    numbers, remainders = {}, {}
    for name in chunks[0].numbers:
        values, rests = zip(*(split_integers(c.numbers[name]) for c in chunks), strict=True)
        numbers[name] = np.concatenate(values) if values[1:] else values[0]
        own = [c.remainders.get(name, rest) for c, rest in zip(chunks, rests, strict=True)]
        if any(rest is not None for rest in own):
            pairs = zip(chunks, own, strict=True)
            remainders[name] = np.concatenate(
                [np.zeros(c.size) if r is None else r for c, r in pairs]
            )
    labels = {name: stack([c.labels[name] for c in chunks]) for name in chunks[0].labels}
    return Chunk(sum(chunk.size for chunk in chunks), numbers, labels, remainders)
