"""The summary of a fit, for a terminal and for a notebook."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape
from math import isnan

from betahat._inference.estimate import Estimate
from betahat._inference.notes import notes
from betahat._report import text
from betahat._report.sharing import shared_notes
from betahat._report.text import fixed, number, p_value, plain

_HEADER = ("", "Estimate", "Std. error", "t", "p", "95% low", "95% high")
_MOST_TERMS = 12  # in the equation


def equation(estimate: Estimate) -> list[str]:
    """The fitted equation, in parts that should not be split across lines."""
    model, terms = estimate.model, []
    for j, (name, value, se) in enumerate(
        zip(model.names, estimate.coef, estimate.se, strict=True)
    ):
        if not isnan(value):
            variable = "" if j < model.intercept else f" {name}"
            terms.append(f"{'-' if value < 0 else '+'} {number(abs(value), 4, se)}{variable}")
    if len(terms) > _MOST_TERMS:
        terms[_MOST_TERMS - 2 :] = [f"+ ... ({len(terms) - _MOST_TERMS + 2:,} more terms)"]
    terms += [f"+ {offset.label}" for offset in model.design.formula.offsets]
    if model.absorbed:
        terms += [f"+ effect[{effect.name}]" for effect in model.absorbed.effects]
    first, *rest = terms or ["+ 0"]
    return [
        f"{model.responses[estimate.response]} =",
        first.removeprefix("+ ").replace("- ", "-", first[0] == "-"),
        *rest,
    ]


def _coefficient_rows(estimate: Estimate) -> Iterator[list[str]]:
    columns = estimate.coef, estimate.se, estimate.t, estimate.p, *estimate.confint(0.95).T
    for name, coef, se, t, p, low, high in zip(estimate.model.names, *columns, strict=True):
        if isnan(coef):
            yield [name, "dropped", *[""] * 5]
        else:
            yield [
                name,
                number(coef, 4, se),
                number(se),
                fixed(t, 2) if abs(t) < 1e5 else number(t, 2),
                p_value(p),
                number(low, 4, se),
                number(high, 4, se),
            ]


def share(value: float) -> str:
    """Enough decimals to tell a nearly perfect fit from a perfect one."""
    decimals = next((d for d in range(4, 13) if round(value, d) < 1), 4)
    return fixed(value, decimals)


def _statistics(estimate: Estimate) -> list[tuple[str, str]]:
    model, stats = estimate.model, estimate.stats
    slopes = model.rank - model.intercept
    pairs = [
        ("Observations", f"{stats.nobs:,}"),
        ("Residual df", f"{stats.df_resid:,}"),
        ("R-squared" + " (uncentred)" * (not model.centred), share(stats.r2)),
        ("Adjusted R-squared", share(stats.adj_r2)),
        ("RMSE (divisor n)", number(stats.rmse)),
        ("Sigma (divisor df)", number(stats.sigma)),
        ("AIC", fixed(stats.aic, 1)),
        ("BIC", fixed(stats.bic, 1)),
    ]
    if model.absorbed:
        pairs.insert(4, ("Within R-squared", share(stats.r2_within)))
        pairs.insert(5, ("Absorbed df", f"{model.absorbed.df:,}"))
    if slopes:
        pairs.append((f"F({slopes:,}, {estimate.df:,})", number(stats.f)))
        pairs.append(("p of F", p_value(stats.f_p)))
    return pairs


def _settings(estimate: Estimate) -> Iterator[tuple[str, str]]:
    design, coding = estimate.model.design, estimate.model.coding
    factors = [factor for node, factor in coding.factors.items() if node in coding.contrasted]
    for title, summed in ("Baselines", False), ("Sum contrasts omit", True):
        chosen = [
            f"{f.name} = {f.reference}" for f in factors if f.sum_coded == summed and f.levels[1:]
        ]
        if chosen:
            yield title, ", ".join(chosen)
    if absorbed := estimate.model.absorbed:
        sizes = (f"{e.name} ({(e.counts > 0).sum():,} levels)" for e in absorbed.effects)
        yield "Absorbed effects", ", ".join(sizes)
    kinds = {"analytic": design.weights, "frequency": design.freq}
    if weights := [f"{name} ({kind})" for kind, name in kinds.items() if name]:
        yield "Weights", ", ".join(weights)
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
        if rows := list(_coefficient_rows(estimate)):
            lines += [*text.table(_HEADER, rows, align=(1, 2, 5, 6)), ""]
        lines += [*_two_columns(_statistics(estimate)), ""]
    for title, value in _settings(estimates[0]):
        lines += text.paragraph(value, f"{title}: ", "    ")
    return "\n".join(lines + text.notes_section(notes(*estimates)))


def html_text(value: str) -> str:
    """Users' text for a page. Notebooks typeset whatever lies between dollar signs."""
    return escape(plain(value)).replace("$", "<span>$</span>")


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table with names on the left and figures on the right; an empty header is left out."""

    def row(cells: Sequence[str], tag: str) -> str:
        name, *figures = map(html_text, cells)
        rest = "".join(
            f'<{tag} style="text-align:right;white-space:nowrap">{f}</{tag}>' for f in figures
        )
        return f'<tr><th style="text-align:left">{name}</th>{rest}</tr>'

    head = f"<thead>{row(header, 'th')}</thead>" if header else ""
    body = "".join(row(cells, "td") for cells in rows)
    return (
        '<div style="overflow-x:auto"><table style="font-variant-numeric:tabular-nums">'
        f"{head}<tbody>{body}</tbody></table></div>"
    )


def html_block(content: str) -> str:
    return f'<div class="betahat tex2jax_ignore mathjax_ignore">{content}</div>'


def as_html(*estimates: Estimate) -> str:
    parts = []
    for estimate in estimates:
        parts.append(f"<p><strong>{html_text(' '.join(equation(estimate)))}</strong></p>")
        if rows := list(_coefficient_rows(estimate)):
            parts.append(html_table(_HEADER, rows))
        pairs = _statistics(estimate)
        halves = "".join(html_table((), pairs[start::2]) for start in (0, 1))
        parts.append(f'<div style="display:flex;flex-wrap:wrap;gap:0 2em">{halves}</div>')
    settings = (f"{title}: {html_text(value)}" for title, value in _settings(estimates[0]))
    parts.append(f"<p>{'<br>'.join(settings)}</p>")
    if remarks := shared_notes(*estimates):
        parts.append(f"<ul>{''.join(f'<li>{html_text(note)}</li>' for note in remarks)}</ul>")
    return html_block("".join(parts))
