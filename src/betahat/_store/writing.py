"""From a fit to the document that docs/model-format.md describes."""

from __future__ import annotations

from typing import Any, NamedTuple

from betahat._core.levels import LevelSums
from betahat._design.design import Design
from betahat._design.provenance import FileRecord
from betahat._design.rows import label
from betahat._design.statistics import SufficientStatistics
from betahat._inference.clusters.freedom import Freedom
from betahat._inference.covariance import Covariance, FittedBlock
from betahat._inference.model import LinearModel
from betahat._inference.notes import without_folders
from betahat._models.absorbed.model import AbsorbedModel
from betahat._models.penalised.model import PenalisedModel
from betahat._store.absorbed import absorbed_value
from betahat._store.design_section import design_value
from betahat._store.file_records import record_value
from betahat._store.penalised import penalty_value
from betahat._store.values import array_value, checksum, extended_value

FORMAT, VERSION = "betahat model", 3


class State(NamedTuple):
    """All of a fit but its rows."""

    blocks: tuple[FittedBlock, ...]
    shown: tuple[int, ...]  # which of the formula's responses
    several: bool  # whether it is a MultiFit


def to_document(state: State, more_files: tuple[FileRecord, ...] = ()) -> dict[str, Any]:
    """Plain values that are valid JSON."""
    model, shown = state.blocks[0].model, set(state.shown)
    model.require_standalone("Saving")
    notes = dict.fromkeys(note for own, _ in state.blocks for note in own.statistics.notes)
    rows = model.statistics._replace(files=model.statistics.files + more_files, notes=tuple(notes))
    blocks = [_block(block, shown, state.several) for block in state.blocks]
    sections: dict[str, Any] = {"design": design_value(model.design.whole), "rows": _rows(rows)}
    sections |= {"blocks": blocks} if model.design.membership else blocks[0]
    head = {"format": FORMAT, "version": VERSION}
    return {**head, "checksum": checksum(head | sections), **sections}


def _block(block: FittedBlock, shown: set[int], several: bool) -> dict[str, Any]:
    model = block.model
    sections: dict[str, Any] = {
        "solution": _solution(model, shown, several),
        "covariance": _covariance(block.covariance),
        "moments": _moments(model.design, model.statistics),
    }
    if isinstance(model.base, AbsorbedModel):
        sections["absorbed"] = absorbed_value(model.base)
    if isinstance(model, PenalisedModel):
        sections["penalty"] = penalty_value(model)
    if model.design.membership:
        sections["positions"] = list(model.design.response_set)
    return sections


def _rows(statistics: SufficientStatistics) -> dict[str, Any]:
    return {
        "used": statistics.rows,
        "nobs": statistics.nobs,
        "log_weights": statistics.log_weights,
        "incomplete": statistics.omitted.incomplete,
        "weightless": statistics.omitted.weightless,
        "filtered": statistics.omitted.filtered,
        "missing": [{"column": name, "rows": n} for name, n in statistics.omitted.missing.items()],
        "lost": [{"response": name, "rows": n} for name, n in statistics.omitted.lost.items()],
        "spellings": [
            {"column": name, "text": text} for name, text in sorted(statistics.spellings)
        ],
        "notes": [without_folders(note, statistics) for note in statistics.notes],
        "files": [record_value(file) for file in statistics.files if file.digest],
        "smearing": [{"response": y, **own._asdict()} for y, own in statistics.smearing.items()],
    }


def _solution(model: LinearModel, shown: set[int], several: bool) -> dict[str, Any]:
    return {
        "responses": list(model.responses),
        "shown": [j for j, at in enumerate(model.design.response_set) if at in shown],
        "several": several,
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
        "auxiliary": list(map(array_value, covariance.auxiliary)),
    } | ({"freedom": _freedom(covariance.freedom)} if covariance.freedom else {})


def _freedom(freedom: Freedom) -> dict[str, Any]:
    clusters, rows, size = freedom.terms.shape
    sizes = {"lost_count": len(freedom.lost), "clusters": clusters, "links": (rows - size) // 2}
    return sizes | {name: array_value(part) for name, part in freedom._asdict().items()}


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
