"""Columns of pandas series and arrays."""

from typing import Any

import numpy as np
import pandas as pd

from betahat._sources.cells.text_column import FactorColumn
from betahat._sources.cells.zones import zone_name
from betahat._sources.columns import ArrayColumn, Column, relabel, widened
from betahat._sources.frames.numpy_columns import ObjectColumn, numpy_column, spell

_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def pandas_column(cells: Any) -> Column:
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "O":
        return numpy_column(cells.to_numpy())
    array = getattr(cells, "array", cells)
    if isinstance(array, pd.Categorical):
        values = array.categories
        values = widened(values.to_numpy()) if values.dtype.kind == "f" else values
        codes, names = array.codes, list(map(spell, values.tolist()))
        levels = [name for name in names if name is not None]
        return FactorColumn(len(codes), lambda rows: relabel(codes[rows], names), levels)
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        from betahat._sources.frames.arrow_columns import arrow_column

        return arrow_column(array.__arrow_array__())
    if isinstance(array, _MASKED):
        dtype = array.dtype.numpy_dtype
        return ArrayColumn(
            dtype, lambda rows: (array[rows].to_numpy(dtype, na_value=0), array[rows].isna())
        )
    if isinstance(array.dtype, pd.PeriodDtype):
        array = array.to_timestamp()
    if isinstance(array.dtype, pd.DatetimeTZDtype):
        instants = np.asarray(array.tz_convert(None))
        return ArrayColumn(instants.dtype, lambda rows: (instants[rows], None), zone_name(array.tz))
    values = np.asarray(array)
    return ObjectColumn(values, pd.factorize) if values.dtype == object else numpy_column(values)
