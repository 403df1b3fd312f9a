"""Offline use of a Hugging Face cache in which another library left an incomplete snapshot."""

import json
import shutil
from dataclasses import replace

import pytest
from libraries import import_library
from numpy.testing import assert_array_equal

from fdus.columns.encoders.encoder import Encoder
from fdus.columns.encoders.files import POOLING_FILE_NAME, TEXT_FILE_NAMES, find_files

NAME, COMMIT = "owner/encoder", "a" * 40


@pytest.fixture
def snapshot(text_encoder, tmp_path, monkeypatch):
    """The directory of a complete cached snapshot of `NAME`, which declares max pooling."""
    constants = import_library("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("FDUS_CACHE", "")
    repository = tmp_path / "models--owner--encoder"
    directory = shutil.copytree(text_encoder, repository / "snapshots" / COMMIT)
    contents = {
        repository / "refs/main": COMMIT,
        directory / POOLING_FILE_NAME: json.dumps({"pooling_mode": "max"}),
    }
    absent_names = set(TEXT_FILE_NAMES) - {"tokenizer.json", POOLING_FILE_NAME}
    contents |= {repository / ".no_exist" / COMMIT / name: "" for name in absent_names}
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    return directory


def embed_text(encoder):
    return encoder.embed_rows([0], lambda _: b"", lambda *_: "broken unknown", 1)


def test_training_rejects_snapshot_without_pooling_file(snapshot):
    assert Encoder.from_name(NAME).text_settings.pooling_modes == ("max",)
    (snapshot / POOLING_FILE_NAME).unlink()
    with pytest.raises(ValueError, match=f"incomplete: it lacks {POOLING_FILE_NAME}, and"):
        Encoder.from_name(NAME)


def test_scoring_needs_no_pooling_file(snapshot):
    encoder = Encoder.from_name(NAME)
    expected = embed_text(encoder)
    (snapshot / POOLING_FILE_NAME).unlink()
    assert_array_equal(embed_text(encoder), expected)


def test_format2_scoring_names_missing_pooling_file(snapshot):
    digest = find_files(NAME).format2_digest
    encoder = replace(Encoder.from_name(NAME), digest=digest, text_settings=None)
    embed_text(encoder)
    (snapshot / POOLING_FILE_NAME).unlink()
    with pytest.raises(ValueError, match=f"incomplete: it lacks {POOLING_FILE_NAME}, and"):
        embed_text(encoder)
