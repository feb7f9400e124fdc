"""A plain verdict on a fit. A departure counts only if it is both beyond chance and large."""

from __future__ import annotations

import re
from collections import Counter
from math import isfinite, nan, sqrt
from typing import NamedTuple

import numpy as np

from betahat._errors import BetahatError, count, listing
from betahat._inference import distributions
from betahat._inference.diagnostics import assumptions
from betahat._inference.diagnostics.auxiliary import Explained
from betahat._inference.diagnostics.collinearity import vif
from betahat._inference.diagnostics.diagnostic_pass import (
    LEVEL,
    DiagnosticSums,
    Suspects,
    diagnostic_sums,
    straight_columns,
)
from betahat._inference.estimate import Estimate
from betahat._inference.passes import require_source
from betahat._report.text import number, p_phrase
from betahat._sources.chunk import Source

# The smallest departures that are worth a reader's time.
_CURVE_SHARE = 0.01  # of the residual variance
_VARIANCE_SWING = 0.25  # the standard deviation of the rows' variances, over their mean
_CORRELATION = 0.1  # of each residual with the one before
_OUTLIER_SHARE = 0.02  # of the sum of squared residuals, from all the outliers together
_GROSS_OUTLIER = 10  # a studentised residual that is reported whatever its share
_SKEW, _EXCESS_KURTOSIS = 1, 2
_INFLATION = 10  # of a coefficient's variance

_FEWEST_DF = 4  # below which the residuals are not checked
_FEW_DF = 20  # below which the verdict says that the checks are weak
_HC3_LEVERAGE = 1 - 1e-8  # HC3 divides by 1 - leverage, and is refused a little above this
_is_named_as_logarithm = re.compile(r"(?<![a-z])(log|ln)", re.IGNORECASE).search

_Words = tuple[str, str]  # a problem, and the advice for it


class Finding(NamedTuple):
    check: str  # such as "curvature"
    problem: str
    advice: str
    rows: tuple[int, ...] = ()  # the worst ones, by position in the input

    def __str__(self) -> str:
        return f"{self.check.capitalize()}: {self.problem} {self.advice}"


class Verdict(NamedTuple):
    findings: tuple[Finding, ...]
    passed: tuple[str, ...]  # the checks that found nothing
    remarks: tuple[str, ...]  # such as what could not be checked
    press: float = nan

    @property
    def headline(self) -> str:
        if self.findings:
            return f"{count(len(self.findings), 'thing')} to look at."
        return (
            "No large departure from the assumptions."
            if self.passed[1:]
            else "The residuals were not checked."
        )


def _can_log(estimate: Estimate, sums: DiagnosticSums, column: int) -> bool:
    """Whether a numeric column has a logarithm that could change the fit's shape.

    It must be an input as it stands, positive, and of more than two values.
    """
    design, numeric = estimate.model.design, estimate.model.statistics.summary.numeric
    name, (low, high) = design.plain[column], sums.ranges[column]
    if name is None or _is_named_as_logarithm(name) or design.types[name].kind == "time":
        return False
    mean, variance = numeric.mean.hi[column], numeric.cross.hi[column, column] / numeric.weight.hi
    # The variance reaches (high - mean)(mean - low) only if every value is one of those two.
    return bool(low > 0 and variance < (1 - 1e-6) * (high - mean) * (mean - low))


def _can_log_response(estimate: Estimate, sums: DiagnosticSums) -> bool:
    return _can_log(estimate, sums, len(estimate.model.design.products) + estimate.response)


def _one_of(remedies: dict[str, bool]) -> str:
    """`a, b or c`, of the remedies that apply."""
    *others, last = (remedy for remedy, applies in remedies.items() if applies)
    return f"{', '.join(others)} or {last}" if others else last


def _curvature(estimate: Estimate, sums: DiagnosticSums) -> _Words | None:
    """Do squares of the predictors, or powers of the fit, explain the residuals?

    The strongest curve alone and all of them together are tested, so the smaller p is doubled.
    """
    model, found = estimate.model, sums.curve(estimate.model)
    if not found.df:
        return None
    best, whole = int(found.singly.argmax()), found.explained + found.left
    strongest = Explained(1, found.singly[best], max(whole - found.singly[best], 0))
    p_alone = found.df * assumptions.curvature_test(estimate, strongest).p  # Bonferroni
    p = 2 * float(np.fmin(p_alone, assumptions.curvature_test(estimate, found).p))
    share = max(found.share - found.df / model.df_resid, strongest.share)
    if not (p < LEVEL and share > _CURVE_SHARE):
        return None
    where = "the fitted values"
    remedies = {"a power of a predictor": bool(model.design.products)}
    if best < len(straight := straight_columns(model)):
        where, column = straight[best].name, straight[best].column
        remedies = {"its square": True, "its logarithm": _can_log(estimate, sums, column)}
    remedies["a logarithm of the response"] = _can_log_response(estimate, sums)
    remedies["an interaction" if model.design.variables[1:] else "another predictor"] = True
    return (
        f"curves explain {share:.0%} of the residual variance ({p_phrase(p)}), above all one in "
        f"{where}.",
        f"Try {_one_of(remedies)}. This alone can set off the other checks.",
    )


