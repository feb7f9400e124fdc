"""Columns of Arrow arrays. Only called with objects of pyarrow, so importing it is free."""

from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from betahat._sources.cells.text_column import FactorColumn, TextColumn
from betahat._sources.cells.zones import zone_name
from betahat._sources.chunk import Labels
from betahat._sources.columns import ArrayColumn, Column, Mask, Unusable, widened
from betahat._sources.frames.numpy_columns import spell, spelt_labels

_FEW = 10_000  # decimals; Python reads these in less time than Polars takes to load


def _values(dictionary: Any) -> list[Any]:
    if pa.types.is_floating(dictionary.type):
        return list(widened(dictionary.to_numpy(zero_copy_only=False)).tolist())
    return list(dictionary.to_pylist())


def arrow_column(array: Any) -> Column:
    kind, types = array.type, pa.types

    def piece(rows: slice) -> Any:
        cells = array[rows]
        if isinstance(cells, pa.Array):
            return cells
        return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()

    def fetch(rows: slice) -> tuple[NDArray[Any], Mask]:
        cells = piece(rows)
        if cells.null_count and (types.is_integer(kind) or types.is_boolean(kind)):
            missing = cells.is_null().to_numpy(zero_copy_only=False)
            zero = pa.scalar(0).cast(kind)
            return cells.fill_null(zero).to_numpy(zero_copy_only=False), missing
        return cells.to_numpy(zero_copy_only=False), None

    def code(rows: slice) -> Labels:
        coded = piece(rows)
        if types.is_decimal(kind):
            coded = coded.cast(pa.decimal256(kind.precision, kind.scale))  # narrow ones cannot hash
        coded = coded.dictionary_encode()
        codes = coded.indices.cast(pa.int32())
        codes = codes.fill_null(-1) if codes.null_count else codes
        return spelt_labels(codes.to_numpy(), _values(coded.dictionary))

    if types.is_decimal128(kind) and 0 <= kind.scale <= kind.precision and len(array) > _FEW:
        import polars as pl

        from betahat._sources.frames.polars_columns import polars_column

        return polars_column(pl.Series(array))
    if types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        raise Unusable(kind)
    if types.is_dictionary(kind):
        dictionaries = [chunk.dictionary for chunk in getattr(array, "chunks", [array])]
        if any(each.null_count for each in dictionaries):  # Arrow cannot join those
            array = array.cast(kind.value_type)
        levels = (spell(level) for each in dictionaries * kind.ordered for level in _values(each))
        return FactorColumn(len(array), code, [level for level in levels if level is not None])
    if types.is_time(kind):  # the time since midnight
        return arrow_column(array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns")))
    if types.is_primitive(kind) and not types.is_null(kind):
        return ArrayColumn(fetch(slice(0))[0].dtype, fetch, zone_name(getattr(kind, "tz", None)))
    column = TextColumn(len(array), code)
    column.holds_text = not types.is_decimal(kind)
    return column
