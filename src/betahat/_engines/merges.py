"""Merges for a fold of several values. Give their first argument with `partial`, which pickles."""

from collections.abc import Callable, Sequence
from operator import call
from typing import Any

Merge = Callable[[Any, Any], Any]


def merge_each(merge: Merge, first: Sequence[Any], second: Sequence[Any]) -> Any:
    """For values of one kind, such as one for each response."""
    return list(map(merge, first, second))


def merge_fields(merges: Sequence[Merge], first: Sequence[Any], second: Sequence[Any]) -> Any:
    """For values that each have a merge of their own."""
    return list(map(call, merges, first, second))
