"""`fit.diagnostics`: measures and tests on request, and a verdict when printed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from betahat._errors import listing
from betahat._inference.diagnostics import assumptions, collinearity, influence
from betahat._inference.estimate import Estimate
from betahat._inference.notes import without_folders
from betahat._inference.passes import require_source
from betahat._inference.tests.significance import Significance
from betahat._report import text
from betahat._report.diagnostics.verdict import Verdict, judge
from betahat._report.markup import html_block, html_list, html_text
from betahat._report.tables import json_ready
from betahat._sources.chunk import Source, table_for
from betahat._sources.table import distinct_names


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics:
    """Influence measures and tests of a fit's assumptions. Print it for a verdict.

    Nothing here depends on the fit's covariance. Residuals are weighted, and a frequency counts as
    that many rows. All but `vif` and `condition_number` read the rows once more.

    With `freq`, influence is that of one repeat, and the two tests of row order are refused. They
    are refused too if the model's dates repeat or are unsorted. `white` takes up to 43 columns,
    `breusch_godfrey` puts zeros before the first row, and `vif` is uncentred without an intercept.

    With absorbed effects, `white` and `condition_number` use the predictors net of the effects. The
    verdict then tests the spread against the predictors alone, as the squared residuals of a small
    level are alike by construction. A check that the verdict cannot judge gets a remark.

    Examples
    --------
    >>> import betahat as bh
    >>> data = {"x": range(12), "y": [1, 2, 2, 4, 5, 5, 30, 8, 9, 9, 11, 12]}
    >>> checks = bh.ols("y ~ x", data).diagnostics
    >>> [(finding.check, finding.rows) for finding in checks.verdict.findings]
    [('outliers', (6,))]
    >>> checks.influence().columns
    ['row', 'leverage', 'std_resid', 'student_resid', 'cooks_d', 'dffits']
    """

    _estimate: Estimate
    _source: Source | None

    def _rows(self, method: str) -> Source:
        return require_source(self._source, f"{method}()")

    def influence(self) -> Any:
        """A row per used row: `row, leverage, std_resid, student_resid, cooks_d, dffits`.

        `row` is the position in the input, from 0. Where the leverage is 1 the rest is NaN.
        """
        source = self._rows("influence")
        rows, values = influence.influence(self._estimate, source)
        return source.table(
            {"row": rows, **dict(zip(influence.COLUMNS, values, strict=True))}, rows
        )

    def dfbetas(self) -> Any:
        """How far each used row moves each coefficient, in standard errors: a column for each."""
        source, names = self._rows("dfbetas"), distinct_names(self._estimate.model.names)
        rows, values = influence.dfbetas(self._estimate, source)
        return source.table(dict(zip(names, values, strict=True)), rows)

    def press(self) -> float:
        """The sum of squared leave-one-out errors; NaN if some row has a leverage of 1."""
        return influence.press(self._estimate, self._rows("press"))

    def vif(self) -> Any:
        """Generalised variance inflation factors: a table of `term, df, gvif`.

        A term's standard errors are about `gvif ** (1 / (2 * df))` times what they would be if it
        were uncorrelated with the other terms.
        """
        return table_for(self._source, collinearity.vif(self._estimate.model))

    def condition_number(self, standardised: bool = True) -> float:
        """The condition number of the standardised predictors, or of the design matrix as it is."""
        return collinearity.condition_number(self._estimate, standardised)

    def breusch_pagan(self) -> Significance:
        """Does the variance change with the predictors? Koenker's studentised form."""
        return assumptions.breusch_pagan(self._estimate, self._rows("breusch_pagan"))

    def white(self, fitted: bool = False) -> Significance:
        """Does the variance change with the predictors, their squares and their products?

        With `fitted`, only the fitted values and their squares are used, which suits wide models.
        """
        return assumptions.white(self._estimate, self._rows("white"), fitted)

    def breusch_godfrey(self, order: int = 1) -> Significance:
        """Are the residuals correlated with the `order` before them?"""
        return assumptions.breusch_godfrey(self._estimate, self._rows("breusch_godfrey"), order)

    def durbin_watson(self) -> Significance:
        """The statistic alone: near 2 for independent rows, and less for positive correlation."""
        return assumptions.durbin_watson(self._estimate, self._rows("durbin_watson"))

    def reset(self) -> Significance:
        """Ramsey's F test: do the square and cube of the fitted values improve the fit?"""
        return assumptions.reset(self._estimate, self._rows("reset"))

    def jarque_bera(self) -> Significance:
        """Do the residuals have the skewness and kurtosis of a normal distribution?"""
        return assumptions.jarque_bera(self._estimate, self._rows("jarque_bera"))

    @cached_property
    def verdict(self) -> Verdict:
        """What printing shows: `headline`, `findings`, the checks `passed`, and `remarks`."""
        return judge(self._estimate, self._source)

    def to_dict(self) -> dict[str, Any]:
        """The verdict as plain values that are valid JSON."""
        found = self.verdict
        findings = [finding._asdict() for finding in found.findings]
        return json_ready({"headline": found.headline, **found._asdict(), "findings": findings})

    def _parts(self) -> tuple[str, list[str], str]:
        found, response = self.verdict, self._estimate.name
        passed = f"Not detected, or too slight to matter: {listing(found.passed, most=9)}."
        closing = " ".join([passed, *found.remarks] if found.passed else found.remarks)
        return f"Checks of {response}: {found.headline}", list(map(str, found.findings)), closing

    def __repr__(self) -> str:
        title, findings, closing = self._parts()
        return "\n".join(
            [*text.paragraph(title), *text.bullets(findings), *text.paragraph(closing)]
        )

    def _repr_html_(self) -> str:
        title, findings, closing = self._parts()
        findings = [
            without_folders(finding, self._estimate.model.statistics) for finding in findings
        ]
        return html_block(
            f"<p><strong>{html_text(title)}</strong></p>{html_list(findings)}"
            f"<p>{html_text(closing)}</p>"
        )
