import pytest

from betahat._sources.text import blocks


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """Make files of a few hundred rows take the path of long ones."""
    monkeypatch.setattr(blocks, "HEAD_BYTES", 256)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1500)
    monkeypatch.setattr(blocks, "LAST_BYTES", 600)


@pytest.fixture(params=["short", "long"])
def every_reader(request):
    if request.param == "long":
        request.getfixturevalue("small_blocks")
