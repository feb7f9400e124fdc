"""Choose the penalty by cross-validation, from a summary of each fold, and choose it again."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat._core.dd import Floats
from betahat._core.tolerances import LEAST_TUNING_GAIN
from betahat._design.conversion.rebasing import rebasing_map
from betahat._design.keyed import Keyed
from betahat._design.statistics import SufficientStatistics, merge_statistics
from betahat._engines.threads import ordered_map
from betahat._errors import BetahatError
from betahat._models import combine
from betahat._models.first_pass import source_statistics
from betahat._models.folded import Folded, Split, sum_parts
from betahat._models.penalised.model import Curve, PenalisedModel, Problem
from betahat._sources.chunk import Source

_FALLING = "The error is still falling at the least penalty that was tried."
_MOST_KEPT = 1 << 22  # folds x columns², which take about 70 MB


def _errors(problem: Problem, penalties: Floats, split: Split) -> tuple[Floats, float]:
    """A fold's mean squared error at each penalty, and its weight."""
    slopes = problem.on(split.training).path(penalties, problem.settings.l1_ratio)
    return split.sse(slopes) / split.held_out.weight.hi, split.held_out.weight.hi


def _curve(problem: Problem, folded: Folded, penalties: Floats) -> Curve:
    """The pooled RMSE, and how far it rises if the mean squared error rises by 1 standard error."""
    found = ordered_map(partial(_errors, problem, penalties), folded.splits())
    errors, weights = map(np.array, zip(*found, strict=True))
    mean = np.average(errors, 0, weights)
    se = np.sqrt(np.average((errors - mean) ** 2, 0, weights) / max(len(errors) - 1, 1))
    return Curve(penalties, np.sqrt(mean), np.sqrt(mean + se) - np.sqrt(mean))


def _is_falling(curve: Curve, rows: int) -> bool:
    """Whether a penalty below them all promises to predict better.

    One coefficient more or less changes the error by about 1 / rows, so that much still counts.
    """
    last, *others = curve.cv_rmse[curve.penalty.argsort()]
    gain = min(LEAST_TUNING_GAIN, 1 / rows)
    return bool(curve.penalty.min() and last < (1 - gain) * min(others, default=0))


def _best(problem: Problem, folded: Folded, penalties: Floats) -> PenalisedModel:
    curve, notes = _curve(problem, folded, penalties), [*folded.notes]
    if _is_falling(curve, problem.statistics.rows):
        notes.append(_FALLING)
    penalty = float(penalties[curve.choice(problem.settings.rule)])
    return problem.solved(penalty, curve=curve, notes=tuple(notes))


def tuned(problem: Problem, folded: Folded) -> PenalisedModel:
    """The model at the best penalty. The default grid is widened while its least is the best."""
    given, plan = problem.settings.penalties, problem.settings.folds
    model = _best(problem, folded, np.array(given or problem.grid()))
    with suppress(BetahatError):  # Penalties too small to solve at are not offered.
        for reach in 2, 3:
            if _FALLING in model.notes and not given:
                model = _best(problem, folded, problem.grid(reach))
    # Ids and times are shared among the folds afresh for each set of rows, so their sums would be
    # of no use later.
    parts, width = Keyed({name: folded.parts[name] for name in folded.names}), model.p + 1
    is_small = len(parts) * width**2 <= _MOST_KEPT
    is_kept = is_small and plan and not (plan.keep_together or plan.forward)
    return replace(model, folds=parts) if is_kept else model


def updated(
    held: combine.Part, model: PenalisedModel, data: Any, progress: bool | None
) -> tuple[PenalisedModel, Source | None]:
    """The model of the earlier rows and of `data`, and all those rows if they are at hand."""
    earlier, more = combine.open_more(model.design, data, progress)
    settings, new = model.problem.settings, None
    if model.folds and settings.folds:
        new = sum_parts(earlier, more, replace(settings.folds, start=model.statistics.rows_read))
    added = new.statistics if new else source_statistics([earlier], more)[0]
    design, statistics, source = combine.pooled(
        held, combine.Part("", earlier, [(earlier, added)], more)
    )
    if new is None:
        notes = ("The penalty stays as it was chosen on the earlier rows. Fit again to tune it.",)
        problem = Problem(design, statistics, settings._replace(folds=None))
        return problem.solved(model.penalty, notes=notes if model.curve else model.notes), source

    def rebased(own: SufficientStatistics) -> SufficientStatistics:
        """A fold's sums, with transforms such as poly() as they are learnt from all the rows."""
        for node, state in earlier.learnt.items():
            if state != design.learnt[node]:
                own = own.map(rebasing_map(design, node, state, design.learnt[node]))
        return own

    parts = model.folds.merge(new.parts, partial(merge_statistics, earlier))
    folded = Folded(design, Keyed({name: rebased(own) for name, own in parts.items()}))
    return tuned(Problem(design, statistics, settings), folded), source
