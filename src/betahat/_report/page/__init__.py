"""The report: one HTML file with the summary, the checks, the pictures and the derivation."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from betahat._errors import BetahatError, count, listing
from betahat._files import atomic_path, real_path
from betahat._inference.estimate import Estimate
from betahat._inference.tests.anova import anova
from betahat._models.instrumental.tests import iv_tests
from betahat._report import instruments, summary
from betahat._report.diagnostics import Diagnostics
from betahat._report.explain import explain
from betahat._report.markup import html_table
from betahat._report.page.gallery import pictures
from betahat._report.text import number, p_value, plain
from betahat._sources.chunk import Source

_MOST_RESPONSES = 6  # that get checks and pictures, each from its own passes over the rows
_OTHER_FORMATS = re.compile(r"\.(pdf|docx?|xlsx?|pptx?|odt|rtf|tex|md|txt|csv|json|png|jpe?g|svg)")


def _term_table(estimate: Estimate) -> str:
    """The F test of each term, if some term has several coefficients to test together."""
    if estimate.model.p > len(estimate.model.coding.terms) or estimate.model.coding.factors:
        with suppress(BetahatError):  # undefined for this fit
            table = anova(estimate)
            rows = zip(*(table[name][:-1] for name in ("term", "df", "f", "p")), strict=True)
            cells = [[term, f"{df:,}", number(f), p_value(p)] for term, df, f, p in rows]
            return html_table(["", "df", "F", "p"], cells)
    return ""


def _verdict(estimate: Estimate, source: Source) -> str:
    if estimate.model.design.formula.endogenous:
        return html_table(*instruments.table(iv_tests([estimate], source)))
    checkable = estimate.model.supports("diagnostics")
    return Diagnostics(estimate, source)._repr_html_() if checkable else ""


def _response(estimate: Estimate, source: Source | None) -> dict[str, Any]:
    return {
        "name": plain(estimate.name),
        "verdict": _verdict(estimate, source) if source is not None else "",
        "terms": _term_table(estimate),
        "pictures": pictures(estimate, source),
    }


def _derivation(estimates: Sequence[Estimate], source: Source | None) -> str:
    with suppress(BetahatError):  # A first stage has none of its own.
        return explain(estimates, source).html()
    return ""


def _byline(estimates: Sequence[Estimate], source: Source | None) -> str:
    first = estimates[0]
    text = count(first.stats.nobs, "observation")
    if source is not None and source.paths:  # not their folders, which the reader need not see
        text += f" from {listing((Path(path).name for path in source.paths), most=3)}"
    if len(estimates) == 1 and first.model.intercept and (r2 := first.stats.r2) >= 0:
        share = f"{r2:.1%}" if r2 < 0.9995 or first.sse == 0 else "over 99.9%"
        text += f". The model accounts for {share} of the variance"
    return plain(text + ".")


def require_page_name(path: str | PathLike[str]) -> None:
    """Refuse a name under which other programs would fail to open the page."""
    if _OTHER_FORMATS.fullmatch(suffix := Path(path).suffix.lower()):
        raise BetahatError(
            f"The report is a web page, not a {suffix} file: end its name in .html. "
            "A browser can print it as a PDF."
        )


def write_report(
    estimates: Sequence[Estimate], source: Source | None, path: str | PathLike[str]
) -> None:
    """Write the report of a fit's responses. What needs the rows is left out if they are gone."""
    if real_path(path) in map(real_path, () if source is None else source.paths):
        raise BetahatError(f"{path} holds the data of this fit. Write to another file.")
    require_page_name(path)
    rows = source if source is not None and source.rereadable else None
    model = estimates[0].model
    template = Environment(
        loader=PackageLoader("betahat", "_report/page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template("page.html")
    with atomic_path(path) as temporary:
        page = template.render(
            formula=plain(model.design.formula.text),
            byline=_byline(estimates, source),
            summary=summary.as_html(*estimates),
            has_rows=rows is not None,
            responses=[_response(estimate, rows) for estimate in estimates[:_MOST_RESPONSES]],
            total=len(estimates),
            derivation=_derivation(estimates, rows),
        )
        Path(temporary).write_text(page, "utf-8")
