"""`select` and `importance`, against brute force over subsets and over orders."""

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from functools import cache
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from exact import exact_fit
from hypothesis import given
from hypothesis import strategies as st

import betahat as bh


def formula_of(terms, rest=""):
    return f"y ~ {' + '.join(terms) or 1}{rest}"


def has_margins(terms, everything):
    parts = {term: set(term.split(":")) for term in everything}
    return all(b in terms for a in terms for b in everything if parts[b] < parts[a])


def every_fit(terms, data, rest="", keep=(), **options):
    subsets = (own for size in range(len(terms) + 1) for own in combinations(terms, size))
    return {
        own: bh.ols(formula_of(own, rest), data, **options).stats
        for own in subsets
        if has_margins(own, terms) and set(keep) <= set(own)
    }


def least_by_size(sse):
    sizes = sorted(set(map(len, sse)))
    return [min(value for own, value in sse.items() if len(own) == size) for size in sizes]


def correlated(rng, rows, columns, effect=0.3):
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(columns)])
    return frame.assign(y=X @ rng.normal(size=columns) * effect + rng.normal(size=rows))


def awkward(seed, kind):
    rng = np.random.default_rng(seed)
    frame = correlated(rng, 25, 6)
    a, b, c, d = rng.permutation(list(frame)[:-1])[:4]
    if kind == "near":
        gap = rng.normal(size=25)
        frame[a], frame["y"] = frame[b] + 1e-8 * gap, frame.y + gap
    elif kind == "offset":
        frame += 1e9
    elif kind == "exact":
        frame[a], frame[d] = frame[b] - 2 * frame[c], 3 * frame[b]
    elif kind == "exact offset":
        frame[[b, c]] += 1e6
        frame[a], frame[d] = frame[b] + frame[c], 7.0
    elif kind == "tight":
        frame["y"] = frame[a] + frame[b] + 1e-7 * frame.y
    return frame


def mixed(seed, rows=90):
    rng = np.random.default_rng(seed)
    frame = correlated(rng, rows, 3).assign(w=rng.uniform(0.5, 2, rows), f=rng.integers(1, 4, rows))
    for name, levels in ("g", 3), ("h", 12), ("firm", 6):
        frame[name] = [f"{name}{level}" for level in rng.integers(levels, size=rows)]
    return frame.assign(y=frame.y + (frame.g == "g1") * frame.x0 * rng.normal())


SEEDS = st.integers(0, 10**6)
KINDS = st.sampled_from(["plain", "near", "offset", "exact", "exact offset", "tight"])
SIX = [f"x{j}" for j in range(6)]
CROSSED = ["x0", "poly(x1, 2)", "g", "h", "x0:g"]


@given(SEEDS, KINDS)
def test_best_subsets_equal_brute_force(seed, kind):
    frame = awkward(seed, kind)
    fits, found = every_fit(SIX, bh.moments(frame)), bh.select("y ~ .", frame)
    want = least_by_size({own: stats.sse for own, stats in fits.items()})
    np.testing.assert_allclose(found.table().sse, want, rtol=1e-9)
    assert found.best.stats.bic == pytest.approx(min(stats.bic for stats in fits.values()))


@pytest.mark.parametrize("kind", ["near", "offset", "tight"])
def test_the_table_has_ten_digits(kind):
    frame = awkward(1, kind)
    for row in bh.select("y ~ .", frame).table()[1:].itertuples():
        exact = exact_fit(frame[row.terms.split(" + ")], frame.y)
        assert row.sse == pytest.approx(exact.sse, rel=1e-10, abs=0)


