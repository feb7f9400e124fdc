"""Whether two designs are one model, and what the rows of one add to the types of the other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from betahat._design.design import Design
from betahat._design.levels.coding import term_label
from betahat._errors import listing
from betahat._formula import quote
from betahat._sources.cells.style import MISSING
from betahat._sources.chunk import CellOptions, ColumnType
from betahat._sources.stream import common_type

_KINDS = {"number": "numbers", "time": "dates or times", "text": "text"}


def _parts(design: Design) -> dict[object, str]:
    """What makes a model what it is, whatever the order and the spelling."""
    formula = design.formula
    parts: dict[object, str] = {("y", y): f"the response {y.label}" for y in formula.responses}
    roles = dict.fromkeys(formula.endogenous, "endogenous term")
    roles |= dict.fromkeys(formula.excluded, "instrument")
    for index, term in enumerate(formula.terms):
        role = roles.get(index, "term")
        parts[role, frozenset(term)] = f"the {role} {term_label(term)}"
    parts |= {node: node.label for node in formula.offsets}
    parts |= {
        (term, slopes): f"the absorbed effect {label}"
        for term, slopes, label in zip(
            design.absorbed, formula.slopes, formula.effect_labels, strict=True
        )
    }
    settings = {
        "an intercept": formula.intercept,
        f"the weights {design.weights!r}": design.weights,
        f"the frequencies {design.freq!r}": design.freq,
    }
    if design.timing:
        parts[design.timing] = f"time= and unit= of {listing(design.timing.columns)}"
    if design.where:
        parts["where", design.where] = f"the condition {design.where.label}"
    if text := design.constraints:
        parts["constraints", "".join(text.split())] = f"the constraints {text!r}"
    return parts | {text: text for text, is_set in settings.items() if is_set}


def differences(a: Design, b: Design, titles: tuple[str, str]) -> Iterator[str]:
    """The reasons why two designs are not the same model."""
    if a == b:
        return
    parts = _parts(a), _parts(b)
    for title, own, other in zip(titles, parts, parts[::-1], strict=True):
        if only := [text for part, text in own.items() if part not in other]:
            yield f"only {title} has {listing(only)}"
    for name in sorted({*a.zoned, *b.zoned} & a.types.keys() & b.types.keys()):
        first, second = (design.types[name].zone or "UTC" for design in (a, b))
        if first != second:
            yield f"{titles[0]} reads the formula's dates in {first}, but {titles[1]} in {second}"
    numbers = {*a.request.numbers}, {*b.request.numbers}
    for name in a.request.numbers + a.request.labels:
        kinds = [design.types[name].kind for design in (a, b) if name in design.types]
        if len(set(kinds)) < 2:
            continue
        if (name in numbers[0]) != (name in numbers[1]):
            first, second = (_KINDS[kind] for kind in kinds)
            remedy = f"C({quote(name)}) makes it a factor in both"
            yield f"{name!r} holds {first} in {titles[0]} but {second} in {titles[1]} ({remedy})"


def widened(
    design: Design, others: Sequence[Mapping[str, ColumnType]], options: Sequence[CellOptions]
) -> Design:
    """The design with what further rows add: coarser rounding, levels, units, missing values."""
    types = dict(design.types)
    for name, own in design.types.items():
        found = list(dict.fromkeys([own, *(other.get(name, own) for other in others)]))
        common = common_type(found) or own
        is_one_order = len({kind.levels for kind in found}) == 1
        types[name] = common._replace(levels=own.levels) if is_one_order else common
    every = [design.options, *options]
    lists = dict.fromkeys(each.na for each in every)
    words = (word for na in lists for word in (MISSING if na is None else na))
    joint = CellOptions(
        None if lists.keys() == {None} else tuple(dict.fromkeys(words)),
        next((each.similar_levels for each in every if each.similar_levels), ""),
    )
    is_same = types == design.types and joint == design.options
    return design if is_same else replace(design, types=types, options=joint)
