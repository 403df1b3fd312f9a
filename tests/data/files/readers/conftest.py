import pyarrow as pa
import pytest

from fdus.data.files.readers import LayoutOptions, open_readers


@pytest.fixture
def read_rows():
    """Return a function that reads a file as tuples: the column names, then each row."""

    def read_rows(path, **layout):
        readers = open_readers(path, LayoutOptions(**layout))
        names = readers[0].columns
        tables = [cells for reader in readers for cells, _ in reader.iter_chunks(names)]
        columns = pa.concat_tables(tables).to_pydict().values() if tables else []
        return [tuple(names), *zip(*columns, strict=True)]

    return read_rows


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("fdus.data.files.readers.base.MAX_BLOCK_CELLS", 400)
