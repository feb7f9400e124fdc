"""Levels that may be one level spelt in two ways: NORTH and north, or 1.1 and 1.10."""

import re
from collections.abc import Iterable
from itertools import filterfalse
from unicodedata import normalize

from betahat._errors import BetahatError

_TYPOGRAPHY = str.maketrans("‘’“”‐‑–—", "''\"\"----", "\u200b\ufeff\xad")  # the last are invisible
_FRACTION = re.compile(r"([-+]?\d*)[.,](\d*[1-9])(0*)").fullmatch
_EITHER = (
    "Join such levels with similar_levels='merge', or leave them apart with similar_levels='keep'."
)
FIT_AGAIN = (
    "A fit's levels cannot be joined afterwards, so fit all the rows with similar_levels='merge'. "
    "To leave such levels apart, fit or update with similar_levels='keep'."
)


def folded(level: str) -> str:
    """A level without its case, its width, repeated spaces or a final full stop."""
    plain = level if level.isascii() else normalize("NFKC", level).translate(_TYPOGRAPHY)
    return " ".join(plain.casefold().rstrip(".\0").split()) or level


def ambiguous_levels(column: str, first: str, second: str, remedy: str = _EITHER) -> BetahatError:
    first, second = sorted((first, second))
    return BetahatError(
        f"The levels {first!r} and {second!r} of {column} may be one level, spelt in two ways. "
        + remedy
    )


class Spellings:
    """Refuses the second spelling of any level of a column."""

    def __init__(self, column: str) -> None:
        self._column, self._seen, self._first = column, set[str](), dict[object, str]()

    def _add(self, key: object, spelling: str) -> None:
        if (first := self._first.setdefault(key, spelling)) != spelling:
            raise ambiguous_levels(self._column, first, spelling)

    def add_words(self, levels: Iterable[str]) -> None:
        new = list(filterfalse(self._seen.__contains__, levels))
        self._seen.update(new)
        for level in new:
            self._add(folded(level), level)

    def add_numbers(self, cells: Iterable[str], was_trimmed: bool) -> None:
        """`was_trimmed` says that earlier rows, which are gone, never ended a fraction in 0."""
        for found in filter(None, map(_FRACTION, sorted(map(str.strip, cells)))):
            whole, digits, zeros = found.groups()
            if was_trimmed:
                self._add((whole, digits), f"{whole}.{digits}")
            self._add((whole, digits), f"{whole}.{digits}{zeros}")
