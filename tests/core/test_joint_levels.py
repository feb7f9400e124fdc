"""Several factors, summed by code, give the fit of their dummy columns."""

import numpy as np
import pytest
from exact import assert_promise, exact_fit

import betahat as bh


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("terms", ["a + big + b + c", "c + a * b", "b + x * a + c"])
def test_they_match_exact_dummies(terms, weights):
    rng, n = np.random.default_rng(0), 2400
    sizes = {"a": 3, "b": 2, "c": 4, "big": 9}
    data = {name: rng.choice(list("ABCDEFGHI"[:size]), n) for name, size in sizes.items()}
    data["c"][(data["a"] == "A") & (data["c"] == "B")] = "C"  # an empty cell
    data["x"], data["w"] = 1e5 + rng.normal(size=n), 4.0 ** rng.integers(-5, 5, n)
    data["y"] = data["x"] + 3 * (data["b"] == "B") + 1e-6 * rng.normal(size=n)
    used = rng.random(n) > 0.02
    gapped = data | {"b": np.where(used, data["b"], None)}
    fit = bh.ols(f"y ~ x + {terms}", gapped, weights=weights)

    def column(part):
        name, _, level = part.rstrip("]").partition("[")
        return 1.0 * (data[name] == level) if level else data[name]

    X = np.array([np.prod(list(map(column, name.split(":"))), axis=0) for name in fit.names[1:]]).T
    assert_promise(fit, exact_fit(X[used], data["y"][used], weights and data["w"][used]))
