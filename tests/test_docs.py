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


def _run_commands(block):
    printed = ""
    for line in re.findall(r"^betahat (.*)", block.replace("\\\n", ""), re.M):
        result = CliRunner().invoke(app, shlex.split(line, comments=True))
        assert result.exit_code == 0, (line, result.output, result.exception)
        printed += result.stdout
    return printed


@each_page
def test_examples_run_and_print_what_follows_them(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    example = r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    for language, block, shown in re.findall(example, page.read_text("utf-8"), re.DOTALL | re.M):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        printed = capsys.readouterr().out if language == "python" else _run_commands(block)
        assert set(shown.splitlines()) <= {line.rstrip() for line in printed.splitlines()}


@each_page
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], name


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
