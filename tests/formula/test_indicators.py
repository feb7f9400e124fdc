"""i() gives the columns that an event study builds by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"id": np.repeat(range(40), 6), "t": np.tile(range(1, 7), 40)})
    rows["treat"] = (rows.id % 3 > 0) * 1.0
    rows["event"] = np.where(rows.treat, rows.t - 2 - rows.id % 3, -1000)
    rows["g"] = rng.choice(list("abc"), len(rows))
    return rows.assign(x=rng.normal(size=240), y=rng.normal(size=240) + (rows.event >= 0))


def by_hand(panel, factor, variable, references, others):
    times = panel[variable] if variable else 1.0
    columns = {
        f"{factor}[{level}]" + f":{variable}" * bool(variable): (panel[factor] == level) * times
        for level in sorted(set(panel[factor]) - set(references))
    }
    terms = " + ".join(f"`{name}`" for name in columns)
    return bh.ols(f"y ~ {terms} + {others}", panel.assign(**columns), vcov=bh.cluster("id"))


@pytest.mark.parametrize(
    ("term", "factor", "variable", "references", "others"),
    [
        ("i(t, treat, ref=3)", "t", "treat", [3], "x | id + t"),
        ("i(t, treat, 3)", "t", "treat", [3], "x"),
        ("i(t, var=treat, ref=c(1, 3))", "t", "treat", [1, 3], "treat"),
        ("i(t, x, ref=1:2)", "t", "x", [1, 2], "g:x"),
        ("i(t, x)", "t", "x", [], "treat"),
        ("i(t)", "t", None, [1], "x"),
        ("i(t, ref=2)", "t", None, [2], "0 + g"),
        ("i(event, ref=[-1, -1000])", "event", None, [-1, -1000], "x | id + t"),
    ],
)
def test_every_level_but_the_references_has_a_column(
    panel, term, factor, variable, references, others
):
    fit = bh.ols(f"y ~ {term} + {others}", panel, vcov=bh.cluster("id"))
    want = by_hand(panel, factor, variable, references, others)
    assert len(fit.names) == len(want.names)
    assert_allclose(fit.fitted(), want.fitted(), atol=1e-12)
    own = [name for name in want.names if name.startswith(f"{factor}[")]
    assert_allclose([fit.se[n] for n in own], [want.se[n] for n in own], rtol=1e-9)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(panel), want.fitted(), atol=1e-12)


def test_the_factor_leads_the_name_and_all_references_are_shown(panel):
    fit = bh.ols("y ~ treat + i(t, treat, ref=[2, 3])", panel)
    assert fit.names[2:] == [f"t[{t}]:treat" for t in (1, 4, 5, 6)]
    assert "t = 2 and 3" in str(fit)


def test_type_3_tests_keep_the_references(panel):
    fit = bh.ols("y ~ g + i(event, ref=[-1, -1000])", panel)
    assert_allclose(fit.anova(3)["f"].dropna()[-2:], fit.anova(2)["f"].dropna()[-2:])


def test_a_reference_without_rows_is_refused(panel):
    with pytest.raises(bh.BetahatError, match="event has no level '-999'"):
        bh.ols("y ~ i(event, ref=[-1, -999])", panel)


def test_an_infinite_event_time_can_be_a_reference(panel, tmp_path):
    panel.assign(event=panel.event.replace(-1000, "Inf")).to_csv(tmp_path / "a.csv", index=False)
    want = bh.ols("y ~ i(event, ref=[-1, -1000])", panel)
    for data in tmp_path / "a.csv", panel.replace({"event": {-1000: np.inf}}):
        fit = bh.ols("y ~ i(event, ref=c(-1, Inf))", data)
        assert fit.names == want.names
        assert_allclose(fit.coef, want.coef)
