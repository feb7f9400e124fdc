"""A derivation as steps of sentences, equations and tables, and its three printed forms."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from betahat._report import text
from betahat._report.explain.formula import Equation, Expr
from betahat._report.explain.notation import LATEX, MATHML, TEXT, pieces, write
from betahat._report.explain.triangle import Triangle
from betahat._report.markup import html_block, html_table, html_text, markdown_table, markdown_text
from betahat._report.tables import json_ready

_CANCELS = "The terms cancel beyond 15 digits, so only the fit's own result is shown."
_STYLE = """<style>
.betahat-equation, .betahat-equation > span {
  display: flex; flex-wrap: wrap; align-items: baseline; row-gap: .5em; max-width: 100% }
.betahat-equation {
  margin: .6em 0 .6em 1em; padding: .2em 0; overflow: auto hidden; break-inside: avoid }
.betahat-equation math {
  flex: none; padding: .15em 0; font-size: 1.05em; font-family: "Latin Modern Math",
  "STIX Two Math", "Cambria Math", "Noto Sans Math", "DejaVu Math TeX Gyre", math }
.betahat-equation small { flex-basis: 100%; opacity: .75 }
.betahat-steps p, .betahat-steps small { overflow-wrap: anywhere }
.betahat-steps table { margin: .5em 0 }
.betahat-steps td, .betahat-steps th { padding: .15em .6em }
</style>"""


class PrintedTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


# A list is a sentence whose parts should each stay on one line.
Block: TypeAlias = str | list[str] | Equation | PrintedTable | Triangle


@dataclass(frozen=True)
class Step:
    """One step of a derivation. `values` holds its numbers unrounded, for every predictor."""

    key: str
    title: str
    blocks: Sequence[Block]
    values: Mapping[str, Any]
    response: str | None = None  # None for a step that serves them all

    def __repr__(self) -> str:
        return "\n".join(_step_text(self, self.title))


def _equation_text(equation: Equation) -> Iterator[str]:
    if equation.label:
        yield from text.paragraph(f"{equation.label}:", "  ")
    left, *rights = (write(side, TEXT) for side in equation.chain)
    if len(line := "    " + " = ".join([left, *rights])) <= text.WIDTH:
        yield line
    else:  # each further side starts a line, with the equals signs one below the other
        start, margin = f"    {left}", " " * (4 + min(len(left), 14))
        if len(start) > len(margin):
            yield from _wrapped("    ", equation.chain[0], " " * 6)
            start = margin
        for side in equation.chain[1:]:
            yield from _wrapped(f"{start} = ", side, f"{margin}   ")
            start = margin
    if equation.cancels:
        yield from text.paragraph(_CANCELS, "    ")


def _wrapped(start: str, side: Expr, indent: str) -> list[str]:
    """Lines break before an outer +, - or / where that is enough, and otherwise at any space."""
    first, *rest = (part for piece in pieces(side, TEXT) for part in re.split(" (?=/ )", piece))
    return text.flow([start + first, *rest], indent)


def _block_text(block: Block) -> list[str]:
    if isinstance(block, Triangle):
        return block.text()
    if isinstance(block, PrintedTable):
        return text.table(*block, align=range(1, len(block.header)))
    if isinstance(block, Equation):
        return list(_equation_text(block))
    return text.paragraph(block) if isinstance(block, str) else text.flow(block)


def _step_text(step: Step, title: str) -> Iterator[str]:
    heading = text.paragraph(title)
    yield from (*heading, "-" * max(map(text.width, heading)))
    after_short = False
    for position, block in enumerate(step.blocks):
        lines = _block_text(block)
        is_short = isinstance(block, Equation) and len(lines) == 1  # these stay together
        yield from [""] * (position > 0 and not (is_short and after_short)) + lines
        after_short = is_short


def _sentence(block: str | list[str]) -> str:
    return block if isinstance(block, str) else " ".join(block)


def _block_markdown(block: Block) -> str:
    if isinstance(block, Triangle):  # in characters, as many readers of Markdown strip SVG
        return "\n".join(["```text", *block.text(), "```"])
    if isinstance(block, PrintedTable):
        return markdown_table(*block)
    if not isinstance(block, Equation):
        return markdown_text(_sentence(block))
    left, *rights = (write(side, LATEX) for side in block.chain)
    formula = " = ".join([left, *rights])
    if rights[1:] and sum(len(write(side, TEXT)) for side in block.chain) > text.WIDTH:
        lines = " \\\\\n".join(f"&= {right}" for right in rights)
        formula = f"\\begin{{aligned}}\n{left} {lines}\n\\end{{aligned}}"
    label = f"{markdown_text(block.label)}:\n\n" if block.label else ""
    return f"{label}$$\n{formula}\n$$" + f"\n\n{_CANCELS}" * block.cancels


def _block_html(block: Block) -> str:
    if isinstance(block, Triangle):
        return block.svg()
    if isinstance(block, str | list):
        return f"<p>{html_text(_sentence(block))}</p>"
    if isinstance(block, PrintedTable):
        return html_table(*block)
    # Browsers do not break a line inside a formula, so each piece is a formula of its own.
    formulas = ""
    for position, side in enumerate(block.chain):
        first, *rest = pieces(side, MATHML)
        parts = "<mrow></mrow><mo>=</mo>" * bool(position) + first, *rest
        typeset = "".join(f'<math displaystyle="true">{part}</math>' for part in parts)
        formulas += f"<span>{typeset}</span>"
    label = f"<small>{html_text(block.label)}</small>" if block.label else ""
    remark = f"<small>{html_text(_CANCELS)}</small>" * block.cancels
    return f'<div class="betahat-equation">{label}{formulas}{remark}</div>'


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """The derivation of a fit. Print it, show it in a notebook, or take its numbers.

    `steps` print one by one. `values[key]` holds a step's unrounded numbers; those of predictors
    are dicts by name. With several responses they are under `values["responses"][name]`.

    The values are, by step: model (n, weight, predictors, centred), moments (mean, sd), z_scores
    (first_rows), correlations (with_response, among_predictors), standardised (b), slopes (slope),
    intercept (intercept), minimum (mse, curvature), regression_to_the_mean (r, sd_fitted,
    sd_residual), adjustment (simple, adjusted, through), fit (r, r2, sd_fitted), projection (y,
    fitted, residual, angle), sums_of_squares (sst, ssm, sse, rmse), errors (sigma, vif, se), check
    (residual_mean, residual_corr, fitted_corr, sd_fitted) and matrix (names, xtx, xty, coef).

    Moving one slope by d raises `mse` by its `curvature` times d^2. `through[j, k]` is the part of
    predictor j's simple slope that belongs to predictor k. SDs divide by n, or by the total weight.
    Without an intercept, everything is measured about zero.

    Examples
    --------
    >>> import betahat as bh
    >>> work = bh.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [2.0, 4.5, 5.5, 8.0]}).explain()
    >>> round(work.values["slopes"]["slope"]["x"], 2)
    1.9
    """

    formula: str
    steps: tuple[Step, ...]

    @property
    def _responses(self) -> list[str]:
        return list(dict.fromkeys(s.response for s in self.steps if s.response is not None))

    @property
    def values(self) -> dict[str, Any]:
        """Each step's numbers by its key; with several responses, under `["responses"][name]`."""

        def of(steps: Iterable[Step]) -> dict[str, Any]:
            return {step.key: dict(step.values) for step in steps}

        if len(self._responses) == 1:
            return of(self.steps)
        own = {y: of(s for s in self.steps if s.response == y) for y in self._responses}
        return of(step for step in self.steps if step.response is None) | {"responses": own}

    def to_dict(self) -> dict[str, Any]:
        """The formula and `values`, as plain values that are valid JSON."""
        return json_ready({"formula": self.formula, **self.values})

    def _titled(self) -> Iterator[tuple[str, Step]]:
        several = len(self._responses) > 1
        for position, step in enumerate(self.steps, 1):
            whose = f" ({step.response})" if several and step.response is not None else ""
            yield f"Step {position}. {step.title}{whose}", step

    def markdown(self) -> str:
        """Markdown, with the formulas in LaTeX between `$$`."""
        parts = []
        for title, step in self._titled():
            parts += [f"### {markdown_text(title)}", *map(_block_markdown, step.blocks)]
        return "\n\n".join(parts) + "\n"

    def html(self) -> str:
        """A fragment of HTML, with `<h3>` headings and formulas in MathML. It loads nothing."""
        sections = ""
        for title, step in self._titled():
            body = "".join(map(_block_html, step.blocks))
            sections += f"<section><h3>{html_text(title)}</h3>{body}</section>"
        return html_block(f'{_STYLE}<div class="betahat-steps">{sections}</div>')

    def _repr_html_(self) -> str:
        return self.html()

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(_step_text(step, title)) for title, step in self._titled())
