"""What the compiled kernels need beyond accuracy: empty input, and a cache that follows edits."""

import importlib
import subprocess
import sys

import numpy as np
import pytest

import betahat as bh
from betahat._core import simd
from betahat._core.columns import Columns, kernels
from betahat._core.summary import summarise


@pytest.mark.parametrize("compiled", [False, True])
def test_a_chunk_without_rows_has_an_empty_summary(compiled):
    columns = Columns([np.zeros(0), np.zeros(0)], np.zeros(0, bool))
    moments = summarise(kernels(compiled), columns).numeric
    assert moments.weight.hi == 0
    assert moments.cross.hi.tolist() == [[0, 0], [0, 0]]


def test_editing_an_inlined_helper_recompiles_the_kernel(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "outer_kernel.py").write_text(
        "from betahat._core.simd import kernel\n"
        "from inner_helper import inner\n"
        "@kernel\n"
        "def outer(): return inner()\n"
    )

    def run(value):
        (tmp_path / "inner_helper.py").write_text(
            f"from betahat._core.simd import helper\n@helper\ndef inner(): return {value}\n"
        )
        monkeypatch.setattr(simd, "_CORE_VERSION", simd._checksum(tmp_path))
        importlib.invalidate_caches()
        outer = importlib.import_module("outer_kernel").outer
        result = outer(), outer.stats.cache_hits.total()
        del sys.modules["outer_kernel"], sys.modules["inner_helper"]
        return result

    assert [run(1), run(1), run(2)] == [(1, 0), (1, 1), (2, 0)]


def test_cached_kernels_load_without_the_compiler():
    bh.ols_arrays(np.arange(1e5), np.arange(1e5) % 7)
    code = (
        "import sys, numpy as np, betahat as bh; bh.ols_arrays(np.arange(1e5), np.arange(1e5) % 7);"
        "assert 'numba' in sys.modules and 'numba.np.linalg' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
