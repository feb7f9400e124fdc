"""From a fit to the document that docs/model-format.md describes."""

from __future__ import annotations

from typing import Any, NamedTuple

from betahat._core.levels import LevelSums
from betahat._design.design import Design
from betahat._design.provenance import FileRecord
from betahat._design.rows import label
from betahat._design.statistics import SufficientStatistics
from betahat._inference.covariance import Covariance
from betahat._inference.model import LinearModel
from betahat._inference.notes import without_folders
from betahat._models.absorbed.model import AbsorbedModel
from betahat._store.absorbed import absorbed_value
from betahat._store.design_section import design_value
from betahat._store.file_records import record_value
from betahat._store.values import array_value, checksum, extended_value

FORMAT, VERSION = "betahat model", 2


class State(NamedTuple):
    """All of a fit but its rows."""

    model: LinearModel
    covariance: Covariance
    shown: tuple[int, ...]  # which of the model's responses
    several: bool  # whether it is a MultiFit


def to_document(state: State, more_files: tuple[FileRecord, ...] = ()) -> dict[str, Any]:
    """Plain values that are valid JSON."""
    model = state.model
    sections = {
        "design": design_value(model.design),
        "rows": _rows(model.statistics._replace(files=model.statistics.files + more_files)),
        "solution": _solution(state),
        "covariance": _covariance(state.covariance),
        "moments": _moments(model.design, model.statistics),
    }
    if isinstance(model, AbsorbedModel):
        sections["absorbed"] = absorbed_value(model)
    head = {"format": FORMAT, "version": VERSION}
    return {**head, "checksum": checksum(head | sections), **sections}


def _rows(statistics: SufficientStatistics) -> dict[str, Any]:
    return {
        "used": statistics.rows,
        "nobs": statistics.nobs,
        "log_weights": statistics.log_weights,
        "incomplete": statistics.omitted.incomplete,
        "weightless": statistics.omitted.weightless,
        "missing": [{"column": name, "rows": n} for name, n in statistics.omitted.missing.items()],
        "lost": [{"response": name, "rows": n} for name, n in statistics.omitted.lost.items()],
        "spellings": [
            {"column": name, "text": text} for name, text in sorted(statistics.spellings)
        ],
        "notes": [without_folders(note, statistics) for note in statistics.notes],
        "files": [record_value(file) for file in statistics.files if file.digest],
    }


def _solution(state: State) -> dict[str, Any]:
    model = state.model
    return {
        "responses": list(model.responses),
        "shown": list(state.shown),
        "several": state.several,
        "names": list(model.names),
        "coef": [
            [value if kept else None for value, kept in zip(column, model.kept, strict=True)]
            for column in model.coef.T.tolist()
        ],
        "sse": array_value(model.solution.sse),
    }


def _covariance(covariance: Covariance) -> dict[str, Any]:
    options = vars(covariance.kind).items()
    return {
        "kind": covariance.kind.name,
        **{name: list(value) if isinstance(value, tuple) else value for name, value in options},
        "label": covariance.label,
        "df": None if covariance.df is None else int(covariance.df),
        "notes": list(covariance.notes),
        "meat": None if covariance.meat is None else array_value(covariance.meat),
        "matrix": None if covariance.matrix is None else array_value(covariance.matrix),
    }


def _moments(design: Design, statistics: SufficientStatistics) -> dict[str, Any]:
    summary = statistics.summary
    return {
        "width": len(design.numeric) + (len(summary.levels.keys) if summary.levels else 0),
        "columns": list(map(label, design.numeric)),
        **{name: extended_value(part) for name, part in summary.numeric._asdict().items()},
        "blur": array_value(statistics.input_error_of(design)),
        "levels": summary.levels and _levels(summary.levels),
    }


def _levels(levels: LevelSums) -> dict[str, Any]:
    return {
        "blocks": array_value([key.block for key in levels.keys]),
        "multipliers": array_value([key.multiplier for key in levels.keys]),
        "cells": [list(key.cell) for key in levels.keys],
        "sums": extended_value(levels.sums),
        "cross": extended_value(levels.cross),
        "pair_count": levels.pairs.shape[1],
        "pairs": array_value(levels.pairs),
        "products": extended_value(levels.products),
    }
