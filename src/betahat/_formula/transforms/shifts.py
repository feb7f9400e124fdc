"""The signatures of `lag`, `lead` and `diff`. They are never evaluated: see `_formula/lags.py`."""

from collections.abc import Mapping
from typing import ClassVar

from betahat._formula.syntax import as_tuple
from betahat._formula.transforms.transform import Transform

_MOST_PERIODS = 10**6


class Shift(Transform):
    defaults: ClassVar[Mapping[str, object]] = {"k": 1.0}
    positional = ("k",)

    def problem(self) -> str:
        periods = as_tuple(self.options["k"])
        if periods and all(
            isinstance(k, float) and abs(k) <= _MOST_PERIODS and k % 1 == 0 for k in periods
        ):
            return ""
        return f"Give a whole number of periods, as in {self.node.value}(x, 2)."
