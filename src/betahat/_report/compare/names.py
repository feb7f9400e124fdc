"""The options of `compare` that refer to rows by name. A name that finds nothing is refused."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from betahat._errors import BetahatError, suggestion

OUTSIDE_BRACKETS = r"(?![^(\[]*[)\]])"  # no closing bracket comes before the next opening one


def _require_found(found: object, option: str, name: str, known: Any) -> None:
    if not found:
        raise BetahatError(
            f"{option}= names {name!r}, which is not in these fits. {suggestion(str(name), known)}"
        )


def matching(option: str, wanted: Sequence[str], terms: Mapping[str, str]) -> list[str]:
    """The rows that `wanted` gives by name, by term or by a pattern with *, in its order."""
    rows = []
    for name in wanted:
        found = [row for row, term in terms.items() if name in (row, term)]
        pattern = ".*".join(map(re.escape, name.split("*")))
        found = found or [row for row in terms if re.fullmatch(pattern, row)]
        _require_found(found, option, name, terms)
        rows += found
    return rows


class Labels:
    """Gives names their labels, and remembers the names so that an unused label can be refused."""

    def __init__(self, labels: Mapping[str, Any]) -> None:
        self._labels = labels
        self._seen: dict[str, None] = {}

    def _own(self, name: str) -> str:
        self._seen[name] = None
        return str(self._labels.get(name, name))

    def _part(self, name: str) -> str:
        factor, _, level = name.partition("[")
        if (label := self._own(factor)) != factor and level and name not in self._labels:
            return f"{label}: {level[:-1]}"
        return self._own(name)

    def __call__(self, name: str) -> str:
        """An interaction without a label of its own is the product of its parts' labels."""
        parts = re.split(":" + OUTSIDE_BRACKETS, name)
        labelled = list(map(self._part, parts))
        if labelled == parts or name in self._labels:
            return self._own(name)
        return " × ".join(labelled)

    def require_all_used(self) -> None:
        for name in self._labels:
            _require_found(name in self._seen, "labels", name, self._seen)
