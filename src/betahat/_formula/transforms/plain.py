"""The functions that learn nothing from the data."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from betahat._core import elementary
from betahat._core.dd import DD
from betahat._formula.transforms.transform import Transform


class Elementwise(Transform):
    """A function that NumPy and `elementary` both have, under the name that the formula uses."""

    needs_column = False

    def evaluate(self, values: Sequence[Any], state: None) -> Any:
        return getattr(elementary if isinstance(values[0], DD) else np, self.node.value)(*values)


class SquareRoot(Elementwise):
    is_monomial = True


class Absolute(SquareRoot):
    def evaluate(self, values: Sequence[Any], state: None) -> Any:
        return abs(values[0])


class Identity(Elementwise):
    is_identity = True

    def evaluate(self, values: Sequence[Any], state: None) -> Any:
        return values[0]


class Offset(Identity):
    is_whole_term = needs_column = True


class Categorical(Transform):
    """`C(x)`, whose levels are the distinct values of `x`. It is never evaluated as a number."""

    defaults: ClassVar[Mapping[str, object]] = {"ref": None, "contrast": "treatment"}
    is_whole_term = is_factor = True

    def problem(self) -> str:
        is_known = self.options["contrast"] in ("sum", "treatment")
        return "" if is_known else 'contrast= is "treatment" or "sum".'
