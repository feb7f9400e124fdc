"""Plain sentences on what a fit dropped, assumed or found odd."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from betahat._core.solving.solver import Dependency
from betahat._design.design import Design
from betahat._design.levels.coding import Coding, has_chosen_reference
from betahat._design.levels.regrouping import keeping_missing_levels
from betahat._design.statistics import SufficientStatistics
from betahat._errors import count, listing
from betahat._inference.estimate import Estimate
from betahat._inference.model import LinearModel
from betahat._inference.selected import SELECTED
from betahat._sources.cells.similar_levels import folded

_MOST_DROPS = 20  # explained one by one
_MANY_ROWS = 0.1  # Losing a larger share of the rows to gaps is worth a remedy.


def row_notes(design: Design, statistics: SufficientStatistics) -> Iterator[str]:
    """What was left out of the data, and how columns were read."""
    yield from statistics.notes
    omitted = statistics.omitted
    if design.where and omitted.filtered:
        yield (
            f"Left out {omitted.filtered:,} of {count(statistics.rows_read, 'row')} by the "
            f"condition {design.where.label}."
        )
    elif design.where and SELECTED not in statistics.notes:  # whose gaps are counted below
        yield f"The condition {design.where.label} left out no rows."
    if omitted.incomplete:
        columns = []
        for name, rows in omitted.missing.most_common():
            words = sorted(
                repr(word) if word else "empty"
                for column, word in statistics.spellings
                if column == name
            )
            columns.append(f"{name} ({rows:,}{': ' * bool(words)}{', '.join(words)})")
        yield (
            f"Left out {omitted.incomplete:,} of {count(statistics.rows_read, 'row')} for missing "
            f"values in {listing(columns, most=30)}."
        )
    if omitted.incomplete > _MANY_ROWS * statistics.rows_read and (
        advice := keeping_missing_levels(design, omitted.missing)
    ):
        yield advice
    if losses := [f"{y} lost {count(rows, 'row')}" for y, rows in sorted(omitted.lost.items())]:
        yield (
            f"The responses share their rows, so {listing(losses, most=30)} to gaps in the others. "
            "Fit each alone to keep them."
        )
    if omitted.weightless:
        yield f"Left out {count(omitted.weightless, 'row')} with a weight of zero."
    measured = replace(design.whole, timing=None) if design.timing else design
    dated = {name for call in design.calendar_calls for name in call.columns()} - {*design.plain}
    numbers = (name for name in measured.model_request.numbers if name not in dated)
    times = {n: design.types[n].form for n in numbers if design.types[n].kind == "time"}
    if dates := [name for name, form in times.items() if form != "duration"]:
        yield f"Time is measured in days since 1970-01-01: {listing(dates)}."
    if durations := [name for name in times if name not in dates]:
        yield f"Durations are measured in days: {listing(durations)}."
    if design.weights in design.formula.dot and design.weights in design.prediction_request.numbers:
        yield f"'.' makes the weights a predictor too; add '- {design.weights}' to leave them out."


def why_dropped(model: LinearModel, dependency: Dependency) -> str:
    if not dependency.partners:
        return model.why_constant(dependency.column)
    if model.df_resid == 0:
        return f"{count(model.statistics.nobs, 'row')} cannot determine more coefficients"
    partners = [model.coding.predictors[j].name for j in dependency.partners]
    partners += model.implicit_partners(dependency)
    if not dependency.excess:
        return f"it is a linear combination of {listing(partners)}"
    return (
        f"it is within one part in 10^10 of a combination of {listing(partners)} "
        "(for powers, centre the variable or use poly())"
    )


def factor_notes(coding: Coding) -> Iterator[str]:
    for node, factor in coding.factors.items():
        if len(factor.levels) == 1 and node in coding.contrasted:
            yield f"Dropped {factor.name}: it has only one level, {factor.levels[0]!r}."
        if has_chosen_reference(node) and node not in coding.contrasted:
            yield (
                f"ref= has no effect in {node.label}: every level has a column, as the model "
                "has no lower-order term to compare them with."
            )
        by_case = {folded(level): level for level in factor.levels}
        if twins := [f"{a!r} and {b!r}" for a in factor.levels if (b := by_case[folded(a)]) != a]:
            pairs = "; ".join(twins[:3])
            yield f"Levels of {factor.name} differ only in case or punctuation: {pairs}."


def model_notes(model: LinearModel) -> Iterator[str]:
    yield from row_notes(model.design.whole, model.statistics)
    yield from model.describe().notes
    yield from factor_notes(model.coding)
    names, dependencies = model.names[model.intercept :], model.solution.dependencies
    for dependency in dependencies[:_MOST_DROPS]:
        yield f"Dropped {names[dependency.column]}: {why_dropped(model, dependency)}."
    if others := [names[dependency.column] for dependency in dependencies[_MOST_DROPS:]]:
        yield f"Also dropped, as they are empty or follow from earlier columns: {listing(others)}."
    if not model.centred:
        yield "With no intercept, R-squared and F measure the fit about zero, not about the mean."
    if model.df_resid == 0:
        yield "With as many coefficients as rows, the fit is exact and errors are undefined."


def response_notes(estimate: Estimate) -> Iterator[str]:
    model, j = estimate.model, estimate.response
    name = model.responses[j]
    if model.cross.hi[model.p + j, model.p + j] == 0:
        scope = model.describe().scope
        name += " less the offset" * bool(model.design.formula.offsets)
        tests = ", t, p" * (not estimate.sse)  # Constraints may leave residuals all the same.
        yield f"{name} is constant{scope}, so R-squared{tests} and F are undefined."
    elif model.df_resid == 0:
        return
    elif estimate.sse == 0:
        yield f"The model fits {name} exactly, so t, p, F and the likelihood are undefined."
    elif estimate.is_exact:
        yield f"The model fits {name} to within rounding, so errors and tests measure only that."
    elif (
        estimate.covariance.meat is not None
        and model.rank > model.intercept
        and not model.design.constraints
        and np.isnan(estimate.stats.f)
    ):
        why = "the covariance of the slopes is singular"
        if estimate.covariance.freedom:
            why = "the slopes are too many to test together, or one rests on a single cluster"
        yield f"F is undefined for {name}: {why}."


def notes(*estimates: Estimate) -> tuple[str, ...]:
    """The notes for one or more responses of a fit."""
    first, own = estimates[0], (note for each in estimates for note in response_notes(each))
    # Another block of responses may add what was found of it alone, such as a tight fit.
    by_block = (n for e in estimates for n in (*e.model.statistics.notes, *e.covariance.notes))
    assessed = first.model.assess(first.covariance.auxiliary).notes
    bound = (n for e in estimates if e.model.binding for n in e.model.describe().notes)
    shared = (*assessed, *model_notes(first.model), *first.covariance.notes, *by_block, *bound)
    return (*dict.fromkeys(shared), *own)


def without_folders(sentence: str, statistics: SufficientStatistics) -> str:
    """For pages and model files, which are passed on to others.

    The longest path goes first, as a shorter one may be the end of it.
    """
    named = (record for record in statistics.files if record.title in sentence)
    for record in sorted(named, key=lambda record: -len(record.title)):
        sentence = sentence.replace(record.title, record.name)
    return sentence


def shared_notes(*estimates: Estimate) -> list[str]:
    return [without_folders(note, estimates[0].model.statistics) for note in notes(*estimates)]
