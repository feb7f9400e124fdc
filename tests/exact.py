"""Least squares in exact rational arithmetic, as the reference for accuracy."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np


class ExactFit(NamedTuple):
    coef: np.ndarray
    se: np.ndarray
    sse: float
    rational_coef: np.ndarray
    inverse: np.ndarray  # of X'WX, as fractions


def fractions(values):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(values).astype(object))


def _whole(column):
    """A column as integers over one denominator, which makes long sums quick."""
    ratios = [value.as_integer_ratio() for value in np.asarray(column).tolist()]
    denominator = max(bottom for _, bottom in ratios)
    assert all(denominator % bottom == 0 for _, bottom in ratios)
    return np.array([top * (denominator // bottom) for top, bottom in ratios], object), denominator


def invert(matrix):
    size = len(matrix)
    work = np.hstack([matrix, fractions(np.eye(size))])
    for j in range(size):
        work[j] = work[j] / work[j, j]
        for i in set(range(size)) - {j}:
            work[i] = work[i] - work[i, j] * work[j]
    return work[:, size:]


def exact_fit(X, y, weights=None, intercept=True):
    """X is rows x predictors, of floats, integers or fractions whose denominators are 2**k."""
    ones = np.ones(len(y))
    columns = [_whole(c) for c in [ones] * intercept + list(np.asarray(X).T) + [y]]
    w, w_bottom = _whole(ones if weights is None else weights)
    sums = np.array(
        [[Fraction(int((w * a) @ b), w_bottom * p * q) for b, q in columns] for a, p in columns]
    )
    inverse = invert(sums[:-1, :-1])
    coef = inverse @ sums[:-1, -1]
    sse = sums[-1, -1] - coef @ sums[:-1, -1]
    se = np.sqrt((inverse.diagonal() * sse / (len(y) - len(coef))).astype(float))
    return ExactFit(coef.astype(float), se, float(sse), coef, inverse)


def digits(got, want, scale=None):
    """The correct digits in the worst entry."""
    error = np.abs(np.asarray(got) - want) / (np.abs(want) if scale is None else scale)
    return -np.log10(np.maximum(np.max(error), 1e-17))


def assert_promise(fit, exact, least=10):
    """The accuracy promise, for anything with `coef` and `se`."""
    assert digits(fit.coef, exact.coef, np.maximum(np.abs(exact.coef), exact.se)) >= least
    assert digits(fit.se, exact.se) >= least
