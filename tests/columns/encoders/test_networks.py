"""Image networks, on tiny models with random weights."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from libraries import import_library
from numpy.testing import assert_allclose, assert_array_equal

from fdus.columns.encoders.encoder import Encoder

PIXELS = np.random.default_rng(0).random((8, 8, 3), np.float32)


def embed_image(encoder):
    return encoder.embed_rows([0], lambda _: b"", lambda *_: PIXELS, 1)[0]


def test_masked_autoencoder_encodes_every_patch(tmp_path, monkeypatch):
    monkeypatch.setenv("FDUS_CACHE", "")
    torch, transformers = import_library("torch"), import_library("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 8, "patch_size": 2}
    config = transformers.ViTMAEConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    model = transformers.ViTMAEModel(config).eval()
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"do_normalize": False}))
    model.config.mask_ratio = 0.0
    with torch.inference_mode():
        state = model(torch.from_numpy(PIXELS).permute(2, 0, 1)[None]).last_hidden_state[0].numpy()
    assert len(state) == 17
    encoder = Encoder.from_name(str(tmp_path), 8)
    assert_allclose(embed_image(encoder), np.append(state[0], state.mean(axis=0)), atol=1e-5)
    assert_array_equal(embed_image(encoder), embed_image(encoder))


@pytest.mark.parametrize(
    ("switches", "expected"),
    [
        ({}, (PIXELS - 0.5) / 2),
        ({"do_normalize": False}, PIXELS),
        ({"do_rescale": False}, (255 * PIXELS - 0.5) / 2),
        ({"rescale_factor": 2 / 255}, (2 * PIXELS - 0.5) / 2),
    ],
)
def test_processor_switches_apply_except_in_format2(image_encoder, tmp_path, switches, expected):
    directory = shutil.copytree(image_encoder, tmp_path / "encoder")
    processor = {"size": 8, "image_mean": [0.5] * 3, "image_std": [2] * 3} | switches
    (directory / "preprocessor_config.json").write_text(json.dumps(processor))
    encoder = Encoder.from_name(str(directory), 8)
    assert_allclose(embed_image(encoder)[:3], expected.mean(axis=(0, 1)), atol=1e-4)
    format2_means = embed_image(replace(encoder, value_ranges=None))[:3]
    assert_allclose(format2_means, (PIXELS.mean(axis=(0, 1)) - 0.5) / 2, atol=1e-4)
