"""A plain verdict on a fit. A departure counts only if it is both beyond chance and large."""

from __future__ import annotations

from collections import Counter
from math import isfinite, nan, sqrt
from typing import NamedTuple

import numpy as np

from betahat._errors import BetahatError, count, listing
from betahat._inference import assumptions, distributions
from betahat._inference.auxiliary import Explained
from betahat._inference.collinearity import vif
from betahat._inference.estimate import Estimate
from betahat._inference.passes import require_source
from betahat._inference.survey import LEVEL, Survey, Suspects, straight_columns, survey
from betahat._report.text import number, p_phrase
from betahat._sources.chunk import Source

# The smallest departures that are worth a reader's time.
_CURVE_SHARE = 0.01  # of the residual variance
_VARIANCE_SWING = 0.25  # the standard deviation of the rows' variances, over their mean
_CORRELATION = 0.1
_OUTLIER_SHARE, _GROSS_OUTLIER = 0.02, 10
_SKEW, _EXCESS_KURTOSIS = 1, 2
_INFLATION = 10
_FEWEST_DF, _FEW_DF = 4, 20
_COUNTING = " (counting from 0)"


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


def _curvature(estimate: Estimate, seen: Survey) -> tuple[str, str] | None:
    model, found = estimate.model, seen.curve(estimate.model)
    if not found.df:
        return None
    best, whole = int(found.singly.argmax()), found.explained + found.left
    strongest = Explained(1, found.singly[best], max(whole - found.singly[best], 0))
    p_alone = found.df * assumptions.curvature_test(estimate, strongest).p  # Bonferroni
    p = 2 * float(np.fmin(p_alone, assumptions.curvature_test(estimate, found).p))
    share = max(found.share - found.df / model.df_resid, strongest.share)
    if not (p < LEVEL and share > _CURVE_SHARE):
        return None
    where, remedy = "the fitted values", "a logarithm, poly() or an interaction"
    if best < len(straight := straight_columns(model)):
        where, remedy = straight[best].name, "its square, a logarithm or an interaction"
    return (
        f"curves explain {share:.0%} of the residual variance ({p_phrase(p)}), above all one in "
        f"{where}.",
        f"Try {remedy}. This alone can set off the other checks.",
    )


def _spread(estimate: Estimate, seen: Survey) -> tuple[str, str] | None:
    model, found = estimate.model, seen.spread(estimate.model)
    p = assumptions.spread_test("", estimate, found).p
    if not p < LEVEL:
        return None
    by_chance = found.df * found.left / (model.tally.nobs - 1 - found.df)
    swing = sqrt(max(found.explained - by_chance, 0) * model.tally.nobs) / model.df_resid
    if swing < _VARIANCE_SWING:
        return None
    advice = "Use vcov='HC3' (--vcov HC3), or try weights or a logarithm of the response."
    if estimate.covariance.meat is not None:
        advice = "Your standard errors allow for this; prediction intervals do not."
    return (
        f"the residual variance changes with the predictors, typically by {swing:.0%} of its "
        f"average ({p_phrase(p)}).",
        advice,
    )


def _correlation(estimate: Estimate, seen: Survey) -> tuple[str, str] | None:
    model, [[squares, products]] = estimate.model, seen.neighbours.products
    r = products / squares
    # Fitting alone can push the correlation this far below zero, as with a factor of pairs.
    size = r if r > 0 else -r - model.rank / model.df_resid
    p = distributions.chi2_upper(model.df_resid * size**2, 1)
    if not (size > _CORRELATION and p < LEVEL):
        return None
    advice = (
        "If the rows are in time order use vcov=hac() (--vcov HAC); if they come in groups, "
        "vcov=cluster(...) (--cluster)."
    )
    if not isinstance(estimate.covariance.spec, str):
        advice = "Your standard errors allow for this as far as their clusters or lags reach."
    return (
        f"each residual has a correlation of {r:.2f} with the one before "
        f"(Durbin-Watson {seen.neighbours.jumps / squares:.2f}).",
        advice,
    )


def _shape(_: Estimate, seen: Survey) -> tuple[str, str] | None:
    shape = assumptions.Shape.of(seen.powers)
    skewed = abs(shape.skew) > _SKEW
    if not (shape.test().p < LEVEL and (skewed or shape.excess_kurtosis > _EXCESS_KURTOSIS)):
        return None
    kind = f"are skewed to the {'right' if shape.skew > 0 else 'left'}"
    return (
        f"the residuals {kind if skewed else 'have heavy tails'} (skewness {shape.skew:.1f}, "
        f"excess kurtosis {shape.excess_kurtosis:.1f}).",
        "Prediction intervals will be off, and p-values too if rows are few."
        + " Try a logarithm of the response." * (shape.skew > _SKEW),
    )