@given(SEEDS, st.sampled_from([0.05, 0.3, 3]), st.sampled_from([None, 3]))
def test_bounds_lose_no_subset_of_eleven_terms(seed, effect, most):
    rng = np.random.default_rng(seed)
    frame = correlated(rng, 20, 11, effect)
    frame["x3"] += frame.x4 * rng.choice([0, 5])
    cross = np.cov(frame.T) * 19
    want = []
    for size in range(1, (most or 11) + 1):
        own = np.array([(*subset, 11) for subset in combinations(range(11), size)])
        want.append(1 / np.linalg.inv(cross[own[:, :, None], own[:, None]])[:, -1, -1].max())
    np.testing.assert_allclose(bh.select("y ~ .", frame, max_terms=most).table().sse[1:], want)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("rest", "keep", "criterion", "options"),
    [
        ("", (), "bic", {}),
        ("", ["x0:g"], "aic", {"weights": "w"}),
        (" + offset(x2)", ["h"], "bic", {"freq": "f", "where": "x2 > -2"}),
        (" | firm", (), "aic", {}),
    ],
)
def test_terms_move_whole_and_after_their_margins(seed, rest, keep, criterion, options):
    frame = mixed(seed)
    fits = every_fit(CROSSED, frame, rest, keep, **options)
    found = bh.select(formula_of(CROSSED, rest), frame, "best", criterion, keep, **options)
    table = found.table()
    np.testing.assert_allclose(table.sse, least_by_size({k: v.sse for k, v in fits.items()}))
    for row in table.itertuples():
        stats = fits[tuple(row.terms.split(" + ")) if row.size else ()]
        assert (row.aic, row.bic) == pytest.approx((stats.aic, stats.bic))
    least = min(getattr(stats, criterion) for stats in fits.values())
    assert getattr(found.best.stats, criterion) == pytest.approx(least)


