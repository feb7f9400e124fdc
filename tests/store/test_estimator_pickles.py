"""Pickles of the scikit-learn estimator: today's, and those that the first release made."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import betahat as bh

pytest.importorskip("sklearn")
from betahat.sklearn import LinearRegression

# The first release pickled `fitted(case)` for each case. Never write these files again.
RELEASED = Path(__file__).parent / "data" / "estimators"
CASES = ["plain", "frame", "weighted", "positive", "targets", "sparse", "wide"]


def numbers(rows, columns, seed):
    """Irregular values that depend on no library's random numbers."""
    counts = np.arange(seed, seed + rows * columns).reshape(rows, columns)
    return counts**3 % 1009 / 100


def batch(case, rows, seed):
    X = numbers(rows, 8 if case == "wide" else 3, seed)
    y = X.sum(axis=1, keepdims=True) + numbers(rows, 20 if case == "targets" else 1, seed + 500)
    y = y if case == "targets" else y[:, 0]
    if case == "frame":
        X = pd.DataFrame(X, columns=["a b", "y", "weights"]).astype({"y": "f4"})
        y = pd.Series(y, name="price")
    if case == "sparse":
        X = sparse.csr_array(X * (X > 8.5))
    return X, y, np.arange(rows) % 3 if case == "weighted" else None


def fitted(case):
    estimator = LinearRegression(positive=case == "positive", fit_intercept=case != "weighted")
    return estimator.fit(*batch(case, 4 if case == "wide" else 40, seed=1))


def assert_same(got, want):
    assert (got.get_params(), got.rank_) == (want.get_params(), want.rank_)
    for name in "coef_", "intercept_", "singular_":
        np.testing.assert_allclose(getattr(got, name), getattr(want, name), 1e-11, 1e-12)
    assert (type(got.result_), got.result_.names) == (type(want.result_), want.result_.names)
    np.testing.assert_allclose(got.result_.se, want.result_.se, rtol=1e-11)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("maker", ["today", "release"])
def test_a_pickle_opens_whole_and_takes_more_rows(case, maker):
    want = fitted(case)
    stored = pickle.dumps(want) if maker == "today" else (RELEASED / f"{case}.pickle").read_bytes()
    got = pickle.loads(stored)
    assert_same(got, want)
    more = batch(case, 20, seed=200)
    assert_same(pickle.loads(pickle.dumps(got.partial_fit(*more))), want.partial_fit(*more))


@pytest.mark.parametrize("case", CASES)
def test_a_pickle_names_no_internal_class(case):
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(fitted(case)))).load()
    assert {module for module in named if not module.startswith("numpy")} == {"betahat.sklearn"}


def test_a_changed_pickle_is_refused():
    stored = pickle.dumps(fitted("frame"))
    with pytest.raises(bh.BetahatError, match="pickled estimator is damaged"):
        pickle.loads(stored.replace(b"price", b"prize"))


def test_a_pickle_of_a_very_wide_fit_predicts_and_says_what_it_lacks():
    X, y = numbers(3, 301, 1), [1.0, 2.0, 4.0]
    today = pickle.dumps(LinearRegression().fit(X, y))
    for stored in today, (RELEASED / "very_wide.pickle").read_bytes():
        estimator = pickle.loads(stored)
        np.testing.assert_allclose(estimator.predict(X), y)
        with pytest.raises(bh.BetahatError, match="Fit it again"):
            estimator.partial_fit(X, y)
