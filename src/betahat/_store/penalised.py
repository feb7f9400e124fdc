"""The model file's `penalty` section.

The folds' sums are left out, as they would give away each row that is alone in its level and fold.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from betahat._core.tolerances import SAVED_SOLUTION_ERROR, TIGHT_FIT_SHARE
from betahat._design.design import Design
from betahat._design.statistics import SufficientStatistics
from betahat._models.penalised.model import RULES, Curve, PenalisedModel, Problem, Settings
from betahat._store.values import Field


def penalty_value(model: PenalisedModel) -> dict[str, Any]:
    given, l1_ratio, unpenalised, rule, _ = model.problem.settings
    return {
        "value": model.penalty,
        "given": [*given],
        "l1_ratio": l1_ratio,
        "unpenalised": [*unpenalised],
        "rule": rule,
        "curve": model.curve and np.transpose(model.curve).tolist(),
        "notes": [*model.notes],
    }


def read_penalised(root: Field, design: Design, statistics: SufficientStatistics) -> PenalisedModel:
    """Solve again. The saved slopes are kept if they do as well, as a lasso may have ties."""
    field, saved = root["penalty"], root["solution"]
    field.require(len(design.targets) == 1 and not design.absorbed, "belong to a plain model")
    settings = Settings(
        tuple(item.number(0) for item in field["given"]),
        field["l1_ratio"].number(0, 1),
        field["unpenalised"].texts(),
        field["rule"].text(RULES),
        None,
    )
    rows = [row.array(3) for row in field["curve"] or ()]
    curve = Curve(*np.transpose(rows)) if rows else None
    problem, notes = Problem(design, statistics, settings), field["notes"].texts()
    best = problem.solved(field["value"].number(0), curve=curve, notes=notes)
    saved["names"].require(saved["names"].texts() == best.names, "match the formula and levels")
    coef = np.ravel([own.array(len(best.names)) for own in saved["coef"]])
    saved["coef"].require(len(coef) == len(best.names), "have a value for each name")
    model = replace(best, solution=problem.solution(coef[best.intercept :]))
    slack = TIGHT_FIT_SHARE * best.explained_scale[0] / best.moments.weight.hi
    is_best = model.objective <= (1 + SAVED_SOLUTION_ERROR) * best.objective + slack
    saved["coef"].require(
        is_best and np.allclose(coef, model.coef[:, 0]), "follow from the moments"
    )
    return model