def _spread(estimate: Estimate, sums: DiagnosticSums) -> _Words | None:
    """Do the predictors and their squares explain the squared residuals (Breusch-Pagan)?"""
    model, found = estimate.model, sums.spread(estimate.model)
    p = assumptions.spread_test("", estimate, found).p
    if not p < LEVEL:
        return None
    by_chance = found.df * found.left / (model.nobs - 1 - found.df)
    swing = sqrt(max(found.explained - by_chance, 0) * model.nobs) / model.df_resid
    if swing < _VARIANCE_SWING:
        return None
    kind = "HC3" if sums.most_leverage < _HC3_LEVERAGE and model.supports("leverage") else "HC1"
    # A logarithm evens out only a spread that grows with the response.
    remedies = {
        "other weights" if model.design.weights else "weights": True,
        "a logarithm of the response": sums.spread_trend > 0 and _can_log_response(estimate, sums),
    }
    advice = f"Use vcov='{kind}' (--vcov {kind}), or try {_one_of(remedies)}."
    if estimate.covariance.meat is not None:
        advice = "Your standard errors allow for this; prediction intervals do not."
    return (
        f"the residual variance changes with the predictors, typically by {swing:.0%} of its "
        f"average ({p_phrase(p)}).",
        advice,
    )


def _correlation(estimate: Estimate, sums: DiagnosticSums) -> _Words | None:
    """Is each residual correlated with the one before (Box-Pierce, with one lag)?"""
    model, [[squares, products]] = estimate.model, sums.neighbours.products
    r = products / squares
    # Fitting alone can push the correlation this far below zero, as with a factor of pairs.
    size = r if r > 0 else -r - (model.nobs / model.df_resid - 1)
    p = distributions.chi2_upper(model.df_resid * size**2, 1)
    if not (size > _CORRELATION and p < LEVEL):
        return None
    advice = (
        "If the rows are in time order use vcov=hac() (--vcov HAC); if they come in groups, "
        "vcov=cluster(...) (--cluster)."
    )
    if fault := sums.neighbours.times.fault:
        advice = (
            f"The rows are not one series in time, as {fault}. If they come in groups, use "
            "vcov=cluster(...) (--cluster)."
        )
    if estimate.covariance.kind.allows_correlation:
        advice = "Your standard errors allow for this as far as their clusters or lags reach."
    return (
        f"each residual has a correlation of {r:.2f} with the one before "
        f"(Durbin-Watson {sums.neighbours.jumps / squares:.2f}).",
        advice,
    )


def _shape(estimate: Estimate, sums: DiagnosticSums) -> _Words | None:
    """Are the residuals skewed, or their tails heavy (Jarque-Bera)?"""
    shape = assumptions.Shape.of(sums.powers + sums.outlying_powers)
    skewed = abs(shape.skew) > _SKEW
    if not (shape.test().p < LEVEL and (skewed or shape.excess_kurtosis > _EXCESS_KURTOSIS)):
        return None
    could_log = shape.skew > _SKEW and _can_log_response(estimate, sums)
    kind = f"are skewed to the {'right' if shape.skew > 0 else 'left'}"
    return (
        f"the residuals {kind if skewed else 'have heavy tails'} (skewness {shape.skew:.1f}, "
        f"excess kurtosis {shape.excess_kurtosis:.1f}).",
        "Prediction intervals will be off, and p-values too if rows are few."
        + " Try a logarithm of the response." * could_log,
    )


def _finding_of_rows(
    check: str, suspects: Suspects, what: str, figure: str, advice: str
) -> Finding | None:
    """Rows are named by position, as in the plots and `influence()`, and then by file and line."""
    if not suspects.rows:
        return None
    worst = suspects.worst
    names = [f"row {s.row}" + f" ({figure} {number(s.size, 3)})" * bool(figure) for s in worst]
    if others := suspects.rows - len(names):
        names.append(f"{others:,} more")
    problem = f"{what} {listing(names)}, counting from 0."
    if not all(s.place.startswith(f"row {s.row} (counting from 0)") for s in worst):
        problem += f" See {listing(s.place for s in worst)}."
    return Finding(check, problem, advice, tuple(s.row for s in worst))


def _row_findings(estimate: Estimate, sums: DiagnosticSums) -> dict[str, Finding | None]:
    outliers = sums.outliers
    gross = any(abs(suspect.size) > _GROSS_OUTLIER for suspect in outliers.worst)
    if not gross and sums.outlying_powers[2] < _OUTLIER_SHARE * estimate.model.df_resid:
        outliers = Suspects(0, ())
    has_factors = bool(estimate.model.coding.factors)
    simplify = _one_of({"merge rare levels": has_factors, "simplify the model": True})
    checks = {
        "outliers": (outliers, "the fit is far from", "t =", "Check for errors in the data."),
        "influence": (
            sums.influential,
            "the coefficients lean heavily on",
            "Cook's D",
            "Refit without such rows to see whether your conclusions hold.",
        ),
        "leverage": (
            sums.alone,
            "whatever the response, the fit passes exactly through",
            "",
            f"Some coefficient rests on one row; {simplify}.",
        ),
    }
    return {check: _finding_of_rows(check, *parts) for check, parts in checks.items()}


