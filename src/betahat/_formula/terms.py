"""Wilkinson's algebra of terms, in R's order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple, TypeAlias

from betahat import _limits
from betahat._errors import BetahatError
from betahat._formula.functions import checked
from betahat._formula.instruments import SPELLING, excluded_instruments, split_endogenous
from betahat._formula.spellings import respelt
from betahat._formula.syntax import Node, parse_formula, point_at
from betahat._formula.transforms import transform_of

Term: TypeAlias = tuple[Node, ...]  # the variables that it multiplies
_Terms: TypeAlias = dict[int, None]  # an ordered set; a term has a bit for each of its variables
_MOST_STEPS = 100 * _limits.TERMS
_NO_INSTRUMENTS = f"What follows '|' is absorbed as fixed effects. {SPELLING}"
_ONLY_COLUMNS = (
    "Only columns can be absorbed, as in firm + year. For arithmetic, add a column to the data."
)


class Formula(NamedTuple):
    text: str
    responses: tuple[Node, ...]
    terms: tuple[Term, ...]
    intercept: bool = True
    offsets: tuple[Node, ...] = ()
    absorbed: tuple[Term, ...] = ()  # after the bar
    dot: tuple[str, ...] = ()  # what `.` stood for
    # The position and description of each part that cannot mean what it appears to.
    mistakes: tuple[tuple[int, str], ...] = ()
    # Each place where a variable is written that has terms nested in it, as `a` has in `a / x`.
    outer: tuple[Node, ...] = ()
    # Positions in `terms`. The exogenous terms come first, then these, and the instruments last.
    endogenous: range = range(0)
    excluded: range = range(0)  # the terms that are summed but have no coefficient: instruments
    slopes: tuple[tuple[Node, ...], ...] = ()  # for each absorbed effect, what is in its brackets

    @property
    def effect_labels(self) -> list[str]:
        """The absorbed effects, such as `firm:year` and `state[year]`."""
        return [
            ":".join(node.columns()[0] for node in term)
            + f"[{', '.join(node.label for node in slopes)}]" * bool(slopes)
            for term, slopes in zip(self.absorbed, self.slopes, strict=True)
        ]

    @property
    def included(self) -> list[Term]:
        """The terms of the fitted equation."""
        return [term for index, term in enumerate(self.terms) if index not in self.excluded]

    def for_new_fit(self) -> Formula:
        """Refuse what only a saved model may have."""
        if self.mistakes:
            raise point_at(self.text, *self.mistakes[0])
        return self


class _Algebra:
    """Expands one side of a formula into terms.

    Each variable is given a bit, and a term is the integer with its variables' bits set. So
    crossing two terms is a bitwise or, and the order of an interaction is its count of bits.
    """

    def __init__(self, text: str, dot: Sequence[str], absorbs: bool = False) -> None:
        self.text, self.dot, self.absorbs = text, dot, absorbs
        self.variables: dict[Node, int] = {}
        self.intercept, self.steps = True, 0
        self.mistakes: list[tuple[int, str]] = []
        self.written: list[Node] = []  # every occurrence of a variable in the text
        self.outer = 0  # a bit for each variable on the left of a `/`

    def variable(self, node: Node) -> int:
        return 1 << self.variables.setdefault(node, len(self.variables))

    @property
    def nesting(self) -> tuple[Node, ...]:
        """Each place where a variable is written that has terms nested in it."""
        return tuple(node for node in self.written if self.variable(node) & self.outer)

    def gather(self, node: Node, terms: Iterable[int], into: _Terms | None = None) -> _Terms:
        """Add terms to an ordered set, and refuse a formula that expands past the limits."""
        result = {} if into is None else into
        for term in terms:
            result[term] = None
            self.steps += 1
            if len(result) > _limits.TERMS or self.steps > _MOST_STEPS:
                problem = f"This expands to more terms than the limit of {_limits.TERMS:,}. " + (
                    "Use fewer columns."
                    if node.kind == "dot"
                    else "(a + b + c)**2 gives only the two-way interactions."
                )
                raise point_at(self.text, node.start, problem)
        return result

    def not_arithmetic(self, node: Node) -> BetahatError:
        if self.absorbs:
            return point_at(self.text, node.start, _ONLY_COLUMNS)
        shown = self.text[node.start : node.start + len(node.label)][:60]
        problem = f"Outside a function, {shown} is not arithmetic. For that, write I({shown})."
        if node.joins(":"):
            problem = f"{shown} must cross different variables. For a product, write I(a * b)."
        elif node.kind == "power" and node.args[1].kind == "name":
            problem += f" To cross two columns, write {node.args[0].label}:{node.args[1].label}."
        return point_at(self.text, node.start, problem)

    def terms(self, node: Node, adding: bool = True) -> _Terms:
        """The terms of an expression. `adding` is false under a minus, where 1 and 0 swap roles."""
        match node.kind:
            case "group":
                return self.terms(node.args[0], adding)
            case "dot":
                return self.gather(node, (self.variable(Node("name", n, (), n)) for n in self.dot))
            case "number" if node.value in (0, 1):
                self.intercept = bool(node.value) == adding
                return {}
            case "unary" if node.value != "!":
                inner = self.terms(node.args[0], adding == (node.value == "+"))
                if node.value == "-" and inner:
                    raise self.not_arithmetic(node)
                return inner
            case "power":
                return self.power(node)
            case "index" if self.absorbs:  # The brackets are a variable that the factors cross.
                slopes = self.variable(_bracket(self.text, node))
                return {term | slopes: None for term in self.operand(node, node.args[0])}
            case "chain" if node.is_sum:
                return self.sum(node, adding)
            case "chain" if node.value[0] in ("*", "/", ":"):
                return self.product(node)
            case "chain" if node.value[0] == "|":
                raise point_at(self.text, node.start, "'|' goes once, last: y ~ x | firm + year.")
            case "number":
                raise point_at(self.text, node.start, "Only 0 and 1 stand alone in a formula.")
            case "chain" if any(arg.is_sum for arg in node.args):
                raise point_at(self.text, node.start, "Put the comparison in I(), as in I(x > 3).")
        variable = checked(self.text, node)
        if not variable.columns():
            raise point_at(self.text, node.start, "This term uses no column.")
        variables = variable.args if variable.kind == "list" else (variable,)  # as of lag(x, 1:3)
        self.written += variables
        return dict.fromkeys(map(self.variable, variables))

    def sum(self, node: Node, adding: bool) -> _Terms:
        result: _Terms = {}
        has_dot = bool(_dots(node))
        for index, operator in enumerate(("+", *node.value)):
            operand = node.args[index]
            terms = self.terms(operand, adding == (operator == "+"))
            if operator == "+":
                self.gather(node, terms, into=result)
                continue
            # `. - id` means what it says even if `.` has left that column out already.
            is_excluded = has_dot and operand.kind == "name"
            if terms and result.keys().isdisjoint(terms) and not is_excluded:
                problem = _removes_nothing(node.args[index - 1], operand, self.absorbs)
                self.mistakes.append((operand.start, problem))
            for term in terms:
                result.pop(term, None)
        return result

    def operand(self, whole: Node, node: Node) -> _Terms:
        if node.bare().kind == "number":
            raise self.not_arithmetic(whole)
        terms, inner = self.terms(node), node.bare()
        if inner.is_sum and any(arg.kind == "number" for arg in inner.args):
            problem = (
                f"In {inner.label}, the number only adds or removes the intercept. For arithmetic, "
                f"write I({inner.label}); otherwise move the number out of the brackets."
            )
            self.mistakes.append((inner.start, _ONLY_COLUMNS if self.absorbs else problem))
        return terms

    def product(self, node: Node) -> _Terms:
        left = self.operand(node, node.args[0])
        for operator, operand in zip(node.value, node.args[1:], strict=True):
            right = self.operand(node, operand)
            if len(left) == 1 and left == right:
                raise self.not_arithmetic(node)
            if operator == "/":
                outer = reduce(or_, left, 0)
                self.outer |= outer
                left = self.gather(node, (outer | term for term in right), into=left)
            else:
                both = self.gather(node, (a | b for a in left for b in right))
                left = both if operator == ":" else self.gather(node, [*right, *both], into=left)
        return left

    def power(self, node: Node) -> _Terms:
        base, exponent = self.operand(node, node.args[0]), node.args[1].bare()
        whole = exponent.kind == "number" and exponent.value >= 1 and exponent.value % 1 == 0
        if not whole or (len(base) < 2 and node.args[0].bare().kind != "dot"):
            raise self.not_arithmetic(node)
        result = base
        for _ in range(int(min(exponent.value, len(base))) - 1):
            result = self.gather(node, (a | b for a in base for b in result))
        return result

    def finish(self, node: Node) -> list[Term]:
        """The terms as tuples of variables, with main effects before interactions, as in R.

        An `i()` leads its term, so that its columns are always named like `period[7]:treat`.
        """
        found, variables = self.terms(node), list(self.variables)
        brackets = sum(self.variable(own) for own in variables if own.kind == "index")
        masks = sorted(found, key=lambda mask: (mask & ~brackets).bit_count())
        terms = ([variables[bit] for bit in _bits(mask)] for mask in masks)
        return [tuple(sorted(term, key=lambda v: not v.calls("i"))) for term in terms]


def _bracket(text: str, node: Node) -> Node:
    """The variables in the brackets of `state[year]`, as one node."""
    if node.args[1].kind == "list":
        problem = (
            "An absorbed slope comes with an intercept. Write state[year], in single brackets."
        )
        raise point_at(text, node.start, problem)
    variables = tuple(checked(text, argument) for argument in node.args[1:])
    for variable in variables:
        kinds = map(transform_of, variable.walk())
        if not variable.columns() or any(kind.is_learnt or kind.columns for kind in kinds):
            problem = "A slope takes a column, or arithmetic on columns: state[year, year**2]."
            raise point_at(text, variable.start, problem)
    return Node("index", None, variables)


def _with_slopes(terms: Sequence[Term]) -> dict[Term, tuple[Node, ...]]:
    """Each absorbed factor or combination, once, with the variables of all its slopes."""
    found: dict[Term, tuple[Node, ...]] = {}
    for term in terms:
        factors = tuple(node for node in term if node.kind != "index")
        slopes = (variable for node in term if node.kind == "index" for variable in node.args)
        found[factors] = tuple(dict.fromkeys([*found.get(factors, ()), *slopes]))
    return found


def _removes_nothing(before: Node, removed: Node, absorbs: bool) -> str:
    problem = f"In a formula '-' removes a term, but there is no {removed.spelling} to remove here."
    if absorbs:
        return f"{problem} {_ONLY_COLUMNS}"
    if removed.calls("offset"):
        return "To subtract an offset, write + offset(-x)."
    return f"{problem} To subtract, write I({before.spelling} - {removed.spelling})."


def _dots(node: Node) -> list[Node]:
    return [inner for inner in node.walk() if inner.kind == "dot"]


def _bits(mask: int) -> Iterable[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


def _responses(text: str, left: Node) -> tuple[Node, ...]:
    several = left.calls("cbind") or (left.is_sum and "+" in left.value)
    if several and (not left.args or "-" in left.value):
        raise point_at(text, left.start, "List responses as y1 + y2, and put arithmetic in I().")
    responses = tuple(checked(text, node, False) for node in (left.args if several else [left]))
    for node in responses:
        if not node.columns() or node.kind == "keyword":
            problem = "A response must use a column. Put arithmetic in I(), as in I(y + 1)."
            raise point_at(text, node.start, problem)
    return tuple(dict.fromkeys(responses))


def _column_of(node: Node) -> Node:
    return node.args[0] if node.calls("C") else node


def _repeated_after_bar(
    terms: Sequence[Term], absorbed: Sequence[Term]
) -> Iterable[tuple[int, str]]:
    """The predictors that are repeated after the bar, as R's `ivreg` lists its instruments."""
    predictors, effects = (
        [frozenset(map(_column_of, term)) for term in side] for side in (terms, absorbed)
    )
    for term, effect in zip(absorbed, effects, strict=True):
        # In `treat * post | id + post`, post is a predictor only because `*` brings it along.
        # Instruments for that interaction would have to be interactions too.
        is_margin = any(effect < p for p in predictors) and not any(effect < e for e in effects)
        if effect in predictors and not is_margin:
            name = ":".join(node.spelling for node in term)
            yield term[0].start, f"{name} is on both sides of '|': write it once. {_NO_INSTRUMENTS}"


