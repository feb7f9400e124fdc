"""The section of a model file that holds absorbed effects, of which there may be millions."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat._core.absorbing.slopes import Slopes
from betahat._core.dd import DD
from betahat._design.absorbed.effect_sums import AbsorbedSums, EffectSums
from betahat._design.absorbed.effects import Effect
from betahat._design.design import Design
from betahat._design.keys import Keys
from betahat._design.levels.coding import Coding
from betahat._design.statistics import SufficientStatistics
from betahat._models.absorbed.fitting import solve_absorbed
from betahat._models.absorbed.model import Absorbed, AbsorbedModel
from betahat._sources.chunk import Labels
from betahat._sources.columns import objects
from betahat._store.values import Field, array_value, extended_value

_MOST_SAVED_SUMS = 1 << 24  # They take 360 MB, a third of the limit on a model file.


def _column_value(column: Labels) -> dict[str, Any]:
    used, codes = np.unique(column.codes, return_inverse=True)
    values = column.values[used]
    head = {"codes": array_value(codes), "size": len(values)}
    if values.dtype == object:
        return head | {"text": "".join(values), "lengths": array_value(list(map(len, values)))}
    if values.dtype.kind == "f":
        return head | {"numbers": array_value(values)}
    return head | {"integers": array_value(np.divmod(values, 1 << 32))}


def _effect_value(effect: Effect, table: DD) -> dict[str, Any]:
    value = {
        "size": len(effect.keys),
        "columns": list(map(_column_value, effect.keys.columns)),
        "counts": array_value(effect.counts),
        "effects": extended_value(table),
    }
    if effect.slopes:
        value["shares"] = extended_value(effect.slopes.shares)
        value["known"] = array_value(effect.slopes.known.astype(int))
    return value


def _sums_value(model: AbsorbedModel) -> dict[str, Any] | None:
    """One factor's sums by level, unless they would make the file too large to open."""
    if (sums := model.statistics.summary.absorbed) is None:
        return None
    [effect], design = sums.effects, model.design
    place = {key: effect.numeric + j for j, key in enumerate(effect.cells)}
    columns = [*range(effect.numeric), *(place[key] for key in model.coding.keys)]
    blocks = len(design.whole.targets) / len(design.targets)
    if model.absorbed.effects[0].width * len(columns) * blocks > _MOST_SAVED_SUMS:
        return None
    tables = [extended_value(table[:, columns]) for table in effect.tables]
    return {"tables": tables, "origins": array_value(effect.origins)}


def absorbed_value(model: AbsorbedModel) -> dict[str, Any]:
    absorbed = model.absorbed
    return {
        "df": absorbed.df,
        "singletons": absorbed.singletons,
        "singleton_log_weights": absorbed.singleton_log_weights,
        "sst": array_value(absorbed.sst),
        "within": extended_value(absorbed.within),
        "components": list(map(array_value, absorbed.components)),
        "factors": list(map(_effect_value, absorbed.effects, model.effects)),
        "spanned_slopes": absorbed.spanned_slopes,
        "sums": _sums_value(model),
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


def _effect(
    field: Field, names: tuple[str, ...], variables: tuple[int, ...], responses: int
) -> tuple[Effect, DD]:
    size = field["size"].whole(1, 2**31 - 1)
    columns = tuple(_column(item, size) for item in field["columns"])
    field["columns"].require(len(columns) == len(names), "match the formula")
    counts, slopes = _whole(field["counts"], (size,), 2.0**63), None
    if count := len(variables):
        known = _whole(field["known"], (count, size), 2) > 0
        slopes = Slopes(variables, field["shares"].extended(count, count, size), known)
    effect = Effect(names, Keys(columns), counts, slopes)
    return effect, field["effects"].extended(responses, effect.width)


def _absorbed(field: Field, design: Design, columns: int) -> Absorbed:
    """`columns` counts the predictors and the responses."""
    factors, links, m = list(field["factors"]), list(field["components"]), len(design.targets)
    field.require(len(design.absorbed) == len(factors) == len(links) + 1, "match the formula")
    parts = [
        _effect(*each, m) for each in zip(factors, design.absorbed, design.slopes, strict=True)
    ]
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
        spanned_slopes=field["spanned_slopes"].whole() if field["spanned_slopes"] else 0,
    )


def read_absorbed(
    field: Field, design: Design, statistics: SufficientStatistics, coding: Coding
) -> AbsorbedModel:
    """Solve the model from its sums by level if the file has them, and else from `within`."""
    absorbed, summary = _absorbed(field, design, len(coding.rounding)), statistics.summary
    if not field["sums"]:
        moments = coding.moments(summary)
        return AbsorbedModel.solve(design, statistics, coding, moments, absorbed, absorbed.within)
    effect, width = absorbed.effects[0], 1 + len(design.numeric) + len(coding.keys)
    tables = [item.extended(len(effect.keys), width) for item in field["sums"]["tables"]]
    origins = field["sums"]["origins"].array(len(design.slopes[0]))
    counts = effect.counts.clip(1)  # The file has 0 for a singleton.
    is_one = len(absorbed.effects) == 1 and len(tables) == 1 + len(design.slopes[0])
    is_sound = is_one and (tables[0].hi[:, 0] > 0).all() and counts.sum() == statistics.nobs
    field["sums"].require(is_sound, "match the formula and the rows")
    sums = AbsorbedSums([EffectSums(effect.keys, counts, tables, coding.keys, origins)])
    return solve_absorbed(design, statistics._replace(summary=summary._replace(absorbed=sums)))
