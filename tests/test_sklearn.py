import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from exact import assert_promise, digits, exact_fit
from scipy import sparse
from scipy.optimize import nnls

import betahat as bh

pytest.importorskip("sklearn")
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from betahat.sklearn import LinearRegression


def problem(rows=60, columns=5, targets=(), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + 2
    y = 3 + X @ rng.normal(size=(columns, *targets)) + rng.normal(size=(rows, *targets))
    return X, y, rng.uniform(0.1, 3, rows)


def assert_same(ours, theirs, atol=1e-9):
    for name in "coef_", "intercept_":
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=0, atol=atol)


def assert_exact(model, exact):
    coef = np.r_[model.intercept_, model.coef_]
    assert digits(coef, exact.coef, np.maximum(np.abs(exact.coef), exact.se)) >= 10
    assert_promise(model.result_, exact)


@pytest.mark.filterwarnings("ignore")
def test_it_passes_the_checks_of_scikit_learn():
    check_estimator(LinearRegression())
    check_dataframe_column_names_consistency("LinearRegression", LinearRegression())


@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_it_agrees_with_scikit_learn_on_easy_data(fit_intercept, positive, weighted, targets):
    X, y, w = problem(targets=targets)
    ours, theirs = (
        kind(fit_intercept=fit_intercept, positive=positive).fit(X, y, w if weighted else None)
        for kind in (LinearRegression, linear_model.LinearRegression)
    )
    assert_same(ours, theirs)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), strict=True)
    if not positive:
        assert ours.rank_ == theirs.rank_
        np.testing.assert_allclose(ours.singular_, theirs.singular_)


def rate_and_revenue():
    rng = np.random.default_rng(1)
    X = rng.normal([0.05, 5e7], [0.01, 1e7], (200, 2))
    return X, X @ [300, 2e-7] + rng.normal(size=200)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("positive", [False, True])
def test_a_rate_keeps_its_slope_beside_a_revenue(form, positive):
    X, y = rate_and_revenue()
    model = LinearRegression(positive=positive and form is np.asarray).fit(form(X), y)
    assert_exact(model, exact_fit(X, y))


def test_a_repeated_revenue_is_shared_equally_and_leaves_the_rate_alone():
    X, y = rate_and_revenue()
    _, rate, revenue = exact_fit(X, y).coef
    model = LinearRegression().fit(np.c_[X, X[:, 1] * 0.1 * 10], y)
    np.testing.assert_allclose(model.coef_, [rate, revenue / 2, revenue / 2], rtol=1e-10)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(
    ("rows", "columns", "rank"),
    [(50, 6, 4), (50, 12, 3), (8, 20, 8), (10, 20, 4), (20, 400, 20), (20, 400, 5), (6, 6, 6)],
)
def test_collinear_columns_get_the_minimum_norm_answer(rows, columns, rank, fit_intercept):
    rng = np.random.default_rng(2)
    X = 1.0 * rng.integers(-9, 9, (rows, rank)) @ rng.integers(-9, 9, (rank, columns))
    y, w = rng.normal(size=(rows, 2)), rng.integers(1, 4, rows)
    ours, theirs = (
        kind(fit_intercept=fit_intercept).fit(X, y, w)
        for kind in (LinearRegression, linear_model.LinearRegression)
    )
    assert_same(ours, theirs)
    assert ours.rank_ == min(rank, rows - fit_intercept)
    np.testing.assert_allclose(ours.singular_, theirs.singular_, atol=1e-8)


def test_float32_rounding_is_not_taken_for_a_second_variable():
    X, y, _ = problem(columns=2)
    frame = pd.DataFrame({"c": X[:, 0].astype("f4"), "other": X[:, 1]})
    model = LinearRegression().fit(frame.assign(k=frame.c + np.float32(273.15)), y)
    assert model.rank_ == 2
    assert model.coef_[0] == pytest.approx(model.coef_[2], rel=1e-4)


