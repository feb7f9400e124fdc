"""Columns of Polars series.

Apart from the quick reading of text, only methods that run on the calling thread are used, so that
they also work in a forked process.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from betahat._sources.cells.style import Dialect, Style
from betahat._sources.cells.text_column import IN_MEMORY, FactorColumn, TextColumn, past_float64
from betahat._sources.cells.zones import zone_name
from betahat._sources.chunk import Labels
from betahat._sources.columns import (
    NO_WORDS,
    ArrayColumn,
    Column,
    Mask,
    Numbers,
    Unusable,
    as_labels,
    as_numbers,
    objects,
    relabel,
)
from betahat._sources.forks import polars_runs
from betahat._sources.frames.numpy_columns import ObjectColumn, array_of
from betahat._sources.frames.polars_text import parse_numbers, parse_times

_GLANCE = 1000  # rows that show whether a column has many distinct cells


def polars_column(series: pl.Series) -> Column:
    kind = series.dtype
    if kind in (pl.String, pl.Null):
        return StringColumn(series)
    if kind in (pl.Enum, pl.Categorical):
        levels = kind.categories.to_list() if isinstance(kind, pl.Enum) else ()
        return FactorColumn(len(series), lambda rows: _code_categories(series[rows]), levels)
    if kind in (pl.Decimal, pl.Int128, pl.UInt128):  # text keeps every digit
        return StringColumn(series, style=Style("number", "."))
    if kind in (pl.Object, pl.Binary):
        return ObjectColumn(array_of(series.to_list()))
    if kind.is_numeric() or kind.is_temporal() or kind == pl.Boolean:
        dtype = _fetch(series.clear())[0].dtype
        zone = zone_name(getattr(kind, "time_zone", None))
        return ArrayColumn(dtype, lambda rows: _fetch(series[rows]), zone)
    raise Unusable(kind)


def _fetch(series: pl.Series) -> tuple[NDArray[Any], Mask]:
    if series.dtype == pl.Time:
        series = series.to_physical().cast(pl.Duration("ns"))
    if series.dtype == pl.Boolean and series.has_nulls():
        series = series.cast(pl.UInt8)
    if series.dtype.is_integer() and series.has_nulls():
        filled = series.to_numpy(masked=True)
        return np.asarray(filled.data), np.ma.getmaskarray(filled)
    return series.to_numpy(), None


def _one_of_each(series: pl.Series, keys: Labels) -> pl.Series:
    """A cell for each code, in the order of the codes."""
    rows = np.empty(len(keys.values) + 1, np.intp)  # The code -1 takes the last entry.
    rows[keys.codes] = np.arange(len(series))
    return series[rows[:-1]]


def _code_categories(series: pl.Series) -> Labels:
    """The stored codes may be a few of very many, since columns share their categories."""
    keys = as_labels(*_fetch(series.to_physical()))
    return Labels(keys.codes, objects(_one_of_each(series, keys).to_list()))


def _code_text(series: pl.Series) -> Labels:
    series = series.cast(pl.String)
    # For ids, sorting the cells' hashes is twice as quick as making categories of them.
    if len(series) > _GLANCE and 2 * series[:_GLANCE].n_unique() > _GLANCE and polars_runs():
        keys = as_labels(series.hash().to_numpy().view(np.int64), series.is_null().to_numpy())
        distinct = _one_of_each(series, keys)
        if distinct[keys.codes[keys.codes >= 0]].equals(series.drop_nulls()):  # No hash is shared.
            return Labels(keys.codes, objects(distinct.to_list()))
    return _code_categories(series.cast(pl.Categorical(pl.Categories.random())))


class StringColumn(TextColumn):
    """Text whose usual cells Polars converts, leaving only the others to Python."""

    def __init__(
        self, series: pl.Series, dialect: Dialect = IN_MEMORY, style: Style | None = None
    ) -> None:
        self.series, self.holds_text = series, series.dtype == pl.String
        super().__init__(len(series), lambda rows: _code_text(series[rows]), dialect, style)

    def labels(self, rows: slice) -> tuple[Labels, frozenset[str]]:
        if self.style.whole and not self.dialect.has_numeric_spelling:
            cells = self.series[rows]
            keys = cells.cast(pl.Int64, strict=False)
            if keys.cast(pl.String).equals(cells):
                return as_labels(*_fetch(keys)), NO_WORDS
        labels, spellings = super().labels(rows)
        if self.series.dtype == pl.Decimal:  # 1.50 is the level 1.5
            names = [name.rstrip("0") if "." in name else name for name in labels.values]
            labels = relabel(labels.codes, names)
        return labels, spellings

    def _code_some(self, rows: slice, chosen: NDArray[np.bool_]) -> Labels:
        return _code_text(self.series[rows].filter(pl.Series(chosen)))

    def _quick(self, rows: slice) -> Numbers | None:
        style, dialect, cells = self.style, self.dialect, self.series[rows].cast(pl.String)
        if style.kind not in ("number", "time") or style.period or not polars_runs():
            return None
        if dialect.has_numeric_spelling:  # Python reads these, and reports how they were spelt.
            cells = cells.set(cells.str.strip_chars().is_in(dialect.missing), None)
        if style.kind == "time":
            return as_numbers(parse_times(cells, style))
        numbers = as_numbers(*_fetch(parse_numbers(cells, style, dialect.point_likely)))
        if numbers.values.dtype.kind == "f" and (style.whole or style.huge or not self.holds_text):
            numbers = Numbers(np.where(past_float64(numbers.values), np.nan, numbers.values))
        return numbers._replace(unit=style.unit)
