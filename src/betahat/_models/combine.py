"""Update and merge: the fit of several sets of rows, from their summaries."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from betahat._core import tolerances
from betahat._design.absorbed.effect_sums import text_levels
from betahat._design.blocks import Summed, block_of, in_common_blocks
from betahat._design.conversion.alignment import differences, widened
from betahat._design.conversion.rebasing import can_rebase, rebasing_map
from betahat._design.design import Design, factor_input, pieces
from betahat._design.levels.coding import levels_seen
from betahat._design.provenance import repeats, require_new
from betahat._design.statistics import SufficientStatistics, merge_statistics
from betahat._engines import open_data
from betahat._engines.partitioned import Partitioned
from betahat._engines.threads import merge_in_order
from betahat._errors import BetahatError, listing
from betahat._formula import Node, transform_of
from betahat._inference.covariance import CLASSICAL, FittedBlock, covariances, kind_of
from betahat._inference.model import LinearModel
from betahat._inference.passes import with_measured_sse
from betahat._inference.predicting.new_rows import open_like_fitted
from betahat._models.absorbed.fitting import solve_absorbed
from betahat._models.first_pass import source_statistics
from betahat._models.fitting import finished
from betahat._models.ols import solve_model
from betahat._sources.chain import Chain
from betahat._sources.chunk import Source
from betahat._sources.frames.arrays import is_positional, split_columns, table_of
from betahat._sources.readings import require_one_spelling, require_same_meaning

# Past these, a classical fit lets go of its rows, so that updates in a loop need no more memory.
_MOST_LINKS, _MOST_CELLS = 32, 1 << 24


Combined = tuple[list[FittedBlock], Source | None]


class Part(NamedTuple):
    title: str
    design: Design  # of all the responses
    blocks: Sequence[Summed]
    source: Source | None

    @staticmethod
    def of(title: str, blocks: Sequence[FittedBlock], source: Source | None) -> Part:
        summed = [(model.design, model.statistics) for model, _ in blocks]
        return Part(title, summed[0][0].whole, summed, source)

    @property
    def statistics(self) -> SufficientStatistics:
        """For the account of the rows, which is the same in every block."""
        return self.blocks[0][1]


def _is_at_hand(source: Source | None) -> bool:
    return source is not None and source.rereadable and not isinstance(source, Partitioned)


def _require_rows(kind: Any, sources: Sequence[Source | None]) -> None:
    if kind != CLASSICAL and not all(map(_is_at_hand, sources)):
        raise BetahatError(
            "Robust standard errors depend on the residual of every row, and not all of these rows "
            "can be read again here. Fit all the rows at once, or take classical errors with "
            "vcov='iid' (--vcov iid)."
        )


def _require_no_lags(design: Design) -> None:
    if design.timing and design.timing.clock:
        raise BetahatError(
            "A lag may reach from one set of rows into another, so a model with lags cannot be "
            "updated or merged. Fit all the rows at once, from a list of the files or tables."
        )


def _all_rows(parts: Sequence[Part], is_needed: bool) -> Source | None:
    links = [
        (p.source, p.statistics.rows_read) for p in parts if p.source and _is_at_hand(p.source)
    ]
    if len(links) < len(parts):
        return None
    chain = Chain(links)
    cells = sum(rows * len(source.names) for source, rows in chain.links if source.in_memory)
    return (
        chain if is_needed or (len(chain.links) <= _MOST_LINKS and cells <= _MOST_CELLS) else None
    )


def _saw_its_rows(part: Part, node: Node) -> bool:
    """Whether the summary has the very rows, unweighted, that the transform is learnt from."""
    omitted = part.statistics.omitted
    own_gaps = max(omitted.missing[name] for name in node.columns())
    return part.design.weights is None and omitted.incomplete == own_gaps


def _on_one_basis(
    whole: Design, parts: Sequence[Part]
) -> list[tuple[Design, list[SufficientStatistics]]]:
    """The parts' statistics on each block's columns, with transforms learnt again if possible."""
    blocks = in_common_blocks(whole, [part.blocks for part in parts])
    learnt, notes, users = {**whole.learnt}, [], defaultdict(list)
    for block in blocks:
        for node in block[0].learnt:
            users[node].append(block)
    for node, using in users.items():
        states = [part.design.learnt[node] for part in parts]
        is_convertible, (design, aligned) = all(can_rebase(d, node) for d, _ in using), using[0]
        if not is_convertible and len(set(states)) > 1:
            example = transform_of(node).fixed_form.format(x=node.args[0].spelling)
            raise BetahatError(
                f"Each model learnt {node.label} from its own rows, and in this formula one "
                "cannot be converted to another. Update one model with the other rows, or fix it "
                f"in the formula, as in {example}."
            )
        own: list[Any] = [design.positions.get(frozenset([piece])) for piece in pieces(node)]
        if is_convertible and None not in own and all(_saw_its_rows(part, node) for part in parts):
            moments = (statistics.summary.moments(own) for statistics in aligned)
            learnt[node] = transform_of(node).joined(list(zip(states, moments, strict=True)))
        else:
            notes.append(
                f"{node.label} stays as it was learnt from the first rows fitted. One fit of all "
                "the rows would learn it afresh, which changes the coefficients."
            )
        for (design, aligned), (at, old) in product(using, enumerate(states)):
            if old != learnt[node]:
                aligned[at] = aligned[at].map(rebasing_map(design, node, old, learnt[node]))
    for _, aligned in blocks:
        aligned[-1] = aligned[-1]._replace(notes=(*aligned[-1].notes, *notes))
    whole = replace(whole, learnt=learnt) if learnt else whole
    return [(block_of(whole, design.response_set), aligned) for design, aligned in blocks]


def _has_same_sse(model: LinearModel, measured: LinearModel) -> bool:
    gap = abs(measured.solution.sse - model.solution.sse)
    return bool((gap <= tolerances.SAME_ROWS_SHARE * model.explained_scale).all())


def _measured(models: list[LinearModel], source: Source) -> list[LinearModel]:
    """A tight fit's SSE from its rows, unless they have gone or changed since they were summed."""
    with suppress(BetahatError):
        measured = with_measured_sse(models, source)
        if all(map(_has_same_sse, models, measured)):
            return measured
    return models


