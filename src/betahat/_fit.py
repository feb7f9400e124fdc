"""The results that users hold: `Fit` and `MultiFit`. They compute nothing themselves.

A method imports what only it needs, so that fitting and printing a summary start quickly.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from betahat._core.dd import Floats
from betahat._design.statistics import Smearing
from betahat._errors import BetahatError
from betahat._inference import passes
from betahat._inference.covariance import CLASSICAL, Covariance, FittedBlock
from betahat._inference.estimate import Estimate, Stats
from betahat._inference.model import Known, LinearModel
from betahat._inference.notes import notes
from betahat._inference.predicting import prediction
from betahat._inference.predicting.smearing import smearing_factors
from betahat._models.absorbed.model import fixed_effects
from betahat._models.fitting import with_covariance
from betahat._report import summary, tables
from betahat._report.labelled import Labelled, LabelledMatrix, position
from betahat._sources.chunk import Source, table_for

if TYPE_CHECKING:
    from betahat._inference.clusters.bootstrap import WildBootstrap
    from betahat._inference.tests.significance import Significance
    from betahat._report.diagnostics import Diagnostics
    from betahat._report.explain import Explanation
    from betahat._report.validation import Validation
    from betahat._store import State


@dataclass(frozen=True, repr=False, eq=False)
class _Result:
    """What fits of one and of several responses share."""

    _blocks: tuple[FittedBlock, ...]  # A `Fit` has only the block that holds its response.
    _source: Source | None
    _shown: tuple[int, ...]  # which of the formula's responses

    @property
    def _model(self) -> LinearModel:
        """The first block's. The blocks have the same rows, predictors and kind of covariance."""
        return self._blocks[0].model

    @property
    def _covariance(self) -> Covariance:
        return self._blocks[0].covariance

    @property
    def _known(self) -> Known:
        return self._model.known

    @cached_property
    def _estimates(self) -> tuple[Estimate, ...]:
        places = {
            position: (model, covariance, j)
            for model, covariance in self._blocks
            for j, position in enumerate(model.design.response_set)
        }
        return tuple(Estimate(*places[position]) for position in self._shown)

    def _with(self, blocks: Sequence[FittedBlock], source: Source | None) -> Self:
        """A result that shows the same responses from new blocks, keeping only those it needs."""
        shown = set(self._shown)
        needed = (
            block for block in blocks if not shown.isdisjoint(block.model.design.response_set)
        )
        return replace(self, _blocks=tuple(needed), _source=source)

    if not TYPE_CHECKING:  # a type checker would take any name for a member

        def __getattr__(self, name: str) -> Any:
            from betahat._report.attribute_hints import hint

            several = isinstance(self, MultiFit) and not name.startswith("_")
            if advice := hint(name, _Result, Fit, self.responses[0] if several else None):
                raise AttributeError(f"A {type(self).__name__} has no {name!r}. {advice}")
            return object.__getattribute__(self, name)

    def _per_coefficient(self, name: str) -> Labelled:
        columns = [getattr(estimate, name) for estimate in self._estimates]
        if isinstance(self, MultiFit):
            return Labelled(np.column_stack(columns), self._model.names, self.responses)
        return Labelled(columns[0], self._model.names)

    def _per_row(self, values: Floats) -> Floats:
        return values.T if isinstance(self, MultiFit) else values[0]

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._model.design.formula.text

    @property
    def names(self) -> list[str]:
        """The coefficients' names, such as `Intercept`, `log(x)` and `town[Oslo]`."""
        return list(self._model.names)

    @property
    def coef(self) -> Labelled:
        """The coefficients; NaN for a column that was dropped as collinear."""
        return self._per_coefficient("coef")

    @property
    def se(self) -> Labelled:
        """The standard errors, under the fit's covariance."""
        return self._per_coefficient("se")

    @property
    def t(self) -> Labelled:
        """Each coefficient over its standard error."""
        return self._per_coefficient("t")

    @property
    def p(self) -> Labelled:
        """Two-sided p-values."""
        return self._per_coefficient("p")

    @property
    def std_coef(self) -> Labelled:
        """The slopes in standard deviations, `coef * SD_x / SD_y`; NaN for the intercept."""
        return self._per_coefficient("std_coef")

    @property
    def notes(self) -> list[str]:
        """Plain sentences on what was dropped, was assumed or looks wrong."""
        return list(notes(*self._estimates))

    def table(self, level: float = 0.95) -> Any:
        """One row per coefficient: `term, coef, se, t, p, conf_lo, conf_hi, std_coef`."""
        return table_for(self._source, tables.coefficients(self._estimates, level))

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values that are valid JSON, with None for NaN."""
        return tables.plain_values(self._estimates)

    @cached_property
    def _smearing(self) -> Mapping[str, Smearing]:
        """The factors that undo logged responses: from the rows, or else from the model file."""
        if self._source is None or not self._source.rereadable:
            return self._model.statistics.smearing
        return smearing_factors([block.model for block in self._blocks], self._source)

    def _scoring(self, unseen: str, scale: str) -> prediction.Scoring:
        return prediction.Scoring(unseen, scale, lambda: self._smearing)

    def predict(self, new: Any, *, unseen: str = "error", scale: str = "model") -> Any:
        """Predict for any data that `ols` accepts; NaN where an input is missing.

        Columns are matched by name, or by position if `new` is a bare array.

        A level that the fit never saw is an "error", or with `unseen=` gives "nan" or the
        "average" over the fitted levels. `scale="response"` turns a prediction of `log(y)` into
        the mean of `y`, by Duan's smearing.

        That average counts each level by its weight, or if it is absorbed by its rows, among the
        levels linked to the row's other effect. It is NaN where it needs an empty cell or an
        absorbed slope. The smearing factor takes one pass over the fitted rows, at its first use or
        when the fit is saved. A model that has neither the factor nor its rows refuses it.

        Examples
        --------
        >>> import betahat as bh
        >>> fit = bh.ols("log(y) ~ g", {"g": ["a", "a", "b", "b"], "y": [1, 3, 10, 30]})
        >>> fit.predict({"g": ["b", "c"]}, unseen="nan", scale="response").round(6).tolist()
        [20.0, nan]
        """
        self._known.require("predict()", "mean", "sd")
        source = passes.open_new(self._model.design, new)
        values = prediction.predict(self._estimates, source, self._scoring(unseen, scale))
        return self._per_row(values) if isinstance(values, np.ndarray) else values

    def fitted(self) -> Floats:
        """The fitted values in the input's order; NaN in rows that were left out."""
        return self._per_row(prediction.fitted(self._estimates, self._source))

    def residuals(self) -> Floats:
        """Observed less fitted, unweighted, in the input's order; NaN in rows left out."""
        return self._per_row(prediction.residuals(self._estimates, self._source))

    def with_vcov(self, vcov: Any) -> Self:
        """The same fit with another covariance: "iid", "HC0" to "HC3", `cluster` or `hac`."""
        blocks = with_covariance([block.model for block in self._blocks], vcov, self._source)
        if blocks[0].covariance.kind == self._covariance.kind == CLASSICAL:
            return self  # with any notes that came with it
        return self._with(blocks, self._source)

    @cached_property
    def first_stage(self) -> dict[str, Fit]:
        """By the name of each endogenous column, its fit on the instruments and other predictors.

        Examples
        --------
        >>> import betahat as bh
        >>> data = {"z": [0, 0, 0, 1, 1, 1], "d": [1, 2, 3, 5, 6, 7], "y": [2, 1, 6, 9, 8, 13]}
        >>> round(bh.ols("y ~ 1 | d ~ z", data).first_stage["d"].coef["z"], 2)
        4.0
        """
        from betahat._models.instrumental.tests import first_stages

        blocks = first_stages(self._estimates[0], self._source)
        shown = self._model.design.response_set[:1]
        return {own.model.responses[0]: Fit((own,), self._source, shown) for own in blocks}

    def iv_tests(self) -> Any:
        """Tests of the instruments under the fit's covariance: a table of `test, of, stat, df, p`.

        `first_stage` is the F of their strength, `wu_hausman` the F of least squares being
        consistent, `sargan` the chi-squared of their agreeing with each other (Hansen's J, with
        robust errors), and `anderson_rubin` the F of the endogenous slopes all being 0.

        Sargan's n leaves out the degrees of freedom of absorbed effects, or it would reject too
        often in short panels. Hansen's J includes the covariance's small-sample factor. Robust
        tests read the rows again, so for a loaded model call `with_vcov("iid")` first.

        Examples
        --------
        >>> import betahat as bh
        >>> data = {"z": [0, 0, 0, 1, 1, 1], "d": [1, 2, 3, 5, 6, 7], "y": [2, 1, 6, 9, 8, 13]}
        >>> round(bh.ols("y ~ 1 | d ~ z", data).iv_tests()["stat"][0], 1)
        24.0
        """
        from betahat._models.instrumental.tests import iv_tests

        return table_for(self._source, iv_tests(self._estimates, self._source))

    def explain(self, most: int = 12) -> Explanation:
        """The derivation of this fit, step by step, with its own names and numbers.

        Its tables show at most `most` predictors.
        """
        from betahat._report.explain import explain

        return explain(self._estimates, self._source, most)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one self-contained HTML file: summary, diagnostics, plots and derivation."""
        from betahat._report.page import write_report

        self._known.require("report()")
        write_report(self._estimates, self._source, path)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model, without any rows, to a JSON file that `load` reads."""
        from betahat._store import save

        self._known.require("save()")
        save(self._state, path)

    def update(self, data: Any, *, vcov: Any = None, progress: bool | None = None) -> Self:
        """A new fit of the earlier rows and these together."""
        from betahat._models import combine

        self._known.require("update()")
        self._model.require("merging", "update()")
        held = combine.Part.of("", self._blocks, self._source)
        return self._with(*combine.update(held, self._covariance.kind, data, vcov, progress))

    @property
    def _state(self) -> State:
        from betahat._store import State

        (model, covariance), *others = self._blocks
        with suppress(BetahatError, OSError):  # The fit is worth saving even if its rows have gone.
            model = replace(model, statistics=model.statistics._replace(smearing=self._smearing))
        return State(
            (FittedBlock(model, covariance), *others), self._shown, isinstance(self, MultiFit)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        from betahat._store import to_document

        return _unpickle, (to_document(self._state), *self._known)

    def __repr__(self) -> str:
        return summary.as_text(*self._estimates)

    def _repr_html_(self) -> str:
        return summary.as_html(*self._estimates)


class Fit(_Result):
    """A least-squares fit of one response. It is immutable; print it for a summary."""

    @property
    def _estimate(self) -> Estimate:
        return self._estimates[0]

    @property
    def response(self) -> str:
        """The response's name."""
        return self._estimate.name

    @property
    def stats(self) -> Stats:
        """`nobs`, `r2`, `sigma`, `f`, `aic` and the other statistics."""
        return self._estimate.stats

    @property
    def vcov(self) -> LabelledMatrix:
        """The coefficients' covariance matrix: an array that also takes `["a", "b"]`."""
        return LabelledMatrix.of(self._estimate.vcov, self.names, self.names)

    def confint(self, level: float = 0.95) -> LabelledMatrix:
        """Confidence intervals: an array with a named row of (low, high) for each coefficient."""
        return LabelledMatrix.of(self._estimate.confint(level), self.names, ("conf_lo", "conf_hi"))

    def fixed_effects(self) -> Any:
        """The absorbed effects: a table of `effect, level, coef, nobs`."""
        return table_for(self._source, fixed_effects(self._model.base, self._estimate.response))

    def test(self, hypothesis: Any, q: Any = None) -> Significance:
        """A Wald F test under the fit's covariance.

        `hypothesis` is text such as `"a = b, 2*c = 1"`, a matrix R for `R @ coef = q`, or a fit
        of the same rows that is nested in this one.

        Restrictions that the others imply are not counted. Contradictory ones, and any on a dropped
        coefficient, are refused. An undefined test has a NaN `stat` and a `note`. If a nested fit
        has columns that this one lacks, the rows are read once to prove the nesting.
        """
        from betahat._inference.tests import hypotheses

        self._known.require("test()", "n")
        if isinstance(hypothesis, _Result):
            if q is not None or not isinstance(hypothesis, Fit):
                raise BetahatError("A nested test takes one fit of one response, and no q.")
            if hypothesis._known != self._known:
                raise BetahatError("A nested test needs two fits of the same rows or figures.")
            sources = self._source, hypothesis._source
            return hypotheses.nested(self._estimate, hypothesis._estimate, sources)
        if not self._known.mean and hypotheses.equations(hypothesis, q, self._model)[0][:, 0].any():
            self._known.require("A test of the intercept", "mean", "sd")
        return hypotheses.wald(self._estimate, hypothesis, q)

    def wild_bootstrap(
        self,
        of: str,
        reps: int = 9999,
        weights: str = "rademacher",
        seed: int = 0,
        level: float = 0.95,
    ) -> WildBootstrap:
        """The restricted wild cluster bootstrap-t of a clustered fit: `p`, `conf_lo`, `conf_hi`.

        `of` is a coefficient, or one linear restriction such as `"a - b = 1"`. `weights` may be
        "webb", which suits fewer than 12 clusters. If `reps` covers every possible draw, each is
        used once.

        Examples
        --------
        >>> import betahat as bh
        >>> y = [1, 3, 2, 6, 4, 7, 9, 6, 8, 12, 9, 14]
        >>> data = {"x": range(12), "y": y, "g": list("abcdefabcdef")}
        >>> bh.ols("y ~ x", data, vcov=bh.cluster("g")).wild_bootstrap("x").p
        0.03125
        """
        from betahat._inference.clusters.bootstrap import wild_bootstrap

        return wild_bootstrap(self._estimate, self._source, of, reps, weights, seed, level)

    def estimate(self, expression: str | Sequence[str], level: float = 0.95) -> Any:
        """A table of `term, estimate, se, t, p, conf_lo, conf_hi` for text in the coefficients.

        What is not linear gets the delta method. `g[*]` and `period[<5]` match several
        coefficients, which `mean(...)` averages.

        >>> import betahat as bh
        >>> fit = bh.ols("y ~ x + I(x**2)", {"x": [0, 1, 2, 3, 4], "y": [1, 4, 6, 4, 1]})
        >>> round(fit.estimate("-x / (2 * I(x**2))")["estimate"][0], 6)  # where y peaks
        2.0
        """
        from betahat._inference import effects

        return table_for(self._source, effects.expressions(self._estimate, expression, level))

    def marginal_effects(
        self, of: Any = None, *, by: Any = None, at: Any = None, level: float = 0.95
    ) -> Any:
        """The average slope of each variable, through every term that it enters.

        A factor gets its average differences from its baseline. `by` averages over each group's
        own rows, and `at={"x": [1, 2]}` first sets variables in every row.

        Effects are weighted, and on the scale of the response as the formula writes it. A date's
        slope is per day. A step such as `x > 0` is a variable under its own name, and the slope of
        `x` leaves out its jumps. `lag(x)` is a variable of its own.

        >>> import betahat as bh
        >>> fit = bh.ols("y ~ x + I(x**2)", {"x": [0, 1, 2, 3], "y": [0, 1, 4, 9]})
        >>> fit.marginal_effects("x", at={"x": [1, 3]})["estimate"].round(6).to_list()
        [2.0, 6.0]
        """
        from betahat._inference import effects

        found = effects.marginal_effects(self._estimate, self._source, of, by, at, level)
        return table_for(self._source, found)

    def marginal_means(
        self,
        of: Any,
        *,
        by: Any = None,
        at: Any = None,
        balanced: bool = False,
        level: float = 0.95,
    ) -> Any:
        """The average prediction with every row set to each level of `of`, or value in `at`.

        `balanced` weights other factors' levels equally and holds numbers at their means.

        >>> import betahat as bh
        >>> fit = bh.ols("y ~ g", {"g": ["a", "a", "b", "b"], "y": [1, 2, 5, 7]})
        >>> fit.marginal_means("g")["estimate"].to_list()
        [1.5, 6.0]
        """
        from betahat._inference import effects

        found = effects.marginal_means(self._estimate, self._source, of, by, at, balanced, level)
        return table_for(self._source, found)

    def contrasts(
        self,
        of: Any,
        *,
        by: Any = None,
        at: Any = None,
        against: Any = None,
        adjust: str = "tukey",
        balanced: bool = False,
        level: float = 0.95,
    ) -> Any:
        """Differences of `marginal_means`: every pair, or each level `against` one.

        `adjust` is "tukey", "holm" or "none", and applies within each group.

        >>> import betahat as bh
        >>> fit = bh.ols("y ~ g", {"g": ["a", "a", "b", "b"], "y": [1, 2, 5, 7]})
        >>> fit.contrasts("g").row(0)[:2]
        ('b - a', 4.5)
        """
        from betahat._inference import effects

        asked = of, by, at, against, adjust, balanced, level
        return table_for(self._source, effects.contrasts(self._estimate, self._source, *asked))

    def anova(self, type: int = 2) -> Any:
        """Tests of each term, as a table of `term, df, sum_sq, f, p`, under the fit's covariance.

        Type 1 tests a term after those before it, type 2 after all that do not contain it, and
        type 3 after all others. Any absorbed effects come first.

        Under a robust covariance `f` is a Wald test, and `sum_sq` stays the plain sum of squares.
        """
        from betahat._inference.tests.anova import anova

        self._known.require("anova()", "n")
        if isinstance(type, _Result):
            raise BetahatError("anova() tests one fit's terms. For two fits, use fit.test(other).")
        return table_for(self._source, anova(self._estimate, type))

    def importance(self, samples: int | None = None, seed: int = 0) -> Any:
        """R² split among the terms by Shapley value (LMG): a table of `term, share`.

        A share is what the term adds to R², averaged over all the orders of the terms in which
        interactions follow their margins. With absorbed effects the shares add up to `r2_within`.
        Beyond 20 terms, or if `samples` is given, the orders are sampled and `se` is their error.

        >>> import betahat as bh
        >>> paper = bh.from_summary(names=["a", "b", "y"], corr=[[0.5], [0.6, 0.3]])
        >>> bh.ols("y ~ a + b", paper).importance()["share"].round(3).to_list()
        [0.315, 0.045]
        """
        from betahat._inference.subsets import importance

        return table_for(self._source, importance(self._estimate, samples, seed))

    def predict_interval(
        self,
        new: Any,
        level: float = 0.95,
        *,
        weights: Any = None,
        unseen: str = "error",
        scale: str = "model",
    ) -> Any:
        """A table of `fit, se_fit, conf_lo, conf_hi, pred_lo, pred_hi, extrapolates`.

        `conf` bounds the mean response and `pred` one new observation, whose weight is `weights`:
        a number, or a column of `new`. `unseen` and `scale` are as for `predict`; an average over
        levels has no intervals.

        By default that weight is the fit's column of weights if `new` has it, and otherwise the
        average. A row extrapolates if its Mahalanobis distance from the mean of the q numeric
        columns exceeds sqrt(q) + 4, if its leverage would exceed 2, or if it breaks the dependency
        for which a column was dropped.
        """
        from betahat._inference.predicting.intervals import predict_interval

        self._known.require("predict_interval()")
        scoring = self._scoring(unseen, scale)
        return predict_interval(self._estimate, new, level, weights=weights, scoring=scoring)

    def cross_validate(
        self,
        folds: int | str = 10,
        seed: int = 0,
        *,
        keep_together: str | None = None,
        forward: str | None = None,
    ) -> Validation:
        """Predict each fold from a fit of the others: `rmse`, `r2` and `table()`.

        `folds` is their number, or a column that names them. Random folds depend on `seed` and the
        rows' positions alone, so all models of one table share them. `keep_together` names a column
        of ids, each of which stays in one fold. `forward` names a column of times, which are cut
        into `folds + 1` runs; each run but the first is predicted from those before it. As many
        folds as rows leave one out at a time.

        A level that the training rows lack is predicted as the average level. Errors are weighted
        as the fit is. Knots and other learnt transforms stay those of all the rows.

        >>> import betahat as bh
        >>> fit = bh.ols("y ~ 1", {"y": [1, 3, 2, 6], "half": ["a", "a", "b", "b"]})
        >>> round(fit.cross_validate("half").rmse ** 2, 6)
        6.5
        """
        from betahat._design.folds import Folds
        from betahat._models.validation import cross_validate
        from betahat._report.validation import Validation

        plan = Folds(folds, seed, keep_together, forward)
        errors = cross_validate(self._model, self._estimate.response, self._source, plan)
        return Validation(errors, self._source)

    def score(
        self,
        new: Any,
        y: Any = None,
        *,
        where: str | None = None,
        unseen: str = "average",
        scale: str = "model",
    ) -> Validation:
        """The errors of `predict` in new rows that have the response: `rmse` and `r2`.

        They are weighted if `new` has the fit's column of weights. `unseen` and `scale` are as for
        `predict`, so `scale="response"` gives the errors of `log(price)` in the units of the price.
        After `ols_arrays`, pass X and `y`. `where` chooses among the rows, whatever the fit's was.

        >>> import betahat as bh
        >>> fit = bh.ols("y ~ x", {"x": [0, 1, 2], "y": [0, 2, 4]})
        >>> round(fit.score({"x": [3, 4], "y": [7, 7]}).rmse, 6)
        1.0
        """
        from betahat._models.validation import from_arrays, score
        from betahat._report.validation import Validation

        self._known.require("score()", "mean", "sd")
        own = self._model, self._estimate.response
        rows = new if y is None else from_arrays(*own, new, y)
        return Validation(*score(*own, rows, self._scoring(unseen, scale), where))

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Influence measures and tests of the assumptions. Print it for a verdict."""
        from betahat._report.diagnostics import Diagnostics

        self._known.require("diagnostics")
        self._model.require("diagnostics", "diagnostics")
        return Diagnostics(self._estimate, self._source)

    def plot(self, kind: str | None = None, *, ax: Any = None, **options: Any) -> Any:
        """Draw a picture of the fit and return its Matplotlib figure, to `show` or `savefig`.

        `kind` is "line", "means", "contrasts", "event-study", "steps", "regression-to-mean",
        "observed", "residuals", "predictors", "qq", "scale-location", "leverage", "diagnostics",
        "added-variable" or "coefficients"; by default one that suits the model. `ax` is one axes,
        or as many as the kind has panels. "means" and "contrasts" take the options of
        `marginal_means` and `contrasts`, as in `fit.plot("means", of="age", by="education")`.

        The default is "event-study" for a model with `i()`; "line" for one number, one factor or
        one of each, unless the rows would hide a difference between levels; "means" for experiments
        and curves; and otherwise "observed", or without the rows "coefficients".

        Kinds with intervals take `level`, and "line" takes `segments`. "predictors",
        "added-variable" and "coefficients" take `terms`, and the last also `standardised` and
        `most`. By default a plot has at most 12 panels, 30 coefficients or contrasts, and 8
        colours. In "means", a second variable that is a number is held near its 10th, 50th and 90th
        percentiles.

        With weights, the checks show each residual times the root of its weight, and elsewhere a
        point's area follows its weight. With an offset, lines show the response less the offset.
        """
        from betahat._report.plots import draw

        return draw(self._estimates, self._source, kind, ax, **options)


class MultiFit(_Result):
    """Fits of several responses on the same rows. `fit["y1"]` is one of them, a `Fit`.

    `coef`, `se`, `t`, `p` and `std_coef` are coefficients x responses; `predict`, `fitted` and
    `residuals` are rows x responses.
    """

    @property
    def responses(self) -> list[str]:
        """The responses' names."""
        return list(self._responses)

    @cached_property
    def _responses(self) -> tuple[str, ...]:
        return tuple(estimate.name for estimate in self._estimates)

    def __getitem__(self, response: str | int) -> Fit:
        index = position(response, self._responses) if isinstance(response, str) else response
        own = self._estimates[index]
        return Fit((FittedBlock(own.model, own.covariance),), self._source, (self._shown[index],))

    def __len__(self) -> int:
        return len(self._shown)

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))


def result(blocks: Sequence[FittedBlock], source: Source | None, several: bool = False) -> Any:
    """A `MultiFit` if there are several responses or `several` is set, else a `Fit`."""
    shown = tuple(range(len(blocks[0].model.design.whole.targets)))
    kind = MultiFit if several or len(shown) > 1 else Fit
    return kind(tuple(blocks), source, shown)


def from_state(state: State) -> Any:
    """A result without rows, from what a model file holds."""
    kind = MultiFit if state.several else Fit
    return kind(state.blocks, None, state.shown)


def _unpickle(document: dict[str, Any], *known: bool) -> Any:
    """Rebuild a pickled result. Stored pickles name this function, so it must not move.

    Older ones pass the document alone, without the fields of `Known`.
    """
    from betahat._store import from_document

    state = from_document(document)
    blocks = (b._replace(model=replace(b.model, known=Known(*known))) for b in state.blocks)
    return from_state(state._replace(blocks=tuple(blocks)))
