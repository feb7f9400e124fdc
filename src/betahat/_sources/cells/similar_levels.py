"""Levels that may be one level spelt in two ways: NORTH and north, or 1.1 and 1.10."""

import re
from collections.abc import Iterable
from itertools import filterfalse
from unicodedata import normalize

from betahat._errors import BetahatError

# Curly quotes and dashes become plain ones, and three invisible characters are removed.
_TYPOGRAPHY = str.maketrans("‘’“”‐‑–—", "''\"\"----", "\u200b\ufeff\xad")
# The groups are the whole part, the fraction up to its last digit other than 0, and any zeros.
_FRACTION = re.compile(r"([-+]?\d*)[.,](\d*[1-9])(0*)").fullmatch
_EITHER = (
    "Join such levels with similar_levels='merge', or leave them apart with similar_levels='keep'."
)
FIT_AGAIN = (
    "A fit's levels cannot be joined afterwards, so fit all the rows with similar_levels='merge'. "
    "To leave such levels apart, fit or update with similar_levels='keep'."
)


def folded(level: str) -> str:
    """The form in which two spellings of one level are equal.

    It ignores case, Unicode variants such as full-width letters, repeated spaces and final full
    stops.
    """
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
        """Refuse labels such as 1.1 and 1.10, which are one number but may be two categories.

        `was_trimmed` says that the rows of an earlier fit never ended a fraction in 0. They can no
        longer be read, so they are assumed to have held the short spelling of each number.
        """
        for found in filter(None, map(_FRACTION, sorted(map(str.strip, cells)))):
            whole, digits, zeros = found.groups()
            if was_trimmed:
                self._add((whole, digits), f"{whole}.{digits}")
            self._add((whole, digits), f"{whole}.{digits}{zeros}")
