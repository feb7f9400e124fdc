"""Figures as people copy them from a paper, turned into full vectors and symmetric matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat._core.dd import Floats
from betahat._errors import BetahatError, count, listing


def labels_of(values: Any) -> list[str] | None:
    """The names that a data frame, a series, a dict or a `Labelled` carries."""
    if hasattr(values, "columns"):
        labels = list(values.columns)
    else:
        labels = list(values.keys()) if hasattr(values, "keys") else []
    return labels if labels and all(isinstance(label, str) for label in labels) else None


def _numbers(what: str, values: Any) -> Floats:
    try:
        return np.array(values, np.float64)  # None becomes NaN
    except (TypeError, ValueError):
        raise BetahatError(f"{what}= must hold numbers only.") from None


def _order(what: str, labels: list[str], names: Sequence[str]) -> list[int]:
    place = {label: j for j, label in enumerate(labels)}
    if lacking := [name for name in names if name not in place]:
        raise BetahatError(
            f"{what}= has no figure for {listing(lacking)}; it has {listing(labels)}."
        )
    return [place[name] for name in names]


def vector(what: str, values: Any, names: Sequence[str]) -> Floats:
    """One figure for each name, matched by label if they have labels."""
    if labels := labels_of(values):
        values = [values[labels[j]] for j in _order(what, labels, names)]
    figures = _numbers(what, values).ravel()
    if len(figures) != len(names):
        raise BetahatError(f"{what}= has {count(len(figures), 'figure')} for {len(names)} names.")
    if lacking := [name for name, v in zip(names, figures, strict=True) if not np.isfinite(v)]:
        raise BetahatError(f"{what}= has no finite figure for {listing(lacking)}.")
    return figures


def _as_square(what: str, values: Any, size: int) -> Floats:
    """Rows of any triangle, with or without its diagonal, in a square with NaN elsewhere."""
    if hasattr(values, "__array__"):
        values = np.asarray(values).tolist()
    listed = values if isinstance(values, list | tuple) else [values]
    rows = [row for each in listed if len(row := _numbers(what, each).ravel())]
    lengths, square = [len(row) for row in rows], np.full((size, size), np.nan)
    if lengths == [size] * size:
        return np.array(rows)
    for skip in 0, 1:  # a triangle with its diagonal, and one without
        rising = list(range(1, size + 1 - skip))
        if lengths in (rising, rising[::-1]):
            cells = (
                np.tril_indices(size, -skip) if lengths == rising else np.triu_indices(size, skip)
            )
            square[cells] = np.concatenate([[], *rows])
            return square
    raise BetahatError(
        f"{what}= must be a {size} x {size} matrix or the rows of one of its triangles, such as "
        f"[[r21], [r31, r32]]; its rows have {listing(map(str, lengths), most=12) or 'no'} figures."
    )


def _labelled_square(what: str, values: Any, labels: list[str], names: Sequence[str]) -> Floats:
    if isinstance(values, dict):
        parts = values.values()
        values = [[c.get(n) for n in labels] if isinstance(c, dict) else c for c in parts]
    square, columns = _as_square(what, values, len(labels)), _order(what, labels, names)
    row_labels = list(values.index) if hasattr(values, "iloc") else labels
    rows = _order(what, row_labels, names) if set(row_labels) == set(labels) else columns
    return square[np.ix_(rows, columns)]


def symmetric(what: str, values: Any, names: Sequence[str]) -> Floats:
    """The whole matrix. The diagonal is NaN where it was not given."""
    if labels := labels_of(values):
        square = _labelled_square(what, values, labels, names)
    else:
        square = _as_square(what, values, len(names))
    halves = np.tril_indices(len(names), -1), np.triu_indices(len(names), 1)
    for half in halves:
        if (square[half] == 0).all() and np.nan_to_num(square.T[half]).any():
            square[half] = np.nan  # as numpy.tril and numpy.triu leave it
    size = np.sqrt(np.abs(np.nan_to_num(square.diagonal(), nan=1.0)))
    whole = np.where(np.isnan(square), square.T, square)
    for j, k in np.argwhere(~np.isfinite(whole) & ~np.eye(len(names), dtype=bool))[:1]:
        raise BetahatError(f"{what}= has no finite figure for {names[j]} with {names[k]}.")
    for j, k in np.argwhere(np.abs(whole - whole.T) > 1e-9 * np.outer(size, size))[:1]:
        raise BetahatError(
            f"{what}= gives both {whole[j, k]:.10g} and {whole[k, j]:.10g} for {names[j]} with "
            f"{names[k]}. If its triangles describe two groups, pass one triangle."
        )
    return (whole + whole.T) / 2