@pytest.mark.parametrize(("rows", "columns"), [(80, 10), (10, 25), (15, 350)])
def test_positive_slopes_fit_as_well_as_any_whatever_the_units(rows, columns):
    X, y, _ = problem(rows, columns, seed=3)
    X[:, -1], X[:, -2] = -X[:, 0], 0.1
    best = nnls((X - X.mean(axis=0)).round(13), y - y.mean())[1]
    X *= 10.0 ** np.random.default_rng(0).integers(-7, 7, columns)
    model = LinearRegression(positive=True).fit(X, y)
    assert model.coef_.min() >= 0
    assert model.coef_[-2] == 0
    assert np.linalg.norm(y - model.predict(X)) == pytest.approx(best, rel=1e-9, abs=1e-8)


def test_there_is_no_inference_while_a_constraint_binds():
    X, y, _ = problem(columns=1)
    model = LinearRegression(positive=True).fit(X, -X[:, 0] + y / 100)
    assert model.coef_ == [0]
    with pytest.raises(bh.BetahatError, match="positive=True"):
        _ = model.result_
    assert not hasattr(model, "result_")


def sparse_problem(rows=4000):
    rng = np.random.default_rng(4)
    levels = np.eye(15)[rng.integers(15, size=rows)]
    rare = rng.normal(size=(rows, 3)) * (rng.random((rows, 3)) < 0.05)
    X = np.c_[1.7e9 + rng.normal(size=rows), rare, levels]
    return X, (X - X[0]) @ rng.normal(size=19) + rng.normal(size=rows), rng.uniform(0.1, 2, rows)


def test_sparse_input_keeps_the_accuracy_promise():
    X, y, w = sparse_problem()
    model = LinearRegression().fit(sparse.csc_matrix(X[:, :-1]), y, w)
    assert_exact(model, exact_fit(X[:, :-1], y, w))
    np.testing.assert_allclose(model.result_.fitted(), model.predict(X[:, :-1]), atol=1e-5)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("noise", [1, 1e-7])
@pytest.mark.parametrize("values", ["counts", "tenths", "nearly collinear"])
def test_sparse_sums_keep_their_digits_whatever_the_values(values, noise, weighted):
    rng, rows = np.random.default_rng(9), 30_000
    X = rng.integers(1, 3, (rows, 5)) * (rng.random((rows, 5)) < 0.25)
    if values != "counts":
        X = X / 10
    if values == "nearly collinear":
        X[:, 1] = X[:, 0] * (1 + 1e-6 * rng.normal(size=rows))
    y = X @ [1, 2, 0, 3, 0] + noise * rng.choice([-0.1, 0.1], rows)
    w = rng.choice([0.1, 0.3], rows) if weighted else None
    assert_exact(LinearRegression().fit(sparse.csr_array(X), y, w), exact_fit(X, y, w))


def test_roundings_of_repeating_sparse_values_do_not_pile_up():
    X = np.zeros((12, 3))
    X[:3, 0], X[:3, 1], X[3, 1], X[4:6, 2] = 1.7, 1.2, 1.2 * 0.2, 0.6
    X = np.vstack([X, X])
    y = X[:, 0] / X[:, 0].std() + np.repeat([0.15, -0.15], 12) + 0.3
    exact, rows = exact_fit(X, y), np.tile(np.arange(24), 100_000)
    model = LinearRegression().fit(sparse.csr_array(X)[rows], y[rows])
    assert_exact(model, exact._replace(se=exact.se * np.sqrt((24 - 4) / (len(rows) - 4))))