def _naming(check: str, suspects: Suspects, what: str, figure: str, advice: str) -> Finding | None:
    if not suspects.rows:
        return None
    places = [
        s.place.removesuffix(_COUNTING) + f" ({figure} {number(s.size, 3)})" * bool(figure)
        for s in suspects.worst
    ]
    if others := suspects.rows - len(places):
        places.append(f"{others:,} more")
    counting = ", counting from 0" * suspects.worst[0].place.endswith(_COUNTING)
    problem = f"{what} {listing(places)}{counting}."
    return Finding(check, problem, advice, tuple(s.row for s in suspects.worst))


def _row_findings(estimate: Estimate, seen: Survey) -> dict[str, Finding | None]:
    outliers = seen.outliers
    gross = any(abs(suspect.size) > _GROSS_OUTLIER for suspect in outliers.worst)
    if not gross and seen.outlying_squares < _OUTLIER_SHARE * estimate.model.df_resid:
        outliers = Suspects(0, ())
    checks = {
        "outliers": (outliers, "the fit is far from", "t =", "Check for errors in the data."),
        "influence": (
            seen.influential,
            "the coefficients lean heavily on",
            "Cook's D",
            "Refit without such rows to see whether your conclusions hold.",
        ),
        "leverage": (
            seen.alone,
            "whatever the response, the fit passes exactly through",
            "",
            "Some coefficient rests on one row; merge rare levels, or simplify the model.",
        ),
    }
    return {check: _naming(check, *parts) for check, parts in checks.items()}


def _collinearity(estimate: Estimate) -> Finding | None:
    """Terms that share a column, as x and x**2 do, overlap by construction and are passed over."""
    model, table = estimate.model, vif(estimate.model)
    inputs = [{c for node in term for c in node.columns()} for term in model.design.formula.terms]
    uses = Counter(name for names in inputs for name in names)
    inflated = [
        (gvif ** (1 / df), term)
        for names, term, df, gvif in zip(inputs, *table.values(), strict=True)
        if df and gvif ** (1 / df) > _INFLATION and all(uses[name] == 1 for name in names)
    ]
    if not inflated:
        return None
    inflated.sort(key=lambda pair: -pair[0])
    terms = listing((f"{term} ({number(sqrt(size), 2)} times)" for size, term in inflated), most=4)
    return Finding(
        "collinearity",
        f"overlap with other terms widens the standard errors of {terms}.",
        "Predictions are unharmed. Test such terms together, or drop or combine some.",
    )


def _why_not(estimate: Estimate, source: Source | None) -> str | None:
    if estimate.is_exact:
        return assumptions.EXACT
    if estimate.model.df_resid < _FEWEST_DF:
        return "There are too few rows to judge the residuals."
    try:
        require_source(source, "Checking the residuals")
    except BetahatError as refusal:
        return str(refusal)
    return None


def verdict(estimate: Estimate, source: Source | None) -> Verdict:
    """Run every check that the fit allows: without rows, only that of collinearity."""
    model, results, remarks, press = estimate.model, {}, [], nan
    if reason := _why_not(estimate, source):
        remarks.append(reason)
    elif source is not None:
        seen = survey(estimate, source)
        checks = {"curvature": _curvature, "uneven spread": _spread, "non-normality": _shape}
        if not model.design.freq:
            checks["serial correlation"] = _correlation
        for check, judge in checks.items():
            words = judge(estimate, seen)
            results[check] = Finding(check, *words) if words else None
        results |= _row_findings(estimate, seen)
        if isfinite(press := seen.left_out_squares * estimate.variance):
            remarks.append(
                f"Predicting each row from the others gives an RMSE of "
                f"{number(sqrt(press / model.tally.nobs))}, against {number(estimate.stats.rmse)} "
                "in the fit."
            )
        if model.df_resid < _FEW_DF:
            remarks.append("With so few rows, only gross departures would show.")
    if model.intercept and model.coding.terms[1:]:
        results["collinearity"] = _collinearity(estimate)
    passed = tuple(check for check, finding in results.items() if finding is None)
    return Verdict(tuple(filter(None, results.values())), passed, tuple(remarks), press)