def _merged(design: Design, parts: Sequence[SufficientStatistics]) -> SufficientStatistics:
    with np.errstate(all="ignore"):
        statistics = merge_in_order(parts, partial(merge_statistics, design))
    assert statistics is not None
    if statistics.files:
        seen = [levels_seen(design, t.summary.levels.keys) for t in parts if t.summary.levels]
        sets = {
            factor_input(n).label: [own[n] for own in seen] for first in seen[:1] for n in first
        }
        for name, levels in (sets | text_levels(design, [t.summary for t in parts])).items():
            require_one_spelling(name, levels, design.options.similar_levels == "keep")
    return statistics


def _solved(design: Design, parts: Sequence[SufficientStatistics]) -> LinearModel:
    solve = solve_absorbed if design.absorbed else solve_model
    return finished(solve(design, _merged(design, parts)))


def pooled(held: Part, added: Part) -> tuple[Design, SufficientStatistics, Source | None]:
    """The sums of one block of responses with new rows, for a model that solves them itself."""
    require_new(held.statistics.files, added.statistics.files)
    [(design, aligned)] = _on_one_basis(added.design, [held, added])
    return design, _merged(design, aligned), _all_rows([held, added], False)


def _combined(design: Design, parts: Sequence[Part], kind: Any, progress: bool | None) -> Combined:
    with np.errstate(all="ignore"):
        blocks = _on_one_basis(design, parts)
    models, source = [_solved(*block) for block in blocks], _all_rows(parts, kind != CLASSICAL)
    if source is not None:
        models = _measured(models, open_data(source, progress=progress))
    return covariances(models, kind, source), source


def _dropping(design: Design, statistics: SufficientStatistics) -> set[str]:
    """The cluster columns that cost the fit some rows, which it would otherwise have used."""
    if not design.required:
        return set()
    used = replace(design, required=()).model_request
    return {*design.required} & {*statistics.omitted.missing} - {*used.numbers, *used.labels}


def _requiring(design: Design, names: set[str]) -> Design:
    required = tuple(name for name in design.required if name in names)
    return design if required == design.required else replace(design, required=required)


def _from_arrays(design: Design, arrays: tuple[Any, ...]) -> Any:
    """`(X, y)` and then any weights, frequencies and cluster ids, as a table."""
    extras = [name for name in (design.weights, design.freq, *design.required) if name]
    has_labels = design.factor_sets or design.absorbed
    if has_labels or design.where or design.formula.endogenous or not all(design.plain):
        raise BetahatError("This model finds its columns by name: pass a table or a dict.")
    plain = list(map(str, design.plain))
    groups = [plain[: len(design.products)], plain[len(design.products) :], *([n] for n in extras)]
    titles = ["X", "y", *extras]
    if len(arrays) != len(groups):
        raise BetahatError(f"To update this model from arrays, pass ({', '.join(titles)}).")
    table: dict[str, Any] = {}
    for title, names, array in zip(titles, groups, arrays, strict=True):
        columns, own_names = split_columns(title, array)
        if len(columns) != len(names):
            raise BetahatError(f"{title} has {len(columns)} columns; the model has {len(names)}.")
        if own_names and len(names) > 1:
            if {*own_names} != {*names}:
                raise BetahatError(f"The columns of {title} should be {listing(names)}.")
            names = own_names
        table.update(zip(names, columns, strict=True))
    return table_of(table)


