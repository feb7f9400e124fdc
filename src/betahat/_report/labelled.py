"""Arrays whose entries have names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from betahat._core.dd import Floats
from betahat._errors import BetahatError, suggestion
from betahat._report import text


class UnknownNameError(BetahatError, KeyError):
    __str__ = BetahatError.__str__


def _loosely(name: str) -> str:
    return "".join(name.replace("**", "^").replace("`", "").replace("np.", "").split())


def position(name: str, names: Sequence[str]) -> int:
    """Find a name, forgiving spaces and the two spellings of a power."""
    if name in names:
        return names.index(name)
    close = [index for index, other in enumerate(names) if _loosely(other) == _loosely(name)]
    if len(close) != 1:
        raise UnknownNameError(f"There is no {name!r} in this fit. {suggestion(name, names)}")
    return close[0]


# pandas keeps the labels only of a Mapping. Like a pandas Series, and unlike a dict, this one
# iterates over its values, so that `intercept, slope = fit.coef` works.
@Mapping.register
class Labelled(NDArrayOperatorsMixin):
    """A read-only array that can also be indexed by name.

    `values["area"]`, `values[1]`, `dict(values)`, `pd.Series(values)` and `np.asarray(values)` all
    work. Arithmetic gives plain arrays.

    Examples
    --------
    >>> import betahat as bh
    >>> fit = bh.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [2.0, 4.5, 5.5, 8.0]})
    >>> round(fit.coef["x"], 2), round(fit.confint()["x", "conf_lo"], 2)
    (1.9, 0.99)
    """

    __slots__ = ("_axes", "_values")

    def __init__(self, values: Floats, *axes: Sequence[str]) -> None:
        self._values, self._axes = values.view(), axes
        self._values.flags.writeable = False

    @property
    def names(self) -> Sequence[str]:
        return self._axes[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._values.shape

    def keys(self) -> Sequence[str]:
        return self.names

    def items(self) -> Iterator[tuple[str, Any]]:
        return zip(self.names, self.tolist(), strict=True)

    def tolist(self) -> list[Any]:
        return self._values.tolist()

    values = tolist

    def to_pandas(self) -> Any:
        """A Series, or for a matrix a DataFrame, with the names as its labels."""
        import pandas as pd

        kind = pd.DataFrame if self._axes[1:] else pd.Series
        return kind(self._values.copy(), *map(list, self._axes))

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, key: Any) -> Any:
        def resolve(part: Any, names: Sequence[str]) -> Any:
            if isinstance(part, list):
                return [resolve(item, names) for item in part]
            return position(part, names) if isinstance(part, str) else part

        parts = key if isinstance(key, tuple) else (key,)
        index = (*map(resolve, parts, self._axes), *parts[len(self._axes) :])
        found = self._values[index]
        if isinstance(key, str) and found.ndim:
            return Labelled(found, *self._axes[1:])
        return found if found.ndim else float(found)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self._values, dtype, copy=copy)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The values as an Arrow column, which is how Polars takes them."""
        import polars as pl

        return pl.Series(self._values).__arrow_c_stream__(requested_schema)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, Labelled) for target in options.get("out", ())):
            return ufunc(*map(np.asarray, inputs))  # so `b *= 2` rebinds b, as for a tuple
        return getattr(ufunc, method)(*map(np.asarray, inputs), **options)

    def __repr__(self) -> str:
        header = ["", *(self._axes[1] if self._axes[1:] else [""])]
        figures = self._values.reshape(len(self), len(header) - 1)
        rows = [
            [name, *(text.number(v, 6) for v in row)]
            for name, row in zip(self.names, figures, strict=True)
        ]
        return "\n".join(text.table(header, rows, align=range(1, len(header)))).lstrip("\n")


class LabelledMatrix(np.ndarray[Any, np.dtype[np.float64]]):
    """A NumPy array in every respect, which can also be indexed by name, as in `vcov["a", "b"]`.

    What is computed from it has no names. `to_pandas()` gives a DataFrame with them.
    """

    _labelled: Labelled | None = None  # NumPy's own views and copies keep this default

    @staticmethod
    def of(values: Floats, rows: Sequence[str], columns: Sequence[str]) -> LabelledMatrix:
        plain = values.copy()
        matrix = plain.view(LabelledMatrix)
        matrix._labelled = Labelled(plain, rows, columns)
        return matrix

    def to_pandas(self) -> Any:
        if self._labelled is None:
            raise BetahatError("This copy has no names. Call to_pandas() on the fit's own matrix.")
        return self._labelled.to_pandas()

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if self._labelled is not None and any(np.asarray(p).dtype.kind == "U" for p in parts):
            return self._labelled[key]
        return np.asarray(self)[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self) if self._labelled is None else self._labelled)

    __str__ = __repr__
