"""The model file's `design` section: the formula, its inputs' types, and what transforms learnt."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, get_args

from betahat._design.design import Design, design_for, factor_input
from betahat._design.filtering import condition_columns, filtered
from betahat._formula import Node, mentioned, transform_of
from betahat._sources.chunk import CellOptions, ColumnType, Form
from betahat._store.timing import read_timing, timing_value
from betahat._store.values import Field


def design_value(design: Design) -> dict[str, Any]:
    # Other columns' declared levels, such as those of cluster ids, would only give them away.
    factors = {factor_input(node).value for node in design.variables if design.is_factor(node)}
    types = [
        {"name": name, **kind._asdict(), "levels": list(kind.levels) if name in factors else []}
        for name, kind in design.types.items()
    ]
    learnt = [_state_value(node, design.learnt[node]) for node in design.learnable]
    return {
        "formula": design.formula.text,
        "dot": list(design.formula.dot),
        "weights": design.weights,
        "freq": design.freq,
        "where": design.where and design.where.spelling,
        "constraints": design.constraints,
        "timing": design.timing and timing_value(design.timing),
        "required": list(design.required),
        "na": None if design.options.na is None else list(design.options.na),
        "similar_levels": design.options.similar_levels,
        "inputs": types,
        "learnt": learnt,
    }


def _column_type(field: Field) -> ColumnType:
    kind: Any = field["kind"].text(("number", "time", "text"))
    levels = field["levels"].texts()
    field["levels"].require(len(set(levels)) == len(levels), "not repeat")
    form: Any = field["form"].text(get_args(Form))
    unit, zone, notation = (field[key].text() for key in ("unit", "zone", "notation"))
    rounding, largest = field["rounding"].number(0, 1), field["largest"].number(0)
    return ColumnType(kind, rounding, levels, form, unit, largest, zone, notation)


def read_design(field: Field) -> Design:
    text, dot, required = field["formula"].text(), field["dot"].texts(), field["required"].texts()
    weights, freq, where, constraints = (
        field[key].text() if field[key] else None
        for key in ("weights", "freq", "where", "constraints")
    )
    types = {item["name"].text(): _column_type(item) for item in field["inputs"]}
    named = {*mentioned(text), *dot, *required, *condition_columns(where), weights, freq} - {None}
    field["inputs"].require(named <= types.keys(), "describe every column that the model uses")
    options = CellOptions(
        field["na"].texts() if field["na"] else None,
        field["similar_levels"].text(("", "merge", "keep")),
    )
    design = design_for(text, dot, tuple(types.items()), weights, freq, required, options)
    learnt = list(field["learnt"])
    terms = [item["term"].text() for item in learnt]
    field["learnt"].require(terms == [n.label for n in design.unlearnt], "match the formula")
    states = {node: _state(item, node) for node, item in zip(design.unlearnt, learnt, strict=True)}
    design = replace(design, constraints=constraints)
    return replace(filtered(design, where), learnt=states, timing=read_timing(field, design))


def _state_value(node: Node, state: Any) -> dict[str, Any]:
    fields = state._asdict().items()
    return {"term": node.label} | {name: [*v] if isinstance(v, tuple) else v for name, v in fields}


def _state(field: Field, node: Node) -> Any:
    """What a transform learnt. The default of each field says what kind of value it holds."""
    transform = transform_of(node)
    state = transform.state_type._make(
        tuple(map(Field.text if default == ("",) else Field.number, field[name]))
        if isinstance(default, tuple)
        else field[name].number()
        for name, default in transform.state_type._field_defaults.items()
    )
    field.require(transform.accepts(state), f"be what {node.value}() can learn")
    return state