@pytest.mark.parametrize("value", [1e80, 1e-200])
def test_a_sparse_column_out_of_range_is_refused(value):
    X, y, _ = sparse_problem()
    X[:, 1] *= value
    with pytest.raises(bh.BetahatError, match="Rescale"):
        LinearRegression().fit(sparse.csr_array(X), y)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_iterating_on_many_sparse_rows_equals_the_moments(fit_intercept, monkeypatch):
    rng, rows = np.random.default_rng(10), 70_000
    X = sparse.random_array((rows, 320), density=0.03, format="csr", rng=rng)
    y = (X @ rng.normal(size=320))[:, None] + rng.normal(size=(rows, 2))
    data, fits = (X, y, rng.integers(0, 9, rows) / 3), []
    for threads in "1", "3":
        monkeypatch.setenv("BETAHAT_THREADS", threads)
        fits.append(LinearRegression(fit_intercept=fit_intercept).fit(*data))
    assert not hasattr(fits[0], "rank_")  # so it iterated
    assert_same(*fits, atol=0)
    assert_same(fits[0], LinearRegression(fit_intercept=fit_intercept).partial_fit(*data), 1e-12)


def test_sparse_input_equals_dense_with_collinear_constant_and_weightless_parts():
    X, y, w = sparse_problem()
    X, w[::7] = np.c_[X[:, 1:], np.full(len(X), 0.1), np.zeros(len(X))], 0
    entries = sparse.csr_array(X / 2)
    twice = (np.repeat(entries.data, 2), np.repeat(entries.indices, 2), 2 * entries.indptr)
    model = LinearRegression().fit(sparse.csr_array(twice, X.shape), y, w)
    assert_same(model, LinearRegression().fit(X, y, w))
    assert model.rank_ == 17


@pytest.mark.parametrize("columns", [300, 12_000])
def test_sparse_input_is_never_made_dense(columns):
    rng, rows = np.random.default_rng(5), 60_000
    codes = rng.permutation(rows) % columns
    X, y = sparse.csr_array((np.ones(rows), codes, np.arange(rows + 1))), rng.normal(size=rows)
    LinearRegression().fit(X[:2000, :100], y[:2000])  # loads the kernel
    tracemalloc.start()
    model = LinearRegression().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows * 300 * 8 / 3
    means = np.bincount(codes, y) / np.bincount(codes)
    np.testing.assert_allclose(model.coef_, means - means.mean(), atol=1e-10)


@pytest.mark.parametrize("gap", [1, 1e-7])
def test_hundreds_of_sparse_columns_equal_dense_ones_however_they_are_conditioned(gap):
    rng = np.random.default_rng(8)
    X = rng.normal(size=(3000, 320)) * (rng.random((3000, 320)) < 0.05)
    X[:, 1], X[:, 2], X[:, 3] = X[:, 0] + gap * X[:, 1], X[:, 4], 0
    y, w = X @ rng.normal(size=320) + rng.normal(size=3000), rng.uniform(0.5, 2, 3000)
    ours, dense = (LinearRegression().fit(form(X), y, w) for form in (sparse.csr_array, np.array))
    assert digits(ours.coef_, dense.coef_, np.maximum(np.abs(dense.coef_), 0.01)) >= 10
    np.testing.assert_allclose(ours.result_.se, dense.result_.se, rtol=1e-10)


def test_a_rate_and_a_time_keep_their_slopes_among_very_many_sparse_columns():
    rng, rows, groups = np.random.default_rng(6), 7500, 2500
    codes, X = np.arange(rows) % groups, rng.normal([0.05, 5e7, 2e9], [0.01, 1e7, 9], (rows, 3))
    X[:, 2] = X[:, 2].round() * 3  # so that the groups' means are exact
    y = (X - X[0]) @ [300, 2e-7, 0.1] + rng.normal(size=rows)
    dummies = sparse.csr_array((np.ones(rows), codes, np.arange(rows + 1)))
    model = LinearRegression().fit(sparse.hstack([X, dummies]), y)
    within = [a - np.tile(a.reshape(3, groups, -1).mean(axis=0), (3, 1)) for a in (X, y[:, None])]
    want = exact_fit(within[0], within[1][:, 0], intercept=False).coef
    np.testing.assert_allclose(model.coef_[:3], want, rtol=1e-8)