@lru_cache(maxsize=64)
def _sides(text: str) -> tuple[Node, Node, tuple[str, ...], tuple[Node, ...]]:
    """The two sides, the columns named, and any endogenous variables and their instruments."""
    left, right, instruments = parse_formula(text)
    left, right, instruments = respelt(left), respelt(right), instruments and respelt(instruments)
    stages: tuple[Node, ...] = ()
    if instruments:
        right, endogenous = split_endogenous(text, right, instruments)
        stages = endogenous, instruments
    named = (name for side in (left, right, *stages) for name in side.columns())
    return left, right, tuple(dict.fromkeys(named)), stages


def _with_instruments(formula: Formula, stages: Sequence[Node]) -> Formula:
    text, exogenous, sides = formula.text, formula.terms, []
    for side in stages:
        algebra = _Algebra(text, ())
        sides.append(algebra.finish(side))
        if not (sides[-1] and algebra.intercept):
            problem = f"Name terms here; the intercept is set before the first '|'. {SPELLING}"
            raise point_at(text, side.start, problem)
        formula = formula._replace(
            mistakes=(*formula.mistakes, *algebra.mistakes), outer=formula.outer + algebra.nesting
        )
    instruments = excluded_instruments(text, formula.responses, exogenous, *sides)
    terms, stop = (*exogenous, *sides[0], *instruments), len(exogenous) + len(sides[0])
    return formula._replace(
        terms=terms, endogenous=range(len(exogenous), stop), excluded=range(stop, len(terms))
    )


