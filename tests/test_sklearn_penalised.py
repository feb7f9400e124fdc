"""The penalised estimators give what scikit-learn's give when those are run to convergence."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model, model_selection
from sklearn.utils.estimator_checks import check_estimator

from betahat import sklearn as ours

CONVERGED = {"tol": 1e-13, "max_iter": 100_000}
SPLITTERS = [
    None,
    4,
    model_selection.KFold(3, shuffle=True, random_state=0),
    model_selection.TimeSeriesSplit(3),
    model_selection.ShuffleSplit(2, test_size=0.3, random_state=0),
]


def sample(rows=60, columns=6):
    rng = np.random.default_rng(1)
    X = (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))) * rng.uniform(1, 4, columns)
    return X + 1, 3 + X[:, 0] - X[:, 2] + 2 * rng.normal(size=rows), rng.uniform(0.2, 3, rows)


def assert_same(name, options, X, y, weights=None):
    got = getattr(ours, name)(**options).fit(X, y, weights)
    options = options if "Ridge" in name else options | CONVERGED
    want = getattr(linear_model, name)(**options).fit(X, y, weights)
    fitted = {key for key in vars(want) if key.endswith("_")}
    assert fitted == {key for key in vars(got) if key.endswith("_")}
    for key in fitted - {"n_iter_", "solver_"}:
        assert np.shape(getattr(got, key)) == np.shape(getattr(want, key)), key
        assert_allclose(getattr(got, key), getattr(want, key), 1e-7, 1e-9, err_msg=key)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted(set(ours.__all__) - {"LinearRegression"}))
def test_check_estimator(name):
    check_estimator(getattr(ours, name)())


@pytest.mark.parametrize("name", ["Ridge", "Lasso", "ElasticNet"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(60, 6), (10, 25)])
def test_one_penalty(name, intercept, shape):
    X, y, w = sample(*shape)
    for target, weights in (y, None), (y[:, None], w), (np.c_[y, w], w):
        assert_same(name, {"alpha": 0.3, "fit_intercept": intercept}, X, target, weights)


@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: str(cv)[:5])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LassoCV", {"alphas": 20}),
        ("LassoCV", {"alphas": [0.1, 1, 0.01], "fit_intercept": False}),
        ("ElasticNetCV", {"alphas": 10, "l1_ratio": [0.2, 0.9]}),
        ("RidgeCV", {"alphas": [0.1, 30, 1000]}),
        ("RidgeCV", {"fit_intercept": False}),
    ],
)
def test_tuning(name, options, cv):
    X, y, w = sample()
    for weights in None, w:
        assert_same(name, options | {"cv": cv}, X, y, weights)


@pytest.mark.parametrize("name", ["Ridge", "Lasso", "LassoCV", "RidgeCV"])
def test_offsets_do_not_change_the_slopes(name):
    X, y, _ = sample()
    X, estimator = np.rint(8 * X), getattr(ours, name)
    assert_allclose(estimator().fit(X + 2.0**40, y).coef_, estimator().fit(X, y).coef_, 1e-11)


@pytest.mark.parametrize("alpha", [1e-9, 1e-6, 1])
def test_ridge_shares_a_slope_between_copies_of_a_column(alpha):
    X, y, _ = sample()
    twice = ours.Ridge(alpha).fit(np.c_[X, X], y).coef_
    assert_allclose(twice, np.tile(ours.Ridge(alpha / 2).fit(X, y).coef_ / 2, 2), 1e-6)


def test_a_penalty_below_float64_rounding_still_gives_the_least_squares_fit():
    X, y, _ = sample()
    twice = ours.Ridge(1e-13).fit(np.c_[X, X], y).predict(np.c_[X, X])
    assert_allclose(twice, ours.LinearRegression().fit(X, y).predict(X), 1e-10)


def test_ridge_scores_a_fold_whose_response_is_constant():
    X, y, _ = sample()
    assert_same("RidgeCV", {"cv": 4}, X, np.r_[np.ones(15), y[15:]])


def test_the_rest_is_left_to_the_parents():
    X, y, _ = sample()
    assert_same("Lasso", {"positive": True} | CONVERGED, X, y)
    assert_same("Lasso", CONVERGED, sparse.csc_array(X), y)
    assert_same("Ridge", {}, *sample(20, 400))
    assert_same("RidgeCV", {"scoring": "neg_mean_absolute_error"}, X, y)
    for estimator in ours.Lasso(-1), ours.ElasticNet(l1_ratio=2), ours.LassoCV(alphas="a"):
        with pytest.raises(ValueError, match="parameter"):
            estimator.fit(X, y)
