import pytest

from fdus.data.files import open_table
from fdus.data.files.readers import base


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes under `tmp_path` and returns the path."""

    def write_file(content, name="t.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def read_column(write_file):
    """Return a function that writes values as column "v" of a two-column file and reads it."""

    def read_column(values, separator=";", **options):
        text = f"k{separator}v\n" + "".join(
            f"r{i}{separator}{value}\n" for i, value in enumerate(values)
        )
        return open_table(write_file(text), **options).read()["v"].to_list()

    return read_column


@pytest.fixture(params=["cached", "streamed"])
def small_blocks(request, monkeypatch):
    """Split even a small file into many blocks, with and without the column cache."""
    monkeypatch.setattr(base, "MAX_BLOCK_CELLS", 400)
    if request.param == "streamed":
        monkeypatch.setattr("fdus.data.files.raw.MAX_CACHED_BYTES", 0)
