"""Columns of Polars series.

Only methods that run on the calling thread are used on series in memory, so they also work in a
forked process. Those of the `str` namespace do not, and are kept for files.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from betahat._sources.cells.alike_times import read_alike
from betahat._sources.cells.numerals import is_money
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
    relabel,
)
from betahat._sources.frames.numpy_columns import ObjectColumn, array_of, remembered

_FLOAT64 = np.dtype(np.float64)


def polars_column(series: pl.Series) -> Column:
    kind = series.dtype
    if isinstance(kind, pl.Float64):  # the usual case, without the tests below
        return ArrayColumn(_FLOAT64, lambda rows: (_floats(_piece(series, rows)), None))
    if kind in (pl.String, pl.Null):
        return StringColumn(series)
    if isinstance(kind, pl.Enum):
        levels = kind.categories.to_list()
        return FactorColumn(len(series), lambda rows: _coded(_piece(series, rows), levels), levels)
    if kind == pl.Categorical:
        return FactorColumn(len(series), lambda rows: _categories(_piece(series, rows)), ())
    if kind in (pl.Decimal, pl.Int128, pl.UInt128):  # text keeps every digit
        return StringColumn(series, style=Style("number", "."))
    if kind in (pl.Object, pl.Binary):
        return ObjectColumn(array_of(series.to_list()))
    if kind.is_numeric() or kind.is_temporal() or kind == pl.Boolean:
        dtype = _fetch(series.clear())[0].dtype
        zone = zone_name(getattr(kind, "time_zone", None))
        return ArrayColumn(dtype, lambda rows: _fetch(_piece(series, rows)), zone)
    raise Unusable(kind)


def _piece(series: pl.Series, rows: slice) -> pl.Series:
    start, stop, _ = rows.indices(size := len(series))
    return series if stop - start == size else series.slice(start, stop - start)


def _floats(series: pl.Series) -> NDArray[Any]:
    if series.null_count() and len(series) > 10_000:  # `to_numpy` fills gaps 8 times as slowly
        series = series.zip_with(series.is_not_null(), pl.Series([np.nan], dtype=series.dtype))
    return series.to_numpy()


def _fetch(series: pl.Series) -> tuple[NDArray[Any], Mask]:
    if series.dtype == pl.Time:
        series = series.to_physical().cast(pl.Duration("ns"))
    if series.dtype == pl.Boolean and series.has_nulls():
        series = series.cast(pl.UInt8)
    if series.dtype.is_integer() and series.has_nulls():
        filled = series.to_numpy(masked=True)
        return np.asarray(filled.data), np.ma.getmaskarray(filled)
    return _floats(series) if series.dtype == pl.Float32 else series.to_numpy(), None


def _coded(series: pl.Series, levels: list[str]) -> Labels:
    codes, missing = _fetch(series.to_physical())
    return relabel(codes if missing is None else np.where(missing, np.int32(-1), codes), levels)


def _categories(series: pl.Series) -> Labels:
    """The codes may be a few of very many, since columns share their categories."""
    codes, used = as_labels(*_fetch(series.to_physical()))
    kind: Any = series.dtype
    return relabel(codes, [kind.categories[code] for code in used.tolist()])


def _code(series: pl.Series) -> Labels:
    categories = pl.Categories.random()  # its own, so that the codes count from zero
    coded = series.cast(pl.String).cast(pl.Categorical(categories))
    return _coded(coded, categories.to_series().to_list())


class StringColumn(TextColumn):
    """Text whose plain cells Polars converts, leaving only the others to Python."""

    def __init__(
        self, series: pl.Series, dialect: Dialect = IN_MEMORY, style: Style | None = None
    ) -> None:
        self.series, self.holds_text = series, series.dtype == pl.String

        def code(rows: slice) -> Labels:
            return _code(_piece(series, rows))

        super().__init__(len(series), code if dialect.in_file else remembered(code), dialect, style)

    def labels(self, rows: slice) -> tuple[Labels, frozenset[str]]:
        if self.style.whole and not self.dialect.has_numeric_spelling:
            cells = _piece(self.series, rows)
            keys = cells.cast(pl.Int64, strict=False)
            if keys.cast(pl.String).equals(cells):
                return as_labels(*_fetch(keys)), NO_WORDS
        labels, spellings = super().labels(rows)
        if self.series.dtype == pl.Decimal:  # 1.50 is the level 1.5
            names = [name.rstrip("0") if "." in name else name for name in labels.values]
            labels = relabel(labels.codes, names)
        return labels, spellings

    def _doubtful(self, quick: NDArray[Any]) -> NDArray[np.bool_]:
        odd = super()._doubtful(quick)
        has_whole = self.style.whole or self.style.huge or self.series.dtype != pl.String
        if self.style.kind == "number" and has_whole and not self._is_long_integers:
            odd |= past_float64(quick)
        return odd

    def _code_some(self, rows: slice, chosen: NDArray[np.bool_]) -> Labels:
        return _code(_piece(self.series, rows).filter(pl.Series(chosen)))

    @property
    def _is_long_integers(self) -> bool:
        return self.style.whole and self.style.huge

    def _quick(self, rows: slice) -> Numbers | None:
        style, dialect, cells = self.style, self.dialect, _piece(self.series, rows).cast(pl.String)
        if style.kind == "time" and dialect.in_file:
            lines = cells.fill_null("").str.join("\n").cast(pl.Binary).item()
            values, remainders = read_alike(lines, len(cells), style.order, style.date_format)
            return Numbers(values, remainders if remainders.any() else None)
        if style.kind != "number":
            return None
        if dialect.in_file and (not style.plain or style.mark == ","):
            cells = _bare_digits(cells, style)
        elif style.unit or style.mark == ",":
            return None
        if self._is_long_integers or not (style.mark or dialect.point_likely):
            return as_numbers(*_fetch(cells.cast(pl.Int64, strict=False)))._replace(unit=style.unit)
        return Numbers(cells.cast(pl.Float64, strict=False).to_numpy(), unit=style.unit)


def _bare_digits(cells: pl.Series, style: Style) -> pl.Series:
    """Take padding, the unit and digit grouping off the cells that have them in the usual way."""
    cell, group = pl.first(), "." if style.mark == "," else ","
    usable = cell.str.contains(group, literal=True).not_()
    if not style.plain:
        cell = cell.str.strip_chars()
        usable = pl.lit(True)
        if style.unit == "%":
            usable = cell.str.ends_with("%")
            cell = cell.str.strip_suffix("%").str.strip_chars_end() + "e-2"
        elif style.unit:
            if is_money(style.unit):
                cell = cell.str.strip_prefix(style.unit)
            cell = cell.str.strip_suffix(style.unit).str.strip_chars()
        grouped = rf"^-?[1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+([{style.mark}][0-9]+)?$"
        has_no_group = cell.str.contains(group, literal=True).not_()
        usable &= has_no_group | cell.str.contains(grouped) if style.mark else has_no_group
        cell = cell.str.replace_all(group, "", literal=True)
    if style.mark == ",":
        cell = cell.str.replace(",", ".", literal=True)
    return cells.to_frame().select(pl.when(usable).then(cell)).to_series()
