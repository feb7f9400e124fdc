"""The levels that `C()` adds: one for missing values, and one that pools the rare levels."""

from __future__ import annotations

from collections import Counter

from betahat._design.design import Design, factor_input
from betahat._formula import Node, quote, transform_of
from betahat._formula.functions import keeps_missing
from betahat._formula.syntax import as_tuple
from betahat._sources.cells.similar_levels import folded
from betahat._sources.chunk import Labels
from betahat._sources.columns import relabel

MISSING = "missing"  # A cell that holds this very word means the same, and joins that level.


def kept_levels(design: Design, factor: Node) -> frozenset[str] | None:
    """The levels that are not pooled. None if none are, or if they have yet to be counted."""
    options, state = transform_of(factor).options, design.learnt.get(factor)
    if options.get("keep") is None and not (options.get("min_count") and state):
        return None
    named = (*as_tuple(options["keep"]), *as_tuple(options["ref"]))
    return frozenset((*map(design.level, named), *(state.levels if state else ())))


def _pool_name(kept: frozenset[str]) -> str:
    """A common level that happens to be called "other" keeps its own coefficient."""
    name, taken = "other", set(map(folded, kept))
    while folded(name) in taken:
        name += " (rare)"
    return name


def added_levels(design: Design, factor: Node) -> list[str]:
    """These come after the column's own levels, so that neither becomes the baseline."""
    kept = kept_levels(design, factor)
    return [MISSING] * keeps_missing(factor) + ([] if kept is None else [_pool_name(kept)])


def regrouped(design: Design, factor: Node, labels: Labels) -> Labels:
    """The labels of a factor's input, as the levels of the factor itself."""
    if keeps_missing(factor):
        codes = labels.codes + (labels.codes < 0) * (len(labels.values) + 1)
        labels = relabel(codes, [*labels.names(), MISSING])
    if (kept := kept_levels(design, factor)) is None:
        return labels
    pool = _pool_name(kept)
    return relabel(labels.codes, [name if name in kept else pool for name in labels.names()])


def keeping_missing_levels(design: Design, missing: Counter[str]) -> str:
    """A sentence on how to keep the rows that gaps in factors cost, or "" if they cost none."""
    inputs = map(factor_input, filter(design.is_factor, design.variables))
    names = [node.value for node in inputs if node.kind == "name" and missing[node.value]]
    if not names:
        return ""
    name = max(names, key=missing.__getitem__)
    written = (
        "." if name in design.formula.dot and design.types[name].kind == "text" else quote(name)
    )
    return f'To keep the rows that lack only a category, write C({written}, missing="level").'