def _residual_checks(
    estimate: Estimate, source: Source, sums: DiagnosticSums
) -> tuple[dict[str, Finding | None], list[str]]:
    """Each check's finding, or None if it passed; and remarks on those that did neither."""
    results, remarks, of_rows = {}, [], _row_findings(estimate, sums)
    checks = {"curvature": _curvature, "uneven spread": _spread, "non-normality": _shape}
    others_are_normal = not assumptions.Shape.of(sums.powers).test().p < LEVEL
    if of_rows["outliers"] and others_are_normal and _shape(estimate, sums):
        del checks["non-normality"]
        remarks.append("The residuals are far from normal, but only because of the outliers.")
    if not estimate.model.supports("leverage"):
        del of_rows["influence"], of_rows["leverage"]
        remarks.append("Influence was not checked; influence() says why.")
    unchecked = "Serial correlation was not checked, as"
    if not source.keeps_order:
        remarks.append(
            f"{unchecked} the rows come in another order each time; so do their numbers. "
            "Sort them by a unique key."
        )
    elif estimate.model.design.freq:
        remarks.append(f"{unchecked} frequencies do not record the order of the rows.")
    elif (fault := sums.neighbours.times.fault) and not _correlation(estimate, sums):
        # Neighbours that are alike reveal groups in any order, but unlike ones prove nothing.
        remarks.append(f"{unchecked} {fault}.")
    else:
        checks["serial correlation"] = _correlation
    for check, test in checks.items():
        words = test(estimate, sums)
        results[check] = Finding(check, *words) if words else None
    return results | of_rows, remarks


def _inflated_terms(estimate: Estimate) -> tuple[list[tuple[float, str]], list[str]]:
    """The terms with a large VIF, and apart from them those that share a column, as x and x**2."""
    model, table = estimate.model, vif(estimate.model)
    inputs = [{c for node in term for c in node.columns()} for term in model.design.formula.terms]
    uses = Counter(name for names in inputs for name in names)
    inflated, sharing = [], []
    for names, term, df, gvif in zip(inputs, *table.values(), strict=True):
        if df and (size := gvif ** (1 / df)) > _INFLATION:
            if all(uses[name] == 1 for name in names):
                inflated.append((size, term))
            else:
                sharing.append(term)
    return inflated, sharing


def _collinearity(inflated: list[tuple[float, str]]) -> Finding | None:
    if not inflated:
        return None
    inflated.sort(key=lambda pair: -pair[0])
    terms = listing((f"{term} ({number(sqrt(size), 2)} times)" for size, term in inflated), most=4)
    return Finding(
        "collinearity",
        f"overlap with other terms widens the standard errors of {terms}.",
        "Predictions for rows like these are unharmed. Test such terms together, or drop or "
        "combine some.",
    )


def _why_unchecked(estimate: Estimate, source: Source | None) -> str | None:
    if estimate.is_exact:
        return assumptions.EXACT
    if estimate.model.df_resid < _FEWEST_DF:
        return "There are too few rows to judge the residuals."
    try:
        require_source(source, "Checking the residuals")
    except BetahatError as refusal:
        return str(refusal)
    return None


def judge(estimate: Estimate, source: Source | None) -> Verdict:
    """Run every check that the fit allows: without rows, only that of collinearity."""
    results: dict[str, Finding | None] = {}
    model, remarks, press = estimate.model, [], nan
    if reason := _why_unchecked(estimate, source):
        remarks.append(reason)
    elif source is not None:
        sums = diagnostic_sums(estimate, source)
        results, remarks = _residual_checks(estimate, source, sums)
        if model.supports("leverage"):
            press = sums.left_out_squares * estimate.variance
        if isfinite(press):
            remarks.append(
                f"Predicting each row from the others gives an RMSE of "
                f"{number(sqrt(press / model.nobs))}, "
                f"against {number(estimate.stats.rmse)} "
                "in the fit."
            )
        if model.df_resid < _FEW_DF:
            remarks.append("With so few rows, only gross departures would show.")
    if model.centred and (*model.coding.terms, *model.implicit_factors)[1:] and model.p:
        inflated, sharing = _inflated_terms(estimate)
        if inflated or not sharing:
            results["collinearity"] = _collinearity(inflated)
        else:
            remarks.append(
                f"Collinearity was not judged for {listing(sharing, most=4)}: terms that share a "
                "column overlap by construction. See vif()."
            )
    passed = tuple(check for check, finding in results.items() if finding is None)
    return Verdict(tuple(filter(None, results.values())), passed, tuple(remarks), press)
