from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from exact import fractions
from hypothesis import given
from hypothesis import strategies as st

from betahat._core import elementary, row_sums
from betahat._core.columns import Columns
from betahat._core.dd import DD

seeds = st.integers(0, 2**32)


def value(x):
    return fractions(x.hi) + fractions(x.lo)


def random_dd(rng, *shape):
    return DD(rng.normal(size=shape)) / 3.0


def worst(got, want, scale):
    return float(np.max(np.abs(value(got) - want) / scale))


@given(seeds)
def test_arithmetic_has_30_digits(seed):
    rng = np.random.default_rng(seed)
    a, b = random_dd(rng, 8), random_dd(rng, 8).rescaled(2.0 ** rng.integers(-30, 30, 8))
    x, y = value(a), value(b)
    assert worst(a + b, x + y, abs(x) + abs(y)) < 1e-30
    assert worst(a * b, x * y, abs(x * y)) < 1e-30
    assert worst(a / b, x / y, abs(x / y)) < 1e-30
    assert np.max(abs(value(abs(a).sqrt()) ** 2 / abs(x) - 1)) < 1e-30


@pytest.mark.parametrize("inner", [1, 7, 5000])
def test_matrix_products_have_30_digits(inner):
    rng = np.random.default_rng(inner)
    a, b = random_dd(rng, 2, inner), random_dd(rng, inner, 2)
    assert worst(a @ b, value(a) @ value(b), abs(value(a)) @ abs(value(b))) < 1e-30


def decimal_sine(x):
    term = total = x
    for k in range(3, 400, 2):
        term *= -x * x / (k * (k - 1))
        total += term
    return total


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("exp", Decimal.exp),
        ("log", Decimal.ln),
        ("log10", Decimal.log10),
        ("log2", lambda x: x.ln() / Decimal(2).ln()),
        ("log1p", lambda x: (1 + x).ln()),
        ("sin", decimal_sine),
        ("cos", lambda x: 1 - 2 * decimal_sine(x / 2) ** 2),
        ("tan", lambda x: decimal_sine(x) / (1 - 2 * decimal_sine(x / 2) ** 2)),
    ],
)
def test_elementary_functions_have_22_digits(name, reference):
    x = np.concatenate([np.random.default_rng(0).uniform(0, 40, 30), [1e-12, 1 + 1e-9, 0.999]])
    with localcontext(prec=80):
        want = np.array([Fraction(reference(Decimal(v))) for v in x])
    assert worst(getattr(elementary, name)(DD(x)), want, abs(want)) < 1e-22


@pytest.mark.parametrize("rows", [1, 255, 700])
def test_kernels_match_rational_arithmetic_for_any_type_and_stride(rows):
    rng = np.random.default_rng(rows)
    wide = rng.normal(50, 9, (rows, 3))
    wide[5::17, 1] = np.nan
    whole = rng.integers(-100, 100, rows)
    values = [wide[:, 0], wide[::-1, 1], wide[:, 2].astype("f4"), whole, whole > 0]
    values += [whole.astype(kind) for kind in ("i4", "i1", "f2")] + [random_dd(rng, rows)]
    scale, shift, codes = rng.uniform(1, 2, rows), rng.normal(size=9), rng.integers(0, 3, rows)
    skip = np.arange(rows) % 11 == 3
    used = ~skip & ~np.isnan(values[1])
    exact = [value(v[used]) if isinstance(v, DD) else fractions(1.0 * v[used]) for v in values]
    z = np.array([fractions(np.ones(used.sum())), *(exact - fractions(shift)[:, None])])
    z *= fractions(scale[used])
    columns, size = Columns(values, skip, scale), 1e4 * rows

    assert worst(row_sums.exact_products(columns, shift), z @ z.T, size) < 1e-30
    assert (skip == ~used).all()
    by_code = np.array([z[:, codes[used] == code].sum(axis=1) for code in range(3)])
    assert worst(row_sums.sums_by_code(columns, shift, codes, 3), by_code, size) < 1e-30
    matrix = random_dd(rng, 2, 10)
    assert worst(row_sums.combine(columns, shift, matrix)[:, used], value(matrix) @ z, 1e3) < 1e-30
    rough = row_sums.combine(columns, shift, matrix.hi)[:, used]
    np.testing.assert_allclose(rough, (value(matrix) @ z).astype(float), atol=1e-11)
