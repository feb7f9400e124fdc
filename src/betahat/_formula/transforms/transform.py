"""All that the rest of the package asks of a function in a formula."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

from numpy.typing import NDArray

from betahat._core.dd import Floats
from betahat._core.moments import CentredMoments
from betahat._errors import BetahatError
from betahat._formula.syntax import Node

T = TypeVar("T")


class TrainingRows(Protocol):
    """The rows where a transform's first input is present. Each method reads them once."""

    def moments(self, state: Any = None) -> CentredMoments:
        """The moments of that input or, given a state, of the transform's columns under it."""

    def fold(self, function: Callable[[Floats, Floats | None], T], merge: Callable[[T, T], T]) -> T:
        """Merge what `function` makes of each chunk's values and frequencies. Both must pickle."""


class Transform:
    """One call in a formula. A subclass overrides `evaluate`, and whichever defaults do not fit."""

    inputs = 1  # The number of leading arguments that are expressions. The rest are options.
    defaults: ClassVar[Mapping[str, object]] = {}  # Each option, and its value if it is not given.
    positional: tuple[str, ...] = ()  # The options that may be given without their names, in order.
    is_whole_term = False  # Whether it may not be part of an expression.
    needs_column = True  # If not, it also applies to constants, as in log(2).
    is_factor = False  # If so, `evaluate` gives positions among `levels`.
    is_identity = False  # Whether its value is that of its input.
    removes_origin = False  # Whether it turns a date into a plain number.
    is_step = False  # Whether it is constant between jumps, as floor() is, and so has no slope.
    reads_calendar = False  # If so, a step's input is a date, and comes as a whole local day.
    allows_missing = False  # Whether it may have a value where an input is missing.

    # A learnt transform has a state: a NamedTuple whose fields are floats or tuples of floats, each
    # with a default. Model files hold those fields by name.
    state_type: Any = None
    fixed_form = "a term in {x} that has fixed numbers"  # Offered where nothing can be learnt.
    is_convertible = False  # Whether it has `change_of_basis` and `joined`.

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def options(self) -> dict[str, Any]:
        return dict(argument.value for argument in self.node.args if argument.kind == "option")

    def problem(self) -> str:
        """A sentence on what is wrong with the options, or "" if nothing is."""
        return ""

    @property
    def columns(self) -> Sequence[str]:
        """The names of its columns, if `evaluate` gives a list of them."""
        return ()

    def levels(self, state: Any) -> Sequence[str]:
        """The names of a factor's levels, in order."""
        return ()

    @property
    def is_monomial(self) -> bool:
        """Whether it is a power of its input, and so keeps that input's relative rounding error."""
        return self.is_identity

    @property
    def is_learnt(self) -> bool:
        return self.state_type is not None

    def learn(self, rows: TrainingRows) -> Any:
        """The state, which is then fixed for fitting and for predicting."""
        raise NotImplementedError

    def accepts(self, state: Any) -> bool:
        """Whether a state from a model file is one that `learn` could have given."""
        return True

    def evaluate(self, values: Sequence[Any], state: Any) -> Any:
        """Its column or columns, from those of its inputs: all float64 arrays, or all `DD`.

        A float64 result for `DD` inputs is taken to be exact.
        """
        raise NotImplementedError

    def derivatives(self, values: Sequence[Floats], state: Any) -> Sequence[Any]:
        """For each input, the derivative of what `evaluate` gives: a column, or a list of them.

        All are in float64, and a number may stand for a constant column. Factors and steps are
        never asked.
        """
        raise BetahatError(f"{self.node.label} has no derivative. Use marginal_means() instead.")

    # Unless a transform is convertible, `update` keeps its state and `merge` refuses unequal ones.

    def change_of_basis(self, old: Any, new: Any) -> NDArray[Any]:
        """The lower-triangular matrix of Decimals that turns (1, old columns) into (1, new)."""
        raise NotImplementedError

    def joined(self, parts: Sequence[tuple[Any, CentredMoments]]) -> Any:
        """The state of all the rows, from each part's state and the moments of its columns."""
        raise NotImplementedError
