"""What a table of fits says: its rows, their figures and its notes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isnan, nan
from numbers import Integral, Real
from typing import Any

import numpy as np

from betahat._design.folds import Folds
from betahat._errors import listing
from betahat._inference.covariance.clustered import CLUSTER_COUNT
from betahat._inference.estimate import Estimate
from betahat._inference.model import INTERCEPT
from betahat._inference.selected import SELECTED
from betahat._inference.tests.nesting import row_difference
from betahat._models.penalised.model import PenalisedModel
from betahat._report import penalised
from betahat._report.compare import Comparison
from betahat._report.compare.cells import Figure
from betahat._report.compare.names import Labels, matching
from betahat._report.text import fixed, number, plain, share

STATISTICS = {
    "nobs": "Observations",
    "r2": "R-squared",
    "adj_r2": "Adjusted R-squared",
    "r2_within": "Within R-squared",
    "sigma": "Sigma",
    "aic": "AIC",
    "bic": "BIC",
    "df_resid": "Residual df",
    "rmse": "RMSE",
    "f": "F",
    "loglik": "Log likelihood",
    "cv_rmse": "Cross-validated RMSE",
    "cv_r2": "Cross-validated R-squared",
}
USUAL = list(STATISTICS)[:7]  # shown by default, where any fit has them
_FIRST_STAGE = "irst-stage F for "  # in the titles of both the plain and the conditional F


@dataclass(frozen=True)
class Contents:
    """The checked options of `compare`, and how they turn fits into cells."""

    keep: Sequence[str] | None
    drop: Sequence[str]
    label: Labels
    stars: Sequence[float]  # falling
    digits: int
    decimals: int | None
    stats: Sequence[str]
    rows: Mapping[Any, Sequence[Any]]
    caption: str

    def _figure(self, value: Any, error: float = 0.0) -> str:
        if isinstance(value, Figure):
            return value
        if isinstance(value, bool | np.bool_):
            return "Yes" if value else "No"
        if isinstance(value, Integral):
            return Figure.of(int(value), f"{value:,}")
        if not isinstance(value, Real):
            return "" if value is None else str(value)
        if isnan(value := float(value)):
            return ""
        if self.decimals is None:
            return Figure.of(value, number(value, self.digits, error))
        return Figure.of(value, fixed(value, self.decimals))

    def _coefficients(self, estimate: Estimate) -> dict[tuple[str, int], tuple[str, str]]:
        """Each coefficient's two cells, by its name and by how many before it share that name."""
        cells: dict[tuple[str, int], tuple[str, str]] = {}
        figures = estimate.coef, estimate.se, estimate.p
        for name, coef, se, p in zip(estimate.model.names, *figures, strict=True):
            marks = "*" * sum(p < level for level in self.stars)
            pair = (
                Figure.of(coef, self._figure(coef, se) + marks),
                "" if isnan(se) else Figure.of(se, f"({self._figure(se)})"),
            )
            cells[name, int((name, 0) in cells)] = ("dropped", "") if isnan(coef) else pair
        return cells

    def _statistic(self, name: str, fit: Any) -> str:
        if isinstance(fit._model, PenalisedModel):
            value = penalised.statistics(fit._model).get(name, nan)
        elif name.startswith("cv_"):
            value = getattr(fit.cross_validate(), name.removeprefix("cv_"))
        else:
            value = getattr(fit.stats, name)
        if isnan(value):
            return ""
        if name in ("aic", "bic", "loglik"):
            return Figure.of(value, fixed(value, 1))
        shown = share(value) if "r2" in name and self.decimals is None else self._figure(value)
        if name == "r2" and not fit._model.design.formula.intercept:
            shown += " (uncentred)"
        return Figure.of(value, shown)

    def _settings(self, estimate: Estimate) -> tuple[dict[str, str], dict[str, str]]:
        """How a fit was made: what is short enough for a cell, and what goes in a note."""
        model, covariance, label = estimate.model, estimate.covariance, self.label
        design, errors = model.design, covariance.label
        cells = {"Clusters": " / ".join(CLUSTER_COUNT.findall(errors))}
        for column in covariance.kind.id_columns:
            errors = errors.replace(f" {column} (", f" {label(column)} (")
        notes = {"Standard errors in parentheses": CLUSTER_COUNT.sub("", errors)}
        if isinstance(model, PenalisedModel):
            settings, notes = model.problem.settings, {}
            cells["Penalty"] = f"{settings.method} {number(model.penalty)}"
            if settings.folds not in (None, Folds()):
                notes["Cross-validation"] = "in folds of its own"
        if SELECTED in model.statistics.notes:
            notes["Terms chosen on these rows"] = "stars and cross-validation are too kind"
        for title, value in (
            *model.describe().settings,
            *model.assess(covariance.auxiliary).settings,
        ):
            (cells if _FIRST_STAGE in title else notes)[title] = value
        for title, shown in cells.items():
            with suppress(ValueError):  # "undefined", or the counts of two kinds of cluster
                cells[title] = Figure.of(float(shown.replace(",", "")), shown)
        # A first stage also excludes terms, but those are its responses and not its instruments.
        excluded = design.formula.excluded if design.formula.endogenous else ()
        instruments = (label(model.coding.terms[j]) for j in excluded)
        return cells, notes | {
            "Absorbed effects": "",  # they have rows
            "Instruments (2SLS)": listing(instruments, most=12),
            "Offset": listing(label(offset.args[0].label) for offset in design.formula.offsets),
            "Sample": design.where.label if design.where else "",
            "Weights": listing(map(label, filter(None, (design.weights, design.freq)))),
        }

    def _notes(
        self, titles: Sequence[str], estimates: Sequence[Estimate], settings: Sequence[Any]
    ) -> Iterator[str]:
        for topic, values in _side_by_side(settings).items():
            users: dict[str, dict[str, None]] = {}
            for title, value in zip(titles, values, strict=True):
                users.setdefault(value, {})[title] = None
            kinds = (
                f"{value} for {listing(chosen, most=len(titles))}" if len(users) > 1 else value
                for value, chosen in users.items()
                if value
            )
            yield f"{topic}: {'; '.join(kinds)}."
        baselines: dict[str, set[str]] = {}
        for coding in (estimate.model.coding for estimate in estimates):
            for factor in map(coding.factors.__getitem__, coding.contrasted):
                if not factor.sum_coded:
                    baselines.setdefault(factor.name, set()).add(factor.reference)
        if moved := sorted(name for name, references in baselines.items() if len(references) > 1):
            yield f"The baseline of {listing(moved)} differs between fits."
        if set(self.stats) - {"nobs"} and any(
            row_difference(estimates[0], estimate) for estimate in estimates[1:]
        ):
            yield "Rows, weights or responses differ, so measures of fit are not all comparable."
        if self.stars:
            levels = enumerate(self.stars, 1)
            yield f"Stars: {', '.join('*' * n + f' p < {level:g}' for n, level in levels)}."

    def _statistics(
        self, fits: Sequence[Any], settings: Sequence[Mapping[str, str]]
    ) -> dict[str, list[str]]:
        """The rows of measures of fit, and then those of the settings that have cells."""
        rows = {
            STATISTICS[name]: row
            for name in self.stats
            if any(row := [self._statistic(name, fit) for fit in fits]) or self.stats is not USUAL
        }
        # A first stage's F names its endogenous variable only if the table has several.
        tests = _side_by_side(settings)
        endogenous = {title.partition(" for ")[2] for title in tests} - {""}
        for title, values in tests.items():
            kind, _, name = title.partition(" for ")
            rows[f"{kind}, {self.label(name)}" if name and len(endogenous) > 1 else kind] = values
        return rows

    def table(self, titles: Sequence[str], fits: Sequence[Any]) -> Comparison:
        """Lay out fits of one response each, with coefficients in order of first appearance."""
        estimates, label = [fit._estimates[0] for fit in fits], self.label
        settings, notes = zip(*map(self._settings, estimates), strict=True)
        statistics = self._statistics(fits, settings)
        # The user's own rows come before the statistics, and replace any of the same name.
        below = {**_effects(estimates, label), **self.rows, **statistics, **self.rows}

        terms = {INTERCEPT: INTERCEPT} if any(e.model.intercept for e in estimates) else {}
        for coding in (estimate.model.coding for estimate in estimates):
            terms |= {column.name: coding.terms[column.term] for column in coding.predictors}
        labels = {name: label(name) for name in (*terms, *below)}
        kept = terms if self.keep is None else matching("keep", self.keep, terms)
        dropped = set(matching("drop", self.drop, terms | {name: name for name in below}))
        cells = list(map(self._coefficients, estimates))
        coefficients = [
            [shown, *(column.get((name, repeat), ("", ""))[line] for column in cells)]
            for name in dict.fromkeys(kept)
            for repeat in (0, 1)
            if name not in dropped and any((name, repeat) in column for column in cells)
            for line, shown in enumerate((labels[name], ""))
        ]
        heading = [["", *titles], list(map(label, ["Response", *(e.name for e in estimates)]))]
        label.require_all_used()
        foot = [
            [labels[name], *map(self._figure, below[name])] for name in below if name not in dropped
        ]
        heading, coefficients, foot = (
            [list(map(plain, row)) for row in part] for part in (heading, coefficients, foot)
        )
        remarks = list(map(plain, self._notes(titles, estimates, notes)))
        return Comparison(heading, coefficients, foot, remarks, plain(self.caption))


