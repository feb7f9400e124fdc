"""`lag`, `lead` and `diff` of any expression, rewritten so that only columns are ever shifted.

lag(log(x)) is log(lag(x)), and diff(x) is x - lag(x). A shifted column is then one more input,
which `_engines/lagged.py` supplies. So missing values, factors and rounding need no new rules.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from betahat import _limits
from betahat._errors import BetahatError
from betahat._formula.lagged_name import Lagged
from betahat._formula.syntax import Node, point_at, quote
from betahat._formula.transforms import transform_of
from betahat._formula.transforms.steps import equalities


def unshifted(names: Iterable[str]) -> tuple[str, ...]:
    """The columns of the data that these are made from."""
    return tuple(dict.fromkeys(n.column if isinstance(n, Lagged) else n for n in names))


def _shifted_name(name: str, periods: int) -> str:
    if isinstance(name, Lagged):
        return _shifted_name(name.column, name.periods + periods)
    if not periods:
        return name
    lagged = Lagged(f"{'lag' if periods > 0 else 'lead'}({quote(name)}, {abs(periods)})")
    lagged.column, lagged.periods = name, periods
    return lagged


def _shifted(node: Node, periods: int) -> Node:
    if node.kind == "name":
        name = _shifted_name(node.value, periods)
        return replace(node, value=name, label=name)
    return replace(node, args=tuple(_shifted(arg, periods) for arg in node.args))


def without_shift(text: str, call: Node, whole_term: bool) -> Node:
    """What a checked call stands for. Several periods, as in lag(x, 1:3), give a list of terms."""
    function, inner, periods = call.value, call.args[0], transform_of(call).options["k"]
    if function == "diff" and len([*inner.walk()]) > _limits.DIFFERENCED:
        raise point_at(
            text, call.start, "This diff() holds too much. Compute it as a column first."
        )
    for node in inner.walk():
        own = transform_of(node)
        # A shift would change what these learn, or give the first period a value: the level for
        # missing, or the False that %in% and is.na() make of a gap.
        is_unsafe = own.is_learnt or own.options.get("missing") == "level" or equalities(node)
        if is_unsafe or (own.is_whole_term and not whole_term):
            problem = f"{node.label} cannot be shifted as a whole, so put {function}() inside it."
            raise point_at(text, call.start, problem)
    if inner.kind == "list" or (isinstance(periods, tuple) and not whole_term):
        problem = f"A list of periods makes several predictors, so {function}() must stand alone."
        raise point_at(text, call.start, problem)

    def one(k: int, label: str) -> Node:
        node = _shifted(inner, -k if function == "lead" else k)
        if function == "diff":
            node = Node("group", None, (Node("chain", ("-",), (inner, node), label),))
        return replace(node, label=label, start=call.start)

    if not isinstance(periods, tuple):
        return one(int(periods), call.label)
    terms = (one(int(k), f"{function}({inner.label}, {k:.0f})") for k in periods)
    return replace(call, kind="list", value=None, args=tuple(terms))


def require_no_lags(part: object) -> None:
    """For a fit that has no `time=`."""
    for lagged in lagged_in(part):
        raise BetahatError(
            f"{lagged} needs to know when each row was observed. Fit the rows with time= (--time) "
            "for the column of dates or periods and, in a panel, unit= (--unit) for that of ids."
        )


def lagged_in(part: object) -> Iterator[Lagged]:
    """The shifted columns in a node, or in nested tuples of nodes, such as a formula."""
    if isinstance(part, Node):
        yield from (name for name in part.columns() if isinstance(name, Lagged))
    elif isinstance(part, tuple):
        for item in part:
            yield from lagged_in(item)
