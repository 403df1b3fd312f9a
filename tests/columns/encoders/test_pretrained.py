"""Pretrained encoders from Hugging Face. Without the extra they are skipped, except in CI."""

import json
import multiprocessing
import os
import shutil
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from libraries import import_library

import fdus
from fdus.columns.encoders.encoder import DEFAULT_IMAGE_ENCODER, Encoder
from fdus.columns.encoders.files import TEXT_FILE_NAMES, find_files
from fdus.columns.encoders.text_settings import TextSettings

pytestmark = pytest.mark.skipif(
    not find_spec("transformers") and os.environ.get("CI") != "true", reason="needs fdus[encoders]"
)
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(autouse=True)
def disable_cache(monkeypatch):
    monkeypatch.setenv("FDUS_CACHE", "")


def embed_texts(name, texts, n_jobs=1):
    contents = [text.encode() for text in texts]
    return Encoder.from_name(name).embed_rows(
        range(len(texts)), contents.__getitem__, lambda _, content: content.decode(), n_jobs
    )


def test_embeddings_do_not_depend_on_weight_format_or_batch():
    texts = ["The parcel never came.", "My delivery did not arrive", "Lovely red shoes", "a " * 900]
    vectors = embed_texts(SENTENCE_ENCODER, texts)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.3
    np.testing.assert_allclose(embed_texts(SENTENCE_ENCODER, texts[:1]), vectors[:1], atol=1e-5)
    import_library("onnxruntime")
    np.testing.assert_allclose(embed_texts("Xenova/all-MiniLM-L6-v2", texts), vectors, atol=1e-4)


def test_downloaded_encoder_has_its_declared_settings_offline(monkeypatch):
    expected = TextSettings(("mean",), 512, "query: ")
    for is_offline in (False, True):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", is_offline)
        files = find_files("intfloat/e5-small-v2", required_names=TEXT_FILE_NAMES)
        assert TextSettings.from_files(files) == expected


def test_default_image_encoder_detects_cracks_and_reloads_offline(tmp_path, monkeypatch):
    import huggingface_hub
    from PIL import Image, ImageDraw

    rng, y = np.random.default_rng(0), np.arange(160) % 4 == 0
    for row, is_cracked in enumerate(y):
        image = Image.fromarray(rng.integers(90, 160, (60, 48), np.uint8))
        if is_cracked:
            ImageDraw.Draw(image).line([rng.integers(48), 0, rng.integers(48), 59], 0)
        image.save(tmp_path / f"{row}.jpg")
    X = pd.DataFrame({"photo": [f"{row}.jpg" for row in range(160)]})
    model = fdus.BoundaryClassifier(types={"photo": "image"}, image_folder=tmp_path, n_jobs=1)
    fdus.save(model.fit(X[:120], y[:120]), tmp_path / "model.fdus")
    monkeypatch.setattr(huggingface_hub, "model_info", None)
    loaded = fdus.load(tmp_path / "model.fdus")
    encoder = loaded.schema_.columns[0].encoder
    assert (encoder.name, encoder.image_size, len(encoder.digest)) == (
        DEFAULT_IMAGE_ENCODER,
        64,
        64,
    )
    proba = loaded.predict_proba(X[120:])[:, 1]
    assert proba[y[120:]].min() > proba[~y[120:]].max()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("name", [SENTENCE_ENCODER, "Xenova/all-MiniLM-L6-v2"])
def test_forked_child_encodes_after_parent_used_threads(name):
    if name != SENTENCE_ENCODER:
        import_library("onnxruntime")
    texts = ["word " * 200] * 2
    expected, context = embed_texts(name, texts, 2), multiprocessing.get_context("fork")
    child = context.Process(
        target=lambda: np.testing.assert_allclose(embed_texts(name, texts, 2), expected, atol=1e-5)
    )
    child.start()
    child.join(120)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0


def test_download_is_logged_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    first, second = (find_files(DEFAULT_IMAGE_ENCODER) for _ in range(2))
    assert first == second
    assert caplog.text.count(f"downloading the encoder {DEFAULT_IMAGE_ENCODER}") == 1
    assert sorted(path.name for path in first.directory.iterdir()) == [
        "config.json",
        first.weight_file_name,
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"auto_map": {"AutoModel": "custom.Model"}}, "without custom code"),
        ({"num_hidden_layers": 7}, "lacks the weights"),
    ],
)
def test_encoder_with_custom_code_or_missing_weights_is_rejected(tmp_path, overrides, message):
    files = find_files(SENTENCE_ENCODER)
    directory = shutil.copytree(files.directory, tmp_path / "encoder")
    (directory / "config.json").write_text(json.dumps(files.read_config("config.json") | overrides))
    with pytest.raises(ValueError, match=message):
        Encoder.from_name(str(directory))
