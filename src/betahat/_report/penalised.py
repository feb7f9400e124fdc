"""The summary and the tables of a penalised fit."""

from __future__ import annotations

from collections.abc import Iterator
from textwrap import shorten
from typing import Any

import numpy as np

from betahat._errors import count, listing
from betahat._formula import quote
from betahat._inference.covariance import Covariance
from betahat._inference.estimate import Estimate
from betahat._inference.notes import factor_notes, row_notes, without_folders
from betahat._models.penalised.model import RULES, Curve, PenalisedModel
from betahat._report import summary, text
from betahat._report.markup import html_block, html_list, html_table, html_text
from betahat._report.tables import json_ready

_MOST_SLOPES = 40  # in the printed table


def notes(model: PenalisedModel) -> Iterator[str]:
    yield from row_notes(model.design, model.statistics)
    yield from factor_notes(model.coding)
    yield from model.notes
    coding = model.coding
    shrunk = (p for p, own in zip(coding.predictors, model.problem.penalised, strict=True) if own)
    # With two levels either baseline gives the same fit, as the column only changes its sign.
    nodes = dict.fromkeys(n for p in shrunk for n in p.levels if n in coding.contrasted)
    if names := [coding.factors[n].name for n in nodes if coding.factors[n].levels[2:]]:
        yield (
            f"The levels of {listing(names)} are shrunk towards the baseline, so the fit depends "
            f"on which that is. To treat them alike, write C({quote(names[0])}, contrast='none')."
        )


def coefficients(model: PenalisedModel) -> dict[str, Any]:
    estimate = Estimate(model, Covariance(), 0)
    return {"term": [*model.names], "coef": estimate.coef, "std_coef": estimate.std_coef}


def path(model: PenalisedModel) -> dict[str, Any]:
    curve = model.curve or Curve(*np.array([[model.penalty], [np.nan], [np.nan]]))
    nonzero = np.count_nonzero(model.path(curve.penalty), axis=0)
    return {"penalty": curve.penalty, "nonzero": nonzero} | curve._asdict()


def statistics(model: PenalisedModel) -> dict[str, float]:
    """The measures of fit that hold for shrunken slopes."""
    sse, curve = model.solution.sse[0], model.curve
    return {
        "nobs": model.nobs,
        "r2": 1 - sse / (model.cross.hi[-1, -1] or np.nan),
        "rmse": np.sqrt(sse / model.moments.weight.hi),
        "cv_rmse": curve.cv_rmse[curve.choice(model.problem.settings.rule)] if curve else np.nan,
    }


def plain_values(model: PenalisedModel) -> dict[str, Any]:
    names, coef, standardised = coefficients(model).values()
    return json_ready(
        {
            "formula": model.design.formula.text,
            "response": model.responses[0],
            "names": names,
            "coef": coef,
            "std_coef": standardised,
            "penalty": model.penalty,
            "l1_ratio": model.problem.settings.l1_ratio,
            "path": path(model),
            "nobs": model.nobs if model.known.n else None,
            "notes": [*notes(model)],
        }
    )


def _table(model: PenalisedModel) -> tuple[text.Row, list[text.Row]]:
    """The coefficients that are not 0; of very many, those with the largest standardised slopes."""
    names, coef, standardised = coefficients(model).values()
    nonzero = np.flatnonzero(np.nan_to_num(coef))
    largest = nonzero[np.argsort(-np.nan_to_num(abs(standardised[nonzero]), nan=np.inf))]
    rows: list[text.Row] = [
        [names[j], text.number(coef[j]), text.number(standardised[j]).replace("NaN", "")]
        for j in sorted(largest[:_MOST_SLOPES])
    ]
    if smaller := len(largest[_MOST_SLOPES:]):
        rows.append([f"({smaller:,} smaller)", "", ""])
    return ["", "Estimate", "Standardised"], rows


def _lines(model: PenalisedModel) -> Iterator[tuple[str, str]]:
    _, l1_ratio, unpenalised, rule, _ = model.problem.settings
    how = f", with l1_ratio {l1_ratio:g}" if 0 < l1_ratio < 1 else ""
    if curve := model.curve:
        at = curve.choice(rule)
        yield "Penalty", f"{text.number(model.penalty)}{how} ({RULES[rule]})"
        rmse, se = text.number(curve.cv_rmse[at]), text.number(curve.cv_se[at], 2)
        yield "Cross-validated RMSE", f"{rmse} (standard error {se})"
    else:
        yield "Penalty", f"{model.penalty:.4g}{how}"
    figures = statistics(model)
    fit = f"R-squared{'' if model.centred else ' (uncentred)'} {text.share(figures['r2'])}"
    yield "On the fitted rows", f"RMSE {text.number(figures['rmse'])}, {fit}"
    if zeros := [model.coding.predictors[j].name for j in np.flatnonzero(model.slopes == 0)]:
        yield f"Slopes of 0 ({len(zeros):,} of {model.p:,})", listing(zeros, 12)
    if unpenalised:
        yield "Unpenalised", listing(unpenalised)
    yield from summary.design_settings(model)


def _title(model: PenalisedModel) -> str:
    rows = f", on {count(model.nobs, 'observation')}" if model.known.n else ""
    formula = shorten(model.design.formula.text, 200)
    return f"{model.problem.settings.method}: {formula}{rows}"


def as_text(model: PenalisedModel) -> str:
    lines = [*text.paragraph(_title(model), rest="    "), ""]
    lines += [*text.table(*_table(model), align=(1, 2)), ""]
    for title, value in _lines(model):
        lines += text.paragraph(value, f"{title}: ", "    ")
    return "\n".join(lines + text.notes_section([*notes(model)]))


def as_html(model: PenalisedModel) -> str:
    lines = "<br>".join(f"{title}: {html_text(value)}" for title, value in _lines(model))
    shared = html_list([without_folders(note, model.statistics) for note in notes(model)])
    title = f"<p><strong>{html_text(_title(model))}</strong></p>"
    return html_block(f"{title}{html_table(*_table(model))}<p>{lines}</p>{shared}")
