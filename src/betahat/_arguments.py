"""The forms of argument that many functions take."""

from collections.abc import Collection, Hashable
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from betahat._errors import BetahatError, listing
from betahat._limits import LISTED_VALUES


def require_choice(option: str, value: object, choices: Collection[object]) -> None:
    if not (isinstance(value, Hashable) and value in choices):
        offered = listing(map(repr, choices)).replace(" and ", " or ")
        raise BetahatError(f"{option}= is {offered}, not {value!r:.60}.")


def require_seed(seed: object) -> None:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise BetahatError("seed= is a whole number, 0 or more.")


def named_columns(keyword: str, names: Any) -> tuple[str, ...]:
    """The value of an option that names one column or several."""
    names = (names,) if isinstance(names, str) else names
    if not (
        isinstance(names, list | tuple) and names and all(isinstance(n, str) and n for n in names)
    ):
        raise BetahatError(f"{keyword}= names a column of the data, or is a list of such names.")
    return tuple(dict.fromkeys(names))


def listed(given: Any) -> list[Any]:
    """None, one value or several, as a list."""
    if isinstance(given, str) or not np.iterable(given):
        return [] if given is None else [given]
    values = list(islice(given, LISTED_VALUES + 1))
    if values[LISTED_VALUES:]:
        raise BetahatError(f"An option lists over {LISTED_VALUES:,} values. Give fewer.")
    return values
