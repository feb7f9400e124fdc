"""The forms of argument that many functions take."""

from collections.abc import Collection, Hashable
from itertools import islice
from typing import Any

import numpy as np

from betahat._errors import BetahatError, listing
from betahat._limits import LISTED_VALUES


def require_choice(option: str, value: object, choices: Collection[object]) -> None:
    if not (isinstance(value, Hashable) and value in choices):
        offered = listing(map(repr, choices)).replace(" and ", " or ")
        raise BetahatError(f"{option}= is {offered}, not {value!r:.60}.")


def listed(given: Any) -> list[Any]:
    """None, one value or several, as a list."""
    if isinstance(given, str) or not np.iterable(given):
        return [] if given is None else [given]
    values = list(islice(given, LISTED_VALUES + 1))
    if values[LISTED_VALUES:]:
        raise BetahatError(f"An option lists over {LISTED_VALUES:,} values. Give fewer.")
    return values
