"""The manual's examples run, and its links and reference are whole."""

import doctest
import importlib
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.M)
    for language, block in blocks:
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
            continue
        for line in re.findall(r"^betahat (.*)", block.replace("\\\n", ""), re.M):
            result = CliRunner().invoke(app, shlex.split(line, comments=True))
            assert result.exit_code == 0, (line, result.output, result.exception)


@each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_readme_shows_real_output(galton):
    fit = bh.ols("height ~ father + mother + gender", galton)
    assert str(fit) in PAGES[0].read_text("utf-8")


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    results = bh.Fit, bh.MultiFit, bh.GroupedFit, bh.RollingFit, bh.Diagnostics, bh.Moments
    names = {*bh.__all__, *bh.Stats._fields, *(n for r in results for n in dir(r) if n[0] != "_")}
    for name, command in get_command(app).commands.items():
        options = (max(p.opts, key=len) for p in command.params if p.param_type_name == "option")
        names |= {f"betahat {name}", *options}
    assert not {name for name in names if not re.search(rf"(?<![\w-]){name}\b", reference)}


def test_docstring_examples_run():
    names = [module.name for module in pkgutil.walk_packages(bh.__path__, "betahat.")]
    modules = (importlib.import_module(name) for name in names if "__main__" not in name)
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.attempted for result in results) > 30
    assert not sum(result.failed for result in results)