def with_dot_options(formula: Formula, text_columns: Iterable[str]) -> Formula:
    """`C(., missing="level")` is `.` with those options for each of its text columns."""
    dots = (node for node in _dots(_sides(formula.text)[1]) if node.args)
    if (dot := next(dots, None)) is None:
        return formula
    factors = {}
    for name in set(text_columns).intersection(formula.dot):
        column = Node("name", name, (), name)
        call = Node("call", "C", (column, *dot.args), name, dot.start)
        factors[column] = checked(formula.text, call)
    terms = (tuple(factors.get(node, node) for node in term) for term in formula.terms)
    return formula._replace(terms=tuple(dict.fromkeys(terms)))


def mentioned(text: str) -> tuple[str, ...]:
    """The columns that a formula names."""
    if not isinstance(text, str):
        raise BetahatError(
            f"The formula must be text such as 'y ~ x', not {type(text).__name__}. "
            "For arrays, use ols_arrays(X, y), or betahat.sklearn for lasso and ridge."
        )
    return _sides(text)[2]


@lru_cache(maxsize=64)
def expand(text: str, available: tuple[str, ...] = ()) -> Formula:
    """Expand a formula; `.` stands for the `available` columns, less responses and effects."""
    left, right, _, stages = _sides(text)
    responses, absorbed, taken = _responses(text, left), {}, set(left.columns())
    taken.update(name for side in stages for name in side.columns())
    after_bar = _Algebra(text, (), absorbs=True)
    if right.value == ("|",):
        right, effects = right.args
        absorbed = _with_slopes(after_bar.finish(effects))
        for node in _dots(effects):
            after_bar.mistakes.append((node.start, f"Name each column. {_NO_INSTRUMENTS}"))
        if not absorbed:
            raise point_at(text, effects.start, "Name the columns to absorb: y ~ x | firm + year.")
        for node in (node for term in absorbed for node in term):
            if _column_of(node).kind != "name":
                problem = f"Only columns can be absorbed, as in firm:year. {_NO_INSTRUMENTS}"
                raise point_at(text, node.start, problem)
            if any(map(transform_of(node).options.get, ("missing", "min_count", "keep"))):
                problem = "Absorbed levels cannot be regrouped. Put this factor before the '|'."
                raise point_at(text, node.start, problem)
        taken.update(effects.columns())
    dot = tuple(name for name in available if name not in taken) if _dots(right) else ()
    algebra = _Algebra(text, dot)
    terms, offsets, modelled = [], [], set(responses)
    for term in algebra.finish(right):
        offset = next((node for node in term if node.calls("offset")), None)
        if offset and len(term) > 1:
            raise point_at(text, offset.start, "An offset cannot be part of an interaction.")
        if len(term) == 1 and term[0] in modelled:
            raise point_at(text, term[0].start, f"{term[0].label} cannot also be the response.")
        if offset:
            offsets.append(offset)
        else:
            terms.append(term)
    formula = Formula(
        text,
        responses,
        tuple(terms),
        algebra.intercept or bool(absorbed),
        tuple(offsets),
        tuple(absorbed),
        dot,
        (*algebra.mistakes, *after_bar.mistakes, *_repeated_after_bar(terms, [*absorbed])),
        algebra.nesting,
        slopes=tuple(absorbed.values()),
    )
    return _with_instruments(formula, stages) if stages else formula
