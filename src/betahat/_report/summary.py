"""The summary of a fit, for a terminal and for a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import isnan

import numpy as np

from betahat._core.dd import Floats
from betahat._errors import listing
from betahat._inference.estimate import Estimate
from betahat._inference.model import LinearModel
from betahat._inference.notes import notes, shared_notes
from betahat._report import text
from betahat._report.markup import html_block, html_list, html_table, html_text
from betahat._report.text import Row, fixed, number, p_value, share

_MOST_TERMS = 12  # in the equation


def equation(estimate: Estimate) -> list[str]:
    """The fitted equation, in parts that should not be split across lines."""
    model, terms = estimate.model, []
    for j, (name, value) in enumerate(zip(model.names, estimate.coef, strict=True)):
        if not isnan(value):
            variable = "" if j < model.intercept else f" {name}"
            terms.append(
                f"{'-' if value < 0 else '+'} {number(abs(value), 4, estimate.se[j])}{variable}"
            )
    if len(terms) > _MOST_TERMS:
        terms[_MOST_TERMS - 2 :] = [f"+ ... ({len(terms) - _MOST_TERMS + 2:,} more terms)"]
    terms += [f"+ {offset.label}" for offset in model.design.formula.offsets]
    terms += [f"+ {term}" for term in model.describe().terms]
    known = estimate.model.known
    if not known.mean:
        terms.append("+ an unknown intercept" if known.sd else "(every variable as a z-score)")
    first, *rest = terms or ["+ 0"]
    return [
        f"{estimate.name} =",
        first.removeprefix("+ ").replace("- ", "-", first[0] == "-"),
        *rest,
    ]


def _coefficients(estimate: Estimate) -> tuple[Row, list[Row]]:
    """The header and the rows. From incomplete published figures, only what they determine."""
    known, se = estimate.model.known, estimate.se

    def resolved(values: Floats) -> Iterator[str]:
        """Values as text, each with enough digits to show its standard error."""
        return (number(value, 4, error) for value, error in zip(values, se, strict=True))

    columns: dict[str, Iterable[str]] = {
        "Estimate" if known.sd else "Standardised": resolved(estimate.coef)
    }
    if known.n:
        columns["Std. error"] = map(number, se)
        columns["t"] = (fixed(t, 2) if abs(t) < 1e5 else number(t, 2) for t in estimate.t)
        columns["p"] = map(p_value, estimate.p)
    if all(known):
        columns["95% low"], columns["95% high"] = map(resolved, estimate.confint(0.95).T)
    elif known.sd:
        columns["Standardised"] = ("" if isnan(b) else number(b) for b in estimate.std_coef)
    if estimate.has_own_df:
        columns["df"] = (fixed(df, 1) for df in np.ravel(estimate.coef_df))
    dropped = ["dropped"] + [""] * (len(columns) - 1)
    figures = zip(estimate.model.names, estimate.model.kept, *columns.values(), strict=True)
    rows: list[Row] = [[name, *(cells if kept else dropped)] for name, kept, *cells in figures]
    return ["", *columns], rows if known.mean else rows[1:]


def _statistics(estimate: Estimate) -> list[tuple[str, str]]:
    model, stats = estimate.model, estimate.stats
    known, slopes = estimate.model.known, model.rank - model.intercept
    if not known.n:
        return [("Observations", "unknown"), ("R-squared", share(stats.r2))]
    pairs = [
        ("Observations", f"{stats.nobs:,}"),
        ("Residual df", f"{stats.df_resid:,}"),
        ("R-squared" + " (uncentred)" * (not model.centred), share(stats.r2)),
        ("Adjusted R-squared", share(stats.adj_r2)),
    ]
    if not isnan(stats.r2_within):
        pairs.append(("Within R-squared", share(stats.r2_within)))
    pairs += [(title, f"{value:,}") for title, value in model.describe().counts]
    pairs += [("RMSE (divisor n)", number(stats.rmse)), ("Sigma (divisor df)", number(stats.sigma))]
    if known.sd and model.minimises_sse:
        pairs += [("AIC", fixed(stats.aic, 1)), ("BIC", fixed(stats.bic, 1))]
    if slopes and not model.design.constraints:
        df = estimate.overall_test[1]
        title = "F" if isnan(df) else f"F({slopes:,}, {round(df, 1):,})"
        pairs.append((title, number(stats.f)))
        pairs.append(("p of F", p_value(stats.f_p)))
    return pairs


def design_settings(
    model: LinearModel, others: Iterable[tuple[str, str]] = ()
) -> Iterator[tuple[str, str]]:
    """The baselines, then any `others`, and then the rows and their weights."""
    design, coding = model.design, model.coding
    factors = [factor for node, factor in coding.factors.items() if node in coding.contrasted]
    for title, summed in ("Baselines", False), ("Sum contrasts omit", True):
        chosen = [
            f"{f.name} = {listing(f.references)}"
            for f in factors
            if f.sum_coded == summed and f.levels[1:]
        ]
        if chosen:
            yield title, ", ".join(chosen)
    yield from model.describe().settings
    yield from others
    if design.where:
        yield "Where", design.where.label
    kinds = {"analytic": design.weights, "frequency": design.freq}
    if weights := [f"{name} ({kind})" for kind, name in kinds.items() if name]:
        yield "Weights", ", ".join(weights)


def _settings(estimate: Estimate) -> Iterator[tuple[str, str]]:
    model = estimate.model
    yield from design_settings(model, model.assess(estimate.covariance.auxiliary).settings)
    if model.known.n:
        yield "Standard errors", estimate.covariance.label


def _two_columns(pairs: Sequence[tuple[str, str]]) -> list[str]:
    def column(items: Sequence[tuple[str, str]]) -> list[str]:
        size = max(len(label) + len(value) for label, value in items) + 2
        return [label + value.rjust(size - len(label)) for label, value in items]

    left, right = column(pairs[::2]), [*column(pairs[1::2]), ""]
    return [f"{a}      {b}".rstrip() for a, b in zip(left, right, strict=False)]


def as_text(*estimates: Estimate) -> str:
    lines: list[str] = []
    for estimate in estimates:
        lines += [*text.flow(equation(estimate)), ""]
        header, rows = _coefficients(estimate)
        if rows:
            lines += [*text.table(header, rows, align=(1, 2, 5, 6)), ""]
        lines += [*_two_columns(_statistics(estimate)), ""]
    for title, value in _settings(estimates[0]):
        lines += text.paragraph(value, f"{title}: ", "    ")
    return "\n".join(["\n".join(lines).rstrip(), *text.notes_section(notes(*estimates))])


def as_html(*estimates: Estimate) -> str:
    parts = []
    for estimate in estimates:
        parts.append(f"<p><strong>{html_text(' '.join(equation(estimate)))}</strong></p>")
        header, rows = _coefficients(estimate)
        if rows:
            parts.append(html_table(header, rows))
        pairs = _statistics(estimate)
        halves = "".join(html_table((), pairs[start::2]) for start in (0, 1))
        parts.append(f'<div style="display:flex;flex-wrap:wrap;gap:0 2em">{halves}</div>')
    settings = (html_text(f"{title}: {value}") for title, value in _settings(estimates[0]))
    parts.append(f"<p>{'<br>'.join(settings)}</p>")
    return html_block("".join(parts) + html_list(shared_notes(*estimates)))
