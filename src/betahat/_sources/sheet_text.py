"""The cells of a sheet as delimited text, so that the rules for text files hold for them too."""

import re
from datetime import date
from typing import Any

import numpy as np

from betahat._sources.forks import polars_runs
from betahat._sources.numerals import POINT_OR_THOUSAND
from betahat._sources.numpy_columns import spell

_LOOKS_GROUPED = re.compile(POINT_OR_THOUSAND).fullmatch
_HAS_COMMA_OR_GROUPS = re.compile(r"\d[,，]|[,，]\d|\d\.\d{3}\.\d").search
_MANY = 100_000  # numbers; Polars spells them ten times as fast, which then repays importing it


def _written(cell: Any, decimal: str) -> str:
    if isinstance(cell, str):
        cell = " ".join(cell.splitlines())
        return '"' + cell.replace('"', '""') + '"' if '"' in cell or "\t" in cell else cell
    if isinstance(cell, bool):
        return str(cell).upper()
    text = spell(cell) or ""
    return text.replace(".", decimal) if decimal and not isinstance(cell, date) else text


def _spelt(numbers: Any) -> list[str]:
    if len(numbers) < _MANY or not polars_runs():
        return list(map(repr, numbers.tolist()))
    import polars as pl

    return pl.Series(numbers).cast(pl.String).to_list()


def as_text(rows: list[list[Any]], above: int, decimal: str) -> bytes:
    """A line for each row, so that line numbers are row numbers."""
    cells = np.array(rows, object).ravel()
    is_float = np.array([type(cell) is float for cell in cells.tolist()], bool)
    numbers = np.where(is_float, cells, np.array(np.nan, object)).astype(np.float64)
    is_plain = np.abs(numbers) < 2.0**53
    is_whole = is_plain & (numbers == np.rint(numbers))
    others = [_written(cell, decimal) for cell in cells[~is_plain].tolist()]
    fractions = _spelt(numbers[is_plain & ~is_whole])
    if decimal:
        fractions = [text.replace(".", decimal) for text in fractions]
    elif _HAS_COMMA_OR_GROUPS("\n".join(others)):  # beside those, 1.234 could pass for a thousand
        fractions = [text + "0" if _LOOKS_GROUPED(text) else text for text in fractions]
    cells[~is_plain], cells[is_plain & ~is_whole] = (
        np.array(t, object) for t in (others, fractions)
    )
    cells[is_whole] = np.array(_spelt(numbers[is_whole].astype(np.int64)), object)
    lines = map("\t".join, cells.reshape(len(rows), -1 if rows else 0).tolist())
    return "\n".join([*[""] * above, *lines, ""]).encode()
