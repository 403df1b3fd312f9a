"""Decoding images with signed or 32-bit values, or with invalid metadata."""

import io
import struct

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import fdus
from fdus.columns.encoders import images
from fdus.columns.encoders.encoder import Encoder
from fdus.utils.storage.records import Record

SAMPLE_FORMAT_TAG = 339
GRADIENT = np.add.outer(np.arange(24) * 4, np.arange(40) * 3).astype(np.uint8)


def encode_image(pixels, image_format, **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, image_format, **options)
    return stream.getvalue()


def make_tiff(value, dtype):
    pixels = np.full((8, 8), value, dtype)
    if dtype == np.int16:  # Pillow would widen it to 32 bits.
        return encode_image(pixels.view(np.uint16), "TIFF", tiffinfo={SAMPLE_FORMAT_TAG: 2})
    return encode_image(pixels, "TIFF")


@pytest.mark.parametrize(
    ("dtype", "values", "expected_ranges"),
    [
        (np.int16, [250, 260, 270, 900], {"I": (0, 511)}),
        (np.int16, [-900, -300, -100, 40], {"I": (-200, 55)}),
        (np.int32, [1, 60_000, 70_000, 80_000], {"I": (0, 65535)}),
        (np.float32, [0.2, 0.9, 1.1, 1.2], {"F": (0, 1)}),
    ],
)
def test_images_share_one_scale(dtype, values, expected_ranges):
    contents = [make_tiff(value, dtype) for value in values]
    value_ranges = images.estimate_value_ranges(map(images.read_value_range, contents))
    assert value_ranges == expected_ranges
    ((black, white),) = expected_ranges.values()
    levels = [images.decode_pixels(content, 4, value_ranges).mean() for content in contents]
    assert_allclose(levels, (np.array(values) - black) / (white - black), atol=1e-6)


def test_format2_scales_each_image_by_its_own_range():
    levels = [images.decode_pixels(make_tiff(value, np.int16), 4, None) for value in (250, 260)]
    assert_allclose(np.mean(levels, axis=(1, 2, 3)), [250 / 255, 260 / 65535], atol=1e-6)


def test_values_far_outside_assumed_range_are_reported_and_not_saturated():
    with pytest.warns(UserWarning, match="far outside the range of 0 to 1"):
        pixels = images.decode_pixels(make_tiff(51, np.float32), 4, {})
    assert pixels.mean() == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("scale", "no_data", "white"), [(1, -9999, 1), (200, -3e38, 255), (1e-9, 0, 2**-29)]
)
def test_range_ignores_no_data_value_and_follows_tiny_units(scale, no_data, white):
    pixels = (scale * np.linspace(0, 1, 16, dtype=np.float32)).reshape(4, 4)
    pixels[0, :2] = no_data
    ranges = images.estimate_value_ranges([images.read_value_range(encode_image(pixels, "TIFF"))])
    assert ranges == {"F": (0, white)}


def test_saved_model_keeps_value_range(image_encoder, tmp_path, monkeypatch):
    def fit_model(values):
        X = pd.DataFrame({"scan": [make_tiff(value, np.int16) for value in values]})
        model = fdus.BoundaryClassifier(encoders={"scan": image_encoder}, n_jobs=1, random_state=0)
        return model.fit(X, values > np.quantile(values, 0.8))

    X = pd.DataFrame({"scan": [make_tiff(value, np.int16) for value in (250, 260)]})
    for values, white in ((np.arange(200, 300), 255), (np.arange(250, 350), 511)):
        model = fit_model(values)
        fdus.save(model, tmp_path / "model.fdus")
        loaded = fdus.load(tmp_path / "model.fdus")
        red_means = fdus.onnx_inputs(loaded, X)["scan.embedding"][:, 0]
        assert_allclose(red_means, (np.array([250, 260]) / white - 0.485) / 0.229, atol=1e-5)
    monkeypatch.setenv("FDUS_CACHE", "")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("levels", [{"black": 5, "white": 5}, {"black": "0", "white": 1}, {}])
def test_invalid_stored_range_is_rejected(levels):
    fields = {"name": "a", "revision": "", "digest": "", "side": 8, "parts": [3]}
    with pytest.raises(ValueError, match=r"value_ranges\.I"):
        Encoder.load(Record(fields | {"value_ranges": {"I": levels}}, None))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_orientation_is_applied_despite_mistyped_tag(image_format):
    orientation = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0)
    text_resolution = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")  # ASCII instead of RATIONAL.
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + text_resolution + bytes(4)
    content = encode_image(np.rot90(GRADIENT), image_format, exif=exif)
    expected = images.decode_pixels(encode_image(GRADIENT, "PNG"), 16)
    assert_allclose(images.decode_pixels(content, 16), expected, atol=0.03)


def test_unparsable_exif_block_is_ignored():
    content = encode_image(GRADIENT, "PNG", exif=b"Exif\0\0not a TIFF header")
    expected = images.decode_pixels(encode_image(GRADIENT, "PNG"), 16)
    assert_array_equal(images.decode_pixels(content, 16), expected)
