"""The reader of LIBSVM (SVMlight) files, whose lines are a label and then `index:value` pairs."""

import io
import re
from collections.abc import Collection
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from fdus.data.cells import from_numpy
from fdus.data.files.readers.base import MAX_FILE_COLUMNS, InMemoryReader, Reader, wrap_read_errors
from fdus.data.files.readers.streams import open_bytes

MAX_LIBSVM_CELLS = 100_000_000  # The table is dense, so this is 800 MB.
# Comments and rows without a feature may precede the first pair.
# The first line with pairs has nothing else. A time such as 10:05 is no pair.
LIBSVM_SIGNATURE = (
    rb"(#.*\n|[-+\d.e]*( qid:\d+)?[ \t\r]*\n)*+[-+]?\d[-+\d.e]*( qid:\d+)?(?!\t\d+:\d\d\s*\n)"
    rb"([ \t]+\d+:(?!0\d)[-+.\deE]+)++(\s*(#|\n)|[ \t\d:]*$)"
)


class LibsvmReader(InMemoryReader):
    """A LIBSVM file. Index 3 is the column x3, an omitted value is 0, and the label is y."""

    def __init__(self, path: Path) -> None:
        from sklearn.datasets import load_svmlight_file

        super().__init__(path)
        with open_bytes(path) as read:
            stream = io.BytesIO(b"".join(iter(partial(read, 1 << 24), b"")))
        with wrap_read_errors(path, "LIBSVM"):
            # Inferring the first index would shift the columns of a file that never uses it.
            X, y, query_ids = load_svmlight_file(stream, zero_based=True, query_id=True)
        start, stop = int(0 not in X.indices), X.shape[1]
        if stop > MAX_FILE_COLUMNS or stop * len(y) > MAX_LIBSVM_CELLS:
            raise ValueError(
                f"{path} has {len(y):,} rows of {stop - start:,} LIBSVM features, and the limits "
                f"are {MAX_FILE_COLUMNS:,} columns and {MAX_LIBSVM_CELLS:,} cells. Pass the sparse "
                "matrix from sklearn.datasets.load_svmlight_file to the classifier instead."
            )
        arrays = dict(zip(map("x{}".format, range(stop)), X.T.toarray(order="C"), strict=True))
        if start:
            del arrays["x0"]
        if len(query_ids) == len(y):
            arrays["qid"], self.hidden_columns = query_ids, ["qid"]
        arrays["y"] = y.astype(np.int64) if (abs(y) < 2**53).all() and not (y % 1).any() else y
        cells = pa.Table.from_arrays(list(map(from_numpy, arrays.values())), list(arrays))
        self._set_column_names([name for name in arrays if name != "qid"])
        self.dtypes, self.target = dict(zip(arrays, cells.schema.types, strict=True)), "y"
        self._set_table(cells, np.arange(1, len(y) + 1))

    def with_expected_columns(self, names: Collection[str]) -> Reader:
        """Return the reader with zeros for the features among `names` that no line mentions."""
        absent_names = [
            name for name in names if name not in self.dtypes and re.fullmatch(r"x\d+", name)
        ]
        if not absent_names:
            return self
        reader, (cells, row_numbers) = copy(self), self._full_chunk
        zeros = from_numpy(np.zeros(len(cells)))
        columns = [*cells.columns, *[zeros] * len(absent_names)]
        reader.columns = [*self.columns, *absent_names]
        reader.dtypes = self.dtypes | dict.fromkeys(absent_names, zeros.type)
        reader._set_table(pa.Table.from_arrays(columns, list(reader.dtypes)), row_numbers)
        return reader
