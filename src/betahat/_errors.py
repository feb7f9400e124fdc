"""The one kind of error that betahat raises on purpose."""

import re
from collections.abc import Iterable

# A password in a URI, also in one that was cut short before its @, or in a list of settings.
_PASSWORD = (
    r"(?i)(\w\w:/+[^:/\s\[]*:)(?:.*(?=@)|(?!\d+\b)\S+)|((?:password|pwd) ?= ?)(?:'.*'|[^=\s]\S*)"
)


class BetahatError(ValueError):
    """A refusal: the message names the cause and, where there is one, the remedy."""

    __module__ = "betahat"

    def __init__(self, message: str = "") -> None:
        """A message may quote any argument, and a database's URI may be given in a wrong place."""
        super().__init__(re.sub(_PASSWORD, r"\1\2***", message))


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest of `known`, or lists the first few of them."""
    from difflib import get_close_matches

    choices = list(known)
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]!r}?"
    return f"Choose from {listing(map(repr, choices), most=12)}." if choices else ""


def listing(items: Iterable[str], most: int = 6) -> str:
    """`a, b and c`, cut short after `most` items."""
    words = list(items)
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def count(number: float, noun: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"
