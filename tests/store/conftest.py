import sys

import pytest

import betahat as bh
from betahat.cli import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def reloaded(tmp_path):
    def through_a_file(fit):
        fit.save(tmp_path / "reloaded.json")
        return bh.load(tmp_path / "reloaded.json")

    return through_a_file


@pytest.fixture
def run(folder, monkeypatch, capsys):
    """The command, in this process: its exit code, output and errors."""

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["betahat", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return command
