"""A kind of covariance is one class. Fitting, testing, saving and loading follow from it."""

import pickle
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np
import pytest

import betahat as bh
from betahat._inference.covariance.kind import KINDS, CovarianceKind
from betahat._inference.covariance.scores import Meat, MeatPass


def outer_products(coordinates, rows, residuals):
    scores = rows.without_skipped(residuals[0] * coordinates(rows))
    return scores @ scores.T


@pytest.fixture
def inflated():
    @dataclass(frozen=True)
    class Inflated(CovarianceKind):
        name = "inflated"
        factor: int = 4

        def meat(self, scores):
            def finish(total, peak):
                return Meat(self.factor * total[None], peak, f"{self.factor} times White's")

            return MeatPass(partial(outer_products, scores.coordinates), add, finish)

    yield Inflated
    del KINDS["inflated"]


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z | firm"])
def test_a_new_kind_serves_every_model_and_survives_a_file(inflated, formula, tmp_path):
    rng = np.random.default_rng(0)
    data = {name: rng.normal(size=60) for name in "xyz"} | {"firm": np.arange(60) % 6}
    white = bh.ols(formula, data, vcov="HC0")
    np.testing.assert_allclose(bh.ols(formula, data, vcov="inflated").vcov, 4 * white.vcov)

    fit = white.with_vcov(inflated(factor=9))
    fit.save(tmp_path / "model.json")
    for copy in fit, bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        np.testing.assert_allclose(copy.vcov, 9 * white.vcov)
        assert copy.test("x = z").stat == pytest.approx(white.test("x = z").stat / 9)
        assert "9 times White's" in repr(copy)
        assert copy._covariance.kind == inflated(factor=9)
