"""The same models as dense matrices, for statsmodels and for brute force."""

import numpy as np
import statsmodels.api as sm

FORMULA = "price ~ area + age + town + area:town"


def matrix(frame, names):
    """The columns for coefficient names such as `area:town[Oslo]`."""

    def part(name):
        if name == "Intercept":
            return np.ones(len(frame))
        column, _, level = name.removesuffix("]").partition("[")
        return (frame[column] == level if level else frame[column]).to_numpy(float)

    return np.column_stack([np.prod([part(p) for p in n.split(":")], axis=0) for n in names])


def peer(fit, frame, weights=None, **options):
    kept = [name for name, value in fit.coef.items() if not np.isnan(value)]
    w = 1.0 if weights is None else frame[weights].to_numpy()
    return sm.WLS(frame[fit.response].to_numpy(), matrix(frame, kept), w).fit(**options)


def sse(X, y):
    """The residual sum of squares and the rank."""
    coef, _, rank, _ = np.linalg.lstsq(X, y, rcond=1e-11)
    return np.sum((y - X @ coef) ** 2), rank


def repeated(frame):
    return frame.loc[frame.index.repeat(frame.f)].reset_index(drop=True)


def pieces(frame, *cuts):
    """The frame as a list of tables, which become chunks."""
    return [frame.iloc[a:b] for a, b in zip((0, *cuts), (*cuts, None), strict=True)]


def close(got, want, rtol=1e-9):
    got, want = np.asarray(got, float), np.asarray(want, float)
    np.testing.assert_allclose(got, want, rtol, atol=1e-3 * rtol * np.nanmax(np.abs(want)))
