"""A formula bound to typed columns: which numbers to compute and which cells to sum by."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain, product
from math import prod
from typing import Any, NamedTuple, TypeAlias

from betahat import _limits
from betahat._design.expressions import dates
from betahat._design.time.timing import Timing
from betahat._errors import BetahatError, suggestion
from betahat._formula import Formula, Node, Term, expand, transform_of
from betahat._formula.functions import keeps_missing
from betahat._formula.lags import unshifted
from betahat._formula.terms import with_dot_options
from betahat._formula.transforms.steps import equalities
from betahat._sources.cells.similar_levels import folded
from betahat._sources.chunk import (
    CellOptions,
    ColumnType,
    Request,
    Source,
    level_name,
)

# The responses in a block. Each block sums and solves the predictors again, so it has at least as
# many responses as there are numeric predictors, and more where there are levels to solve for.
_BLOCK_SIZE, _BLOCK_SIZE_WITH_LEVELS = 64, 128

ResponseSet: TypeAlias = tuple[int, ...]  # positions among the formula's responses


class Piece(NamedTuple):
    """One column of a numeric variable. A transform such as poly() has several."""

    node: Node
    number: int = 0  # From 1, if the variable has a list of columns.

    @property
    def label(self) -> str:
        return transform_of(self.node).columns[self.number - 1] if self.number else self.node.label


Product: TypeAlias = tuple[Piece, ...]


class FactorSet(NamedTuple):
    """Factors that some term crosses, and the numeric columns that such terms multiply."""

    factors: tuple[Node, ...]
    multipliers: tuple[int, ...]


class Membership(NamedTuple):
    """Ties the design of one block of responses to that of them all: see `blocks.py`."""

    whole: Design
    responses: ResponseSet
    reads_whole: bool  # whether a pass must read the other responses, to leave out their gaps


def pieces(node: Node) -> list[Piece]:
    return [Piece(node, k + 1) for k in range(len(transform_of(node).columns))] or [Piece(node)]


def factor_input(node: Node) -> Node:
    """What a factor takes its levels from."""
    return node.args[0].bare() if node.calls("C", "i") else node


def too_many_columns(what: str, remedy: str, limit: int = _limits.COLUMNS) -> BetahatError:
    return BetahatError(f"{what}; the limit is {limit:,} design columns. {remedy}")


@dataclass(frozen=True)
class Design:
    """Everything about a model that does not depend on which levels the rows hold.

    Its numeric columns are `products` and then the responses, less any offsets.
    """

    formula: Formula
    types: Mapping[str, ColumnType]
    weights: str | None = None
    freq: str | None = None
    required: tuple[str, ...] = ()  # labels such as cluster ids, without which a row is dropped
    learnt: Mapping[Node, Any] = field(default_factory=dict)  # the state of each learnt transform
    options: CellOptions = CellOptions()  # noqa: RUF009
    # Each (term's position, factor) whose margin the model spans, though the formula omits it.
    spanned: frozenset[tuple[int, Node]] = frozenset()
    membership: Membership | None = None
    where: Node | None = None  # the condition that a row must meet to be fitted
    timing: Timing | None = None
    by: tuple[str, ...] = ()  # the keys of a grouped fit, if `required` has cluster ids as well
    constraints: str | None = None  # on the coefficients, as the user wrote them

    @property
    def whole(self) -> Design:
        """The design of all the responses, if this is a block of them; else this one."""
        return self.membership.whole if self.membership else self

    @property
    def response_set(self) -> ResponseSet:
        return self.membership.responses if self.membership else tuple(range(len(self.targets)))

    @property
    def row_design(self) -> Design:
        """The design whose columns decide which rows are fitted."""
        return self.whole if self.membership and self.membership.reads_whole else self

    def level(self, written: object) -> str:
        """The name of a level that the formula spells out."""
        name = level_name(written)
        return folded(name) if self.options.similar_levels == "merge" else name

    def is_factor(self, node: Node) -> bool:
        if node.kind == "name":
            return self.types[node.value].kind == "text"
        return transform_of(node).is_factor

    def declared_levels(self, node: Node) -> Sequence[str]:
        """The order that a column's type or a transform gives its levels, if any."""
        if node.kind == "name":
            return self.types[node.value].levels
        return transform_of(node).levels(self.learnt.get(node))

    def is_boolean(self, node: Node) -> bool:
        """Whether this is true or false. Such a variable is coded as the number 1 or 0."""
        if node.kind == "name":
            return self.types[node.value].form == "boolean"
        if node.kind == "group" or node.calls("I"):
            return self.is_boolean(node.args[0])
        is_operator = (node.kind, node.value) in (("unary", "!"), ("call", "%in%"))
        return node.is_comparison or node.is_connective or is_operator

    def split(self, term: Term) -> tuple[tuple[Node, ...], list[Product]]:
        """A term's factors, and the products of its numeric variables."""
        numeric = [pieces(node) for node in term if not self.is_factor(node)]
        if prod(map(len, numeric)) > _limits.COLUMNS:
            raise too_many_columns("The polynomials multiply out too far", "Lower their degrees.")
        products = [combination[::-1] for combination in product(*numeric[::-1])]
        return tuple(filter(self.is_factor, term)), products

    @cached_property
    def variables(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(chain(*self.formula.terms, *self.formula.slopes)))

    @cached_property
    def predicting(self) -> Design:
        """The design of the terms that a prediction needs: all but any instruments."""
        if not self.formula.excluded:
            return self
        formula = self.formula._replace(terms=tuple(self.formula.included), excluded=range(0))
        return replace(self, formula=formula)

    @property
    def expressions(self) -> tuple[Node, ...]:
        """All that is computed from the columns when fitting."""
        return (*self.formula.responses, *self.variables, *self.formula.offsets)

    @cached_property
    def products(self) -> dict[Product, int]:
        found: dict[Product, int] = {}
        for term in (*self.formula.terms, *((node,) for node in chain(*self.formula.slopes))):
            for column in filter(None, self.split(term)[1]):
                found.setdefault(column, len(found))
            if len(found) + len(self.formula.responses) > _limits.COLUMNS:
                raise too_many_columns("The formula has too many columns", "Use fewer terms.")
        return found

    @cached_property
    def factor_sets(self) -> tuple[FactorSet, ...]:
        found: dict[tuple[Node, ...], set[int]] = {}
        for factors, products in map(self.split, self.formula.terms):
            if factors:
                found.setdefault(factors, set()).update(self.products[p] for p in products if p)
        return tuple(FactorSet(factors, tuple(sorted(found[factors]))) for factors in found)

    @cached_property
    def targets(self) -> tuple[Node, ...]:
        """The responses less the offsets."""
        responses, offsets = self.formula.responses, self.formula.offsets
        if not offsets:
            return responses
        minus = ("-",) * len(offsets)
        return tuple(Node("chain", minus, (y, *offsets), y.label) for y in responses)

    @cached_property
    def numeric(self) -> tuple[Product, ...]:
        return (*self.products, *((Piece(target),) for target in self.targets))

    @property
    def block_size(self) -> int:
        if {"<", ">"} & {*(self.constraints or "")}:  # Each response binds its own inequalities.
            return 1
        has_levels = self.factor_sets or self.absorbed
        return max(_BLOCK_SIZE_WITH_LEVELS if has_levels else _BLOCK_SIZE, len(self.products))

    @cached_property
    def plain(self) -> tuple[str | None, ...]:
        """For each numeric column, the name of the data's column that it is; None if computed."""
        return tuple(
            column[0].node.value if len(column) == 1 and column[0].node.kind == "name" else None
            for column in self.numeric
        )

    @cached_property
    def inputs(self) -> tuple[frozenset[str], ...]:
        """For each numeric column, the inputs that it is computed from."""
        return tuple(
            frozenset([name] if name else (n for piece in column for n in piece.node.columns()))
            for name, column in zip(self.plain, self.numeric, strict=True)
        )

    @cached_property
    def positions(self) -> dict[frozenset[Piece], int]:
        """The first numeric column that is each product, whatever the order of its pieces."""
        return {frozenset(column): j for j, column in reversed([*enumerate(self.numeric)])}

    @cached_property
    def computed(self) -> list[bool]:
        """For each numeric column, whether float64 may round it: a time, or an expression."""
        return [name is None or self.types[name].kind == "time" for name in self.plain]

    @cached_property
    def learnable(self) -> tuple[Node, ...]:
        """The transforms that have a state, inner ones first."""
        nodes = (node for top in (*self.targets, *self.variables) for node in top.walk())
        return tuple(dict.fromkeys(node for node in nodes if transform_of(node).is_learnt))

    @property
    def unlearnt(self) -> list[Node]:
        """The transforms whose state must still be learnt from the data."""
        return [node for node in self.learnable if node not in self.learnt]

    def needs(self, nodes: Iterable[Node], numbers: Sequence[str | None] = ()) -> Request:
        """The columns, and the forms of them, that some variables are computed from."""
        as_numbers, as_labels = dict.fromkeys(filter(None, numbers)), {}

        def visit(node: Node) -> None:
            if self.compares_labels(node):
                as_labels.update(dict.fromkeys(node.columns()))
            elif node.kind == "name":
                as_numbers[node.value] = None
            else:
                for arg in equalities(node) or node.args:
                    visit(arg)

        for node in nodes:
            if self.is_factor(node) and factor_input(node).kind == "name":
                as_labels[factor_input(node).value] = None
            else:
                visit(node)
        return Request(tuple(as_numbers), tuple(as_labels))

    def compares_labels(self, node: Node) -> bool:
        """Whether this is a test of equality on text, such as `town == "Oslo"`."""
        if not node.joins("==", "!="):
            return False
        kinds = {self.types[a.value].kind if a.kind == "name" else a.kind for a in node.args}
        return (
            "text" in kinds
            and all(a.kind in ("name", "text") for a in node.args)
            and "time" not in kinds
        )

    @cached_property
    def absorbed(self) -> tuple[tuple[str, ...], ...]:
        """The columns of each absorbed effect."""
        return tuple(tuple(node.columns()[0] for node in term) for term in self.formula.absorbed)

    @cached_property
    def slopes(self) -> tuple[tuple[int, ...], ...]:
        """For each absorbed effect, the numeric columns in which every level has its own slope."""
        if factor := next(filter(self.is_factor, chain(*self.formula.slopes)), None):
            raise BetahatError(
                f"An absorbed slope needs numbers or dates, but {factor.label} has levels. "
                "To absorb each combination of two factors, write state:year."
            )
        return tuple(tuple(self.products[Piece(n),] for n in own) for own in self.formula.slopes)

    @cached_property
    def request(self) -> Request:
        """What fitting reads."""
        numbers, labels, _ = self.needs(filter(None, [self.where]))
        return self.model_request.plus(numbers, labels)

    @cached_property
    def model_request(self) -> Request:
        """What fitting reads for the model itself, and not only for `where`."""
        if self.row_design is not self:
            return self.row_design.model_request
        responses = (Node("group", None, (y,)) for y in self.formula.responses)  # never factors
        nodes = (*responses, *self.variables, *self.formula.offsets)
        needed = self.needs(nodes, (self.weights, self.freq))
        if self.timing:
            needed = needed.plus(*self.timing.request(self.types)[:2])
        return needed.plus(labels=chain(self.required, *self.absorbed))

    @cached_property
    def prediction_request(self) -> Request:
        """What predicting reads."""
        needed = self.needs((*self.predicting.variables, *self.formula.offsets))
        return needed.plus(labels=chain(*self.absorbed))

    @cached_property
    def optional(self) -> dict[str, list[Node]]:
        """The columns that a fitted row may lack, each with the conditions that read it."""
        timed = self.timing.columns if self.timing else ()
        needed = chain((self.weights, self.freq), self.required, timed, *self.absorbed)
        return _only_in_conditions(self.expressions, needed)

    @cached_property
    def optional_in_prediction(self) -> dict[str, list[Node]]:
        nodes = (*self.predicting.variables, *self.formula.offsets)
        return _only_in_conditions(nodes, chain(*self.absorbed))

    @cached_property
    def _nodes(self) -> list[Node]:
        return [node for top in (*self.expressions, self.where) if top for node in top.walk()]

    @cached_property
    def binned(self) -> list[Node]:
        """The factors, such as cut(), that have no level for some values of their input."""
        inputs = (factor_input(node) for each in self.factor_sets for node in each.factors)
        return [node for node in inputs if transform_of(node).is_factor]

    @cached_property
    def calendar_calls(self) -> list[Node]:
        return [node for node in self._nodes if transform_of(node).reads_calendar]

    @cached_property
    def comparisons(self) -> list[Node]:
        """The formula's comparisons of numbers and of times, but not those of text."""
        nodes = (each for node in self._nodes for each in equalities(node) or [node])
        return [node for node in nodes if node.is_comparison and not self.compares_labels(node)]

    @cached_property
    def zoned(self) -> list[str]:
        """The columns in whose zones the formula's dates are read."""
        nodes = self.comparisons + self.calendar_calls
        return sorted({name for node in nodes for name in dates.zone_columns(node, self.types)})

    def sized(self, request: Request, source: Source, outputs: int = 0) -> Request:
        """The request with a chunk size, for a pass that makes `outputs` columns of its own.

        Chunks are long if the kernels read the columns in place, and else fit the cache.
        """
        width = len(self.row_design.numeric) + 1
        summed = min(width, len(self.products) + self.block_size + 1)  # columns at a time
        needs_copies = self.weights or self.freq or outputs or request.labels or any(self.computed)
        if source.in_memory and not needs_copies:
            rows = max((1 << 24) // width, 100 * summed)
        elif source.paths and request.labels:  # A file's chunks are only this long if it has ids.
            rows = min(1 << 20, (1 << 24) // (width + outputs))
        elif source.in_memory and self.absorbed:  # Each chunk pays for every level that it meets.
            rows = min(1 << (19 if outputs else 20), (1 << 24) // (width + outputs))
        else:
            rows = min(1 << 18, (1 << 23) // (width + outputs))
        if source.in_memory and source.rows and source.rows * width >= 1 << 21:
            rows = min(rows, -(-source.rows // 2))  # This much work is worth a second thread.
        # A chunk with too few rows for its columns looks collinear, and is summed the slow way.
        return Request(request.numbers, request.labels, max(rows, 4 * summed))


def _only_in_conditions(
    nodes: Iterable[Node], needed: Iterable[str | None]
) -> dict[str, list[Node]]:
    """The columns that are read only where a missing value need not matter.

    That is under `&`, `|`, ifelse() or %in%, or by a factor that has a level for missing values.
    """
    conditions: dict[str, list[Node]] = {}
    outside, pending = set(needed), list(nodes)
    for node in pending:
        if node.is_connective or keeps_missing(node) or transform_of(node).allows_missing:
            for name in node.columns():
                conditions.setdefault(name, []).append(node)
        elif node.kind == "name":
            outside.add(node.value)
        else:
            pending += node.args
    return {name: own for name, own in conditions.items() if name not in outside}


def require_columns(source: Source, names: Iterable[str]) -> None:
    known = set(source.names)
    for name in names:
        if name not in known:
            raise BetahatError(
                f"There is no column {name!r} in the data. {suggestion(name, source.names)}"
            )


def checked_zones(design: Design, source: Source) -> dict[str, ColumnType]:
    """Check the comparisons; give the types of the columns that meet a date, with exact zones."""
    for node in design.comparisons:
        dates.require_comparable(node, design.types)
    return {
        name: design.types[name]._replace(zone=source.zone(*unshifted([name])))
        for name in design.zoned
    }


def with_nesting_factors(design: Design) -> str:
    """The formula with `C(flag)/x` for `flag/x`, which asks for a slope in each of two groups."""
    text = design.formula.text
    for node in sorted(filter(design.is_boolean, design.formula.outer), key=lambda n: -n.start):
        text = f"{text[: node.start]}C({text[node.start : node.end]}){text[node.end :]}"
    return text


@lru_cache(maxsize=32)
def design_for(
    text: str,
    available: tuple[str, ...],
    types: tuple[tuple[str, ColumnType], ...],
    weights: str | None,
    freq: str | None,
    required: tuple[str, ...],
    options: CellOptions = CellOptions(),  # noqa: B008
) -> Design:
    text_columns = (name for name, kind in types if kind.kind == "text")
    formula = with_dot_options(expand(text, available), text_columns)
    return Design(formula, dict(types), weights, freq, required, options=options)


def weight_columns(weights: str | None, freq: str | None) -> tuple[str, ...]:
    for keyword, name in ("weights", weights), ("freq", freq):
        if name is not None and not (isinstance(name, str) and name):
            raise BetahatError(
                f"{keyword}= names a column of the data. Add the values as a column."
            )
    return tuple(filter(None, (weights, freq)))
