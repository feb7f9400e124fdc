from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from exact import assert_promise, exact_fit
from hypothesis import given
from hypothesis import strategies as st
from store.stored_fits import assert_same_fit

import betahat as bh
from betahat._fit import from_state
from betahat._store import from_document, to_document


def awkward_rows(kind, rng, n=90):
    a, b, noise = rng.standard_normal((3, n))
    if kind == "near-collinear":
        b = a + 1e-8 * b
    elif kind == "timestamps":
        a = 1.79e9 + 0.25 * np.arange(n)
        b += a
    elif kind == "outlier":
        a[-1], b[-1] = 3e9, 7e9
    elif kind == "constant at first":
        b[: n // 2] = 0.1
    elif kind == "tight":
        noise *= 1e-8
    g = np.repeat(["c", "a", "b"], n // 3)
    y = 1 + a - 2 * b + (g == "a") + noise
    return pd.DataFrame({"y": y, "a": a, "b": b, "g": g, "w": rng.choice([0.25, 1, 4], n)})


@given(
    st.sampled_from(["near-collinear", "timestamps", "outlier", "constant at first", "tight"]),
    st.sets(st.integers(1, 89), min_size=1, max_size=7),
    st.sampled_from([None, "w"]),
    st.randoms(use_true_random=False),
)
def test_any_split_order_and_merge_tree_keeps_the_promise(kind, cuts, weights, random):
    rows = awkward_rows(kind, np.random.default_rng(random.randrange(1000)))
    edges = [0, *sorted(cuts), len(rows)]
    pending = [rows[start:stop] for start, stop in pairwise(edges)]

    def fitted(part):
        if isinstance(part, pd.DataFrame):
            formula = random.choice(["y ~ a + b + g", "y~g+b+a"])
            part = bh.ols(formula, part, weights=weights)
        return from_state(from_document(to_document(part._state)))

    while len(pending) > 1:
        random.shuffle(pending)
        first, second = fitted(pending.pop()), pending.pop()
        is_rows = isinstance(second, pd.DataFrame) and random.random() < 0.5
        pending.append(first.update(second) if is_rows else bh.merge([first, fitted(second)]))
    [fit], names = pending, ["Intercept", "a", "b", "g[b]", "g[c]"]
    X = np.column_stack([rows.a, rows.b, rows.g == "b", rows.g == "c"])
    figures = pd.DataFrame({"coef": np.asarray(fit.coef), "se": np.asarray(fit.se)}, fit.names)
    assert_promise(figures.loc[names], exact_fit(X, rows.y, weights and rows.w))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("kind", ["near-collinear", "timestamps", "outlier", "constant at first"])
def test_many_parts_merged_at_once_keep_the_promise(kind, weights):
    rows = awkward_rows(kind, np.random.default_rng(0)).assign(same=7)
    rows.loc[:20, "w"] *= 1e-9
    parts = (rows[start:stop] for start, stop in pairwise([0, 1, 20, 25, 40, 44, 89, 90]))
    fit = bh.merge(bh.ols("y ~ a + b + same", part, weights=weights) for part in parts)
    figures = pd.DataFrame({"coef": np.asarray(fit.coef), "se": np.asarray(fit.se)}, fit.names)
    assert np.isnan(fit.coef["same"])
    assert_promise(figures[:3], exact_fit(np.c_[rows.a, rows.b], rows.y, weights and rows.w))


@pytest.mark.parametrize(
    ("formula", "respelt"),
    [
        ("price ~ area + town * kind", "price~kind*town+area"),
        ("price ~ (area + age) * town + kind * area", "price ~ kind*area + town*(age + area)"),
        (
            "price ~ area:age + log(area) + C(agent)",
            "price ~ factor(agent) + np.log(area) + age:area",
        ),
        ("price + rent ~ 0 + town + area", "rent + price ~ area + town - 1"),
        ("price ~ age + offset(area) + offset(w)", "price ~ offset(w) + offset(area) + age"),
        ("price ~ poly(area, 2, raw=True):kind", "price ~ kind:poly(area, degree=2, raw=True)"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"weights": "w", "freq": "f"}])
def test_a_model_merges_however_it_is_written(houses, reloaded, formula, respelt, options):
    houses.loc[[3, 90], "area"] = np.nan
    first, rest = reloaded(bh.ols(formula, houses[:50], **options)), houses[50:]
    whole = bh.ols(formula, houses, **options)
    for fit in bh.merge([first, bh.ols(respelt, rest, **options)]), first.update(rest):
        assert_same_fit(fit, whole)
        assert fit.notes == whole.notes


def test_a_dot_matches_columns_by_name(houses):
    rows = houses[["price", "area", "age", "town"]]
    first, backwards = bh.ols("price ~ .", rows[:50]), rows[50:][rows.columns[::-1]]
    assert_same_fit(bh.merge([first, bh.ols("price ~ .", backwards)]), bh.ols("price ~ .", rows))
    assert_same_fit(first.update(houses[50:]), bh.ols("price ~ .", rows))
    with pytest.raises(bh.BetahatError, match="only model 2 has the term w"):
        bh.merge([first, bh.ols("price ~ .", backwards.assign(w=houses.w))])


def test_a_new_baseline_appears_and_a_collinear_column_comes_back(houses, reloaded):
    first, rest = houses[houses.town != "Bergen"].copy(), houses[houses.town == "Bergen"]
    first["age"] = 2 * first.area
    part = reloaded(bh.ols("price ~ area + age + town", first))
    assert np.isnan(part.coef["age"])
    assert "town[Oslo]" not in part.names
    assert_same_fit(part.update(rest), bh.ols(part.formula, pd.concat([first, rest])))


def test_the_coarsest_type_decides_what_is_collinear():
    celsius = np.random.default_rng(0).normal(15, 8, 60).astype(np.float32)
    coarse = {"c": celsius, "k": celsius + np.float32(273), "y": np.arange(60.0)}
    whole = {"c": np.arange(9), "k": np.arange(9) + 273, "y": np.arange(9.0) ** 2}
    first = bh.ols("y ~ c + k", whole)
    for fit in first.update(coarse), bh.merge([first, bh.ols("y ~ c + k", coarse)]):
        assert np.isnan(fit.coef["k"])
        assert_same_fit(fit, bh.ols("y ~ c + k", [whole, coarse]))


def test_declared_levels_keep_their_order_in_either_part(houses, reloaded):
    declared = houses.astype({"town": pd.CategoricalDtype(["Tromsø", "Oslo", "Bergen"])})
    whole, later = bh.ols("price ~ town", declared), houses.town == "Tromsø"
    assert_same_fit(reloaded(bh.ols(whole.formula, declared[~later])).update(houses[later]), whole)
    assert_same_fit(bh.ols(whole.formula, houses[~later]).update(declared[later]), whole)


def test_a_factor_stays_one_when_new_levels_look_like_numbers():
    first, rest = {"y": [1.0, 2, 4, 3], "g": [*"aa1b"]}, {"y": [5.0, 7, 9], "g": [1, 2, 2]}
    whole = {"y": first["y"] + rest["y"], "g": [*"aa1b122"]}
    assert_same_fit(bh.ols("y ~ g", first).update(rest), bh.ols("y ~ C(g)", whole))


@pytest.mark.parametrize(
    "formula",
    [
        "price ~ poly(area, 5) + town",
        "scale(price) ~ scale(area) + center(age)",
        "price ~ 0 + scale(log(area))",
        "price ~ center(area) * scale(age) * kind + town",
        "price ~ poly(area, 2) * town + poly(age, 2) * kind",
    ],
)
@pytest.mark.parametrize("freq", [None, "f"])
def test_learnt_transforms_become_those_of_all_the_rows(houses, reloaded, formula, freq):
    houses = houses.sort_values("area")
    whole, first = bh.ols(formula, houses, freq=freq), bh.ols(formula, houses[:40], freq=freq)
    merged = bh.merge([first, bh.ols(formula, houses[40:], freq=freq)])
    for fit in merged, reloaded(first).update(houses[40:41]).update(houses[41:]):
        assert_same_fit(fit, whole, 1e-9)
        np.testing.assert_allclose(fit.predict(houses), whole.predict(houses), 1e-9)
        assert fit.notes == whole.notes


def test_a_transform_that_cannot_be_learnt_again_is_kept_and_said_to_be(houses):
    formula = "price ~ poly(area, 3) * kind"
    first, second = (bh.ols(formula, rows, weights="w") for rows in (houses[:50], houses[50:]))
    for fit in first.update(houses[50:]), bh.merge([first, second]):
        whole = bh.ols(formula, houses, weights="w")
        np.testing.assert_allclose(fit.predict(houses), whole.predict(houses), 1e-11)
        assert "poly(area, 3) stays as it was learnt" in fit.notes[0]
    first = bh.ols("price ~ I(center(area)**2)", houses[:50])
    fixed = bh.ols(f"price ~ I((area - {houses.area[:50].mean()})**2)", houses)
    np.testing.assert_allclose(first.update(houses[50:]).coef, fixed.coef, 1e-11)
    with pytest.raises(bh.BetahatError, match=r"Each model learnt center\(area\)"):
        bh.merge([first, bh.ols(first.formula, houses[50:])])


def test_a_polynomial_is_not_extended_past_its_accuracy():
    x, y = np.random.default_rng(0).random((2, 50))
    first, far = bh.ols("y ~ poly(x, 9)", {"x": x, "y": y}), {"x": x + 1000, "y": y}
    with pytest.raises(bh.BetahatError, match="too far"):
        first.update(far)


@pytest.mark.parametrize(
    ("formula", "options", "change", "reason"),
    [
        ("rent ~ area + age", {}, {}, "different responses"),
        ("price ~ area", {}, {}, "only model 1 has the term age"),
        ("price ~ 0 + area + age", {}, {}, "only model 1 has an intercept"),
        ("price ~ area + age + offset(w)", {}, {}, r"only model 2 has offset\(w\)"),
        ("price ~ area + age", {"weights": "f"}, {}, "only model 2 has the weights 'f'"),
        ("price ~ area + age", {"freq": "f"}, {}, "only model 2 has the frequencies 'f'"),
        ("price ~ area + age", {"vcov": "HC1"}, {}, "different kinds of standard errors"),
        ("price ~ area + age", {}, {"age": "category"}, r"numbers in model 1 but text.*C\(age\)"),
        ("price ~ area + age", {}, {"age": "datetime64[s]"}, "but dates without a zone in model 2"),
    ],
)
def test_other_models_are_refused_with_the_reason(houses, formula, options, change, reason):
    other = bh.ols(formula, houses[50:].astype(change), **options)
    with pytest.raises(bh.BetahatError, match=reason):
        bh.merge([bh.ols("price ~ area + age", houses[:50]), other])


def test_unfit_arguments_are_refused(houses):
    fit = bh.ols("price ~ age", houses)
    for action, reason in [
        (lambda: bh.merge([]), "at least one"),
        (lambda: bh.merge(fit), "a list of fits"),
        (lambda: bh.merge([fit, houses]), "item 2 is of type DataFrame"),
        (lambda: bh.merge([fit, fit]), "count twice"),
        (lambda: fit.update(houses.drop(columns="age")), "no column 'age'"),
        (lambda: fit.update(houses.astype({"age": "datetime64[s]"})), "holds bare numbers"),
        (lambda: fit.update(houses.assign(age="old")), "'old'"),
        (lambda: fit.update(bh.moments(houses[["price", "age"]])), "use merge"),
    ]:
        with pytest.raises(bh.BetahatError, match=reason):
            action()


@pytest.mark.parametrize("vcov", ["HC3", bh.cluster("agent"), bh.hac(3)], ids=str)
def test_a_robust_covariance_is_computed_again_or_refused(houses, reloaded, vcov):
    formula = "price ~ area + town"
    first, second = (bh.ols(formula, rows, vcov=vcov) for rows in (houses[:50], houses[50:]))
    for fit in first.update(houses[50:80]).update(houses[80:]), bh.merge([first, second]):
        assert_same_fit(fit, bh.ols(formula, houses, vcov=vcov))
    for action in (
        lambda: reloaded(first).update(houses[50:]),
        lambda: first.update(iter([houses[50:]])),
        lambda: bh.merge([first, reloaded(second)]),
    ):
        with pytest.raises(bh.BetahatError, match="vcov='iid'"):
            action()
    classical = reloaded(first).update(houses[50:].drop(columns="agent"), vcov="iid")
    assert_same_fit(classical, bh.ols(formula, houses))


def test_rows_without_a_cluster_id_are_left_out_of_every_part(houses):
    houses["agent"] = houses.agent.where(houses.index % 9 > 0)
    first = bh.ols("price ~ area", houses[:50], vcov=bh.cluster("agent"))
    assert_same_fit(first.update(houses[50:], vcov="iid"), bh.ols(first.formula, houses.dropna()))
    with pytest.raises(bh.BetahatError, match="no cluster id in 'agent'"):
        bh.merge([first, bh.ols(first.formula, houses[50:])], vcov="iid")


def test_an_updated_fit_has_the_residuals_of_all_its_rows(houses):
    houses.index = houses.index[::-1]
    whole, fit = (
        bh.ols("price ~ area", houses),
        bh.ols("price ~ area", houses[:9]).update(houses[9:]),
    )
    np.testing.assert_allclose(fit.residuals(), whole.residuals(), 1e-9)
    pd.testing.assert_frame_equal(fit.diagnostics.influence(), whole.diagnostics.influence())


def test_many_updates_do_not_hold_on_to_their_rows(houses):
    fit = bh.ols("price ~ area", houses[:20])
    for start in range(20, 120, 2):
        fit = fit.update(houses[start : start + 2])
    assert_same_fit(fit, bh.ols("price ~ area", houses))
    with pytest.raises(bh.BetahatError, match="only their summary"):
        fit.residuals()


def test_rows_that_are_all_missing_are_only_counted(houses):
    fit = bh.ols("price ~ scale(area) + town", houses)
    updated = fit.update(houses[:5].assign(area=np.nan)).update(houses[:0])
    assert_same_fit(updated, fit)
    assert "Left out 5 of 125 rows" in updated.notes[0]


def test_a_fit_of_arrays_updates_from_arrays(houses):
    X, y, w = houses[["area", "age"]].to_numpy(), houses.price.to_numpy(), houses.w.to_numpy()
    first = bh.ols_arrays(X[:50], y[:50], weights=w[:50])
    assert_same_fit(first.update((X[50:], y[50:], w[50:])), bh.ols_arrays(X, y, weights=w))
    with pytest.raises(bh.BetahatError, match=r"pass \(X, y, weights\)"):
        first.update((X, y))
    named = bh.ols_arrays(houses[["area", "age"]][:50], houses.price[:50])
    updated = named.update((houses[["age", "area"]][50:], houses.price[50:]))
    assert_same_fit(updated, bh.ols("price ~ area + age", houses))


def test_fits_from_moments_and_published_figures_combine_with_rows(houses, reloaded):
    formula, rows = "price ~ area + age", houses[["age", "price", "area"]]
    first, whole = rows[:50], bh.ols(formula, rows)
    figures = {"mean": first.mean(), "sd": first.std(), "corr": first.corr().to_numpy()}
    for summary in bh.moments(first), bh.from_summary(names=list(first), n=50, **figures):
        part = reloaded(bh.ols(formula, summary))
        assert_same_fit(part.update(rows[50:]), whole)
        assert_same_fit(bh.merge([bh.ols(formula, rows[50:]), part]), whole)
