"""The model file's `design.timing`: the columns of time and units, and how periods are counted."""

from typing import Any

from betahat._design.design import Design
from betahat._design.time.timing import Clock, Timing
from betahat._formula.lags import lagged_in
from betahat._store.values import Field


def timing_value(timing: Timing) -> dict[str, Any]:
    clock = timing.clock and timing.clock._asdict()
    return {"time": timing.time, "unit": list(timing.unit), "clock": clock}


def read_timing(section: Field, design: Design) -> Timing | None:
    """`design` is what the rest of the section gave."""
    field, clock = section["timing"], None
    if lagged := list(lagged_in((design.formula, design.where))):
        saved = field["clock"]
        codes = saved["radix"].whole(), saved["parts"].whole()
        clock = Clock(saved["step"].number(0), *codes, saved["longest"].number(0))
    elif not field:
        return None
    timing = Timing(field["time"].text(), field["unit"].texts(), clock)
    field.require({*timing.columns, *lagged} <= design.types.keys(), "name columns of the inputs")
    return timing
