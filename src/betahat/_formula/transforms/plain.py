"""The functions that learn nothing from the data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from betahat._core import elementary
from betahat._core.dd import DD, Floats
from betahat._formula.transforms.transform import Transform

_DERIVATIVES: dict[str, Callable[[Floats], Any]] = {
    "I": np.ones_like,
    "offset": np.ones_like,
    "log": lambda x: 1 / x,
    "log2": lambda x: 1 / (x * np.log(2)),
    "log10": lambda x: 1 / (x * np.log(10)),
    "log1p": lambda x: 1 / (1 + x),
    "exp": np.exp,
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "abs": np.sign,
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "tan": lambda x: 1 / np.cos(x) ** 2,
    "asinh": lambda x: 1 / np.hypot(1, x),
}


class Elementwise(Transform):
    """A function that NumPy and `elementary` both have, under the name that the formula uses."""

    needs_column = False

    def evaluate(self, values: Sequence[Any], state: None) -> Any:
        return getattr(elementary if isinstance(values[0], DD) else np, self.node.value)(*values)

    def derivatives(self, values: Sequence[Floats], state: None) -> Sequence[Any]:
        # 1 / x is a number where log(x) is not, so the function's own NaN is passed on.
        return [_DERIVATIVES[self.node.value](values[0]) + 0 * self.evaluate(values, state)]


class SquareRoot(Elementwise):
    is_monomial = True


class Absolute(SquareRoot):
    """|x| is the root of x², so it too keeps the relative rounding of its input."""

    def evaluate(self, values: Sequence[Any], state: None) -> Any:
        return abs(values[0])


class Identity(Elementwise):
    is_identity = True

    def evaluate(self, values: Sequence[Any], state: None) -> Any:
        return values[0]


class Offset(Identity):
    is_whole_term = needs_column = True


class Kept(NamedTuple):
    """The levels that had at least `min_count` rows."""

    levels: tuple[str, ...] = ("",)


class Categorical(Transform):
    """`C(x)`, whose levels are the distinct values of `x`. It is never evaluated as a number."""

    defaults: ClassVar[Mapping[str, object]] = {"contrast": "treatment"} | dict.fromkeys(
        ("ref", "levels", "missing", "min_count", "keep")
    )
    is_whole_term = is_factor = True
    state_type = Kept
    fixed_form = "C({x}, keep=['a', 'b'])"

    @property
    def is_learnt(self) -> bool:
        """`_models/common_levels.py` does the learning, for all such factors at once."""
        return self.options.get("min_count") is not None

    def problem(self) -> str:
        if isinstance(self.options["ref"], tuple):
            return "ref= is one level. For several, write i(x, ref=[1, 2])."
        if self.options["missing"] not in (None, "level"):
            return 'Write missing="level" to keep such rows. Without it they are left out.'
        least = self.options["min_count"]
        if self.is_learnt and not (isinstance(least, float) and least >= 1):
            return "min_count= is a number of rows, 1 or more."
        is_known = self.options["contrast"] in ("sum", "treatment", "none")
        return "" if is_known else 'contrast= is "treatment", "sum" or "none".'


class Indicators(Transform):
    """A column for each level but those in `ref`, whatever other terms the model has.

    `spellings.py` has already turned `i(period, treat)` into the product `i(period):treat`.
    """

    defaults: ClassVar[Mapping[str, object]] = {"ref": None}
    positional = ("ref",)
    is_whole_term = is_factor = True