def _effects(estimates: Sequence[Estimate], label: Labels) -> dict[str, list[bool]]:
    """For each effect that any fit absorbs, which fits have it, absorbed or as a factor."""
    rows: dict[str, list[bool]] = {}
    spellings: dict[frozenset[str], str] = {}  # a:b is b:a
    for j, estimate in enumerate(estimates):
        for effect in estimate.model.design.formula.effect_labels:
            ids, _, slopes = effect.removesuffix("]").partition("[")
            name = label(spellings.setdefault(frozenset(ids.split(":")), ids))
            row = f"{name} fixed effects"
            if row not in rows:
                rows[row] = [_has_dummies(each, ids) for each in estimates]
            rows[row][j] = True
            if slopes:
                row = f"{name} slopes in {label(slopes)}"
                rows.setdefault(row, [False] * len(estimates))[j] = True
    return rows


def _has_dummies(estimate: Estimate, column: str) -> bool:
    coding = estimate.model.coding
    terms = {coding.terms[predictor.term] for predictor in coding.predictors if predictor.levels}
    return any(re.fullmatch(rf"(C\()?{re.escape(column)}(\)|,[^:]*)?", term) for term in terms)


def _side_by_side(columns: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    """A row for each name that has a value in any column."""
    names = dict.fromkeys(name for column in columns for name in column)
    rows = {name: [column.get(name, "") for column in columns] for name in names}
    return {name: row for name, row in rows.items() if any(row)}
