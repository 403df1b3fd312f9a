import warnings

import numpy as np
import pandas as pd
import pytest
from media_fixtures import (  # noqa: F401
    cache_directory,
    encoder_input_counts,
    image_encoder,
    make_photos,
    make_reviews,
    synonyms,
    text_encoder,
)
from numpy.testing import assert_array_equal

from fdus.columns.inference import infer_schema
from fdus.columns.option_parsing import parse_column_options
from fdus.columns.schema import LeftOutWarning
from fdus.data.inputs import open_source
from fdus.data.rows import as_rows
from fdus.data.sampling import count_classes


@pytest.fixture(scope="session")
def build_schema():
    """A function that infers the schema of `X`. Without `y`, every second row is positive."""

    def infer_table_schema(X, y=None, **parameters):
        source = open_source(X, np.arange(len(X)) % 2 if y is None else y)
        with warnings.catch_warnings(action="ignore", category=LeftOutWarning):
            return infer_schema(
                source, count_classes(source), 20, 0, parse_column_options(**parameters)
            )[0]

    return infer_table_schema


@pytest.fixture
def fit_column(build_schema):
    """A function that returns the column fitted to `cells`, and a parser of new cells."""

    def fit_cells(cells, name="v", **parameters):
        frame = pd.DataFrame({name: cells, "x": np.arange(len(cells)) / 7})
        schema = build_schema(frame, **parameters)

        def parse_cells(new_cells):
            table = pd.DataFrame({name: new_cells, "x": 0.0})
            values = schema.encode_rows(as_rows(table)).values[:, 0]
            assert_array_equal(
                schema.encode_rows(as_rows(table, allow_objects=True)).values[:, 0], values
            )
            return values.tolist()

        return schema.columns[0], parse_cells

    return fit_cells
