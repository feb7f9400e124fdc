"""A new function of formulas is one class and one entry in the registry."""

from typing import ClassVar, NamedTuple

import numpy as np
import pytest
from scipy.interpolate import BSpline

import betahat as bh
from betahat._core.dd import rounded
from betahat._formula.transforms import TRANSFORMS, Transform


class Knots(NamedTuple):
    knots: tuple[float, ...] = ()


def quantiles(rows, pieces):
    values = rows.fold(lambda values, freq: values, np.append)
    return Knots(tuple(np.quantile(values, np.linspace(0, 1, pieces + 1)).tolist()))


def spline_columns(x, knots):
    return BSpline(np.pad(knots, 3, "edge"), np.eye(len(knots) + 2)[:, 1:], 3)(x).T


class Spline(Transform):
    defaults: ClassVar = {"df": 4.0}
    is_whole_term, state_type = True, Knots

    @property
    def columns(self):
        return [f"{self.node.label}[{k + 1}]" for k in range(int(self.options["df"]))]

    def learn(self, rows):
        return quantiles(rows, len(self.columns) - 2)

    def evaluate(self, values, state):
        return list(spline_columns(rounded(values[0]), state.knots))


class Bins(Transform):
    defaults: ClassVar = {"bins": 2.0}
    positional = ("bins",)
    is_whole_term, is_factor, state_type = True, True, Knots

    def learn(self, rows):
        return quantiles(rows, int(self.options["bins"]))

    def levels(self, state):
        return [f"to {knot:.3g}" for knot in state.knots[1:]]

    def evaluate(self, values, state):
        return np.searchsorted(state.knots[1:-1], rounded(values[0]))


def columns_of_spline(x, fitted):
    return spline_columns(x, np.quantile(fitted, np.linspace(0, 1, 5)))


def columns_of_bins(x, fitted):
    return np.searchsorted(np.quantile(fitted, [1 / 3, 2 / 3]), x) == np.c_[[1, 2]]


@pytest.mark.parametrize(
    ("term", "columns"), [("spline(x, df=6)", columns_of_spline), ("bins(x, 3)", columns_of_bins)]
)
def test_a_registered_transform_fits_saves_predicts_and_updates(
    term, columns, monkeypatch, tmp_path
):
    monkeypatch.setitem(TRANSFORMS, "spline", Spline)
    monkeypatch.setitem(TRANSFORMS, "bins", Bins)
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 20, 400)
    y = np.sin(x / 3) + rng.normal(size=400)
    first, second = ({"x": x[rows], "y": y[rows]} for rows in (slice(300), slice(300, None)))
    X = np.column_stack([np.ones(400), *columns(x, first["x"])])
    coef = np.linalg.lstsq(X[:300], y[:300])[0]

    fit = bh.ols(f"y ~ {term}", first, vcov="HC3")
    np.testing.assert_allclose(fit.coef, coef, rtol=1e-10)
    fit.save(tmp_path / "model.json")
    loaded = bh.load(tmp_path / "model.json")
    np.testing.assert_allclose(loaded.predict(second), X[300:] @ coef, rtol=1e-10)
    updated = loaded.update(second, vcov="iid")
    np.testing.assert_allclose(updated.coef, np.linalg.lstsq(X, y)[0], rtol=1e-10)
    grouped = bh.grouped(f"y ~ {term}", first | {"g": np.zeros(300, int)}, by="g")
    np.testing.assert_allclose(grouped[0].coef, coef, rtol=1e-10)
    with pytest.raises(bh.BetahatError, match="from its own rows"):
        bh.merge([fit, bh.ols(f"y ~ {term}", second)], vcov="iid")
    with pytest.raises(bh.BetahatError, match="learnt from all the rows"):
        bh.rolling(f"y ~ {term}", first, window=50)
