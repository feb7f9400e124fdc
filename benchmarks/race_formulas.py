"""Formulas on frames, with data as it really comes, and the command line."""

import compileall
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import polars as pl
import pyarrow as pa
from race_arrays import sample, short
from timing import Race

import betahat as bh

FIVE = "x1 + x2 + x3 + x4 + x5"
GALTON = Path(__file__).parent.parent / "examples" / "galton.csv"


def frame_of(rows, columns=5, change=lambda frame, rng: frame):
    @cache
    def data():
        X, y = sample(rows, columns)()
        frame = pd.DataFrame({f"x{j + 1}": x for j, x in enumerate(X.T)} | {"y": y})
        return change(frame, np.random.default_rng(0))

    return data


def by_size(fit):
    """Peers order their columns in other ways."""
    return np.sort(np.asarray(fit, float))


def statsmodels(formula, frame, weights=None):
    import statsmodels.formula.api as smf

    fit = (
        smf.wls(formula, frame, weights=frame[weights]) if weights else smf.ols(formula, frame)
    ).fit()
    return by_size(fit.params), by_size(fit.bse)


def pyfixest(formula, frame, weights=None):
    from pyfixest import feols

    fit = feols(
        formula, frame, "iid", weights=weights, copy_data=False, store_data=False, lean=True
    )
    return by_size(fit.coef()), by_size(fit.se())


def formula_race(name, formula, data, goal=2.0, weights=None, rtol=1e-6, slow=True, **others):
    def ours():
        fit = bh.ols(formula, data(), weights=weights)
        return by_size(fit.coef), by_size(fit.se)

    contenders = {"pyfixest": lambda: pyfixest(formula, data(), weights)}
    if slow:
        contenders["statsmodels"] = lambda: statsmodels(formula, data(), weights)
    for peer, function in others.items():
        contenders[peer.replace("_", "-")] = lambda function=function: by_size(function())
    return Race(name, ours, contenders, goal, rtol)


def frames():
    """Each library's frame, beside the quickest way to get standard errors from it."""
    import polars_ds as pds

    def report(frame):
        table = frame.select(
            pds.lin_reg_report(*frame.columns[:-1], target="y", add_bias=True).alias("r")
        )
        table = table.unnest("r")
        return np.concatenate([np.roll(table[name].to_numpy(), 1) for name in ("beta", "std_err")])

    kinds = {
        "pandas": (lambda frame: frame, pl.from_pandas),
        "Polars": (pl.from_pandas, lambda frame: frame),
        "Arrow": (pa.Table.from_pandas, pl.from_arrow),
    }
    for rows in 100, 10_000, 100_000, 4_000_000:
        for kind, (convert, to_polars) in kinds.items():
            data = cache(lambda rows=rows, convert=convert: convert(frame_of(rows, 8)()))
            yield Race(
                f"{kind} {short(rows)} x 8",
                lambda data=data: peers.ours(bh.ols("y ~ .", data())),
                {"polars-ds": lambda data=data, to_polars=to_polars: report(to_polars(data()))},
            )


def with_gaps(frame, rng):
    return frame.mask(rng.random(frame.shape) < 0.01)


def with_levels(count):
    def change(frame, rng):
        names = np.array([f"level {k:04}" for k in range(count)])
        return frame.assign(g=names[rng.integers(0, count, len(frame))])

    return change


def real_data(rows):
    def race(note, formula, change=lambda frame, _: frame, polars=None, **options):
        data = frame_of(rows, change=change)
        if polars:
            options["polars_ds"] = lambda: polars(pl.from_pandas(data()))
        return formula_race(
            f"pandas {short(rows)}, {note}", f"y ~ {formula}", data, slow=rows < 1e6, **options
        )

    five, x = FIVE.split(" + "), pl.col("x1")
    yield race(
        "1% missing", FIVE, with_gaps, lambda t: peers.polars_ds(t, five, null_policy="skip")
    )
    yield race(
        "weights",
        FIVE,
        lambda f, rng: f.assign(w=rng.uniform(1, 3, rows)),
        weights="w",
    )
    yield race(
        "sorted rows", FIVE, lambda f, _: f.sort_values("x1"), lambda t: peers.polars_ds(t, five)
    )
    products = [(pl.col(a) * pl.col(b)).alias(a + b) for a in five for b in five if a < b]
    yield race("interactions", f"({FIVE})**2", polars=lambda t: peers.polars_ds(t, five + products))
    yield race(
        "cubic and log",
        "x1 + I(x1**2) + I(x1**3) + np.log(x2)",
        lambda f, _: f.assign(x1=f.x1 + 5, x2=f.x2.abs()),
        lambda t: peers.polars_ds(
            t, [x, (x * x).alias("a"), (x * x * x).alias("b"), pl.col("x2").log()]
        ),
        rtol=1e-4,
    )
    yield race("5 levels x slope", f"{FIVE} + g * x1", with_levels(5))


