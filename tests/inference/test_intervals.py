import numpy as np
import pytest
from exact import exact_fit, fractions
from inference.dense import FORMULA, close, matrix, peer, repeated

import betahat as bh

FIGURES = ["fit", "se_fit", "conf_lo", "conf_hi", "pred_lo", "pred_hi"]


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_intervals_match_statsmodels(houses, vcov, weights):
    fit, new = bh.ols(FORMULA, houses, weights=weights, vcov=vcov), houses[10:30]
    other = peer(fit, houses, weights, cov_type=vcov.replace("iid", "nonrobust"), use_t=True)
    want = other.get_prediction(matrix(new, fit.names), weights=weights and new.w.to_numpy())
    got = fit.predict_interval(new, 0.9)
    close(got[FIGURES], want.summary_frame(alpha=0.1))
    assert got.index.equals(new.index)


def test_a_new_row_without_a_weight_gets_the_average(houses):
    new = houses[["area", "age", "town"]]
    fit, scaled = (bh.ols(FORMULA, houses.assign(w=houses.w * s), weights="w") for s in (1, 1e6))
    want = fit.predict_interval(new, weights=houses.w.mean())[FIGURES]
    close(fit.predict_interval(new)[FIGURES], want)
    close(scaled.predict_interval(new)[FIGURES], want)
    close(fit.predict_interval(new.assign(v=houses.w.mean()), weights="v")[FIGURES], want)


def test_frequencies_are_repeated_rows(houses):
    fits = bh.ols(FORMULA, houses, freq="f"), bh.ols(FORMULA, repeated(houses))
    close(*(fit.predict_interval(houses)[FIGURES] for fit in fits))


def test_offsets_missing_inputs_and_files_carry_through(houses, tmp_path):
    fit = bh.ols("rent + price ~ area + offset(age)", houses, weights="w")["price"]
    houses.loc[1, "age"] = houses.loc[2, "w"] = np.nan
    houses.to_csv(tmp_path / "new.csv")
    table = fit.predict_interval(houses)
    close(table.fit, fit.predict(houses))
    close(fit.predict_interval(tmp_path / "new.csv").select(FIGURES), table[FIGURES])
    assert table[FIGURES].isna().sum(axis=1).tolist()[:4] == [0, 6, 2, 0]


def test_standard_errors_keep_their_digits_on_ill_conditioned_designs():
    x, y = np.arange(200, 240), np.random.default_rng(1).normal(size=40)
    X = np.column_stack([x**j for j in range(7)])
    exact, rows = exact_fit(X[:, 1:], y), fractions(X)
    want = np.sqrt(((rows @ exact.inverse) * rows).sum(axis=1).astype(float) * exact.sse / 33)
    fit = bh.ols("y ~ poly(x, 6, raw=True)", {"x": x, "y": y})
    close(fit.predict_interval({"x": x})["se_fit"], want, 1e-10)


def test_only_rows_far_from_the_data_extrapolate():
    rng, n = np.random.default_rng(2), 2000
    x, rare = rng.uniform(size=n), np.arange(n) < 2
    data = {"x": x, "z": x + rng.normal(size=n) / 50, "flag": rare[::-1], "y": rng.normal(size=n)}
    data |= {"g": np.where(rare, "b", "a"), "twice": 2 * x, "same": np.ones(n)}
    fit = bh.ols("y ~ .", data)
    assert not fit.predict_interval(data)["extrapolates"].any()
    usual = {"x": 0.5, "z": 0.5, "flag": 0, "g": "a", "twice": 1, "same": 1}
    far, unseen_pair = {"x": 3, "z": 3, "twice": 6}, {"z": 0.9}
    for change in far, unseen_pair, {"flag": 9}, {"twice": 1.1}, {"same": 2}:
        assert fit.predict_interval(usual | change)["extrapolates"][0], change


@pytest.mark.parametrize("options", [{"level": 95}, {"weights": 0}, {"weights": "debt"}])
def test_bad_options_are_refused(houses, options):
    with pytest.raises(bh.BetahatError):
        bh.ols(FORMULA, houses).predict_interval(houses.assign(debt=-1), **options)