@pytest.mark.parametrize("method", ["best", "forward", "backward"])
def test_a_factor_of_noise_does_not_hide_the_least_bic(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    frame = pd.DataFrame(
        {"x": x, "id": rng.integers(80, size=400), "y": x / 4 + rng.normal(size=400)}
    )
    found = bh.select("y ~ C(id) + x", frame, method)
    assert list(found.table().terms) == ["1", "C(id)", "C(id) + x"]
    assert found.best.formula == "y ~ x"
    assert "not in the table" in found.notes[0]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("method", ["forward", "backward"])
def test_steps_equal_greedy_refits(method, seed):
    for terms, frame in (CROSSED, mixed(seed)), (SIX, awkward(seed, "near")):
        fits = every_fit(terms, frame)
        path = [() if method == "forward" else tuple(terms)]
        while len(path) <= len(terms):
            size = len(path[-1]) + (1 if method == "forward" else -1)
            near = (k for k in fits if len(k) == size and len({*k} ^ {*path[-1]}) == 1)
            path.append(min(near, key=lambda own: fits[own].sse))
        want = [fits[own].sse for own in sorted(path, key=len)]
        np.testing.assert_allclose(bh.select(formula_of(terms), frame, method).table().sse, want)


def test_cross_validation_searches_each_training_set():
    frame = correlated(np.random.default_rng(3), 60, 5).assign(fold=np.arange(60) % 4)
    sse = np.zeros(6)
    for fold in range(4):
        training, held = frame[frame.fold != fold], frame[frame.fold == fold]
        fits = every_fit(SIX[:5], training)
        for size in range(6):
            own = min((k for k in fits if len(k) == size), key=lambda k: fits[k].sse)
            sse[size] += ((held.y - bh.ols(formula_of(own), training).predict(held)) ** 2).sum()
    found = bh.select("y ~ .", iter([frame[:25], frame[25:]]), criterion="cv", folds="fold")
    np.testing.assert_allclose(found.table()["cv_rmse"], np.sqrt(sse / 60))
    assert len(found.best.names) == 1 + sse.argmin()


def test_an_exact_fit_keeps_only_its_own_terms():
    frame = correlated(np.random.default_rng(0), 200, 40).assign(y=lambda f: f.x3 - 0.1 * f.x17)
    found = bh.select("y ~ .", frame)
    assert (found.best.formula, found.notes) == ("y ~ x3 + x17", [])


def test_more_columns_than_rows():
    frame = correlated(np.random.default_rng(0), 30, 60).assign(y=lambda f: f.y / 20 + f.x3 + f.x7)
    with pytest.raises(bh.BetahatError, match="max_terms="):
        bh.select("y ~ .", frame)
    for method in "best", "forward":
        assert bh.select("y ~ .", frame, method, max_terms=2).best.formula == "y ~ x3 + x7"


@pytest.mark.parametrize(
    ("noise", "options"),
    [
        ("z + word", {}),
        ("ns(z, df=3) + C(word)", {"where": "x2 < 2 | x1 > 0", "cluster": "h"}),
        ("I(z > 0 & x2 > 0)", {}),
        ("lag(z, 1) + diff(x2)", {"time": "t"}),
        ("z + word | firm[x2]", {"vcov": "HC1"}),
    ],
)
def test_the_chosen_fit_is_whole_and_on_the_rows_of_the_search(noise, options, tmp_path):
    rng = np.random.default_rng(2)
    frame = mixed(1, 200).assign(z=rng.normal(size=200), word=rng.choice(["a", "b"], 200))
    frame = frame.assign(y=3 * frame.x0 + rng.normal(size=200), t=range(200))
    frame.loc[:19, "z"] = frame.loc[15:29, "word"] = None
    best = bh.select(f"y ~ x0 + {noise}", frame, **options).best
    used = ~np.isnan(bh.ols(f"y ~ x0 + {noise}", frame, **options).residuals())
    want = bh.ols(best.formula, frame[used], **options)
    assert best.names[-1] == "x0"
    assert best.stats.nobs == used.sum() < 200
    np.testing.assert_allclose(best.se, want.se)
    np.testing.assert_allclose(best.residuals()[used], want.residuals())
    np.testing.assert_allclose(best.with_vcov("HC0").se, want.with_vcov("HC0").se)
    best.save(tmp_path / "best.json")
    for fit in best, bh.load(tmp_path / "best.json"), pickle.loads(pickle.dumps(best)):
        assert "intervals ignore that the same rows chose" in " ".join(str(fit).split())
        new = frame[["x0", "x2", "firm"]]
        np.testing.assert_allclose(fit.predict(new), want.predict(new))
    if not options:
        assert best.update(frame).stats.nobs == 2 * used.sum()


@pytest.mark.parametrize(
    "formula",
    [
        "log(`a b` + 20) ~ 0 + `c d` + (x0 > 0) + (h %in% ['h1', 'h2']):x2 + bs(x1, df=4)",
        "y ~ C(., missing='level', min_count=8) - firm",
        "y ~ (x1 > 0)/x0 + cut(x2, [-9, 0, 9]) + i(g, x2, ref='g0')",
        "y ~ g*x0*`c d` | firm:h",
    ],
)
def test_the_chosen_formula_means_what_the_terms_did(formula, tmp_path):
    frame = mixed(0, 300).assign(**{"a b": lambda f: f.y / 2 + f.w, "c d": lambda f: f.w**2})
    whole = bh.ols(formula, frame)
    best = bh.select(formula, frame, keep=list(whole.anova().term[:-1])).best
    best.save(tmp_path / "best.json")
    for fit in best, bh.load(tmp_path / "best.json"), bh.ols(best.formula, frame):
        np.testing.assert_allclose(fit.predict(frame), whole.predict(frame), atol=1e-9)


def test_moments_and_published_figures_give_the_answer_of_the_rows():
    frame = correlated(np.random.default_rng(5), 80, 5)
    paper = bh.from_summary(n=80, mean=frame.mean(), sd=frame.std(), corr=frame.corr())
    want = bh.select("y ~ .", frame)
    for data in bh.moments(frame), paper:
        found = bh.select("y ~ .", data)
        np.testing.assert_allclose(found.table()["bic"], want.table().bic)
        np.testing.assert_allclose(found.best.se, want.best.se)
    shares = bh.ols("y ~ .", bh.from_summary(corr=frame.corr())).importance()["share"]
    np.testing.assert_allclose(shares, bh.ols("y ~ .", frame).importance().share)


@cache
def hopeless():
    """Equal effects, so that a great many subsets are nearly tied."""
    frame = correlated(np.random.default_rng(0), 500, 60)
    return frame.assign(y=frame.y + frame.drop(columns="y").sum(axis=1) * 9)


def test_a_stopped_search_says_what_it_has_not_proved():
    found = bh.select("y ~ .", hopeless(), time_limit=0)
    table = found.table()
    assert list(table.proved[[0, 1, 30, 60]]) == [True, True, False, True]
    for method in "forward", "backward":
        assert (table.sse <= bh.select("y ~ .", hopeless(), method).table().sse * (1 + 1e-12)).all()
    assert "Not proved to be the best" in found.notes[0]
    assert found.notes[0] in found.best.notes


def test_what_a_stopped_search_calls_proved_is_the_best():
    frame = correlated(np.random.default_rng(1), 500, 24)
    frame["y"] += frame.drop(columns="y").sum(axis=1) * 3
    stopped, whole = (bh.select("y ~ .", frame, time_limit=t).table() for t in (0, np.inf))
    assert 2 < stopped.proved.sum() < 25
    np.testing.assert_allclose(stopped.sse[stopped.proved], whole.sse[stopped.proved])


def test_ctrl_c_ends_a_search():
    frame = hopeless()
    bh.select("y ~ x0", frame)  # loads the kernels
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            bh.select("y ~ .", frame)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x0", {"method": "both"}, "method="),
        ("y ~ x0", {"keep": "x1"}, "keep= names no term"),
        ("y ~ x0 + x1", {"keep": "x0 + x1", "max_terms": 1}, "max_terms="),
        ("y ~ x0", {"time_limit": np.nan}, "seconds"),
        ("y ~ x0", {"folds": 5}, "criterion='cv'"),
        ("y ~ 1", {}, "some terms"),
        ("y + x1 ~ x0", {}, "one response"),
        ("y ~ x0 | x1 ~ x2", {}, "instruments"),
        ("y ~ x0 | firm", {"criterion": "cv"}, "Absorbed"),
        ("y ~ 0 + g + h", {}, "columns of h change"),
        ("y ~ x0:g + x0:h", {}, "lower-order"),
        ("y ~ x0 + cut(w, [0, 0.7, 1.5])", {"keep": "x0", "max_terms": 1}, "outside the breaks"),
    ],
)
def test_refusals(formula, options, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.select(formula, mixed(0), **options)


def test_too_many_terms_are_refused():
    with pytest.raises(bh.BetahatError, match="limit of 300 terms"):
        bh.select("y ~ .", correlated(np.random.default_rng(0), 700, 301))
    frame = correlated(np.random.default_rng(0), 3000, 250).assign(id=np.arange(3000) % 700)
    with pytest.raises(bh.BetahatError, match="limit of 221 terms"):
        bh.select("y ~ . - id + C(id)", frame)


def shares_over_orders(terms, data, rest="", figure="r2", **options):
    r2 = {
        frozenset(k): getattr(v, figure) for k, v in every_fit(terms, data, rest, **options).items()
    }
    gains = []
    for order in permutations(terms):
        leading = [frozenset(order[:size]) for size in range(len(terms) + 1)]
        if all(own in r2 for own in leading):
            steps = np.diff([r2[own] for own in leading])
            gains.append([steps[order.index(term)] for term in terms])
    return np.mean(gains, axis=0)


@given(SEEDS, KINDS)
def test_importance_is_the_mean_over_all_orders(seed, kind):
    frame = awkward(seed, kind)
    want = shares_over_orders(SIX, bh.moments(frame))
    # R in float64 has the digits of a QR factorisation: 16, less the 8 that "near" cancels.
    error = 1e-7 if kind == "near" else 1e-9
    np.testing.assert_allclose(bh.ols("y ~ .", frame).importance().share, want, atol=error)


@pytest.mark.parametrize(("rest", "figure"), [("", "r2"), (" | firm", "r2_within")])
def test_importance_puts_interactions_after_their_margins(rest, figure):
    frame, terms = mixed(3), ["x0", "x1", "g", "h", "x0:g", "x1:g"]
    fit = bh.ols(formula_of(terms, rest), frame, weights="w")
    want = shares_over_orders(terms, frame, rest, figure, weights="w")
    assert list(fit.importance().term) == terms
    np.testing.assert_allclose(fit.importance().share, want)
    sampled = fit.importance(samples=20_000)
    assert (abs(sampled.share - want) < 4 * sampled.se).all()


def test_importance_is_sampled_beyond_twenty_terms():
    frame = correlated(np.random.default_rng(0), 300, 21)
    assert "se" not in bh.ols("y ~ . - x0", frame).importance()
    fit = bh.ols("y ~ .", frame)
    first, second = fit.importance(), fit.importance(seed=1)
    assert first.share.sum() == pytest.approx(fit.stats.r2)
    assert 0.5 < ((first.share - second.share) / np.hypot(first.se, second.se)).std() < 1.6
    assert first.equals(fit.importance())


def test_importance_of_each_response_and_of_nothing():
    frame = mixed(0).assign(one="a", flat=2.0)
    both = bh.ols("y + x2 ~ x0 + g + one", frame)
    want = bh.ols("x2 ~ x0 + g", frame).importance().share
    np.testing.assert_allclose(both["x2"].importance().share, [*want, 0], atol=1e-15)
    assert len(bh.ols("y ~ 1", frame).importance()) == 0
    assert bh.ols("flat ~ x0", frame).importance().share.isna().all()


def test_importance_refuses_models_that_are_not_plain_least_squares():
    frame = mixed(0)
    for fit in (
        bh.ols("y ~ x0 | x1 ~ x2", frame),
        bh.ols("y ~ x0 + x1", frame, constraints="x0 = x1"),
    ):
        with pytest.raises(bh.BetahatError, match=r"importance\(\) is not available"):
            fit.importance()


def test_command_line(galton, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "betahat", *map(str, arguments), "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    formula, saved = "height ~ father + mother + gender + children", tmp_path / "best.json"
    shown = run("select", formula, galton, "--keep", "father", "--vcov", "HC1", "--save", saved)
    want = bh.select(formula, galton, keep="father", vcov="HC1")
    assert shown["table"]["terms"] == list(want.table()["terms"])
    assert shown["best"]["se"] == pytest.approx(list(want.best.se))
    shares = [row["share"] for row in run("show", saved, "--importance")["importance"]]
    assert shares == pytest.approx(list(want.best.importance()["share"]))


def test_repeated_rows_do_not_hide_that_wide_subsets_fit_exactly():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 13)), columns=[*"abcdefghijkly"])
    with pytest.raises(bh.BetahatError, match="fit exactly"):
        bh.select("y ~ .", pd.concat([rows, rows[:2]]), "forward")


def test_the_caution_on_selection_follows_the_chosen_fit(houses):
    houses["id"] = (houses.index % 9).where(houses.index > 3)
    houses["z"] = np.where(houses.index % 7, houses.index % 2, np.nan)
    best = bh.select("price ~ area + z", houses).best
    assert best.formula == "price ~ area"
    assert "Where: !is.na(z)" in str(best)
    assert "no rows" not in str(best)
    for shown in best.cross_validate(), best.with_vcov(bh.cluster("id")):
        assert "the same rows chose the terms" in " ".join(shown.notes)
    assert "Terms chosen on these rows" in str(bh.compare([best]))
