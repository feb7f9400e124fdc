"""ifelse(), pmax() and pmin(): each row takes its value from one of two expressions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat._core.dd import DD, Floats, rounded
from betahat._formula.transforms.transform import Transform


def choose(test: Any, yes: Any, no: Any) -> Any:
    """`yes` where the test is not 0, `no` where it is, and NaN where it is NaN."""
    if isinstance(yes, DD):
        no = DD.of(no)
        return DD(choose(test, yes.hi, no.hi), choose(test, yes.lo, no.lo))
    return np.where(np.isnan(test), np.nan, np.where(test, yes, no))


class IfElse(Transform):
    inputs, allows_missing = 3, True

    def evaluate(self, values: Sequence[Any], state: None) -> Any:
        test, yes, no = values
        return choose(rounded(test), yes, no)

    def derivatives(self, values: Sequence[Floats], state: None) -> Sequence[Any]:
        return [0.0, 1.0 * (values[0] != 0), 1.0 * (values[0] == 0)]


class Extreme(Transform):
    """pmax() and pmin()."""

    inputs = 2

    def _prefers_first(self, a: Any, b: Any) -> Any:
        """1 or 0, and a half where they tie: the slope at a kink is the mean of its two sides."""
        return np.heaviside(rounded(a - b if self.node.value == "pmax" else b - a), 0.5)

    def evaluate(self, values: Sequence[Any], state: None) -> Any:
        return choose(self._prefers_first(*values), *values)

    def derivatives(self, values: Sequence[Floats], state: None) -> Sequence[Any]:
        first = self._prefers_first(*values)
        return [first, 1 - first]
