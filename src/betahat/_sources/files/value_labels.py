"""Columns whose values have labels, as in Stata and SPSS."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from betahat._sources.cells.style import Unreadable
from betahat._sources.cells.text_column import FactorColumn
from betahat._sources.chunk import ColumnType, Labels
from betahat._sources.columns import Column, Numbers, as_numbers, code_cells, relabel
from betahat._sources.frames.numpy_columns import spell

_SAYS_MISSING = re.compile(
    r"\b(refus(ed|al)|do(n.?t| not|es not) know|no (answer|response)|missing|unknown|inapplicable"
    r"|not (applicable|answered|asked|stated|ascertained|known|in universe))\W*$"
    r"|^(refus|don.?t know|prefer not)|^(dk|na|n/a|dk/na|iap|niu)$",
    re.IGNORECASE,
).search
_SAYS_AMOUNT = re.compile(r"\d|\b(more|over|above|older|less|under|below|top.?cod)", re.I).search
_IS_USUAL_CODE = re.compile(r"-\d+|9*[6-9]|77+|88+").fullmatch


def _missing_codes(labels: Mapping[float, str], values: set[float]) -> Iterator[float]:
    """The labelled values that seem to stand for no answer.

    Either the label says so, or the value is a usual code that lies apart from the unlabelled
    values. A label such as "99 or more" names an amount, and so do those at both ends of a scale.
    """
    codes = {
        value
        for value, label in labels.items()
        if _IS_USUAL_CODE(f"{value:g}") and not _SAYS_AMOUNT(label)
    }
    anchors = [v for v, label in labels.items() if v not in codes and not _SAYS_MISSING(label)]
    unlabelled = values - labels.keys()
    low, high = min(unlabelled, default=-np.inf), max(unlabelled, default=np.inf)
    for value in sorted(values & labels.keys()):
        is_apart = value < low - 1 or value > high + 1 or value < 0 <= low
        ends_scale = (
            abs(value) < 10 and len(anchors) == 1 and (anchors[0] - low) * (value - low) <= 0
        )
        if _SAYS_MISSING(labels[value]) or (value in codes and is_apart and not ends_scale):
            yield value


class LabelledColumn(Column):
    """Codes, some of which have labels. It is a factor of the labels if `is_factor` is set."""

    def __init__(
        self,
        codes: Column,
        cells: list[Any],
        labels: dict[Any, str],
        is_factor: bool,
        na: list[str] | None,
    ) -> None:
        self._codes, self._na = codes, na
        self._labels = {code: text for code, text in labels.items() if not isinstance(code, str)}
        self._factor = _factor(cells, labels) if is_factor else None

    def type(self) -> ColumnType:
        return self._factor.type()._replace(form="labelled") if self._factor else self._codes.type()

    def is_blank(self) -> bool:
        return self._codes.is_blank()

    def labels(self, rows: slice) -> tuple[Labels, frozenset[str]]:
        return (self._factor or self._codes).labels(rows)

    def numbers(self, rows: slice) -> Numbers:
        """The codes. `na=` may name a missing one by its label."""
        numbers = self._codes.numbers(rows)
        if self._na is not None:
            listed = [code for code, label in self._labels.items() if label in self._na]
            if (is_listed := np.isin(numbers.values, listed)).any():
                words = frozenset(map(self._labels.__getitem__, set(numbers.values[is_listed])))
                return as_numbers(numbers.values, is_listed)._replace(spellings=words)
            return numbers
        values = np.unique(numbers.values[np.isfinite(numbers.values)])
        if codes := list(_missing_codes(self._labels, set(values.tolist()))):
            # The remedy names labels, because the same numbers may be real in other columns.
            labels = [self._labels[code] for code in codes]
            raise Unreadable(
                f"{codes[0]:.15g}",
                f"whose label {self._labels[codes[0]]!r} suggests a code for a missing value. If "
                f"it is one, list it with na={labels}; if it is real, say so with na='NA'.",
                int((numbers.values == codes[0]).argmax()),
            )
        return numbers


def _factor(cells: list[Any], labels: dict[Any, str]) -> FactorColumn:
    """Levels in the order of their codes. Two codes with one label stay apart."""
    names, taken = {}, set()
    for code in sorted(labels, key=lambda code: (type(code) is str, code)):
        label = labels[code]
        names[code] = f"{label} ({spell(code)})" if label in taken else label
        taken.add(label)
    named = [names.get(cell) or spell(cell) for cell in cells]
    return FactorColumn(
        len(named), lambda rows: relabel(*code_cells(named[rows])), [*names.values()]
    )