def open_more(design: Design, data: Any, progress: bool | None) -> tuple[Design, Source]:
    _require_no_lags(design)
    if any(kind.__name__ == "Moments" for kind in type(data).__mro__):  # defined a layer above
        raise BetahatError("To add moments to a fit, use merge([fit, ols(formula, moments)]).")
    if isinstance(data, tuple) and any(
        is_positional(item) or getattr(item, "ndim", 0) == 1 or len(getattr(item, "shape", ())) == 1
        for item in data
    ):
        data = _from_arrays(design, data)
    source, types = open_like_fitted(design, design.request, data, progress)
    return widened(design, [types], [source.options]), source


def update(
    held: Part, own_kind: Any, data: Any, vcov: Any = None, progress: bool | None = None
) -> Combined:
    """The fit of a model's rows and of `data`; `vcov` is by default the model's own kind."""
    kind = own_kind if vcov is None else kind_of(vcov)
    _require_rows(kind, [held.source])
    clusters = {*kind.id_columns}
    design = _requiring(held.design, _dropping(held.design, held.statistics) | clusters)
    design, more = open_more(design, data, progress)
    _require_rows(kind, [more])
    designs = [block_of(design, own.response_set) for own, _ in held.blocks]
    added = Part("", design, [*zip(designs, source_statistics(designs, more), strict=True)], more)
    require_new(held.statistics.files, added.statistics.files)
    return _combined(design, [held._replace(design=design), added], kind, progress)


def _require_other_rows(parts: Sequence[Part]) -> None:
    def twice(a: Part, b: Part, what: str) -> BetahatError:
        return BetahatError(
            f"Cannot merge {a.title} and {b.title}: {what} already in both, and would count twice. "
            "Leave one of them out."
        )

    first: dict[int, Part] = {}
    for part in parts:
        if (earlier := first.setdefault(id(part.statistics), part)) is not part:
            raise twice(earlier, part, "the same rows are")
    for old, new in repeats(part.statistics.files for part in parts):
        a, b, *_ = (p for p in parts if old in p.statistics.files or new in p.statistics.files)
        alias = f" (or {new.name})" * (new.name != old.name)
        raise twice(a, b, f"the rows of {old.name}{alias} are" if old.name else "the same rows are")


def _require_same_meanings(parts: Sequence[Part]) -> None:
    numbers, labels, _ = parts[0].design.request
    for name in numbers + labels:
        having = (part for part in parts if name in part.design.types)
        titles = {part.design.types[name]._replace(levels=()): part.title for part in having}
        for a, b in combinations(titles, 2):
            require_same_meaning(name, (a, b), (titles[a], titles[b]), name in numbers)


def merge(parts: Sequence[Part], kinds: Sequence[Any], vcov: Any = None) -> Combined:
    """The fit of the rows of all the parts, written as the first one is."""
    first = parts[0]
    _require_no_lags(first.design)
    for part in parts[1:]:
        if reasons := list(differences(first.design, part.design, (first.title, part.title))):
            raise BetahatError(f"These are not the same model: {'; '.join(reasons[:4])}.")
    _require_same_meanings(parts)
    shared = set.intersection(*({*part.design.required} for part in parts))
    for part in parts:
        if lacking := _dropping(part.design, part.statistics) - shared:
            raise BetahatError(
                f"Cannot merge: {part.title} left out rows with no cluster id in {min(lacking)!r}, "
                "and another model did not. Fit them all with the same covariance."
            )
    _require_other_rows(parts)
    if vcov is None and len(set(kinds)) > 1:
        raise BetahatError(
            "These models have different kinds of standard errors. Choose one with vcov= (--vcov)."
        )
    kind = kinds[0] if vcov is None else kind_of(vcov)
    _require_rows(kind, [part.source for part in parts])
    types, options = zip(*((part.design.types, part.design.options) for part in parts), strict=True)
    design = widened(_requiring(first.design, shared), types, options)
    return _combined(design, parts, kind, None)
