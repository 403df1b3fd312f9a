"""Synthetic reviews and photos, and small ONNX encoders for them."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from libraries import import_library
from PIL import Image

from fdus.utils.storage.graph import Graph

WORDS = [a + b + c for a in ("ba", "ko", "mi", "tu", "re", "so") for b in "lnrstv" for c in "aeiou"]
SYNONYMS = WORDS[::2]
WORDS = WORDS[1::2]


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FDUS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def make_reviews():
    def generate_reviews(
        n_rows, seed=0, words=WORDS, keyword="broken", separator=" ", base_rate=0.1
    ):
        """Return `X, y`, with `keyword` in 90% of minority rows and 1% of majority rows."""
        rng = np.random.default_rng(seed)
        y = rng.random(n_rows) < base_rate
        texts = []
        for has_keyword in rng.random(n_rows) < np.where(y, 0.9, 0.01):
            tokens = [words[i] for i in rng.integers(len(words), size=rng.integers(6, 14))]
            if has_keyword:
                tokens[rng.integers(len(tokens))] = keyword
            texts.append(separator.join(tokens))
        return pd.DataFrame({"review": texts, "price": rng.normal(size=n_rows)}), y.astype(int)

    return generate_reviews


@pytest.fixture(scope="session")
def make_photos():
    def generate_photos(n_rows, directory=None, seed=0):
        """Return `X, y`, with redder minority photos, as bytes or as paths in `directory`."""
        rng = np.random.default_rng(seed)
        y, cells = np.arange(n_rows) % 5 == 0, []
        for row, is_minority in enumerate(y):
            pixels = rng.integers(120, size=(12, 16, 3)) + np.array([60 * is_minority, 0, 0])
            stream = io.BytesIO()
            Image.fromarray(pixels.astype(np.uint8)).save(stream, "PNG")
            cells.append(stream.getvalue() if directory is None else f"{seed}-{row}.png")
            if directory is not None:
                (directory / cells[-1]).write_bytes(stream.getvalue())
        return pd.DataFrame({"photo": cells}), y.astype(int)

    return generate_photos


@pytest.fixture(scope="session")
def image_encoder(tmp_path_factory):
    """The directory of an ONNX encoder that returns its input pixels."""
    import_library("onnxruntime")
    directory, graph = tmp_path_factory.mktemp("image_encoder"), Graph([])
    graph.add_output(
        "state", graph.add_input("pixel_values", np.float32, [3, 8, 8]), np.float32, [3, 8, 8]
    )
    (directory / "model.onnx").write_bytes(graph.serialise_model("0", {}))
    (directory / "preprocessor_config.json").write_text(json.dumps({"size": 8}))
    return directory


@pytest.fixture(scope="session")
def synonyms():
    return SYNONYMS


@pytest.fixture(scope="session")
def text_encoder(tmp_path_factory):
    """The directory of an ONNX encoder in which "broken" and all `synonyms` share a vector."""
    import_library("onnxruntime")
    tokenizers = import_library("tokenizers")
    directory, graph = tmp_path_factory.mktemp("text_encoder"), Graph([])
    vocabulary = {word: i for i, word in enumerate(["?", "broken", *SYNONYMS, *WORDS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(directory / "tokenizer.json"))
    vectors = np.random.default_rng(0).normal(size=(len(vocabulary), 12)).astype(np.float32)
    vectors[1 : 2 + len(SYNONYMS)] = 6
    state = graph("Gather", vectors, graph.add_input("input_ids", np.int64, ["length"]))
    graph.add_output("state", state, np.float32, ["length", 12])
    (directory / "model.onnx").write_bytes(graph.serialise_model("0", {}))
    return directory


@pytest.fixture
def encoder_input_counts(monkeypatch):
    """A list that records the number of inputs of each run of an encoder's network."""
    from fdus.columns.encoders.encoder import Encoder

    input_counts, run_network = [], Encoder._run_network

    def count_inputs(self, files, inputs, n_jobs):
        input_counts.append(len(inputs))
        return run_network(self, files, inputs, n_jobs)

    monkeypatch.setattr(Encoder, "_run_network", count_inputs)
    return input_counts
