"""Robust covariances and what follows from them, in exact rational arithmetic."""

from fractions import Fraction

import numpy as np
from exact import exact_fit, fractions, invert

import betahat as bh

LAGS = 3


class Sandwich:
    """`X` holds every column, the intercept too. `kind` is HC0, HC3, `cluster` or `hac(LAGS)`."""

    def __init__(self, X, y, kind, weights=None, ids=None):
        (n, k), rows = X.shape, fractions(X)
        fit = exact_fit(X, y, weights, intercept=False)
        self.coef, self.inverse = fit.rational_coef, fit.inverse
        weighted = rows * fractions(np.ones(n) if weights is None else weights)[:, None]
        residuals = fractions(y) - rows @ self.coef
        if kind == "HC3":
            residuals /= 1 - ((rows @ fit.inverse) * weighted).sum(axis=1)
        scores, factor = weighted * _shortened(residuals)[:, None], Fraction(1)
        if kind == bh.hac(LAGS):
            windows = (scores[max(end - LAGS - 1, 0) : end] for end in range(1, n + LAGS + 1))
            scores, factor = np.array([w.sum(axis=0) for w in windows]), factor / (LAGS + 1)
        elif not isinstance(kind, str):
            scores = np.array([scores[ids == group].sum(axis=0) for group in set(ids)])
            factor = Fraction(len(scores) * (n - 1), (len(scores) - 1) * (n - k))
        self.vcov = _shortened(fit.inverse @ (scores.T @ scores) @ fit.inverse * factor)

    def se(self, rows):
        rows = fractions(rows)
        return np.sqrt(((rows @ self.vcov) * rows).sum(axis=1).astype(float))

    def chi2(self, rows):
        rows = fractions(rows)
        gaps = rows @ self.coef
        return gaps @ invert(rows @ self.vcov @ rows.T) @ gaps

    def f(self, rows):
        return float(self.chi2(rows) / len(rows))


def _shortened(values):
    """Rounded at 2**-400, so that denominators do not grow."""
    return np.vectorize(lambda v: Fraction(round(v * 2**400), 2**400), otypes=[object])(values)