def other_inputs(rows=1_000_000):
    five, plain = FIVE.split(" + "), frame_of(rows)

    def race(name, data, to_polars, terms="", columns=(), **options):
        data = cache(data)
        return Race(
            name,
            lambda: by_size(bh.ols(f"y ~ {FIVE}{terms}", data()).coef),
            {
                "polars-ds": lambda: by_size(
                    peers.polars_ds(to_polars(data()), [*five, *columns], **options)
                )
            },
        )

    def with_factors():
        rng = np.random.default_rng(0)
        factors = {name: rng.choice(list("abcd"), rows) for name in "ghk"}
        return pl.from_pandas(plain()).with_columns(**factors)

    dummies = [(pl.col(g) == v).cast(float).alias(g + v) for g in "ghk" for v in "bcd"]
    yield race("Polars 1M, three small factors", with_factors, lambda t: t, "+ g + h + k", dummies)
    nullable = frame_of(rows, change=lambda f, rng: with_gaps(f, rng).astype("Float64"))
    yield race("pandas 1M, nullable with gaps", nullable, pl.from_pandas, null_policy="skip")
    yield race(
        "a list of 100 pandas frames of 10k",
        lambda: [plain().iloc[at : at + 10_000] for at in range(0, rows, 10_000)],
        lambda frames: pl.from_pandas(pd.concat(frames)),
    )


def whole_process():
    compileall.compile_dir(Path(bh.__file__).parent, quiet=1)  # as installing a wheel does
    formula = "height ~ father + mother + gender"
    script = (
        "import pandas as pd, statsmodels.formula.api as smf;"
        f"print(smf.ols({formula!r}, pd.read_csv({str(GALTON)!r})).fit().summary())"
    )
    large = (
        "import numpy as np; random = np.random.default_rng(0).random;"
        "X, y = random((2_000_000, 10)), random(2_000_000);"
    )
    ours = "import betahat; betahat.ols_arrays(X, y).se"
    theirs = {
        "scikit-learn": "from sklearn.linear_model import LinearRegression as L; L().fit(X, y)",
        "polars-ds": "from polars_ds.linear_models import LR; LR(has_bias=True).fit(X, y)",
    }

    def run(*arguments, uncached=False):
        with tempfile.TemporaryDirectory() as folder:
            env = os.environ | ({"NUMBA_CACHE_DIR": folder} if uncached else {})
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=env)

    yield Race(
        "betahat fit, small CSV, whole process",
        lambda: run("-m", "betahat", "fit", formula, GALTON, uncached=True),
        {"pandas + statsmodels": lambda: run("-c", script)},
    )
    contenders = {name: lambda code=code: run("-c", large + code) for name, code in theirs.items()}
    yield Race("first 2M x 10 fit of a process", lambda: run("-c", large + ours), contenders)
    yield Race(
        "first 2M x 10 fit after installing",
        lambda: run("-c", large + ours, uncached=True),
        contenders,
    )


def races():
    yield formula_race("formula, pandas 100 x 3", "y ~ x1 + x2 + x3", frame_of(100, 3), goal=10)
    yield from frames()
    for rows in 100, 10_000, 100_000, 2_000_000:
        yield from real_data(rows)
    yield formula_race(
        "pandas 50k, 1,000 levels",
        f"y ~ {FIVE} + g",
        frame_of(50_000, change=with_levels(1000)),
        slow=False,
    )
    yield from other_inputs()
    yield from whole_process()