@pytest.mark.parametrize("positive", [False, True])
def test_partial_fits_equal_one_fit(positive):
    X, y, w = problem(targets=(2,))
    w[:3], w[40:50] = 1, 0
    model = LinearRegression(positive=positive).partial_fit(X[:3], y[:3])
    for rows in slice(3, 4), slice(4, 40), slice(40, 60):
        model.partial_fit(X[rows], y[rows], w[rows])
        model = pickle.loads(pickle.dumps(model))
    assert_same(model, LinearRegression(positive=positive).fit(X, y, w), atol=1e-12)
    assert_same(model.fit(X[:20], y[:20]), LinearRegression(positive=positive).fit(X[:20], y[:20]))


def test_partial_fits_survive_pickling_after_a_first_batch_of_few_rows():
    X, y, _ = problem()
    model = pickle.loads(pickle.dumps(LinearRegression().partial_fit(X[:2], y[:2])))
    assert_exact(model.partial_fit(X[2:], y[2:]), exact_fit(X, y))


@pytest.mark.parametrize("rows", [3, 60, 20_000])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("where", "value", "words"),
    [(0, np.nan, "NaN"), (0, np.inf, "infinity"), (1, np.nan, "NaN"), (2, -1, "Negative")],
)
def test_bad_values_are_refused_and_change_nothing(rows, method, where, value, words):
    data = problem(rows)
    model = LinearRegression().fit(*data)
    before = model.coef_.tolist(), model.result_.stats
    bad = [array.copy() for array in data]
    bad[where][1] = value
    with pytest.raises(ValueError, match=words):
        getattr(model, method)(*bad)
    assert model.coef_.tolist() == before[0]
    assert model.partial_fit(*data).result_.stats.nobs == 2 * before[1].nobs


def test_predict_refuses_nan_even_under_a_slope_of_zero():
    X, y, _ = problem()
    X[:, 0] = 1
    model = LinearRegression().fit(X, y)
    X[5, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X)


def test_float32_is_predicted_in_float64():
    X, y, _ = problem(30_000)
    X = X.astype("f4")
    model = LinearRegression().fit(X, y)
    np.testing.assert_allclose(model.predict(X), model.predict(X.astype("f8")), atol=1e-13)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_result_has_the_names_of_the_frame(frame):
    X, y, w = problem(columns=3)
    columns = dict(zip(["a b", "y", "weights"], X.T, strict=True))
    model = LinearRegression().fit(frame(columns), y, w)
    assert model.feature_names_in_.tolist() == list(columns)
    want = bh.ols_arrays(X, y, weights=w, names=list(columns))
    assert model.result_.names == want.names
    np.testing.assert_allclose(model.result_.se, want.se)
    np.testing.assert_allclose(model.result_.residuals(), want.residuals())
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_a_pickle_is_small_and_keeps_the_inference():
    X, y, _ = problem(5000)
    model = LinearRegression().fit(X, y)
    se, pickled = model.result_.se, pickle.dumps(model)
    assert len(pickled) < 4000
    np.testing.assert_array_equal(pickle.loads(pickled).result_.se, se)


def test_there_is_no_result_before_a_fit():
    with pytest.raises(NotFittedError):
        _ = LinearRegression().result_


def test_it_works_in_a_pipeline_under_a_grid_search(houses):
    def search(estimator):
        encode = make_column_transformer(
            (OneHotEncoder(), ["town", "kind"]), remainder="passthrough"
        )
        grid = {"linearregression__positive": [False, True]}
        return GridSearchCV(make_pipeline(encode, estimator), grid, cv=3).fit(
            houses[["area", "age", "town", "kind"]], houses.price
        )

    ours, theirs = search(LinearRegression()), search(linear_model.LinearRegression())
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in (ours, theirs)))
    assert "LinearRegression" in ours._repr_html_()


