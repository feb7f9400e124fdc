"""The labels of several chunks, coded alike."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._sources.chunk import Labels, level_names
from betahat._sources.columns import as_labels, code_cells, objects, relabel, split_integers


def _would_round(arrays: Sequence[NDArray[Any]]) -> bool:
    """Whether joining them would turn long integers into floats."""
    kinds = {array.dtype for array in arrays}
    is_float = len(kinds) > 1 and np.result_type(*kinds).kind == "f"
    return is_float and any(split_integers(array)[1] is not None for array in arrays)


def _code_names(names: NDArray[Any]) -> Labels:
    """Codes in order of appearance. Sorting hashes is twice as quick as a dict of very many ids."""
    hashes = np.fromiter(map(hash, names), np.int64, len(names))
    rows, keys = np.arange(len(names)), as_labels(hashes)
    first = np.full(len(keys.values), len(names))
    np.minimum.at(first, keys.codes, rows)
    first = first[keys.codes]  # For each name, the first one that has its hash.
    is_new = first == rows
    if (names[first[~is_new]] != names[~is_new]).any():  # Two different names share a hash.
        return relabel(*code_cells(names))
    return Labels((is_new.cumsum(dtype=np.int32) - 1)[first], names[is_new])


def stack(parts: Sequence[Labels]) -> Labels:
    """Several runs of one column, one after another, coded alike."""
    distinct = [part.values for part in parts]
    if all(values is distinct[0] for values in distinct):
        return Labels(np.concatenate([part.codes for part in parts]), distinct[0])
    if any(values.dtype == object for values in distinct) or _would_round(distinct):
        named = (v if v.dtype == object else objects(level_names(v)) for v in distinct)
        both = _code_names(np.concatenate(list(named)))
    else:
        both = as_labels(np.concatenate(distinct))
    starts = accumulate(map(len, distinct), initial=0)
    tables = (
        np.append(both.codes[start : start + len(values)], np.int32(-1))
        for start, values in zip(starts, distinct, strict=False)
    )
    return Labels(
        np.concatenate([t.take(p.codes) for t, p in zip(tables, parts, strict=True)]), both.values
    )
