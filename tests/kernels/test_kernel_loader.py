"""Kernels load without Numba, and are compiled again wherever no sound object file fits."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import betahat as bh

KERNEL = """
from betahat._kernels.declare import Floats1, kernel
from betahat._kernels.factor import FACTOR

@kernel
def scale(values: Floats1, step: int) -> None:
    for i in range(0, len(values), step):
        values[i] *= FACTOR
"""
START = """
import os, sys, numpy as np
from betahat._kernels import kernels

def scaled(values=None, step=1):
    values = np.ones(4) if values is None else values
    kernels("example").scale(values, step)
    return values.sum()
"""
NO_COMPILER = "sys.executable = os.devnull\n"


class Checkout:
    """A copy of the loader with one small kernel, which compiles far sooner than the real ones."""

    def __init__(self, folder, cache):
        self.folder, self.cache, source = folder, cache, Path(bh.__file__).parent
        self.kernels = folder / "betahat" / "_kernels"
        shutil.copytree(source / "_kernels", self.kernels, ignore=shutil.ignore_patterns("built"))
        shutil.copy(source / "_errors.py", folder / "betahat")
        (folder / "betahat" / "__init__.py").touch()
        (self.kernels / "example.py").write_text(KERNEL)
        (self.kernels / "factor.py").write_text("FACTOR = 2.0\n")

    def run(self, code="print(scaled())", **options):
        variables = {"PYTHONPATH": str(self.folder), "XDG_CACHE_HOME": str(self.cache)}
        variables |= {"PYTHONDONTWRITEBYTECODE": "1"} | options.pop("variables", {})
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [sys.executable, "-c", START + code]
        done = subprocess.run(
            command, env=os.environ | variables, text=True, timeout=120, **options
        )
        return (done.stdout + (done.stderr or "")).strip()


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """The example's object file."""
    folder = tmp_path_factory.mktemp("first")
    assert Checkout(folder, folder / "cache").run() == "8.0"
    [path] = (folder / "cache" / "betahat").iterdir()
    return path


@pytest.fixture
def checkout(tmp_path, compiled):
    """Another checkout of the same sources, with a copy of the first one's cache."""
    shutil.copytree(compiled.parent, tmp_path / "cache" / "betahat")
    return Checkout(tmp_path, tmp_path / "cache")


def test_a_large_fit_does_not_import_numba():
    fit = "bh.ols_arrays(np.arange(1e6), np.arange(1e6) % 7)"
    code = f"import sys, numpy as np, betahat as bh; {fit}; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_checkouts_share_a_cache_despite_unrelated_edits(checkout):
    (checkout.kernels / "graphs.py").write_text("")
    assert checkout.run(NO_COMPILER + "print(scaled())") == "8.0"


def test_the_wheels_files_need_no_cache_or_compiler(checkout):
    (checkout.cache / "betahat").rename(checkout.kernels / "built")
    assert checkout.run(NO_COMPILER + "print(scaled())") == "8.0"
    assert not list(checkout.cache.iterdir())


def test_editing_an_imported_source_compiles_again(checkout):
    (checkout.kernels / "factor.py").write_text("FACTOR = 3.0\n")
    assert checkout.run() == "12.0"


@pytest.mark.parametrize("damage", ["empty", "cut short", "one bit"])
def test_a_damaged_file_is_replaced(checkout, compiled, damage):
    path, sound = checkout.cache / "betahat" / compiled.name, compiled.read_bytes()
    flipped = sound[:99] + bytes([sound[99] ^ 1]) + sound[100:]
    path.write_bytes({"empty": b"", "cut short": sound[:-9], "one bit": flipped}[damage])
    assert checkout.run() == "8.0"
    assert checkout.run(NO_COMPILER + "print(scaled())") == "8.0"


def test_neither_an_unwritable_cache_nor_numbas_settings_matter(checkout):
    checkout.cache = checkout.kernels / "factor.py"  # No folder can be made within a file.
    assert checkout.run(variables={"NUMBA_DISABLE_JIT": "1"}) == "8.0"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has several classes")
def test_code_for_another_processor_is_not_run(checkout):
    code = NO_COMPILER + "scaled()"
    refusal = checkout.run(code, variables={"BETAHAT_PROCESSOR": "x86-64"})
    assert "BetahatError: The example kernels could not be compiled" in refusal


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_compiling_is_announced_on_a_terminal(checkout):
    shutil.rmtree(checkout.cache)
    screen, terminal = os.openpty()
    assert checkout.run(stderr=terminal) == "8.0"
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as stream:
        assert b"compiling" in stream.read(200)


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_threads_and_a_fork_may_arrive_while_it_compiles(checkout):
    shutil.rmtree(checkout.cache)
    code = """
import time, warnings
from concurrent.futures import ThreadPoolExecutor
warnings.simplefilter("ignore")
results = [ThreadPoolExecutor().submit(scaled) for _ in range(4)]
time.sleep(0.2)
if not os.fork():
    os._exit(int(scaled()))
print(os.waitstatus_to_exitcode(os.wait()[1]), sum(result.result() for result in results))
"""
    assert checkout.run(code) == "8 32.0"


@pytest.mark.parametrize("values", ["np.ones(4, 'f4')", "np.ones(8)[::2]", "np.ones((2, 2))"])
def test_arrays_of_another_type_or_layout_are_refused(checkout, values):
    assert "TypeError: scale needs values as" in checkout.run(f"scaled({values})")


def test_an_exception_in_a_kernel_is_not_lost(checkout):
    assert "RuntimeError: the kernel scale raised" in checkout.run("scaled(step=0)")
