"""What the tests of model files share.

The files in data/ were saved by the betahat of their format's version. They stay as they are, so
that every later betahat has to read them.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import betahat as bh
from betahat._store.values import checksum

VERSION_1 = Path(__file__).parent / "data" / "version1.json"


def version_1_rows(first=0, last=40):
    """Made by arithmetic, so that they do not depend on a random generator."""
    i = np.arange(first, last)
    x, z, town = i * 37 % 41 / 4, i * 11 % 7 - 3.0, np.array(["Bergen", "Oslo", "Tromsø"])[i % 3]
    y = 2 + x - x * x / 8 + z * (town == "Oslo") + i * i % 13 / 8
    rows = {"y": y, "y2": i * 5 % 9 - y, "x": x, "z": np.where(i == 7, np.nan, z), "town": town}
    return rows | {"w": 1 + i % 4 / 2, "f": 1 + i % 2, "firm": i % 8}


def version_1_fit():
    formula = "y + y2 ~ poly(x, 2) + z * town + I(2 * z)"
    return bh.ols(formula, version_1_rows(), weights="w", freq="f", vcov=bh.cluster("firm"))


def version_2_fits():
    """Each is saved as data/version2-NAME.json."""
    rows = version_1_rows()
    return {
        "clustered": version_1_fit(),
        "hac": bh.ols("log(x + 1) ~ scale(y) + C(town, ref='Oslo')", rows, vcov=bh.hac(2)),
        "one-way": bh.ols("y ~ x + z | firm", rows, weights="w", vcov="HC1"),
        "two-way": bh.ols("y ~ x + z | firm + town", rows, vcov=bh.cluster("firm")),
    }


def resealed(document):
    """The text of an edited document, with a checksum that hides the edit."""
    return json.dumps(document | {"checksum": checksum(document)})


def assert_same_fit(got, want, rtol=1e-10):
    assert got.names == want.names
    for name in "coef", "se":
        a, b = np.asarray(getattr(got, name)), np.asarray(getattr(want, name))
        np.testing.assert_allclose(a, b, rtol, atol=rtol * np.nanmin(np.asarray(want.se)))
    for a, b in zip(*(f if isinstance(f, bh.MultiFit) else [f] for f in (got, want)), strict=True):
        np.testing.assert_allclose(a.stats, b.stats, 100 * rtol)


def start(*arguments, **options):
    command = [sys.executable, "-m", "betahat", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