@pytest.mark.parametrize(("dtype", "largest"), [("f8", 12), ("f4", 7)])
def test_sharing_slopes_among_sums_of_large_and_small_columns_keeps_the_fit(dtype, largest):
    for seed in range(300):
        rng = np.random.default_rng(seed)
        sizes = 10.0 ** np.array([0, largest - 1, *rng.integers(0, largest, 2)])
        parts = np.round(rng.random((100, 4)) * sizes, rng.choice([0, 2]))
        X = rng.permutation(np.c_[parts, parts @ rng.integers(-1, 2, (4, 2))], axis=1).astype(dtype)
        y = (parts / sizes).sum(axis=1) + rng.normal(0, 0.1, 100)
        model = LinearRegression().fit(X, y)
        assert np.std(model.predict(X) - y) < 1.05 * model.result_.stats.rmse, seed


def test_a_start_a_short_duration_and_an_end_share_the_slope():
    rng = np.random.default_rng(0)
    start, duration = 1.7e12 + rng.integers(0, 3e10, 200), rng.integers(1, 30, 200)
    model = LinearRegression().fit(np.c_[start, duration, start + duration], 3.0 * duration)
    assert model.coef_ == pytest.approx([-1, 2, 1])
    assert "x1 and x2" in model.result_.notes[0]


def test_the_rank_of_very_wide_data_depends_on_neither_units_nor_float32():
    rng = np.random.default_rng(0)
    hidden, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    X = hidden @ rng.normal(size=(3, 400))
    exact = np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ y
    for rounded, tolerance in (X, 1e-12), (X.astype("f4"), 1e-6):
        model = LinearRegression().fit(rounded, y)
        assert model.rank_ == 3
        assert np.abs(model.coef_ - exact).max() < tolerance * np.abs(exact).max()
    X = np.c_[rng.normal(size=(30, 400)), 1.7e18 + rng.uniform(0, 3e16, 30)]
    model = LinearRegression().fit(X, y)
    assert model.rank_ == 29
    assert model.predict(X) == pytest.approx(y, abs=1e-9)
    assert LinearRegression().fit(np.ones((30, 400)), y).rank_ == 0


def test_changing_x_after_a_tight_fit_leaves_the_result_alone():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3))
    y = X @ [1, 2, 3] + rng.normal(0, 1e-9, 40)
    sigma, model = LinearRegression().fit(X, y).result_.stats.sigma, LinearRegression().fit(X, y)
    X *= 2
    assert model.result_.stats.sigma == pytest.approx(sigma, rel=1e-9, abs=0)


def test_targets_that_change_places_between_batches_are_refused():
    X, Y = np.arange(5.0)[:, None], pd.DataFrame({"u": range(5), "v": [3, 1, 4, 1, 5]})
    with pytest.raises(ValueError, match="order u and v"):
        LinearRegression().partial_fit(X, Y).partial_fit(X, Y[["v", "u"]])


def test_weights_that_are_negligible_or_all_zero_in_a_batch_add_nothing():
    X = np.linspace(0, 10, 200)[:, None]
    y, weights = np.sin(X[:, 0]), np.exp(-((X[:, 0] - 1) ** 2) / 0.18)
    slope = np.polyfit(X[:, 0], y, 1, w=np.sqrt(weights))[0]
    model = LinearRegression().fit(X, y, weights)
    assert model.coef_[0] == pytest.approx(slope, rel=1e-12)
    assert model.partial_fit(X[:2], y[:2], [0, 0]).coef_[0] == pytest.approx(slope, rel=1e-12)


@pytest.mark.parametrize("value", [None, np.inf])
def test_a_gap_in_a_target_of_objects_is_refused(value):
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        LinearRegression().fit([[1], [2], [4], [5]], np.array([1, 2, value, 3], object))


@pytest.mark.parametrize("name", ["fit_intercept", "positive"])
def test_a_switch_must_be_true_or_false(name):
    with pytest.raises(ValueError, match=name):
        LinearRegression(**{name: "no"}).fit(*problem())


def test_one_weight_for_all_rows_changes_no_slope():
    X, y, _ = problem()
    assert_same(LinearRegression().fit(X, y, 2.5), LinearRegression().fit(X, y))
