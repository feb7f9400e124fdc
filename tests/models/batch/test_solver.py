"""The solver that grouped and rolling fits share, against exact arithmetic and single fits."""

import numpy as np
import pytest
from exact import assert_promise, digits, exact_fit, fractions

import betahat as bh


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("case", ["unix", "twins", "spike", "weights", "units"])
def test_hard_windows_and_their_predictions_keep_the_promise(case, intercept):
    rng, n, size = np.random.default_rng(1), 300, 40
    a, b, noise = rng.normal(size=(3, n))
    w = 10 ** rng.uniform(-6, 6, n) if case == "weights" else np.ones(n)
    X = np.transpose(
        {
            "unix": [1.7e9 + np.arange(n), b],
            "twins": [a, a + 1e-9 * b],
            "spike": [np.where(np.arange(n) == 100, 1e12, a), b],
            "weights": [a + 1e6, b],
            "units": [a * 1e60, b * 1e-60],
        }[case]
    )
    y = a + b + noise
    data = {"a": X[:, 0], "b": X[:, 1], "y": y, "w": w}
    result = bh.rolling(f"y ~ {int(intercept)} + a + b", data, size, weights="w")
    for last in 39, 100, 139, 140, 298:
        rows = slice(last + 1 - size, last + 1)
        exact = exact_fit(X[rows], y[rows], w[rows], intercept)
        assert_promise(exact._replace(coef=result.coef[last], se=result.se[last]), exact, 11)
        forecast = fractions([1.0] * intercept + list(X[last + 1])) @ exact.rational_coef
        assert digits(result.predicted[last + 1], float(forecast)) >= 10


@pytest.mark.parametrize(
    ("terms", "dtype"),
    [
        ("a + b + c + d", np.float64),
        ("a + b + c + d", np.float32),
        ("t + t:a + t:b", np.float64),
        ("t + t:a + t:b", np.float32),
        ("a + t + I(t**2) + I(t**3)", np.float64),
    ],
)
def test_columns_are_dropped_and_fits_called_exact_as_in_a_single_fit(terms, dtype):
    rng, size, fits = np.random.default_rng(2), 12, 40
    a, b, c, d, e = rng.normal(size=(5, size * fits))
    gaps = (10 ** rng.uniform(-17, -2, (3, fits))).repeat(size, axis=1)
    shift, g = (10 ** rng.uniform(0, 7, fits)).repeat(size), np.arange(fits).repeat(size)
    columns = {"a": a, "b": a + shift + gaps[0] * b, "c": 3 + gaps[1] * c, "d": 2 * a + gaps[2] * d}
    columns |= {"t": shift + gaps[0] ** 0.3 * c, "y": a + e * (g >= 10)}
    data = {name: column.astype(dtype) for name, column in columns.items()}
    result = bh.grouped(f"y ~ {terms}", data | {"g": g}, "g")
    assert len(set(result.df_resid)) >= 2
    for group in range(fits):
        alone = bh.ols(f"y ~ {terms}", {name: values[g == group] for name, values in data.items()})
        assert np.array_equal(np.isnan(result.coef[group]), np.isnan(alone.coef))
        assert (result.sigma[group] == 0) == (alone.stats.sigma == 0)
