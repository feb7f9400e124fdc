"""The section of a model file that holds absorbed effects, of which there may be millions."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core.dd import DD
from betahat._design.design import Design
from betahat._design.effects import Effect
from betahat._design.keys import Keys
from betahat._models.absorbed.model import Absorbed, AbsorbedModel
from betahat._sources.chunk import Labels
from betahat._sources.columns import objects
from betahat._store.values import Field, array_value, extended_value


def _column_value(column: Labels) -> dict[str, Any]:
    used, codes = np.unique(column.codes, return_inverse=True)
    values = column.values[used]
    head = {"codes": array_value(codes), "size": len(values)}
    if values.dtype == object:
        return head | {"text": "".join(values), "lengths": array_value(list(map(len, values)))}
    if values.dtype.kind == "f":
        return head | {"numbers": array_value(values)}
    return head | {"integers": array_value(np.divmod(values, 1 << 32))}


def absorbed_value(model: AbsorbedModel) -> dict[str, Any]:
    absorbed = model.absorbed
    effects = [
        {
            "size": len(effect.keys),
            "columns": list(map(_column_value, effect.keys.columns)),
            "counts": array_value(effect.counts),
            "effects": extended_value(table),
        }
        for effect, table in zip(absorbed.effects, model.effects, strict=True)
    ]
    return {
        "df": absorbed.df,
        "singletons": absorbed.singletons,
        "singleton_log_weights": absorbed.singleton_log_weights,
        "sst": array_value(absorbed.sst),
        "within": extended_value(absorbed.within),
        "components": list(map(array_value, absorbed.components)),
        "factors": effects,
    }


def _whole(field: Field, shape: tuple[int, ...], below: float, least: int = 0) -> NDArray[np.int64]:
    values = field.array(*shape)
    is_sound = (values >= least) & (values < below) & (values == np.rint(values))
    field.require(is_sound.all(), f"be whole numbers from {least} and below {below:g}")
    return values.astype(np.int64)


def _column(field: Field, levels: int) -> Labels:
    size = field["size"].whole(1, levels)
    codes = _whole(field["codes"], (levels,), size).astype(np.int32)
    if field["text"]:
        text = field["text"].text()
        ends = _whole(field["lengths"], (size,), len(text) + 1).cumsum().tolist()
        return Labels(codes, objects([text[start:end] for start, end in pairwise([0, *ends])]))
    if field["numbers"]:
        return Labels(codes, field["numbers"].array(size))
    high, low = _whole(field["integers"], (2, size), 1 << 32, -(1 << 31))
    return Labels(codes, (high << 32) + low)


def _effect(field: Field, names: tuple[str, ...], responses: int) -> tuple[Effect, DD]:
    size = field["size"].whole(1, 2**31 - 1)
    columns = tuple(_column(item, size) for item in field["columns"])
    field["columns"].require(len(columns) == len(names), "match the formula")
    effect = Effect(names, Keys(columns), _whole(field["counts"], (size,), 2.0**63))
    return effect, field["effects"].extended(responses, size)


def read_absorbed(field: Field, design: Design, columns: int) -> Absorbed:
    """`columns` counts the predictors and the responses."""
    factors, links, m = list(field["factors"]), list(field["components"]), len(design.targets)
    field.require(len(design.absorbed) == len(factors) == len(links) + 1, "match the formula")
    parts = [_effect(item, names, m) for item, names in zip(factors, design.absorbed, strict=True)]
    effects, tables = zip(*parts, strict=True)
    sizes = [len(effects[0].keys) + len(effect.keys) for effect in effects[1:]]
    roots = (_whole(item, (n,), n).astype(np.int32) for item, n in zip(links, sizes, strict=True))
    return Absorbed(
        effects,
        tuple(roots),
        field["df"].whole(1),
        field["singletons"].whole(),
        field["singleton_log_weights"].number(-1e200, 1e200),
        field["sst"].array(m),
        field["within"].extended(columns, columns),
        means=(),
        saved_effects=tables,
    )
