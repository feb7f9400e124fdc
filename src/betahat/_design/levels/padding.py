"""A frame keeps the spaces around its text and a file does not, but they make no new level."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from betahat._design.design import factor_input
from betahat._design.keys import Keys
from betahat._design.levels.coding import Factor
from betahat._formula import Node
from betahat._sources.chunk import Chunk
from betahat._sources.columns import relabel


class Padding:
    """Pads the levels of new rows as the fitted ones were, in factors and in the keys of groups."""

    def __init__(
        self, factors: Mapping[Node, Factor], groups: Iterable[tuple[Sequence[str], Keys]]
    ) -> None:
        levels = defaultdict[str, set[str]](set)
        for node, factor in factors.items():
            if (column := factor_input(node)).kind == "name":
                levels[column.value].update(factor.levels)
        for names, keys in groups:
            for name, (_, values) in zip(names, keys.columns, strict=True):
                levels[name].update(values if values.dtype == object else ())
        # A column is left alone if only padding tells two of its fitted levels apart.
        self._padded = {
            name: {level.strip(): level for level in own if level != level.strip()}
            for name, own in levels.items()
            if len(set(map(str.strip, own))) == len(own)
        }

    def __call__(self, chunk: Chunk) -> Chunk:
        labels = dict(chunk.labels)
        for name, padded in self._padded.items():
            if name in labels and labels[name].values.dtype == object:
                written = labels[name].names()
                bare = list(map(str.strip, written))
                if (names := list(map(padded.get, bare, bare))) != written:
                    labels[name] = relabel(labels[name].codes, names)
        return replace(chunk, labels=labels)
