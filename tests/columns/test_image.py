import io

import numpy as np
import pandas as pd
import pytest
from libraries import open_onnx_session
from PIL import Image
from sklearn.metrics import roc_auc_score

import fdus
from fdus.columns.encoders import images
from fdus.data.rows import as_rows

GRADIENT = np.add.outer(np.arange(24) * 4, np.arange(40) * 3).astype(np.uint8)


def encode_image(image, image_format="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, image_format, **options)
    return stream.getvalue()


@pytest.fixture
def fit_model(image_encoder):
    def fit_classifier(X, y, **parameters):
        parameters = {
            "types": {"photo": "image"},
            "encoders": {"photo": image_encoder},
        } | parameters
        return fdus.BoundaryClassifier(random_state=0, n_jobs=1, **parameters).fit(X, y)

    return fit_classifier


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        *((mode, "PNG") for mode in ("RGB", "RGBA", "LA", "P", "I;16")),
        *((mode, "JPEG") for mode in ("L", "RGB", "CMYK")),
        *((mode, "TIFF") for mode in ("CMYK", "I;16", "I", "F", "LAB")),
        ("RGB", "WEBP"),
    ],
)
def test_every_mode_and_format_gives_same_pixels(mode, image_format):
    high_bit_depth = {
        "I;16": GRADIENT * np.uint16(257),
        "I": GRADIENT * np.int32(257),
        "F": GRADIENT / np.float32(255),
    }
    grey = Image.fromarray(GRADIENT)
    image = (
        Image.fromarray(high_bit_depth[mode])
        if mode in high_bit_depth
        else grey.convert("RGB" if mode == "LAB" else mode).convert(mode)
    )
    expected = images.decode_pixels(encode_image(grey), 16)
    np.testing.assert_allclose(
        images.decode_pixels(encode_image(image, image_format), 16), expected, atol=0.03
    )
    assert Image.open(
        io.BytesIO(images.make_thumbnail(encode_image(image, image_format), 20))
    ).size == (20, 12)


@pytest.mark.parametrize("image_format", images.IMAGE_FORMATS)
def test_exif_orientation_is_applied(image_format):
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated = encode_image(Image.fromarray(np.rot90(GRADIENT)), image_format, exif=exif)
    expected = images.decode_pixels(encode_image(Image.fromarray(GRADIENT)), 16)
    np.testing.assert_allclose(images.decode_pixels(rotated, 16), expected, atol=0.03)


def test_transparent_pixels_become_white():
    assert (
        images.decode_pixels(encode_image(Image.new("RGBA", (1, 900), (9, 9, 9, 0))), 8) == 1
    ).all()


def test_bytes_and_paths_give_same_probabilities(make_photos, fit_model, tmp_path):
    from_bytes = fit_model(*make_photos(150))
    from_paths = fit_model(*make_photos(150, tmp_path), image_folder=tmp_path)
    (X, y), paths = make_photos(50, seed=1), make_photos(50, tmp_path, seed=1)[0]
    assert roc_auc_score(y, from_bytes.predict_proba(X)[:, 1]) > 0.99
    np.testing.assert_array_equal(from_paths.predict_proba(paths), from_paths.predict_proba(X))


def test_paths_are_relative_to_table_working_directory_or_image_directory(
    make_photos, fit_model, tmp_path, monkeypatch
):
    old_directory, new_directory = tmp_path / "old", tmp_path / "new"
    for seed, directory in enumerate((old_directory, new_directory)):
        directory.mkdir()
        X, y = make_photos(100, directory, seed)
        X.assign(label=y).to_csv(directory / "table.csv", index=False)
    fdus.save(fit_model(old_directory / "table.csv", "label"), tmp_path / "model.fdus")
    model = fdus.load(tmp_path / "model.fdus")
    expected = model.predict_proba(new_directory / "table.csv")
    assert roc_auc_score(y, expected[:, 1]) > 0.99
    monkeypatch.chdir(new_directory)
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    monkeypatch.chdir(old_directory)
    np.testing.assert_array_equal(
        model.set_params(image_folder=new_directory).predict_proba(X), expected
    )


def test_empty_cell_is_missing_in_python_and_onnx(make_photos, fit_model, tmp_path):
    X, y = make_photos(200)
    X.loc[::10, "photo"] = None
    model = fit_model(X, y)
    proba = model.predict_proba(X)
    assert proba[::10, 1].min() > 0.5
    fdus.export_onnx(model, tmp_path / "m.onnx")
    inputs = fdus.onnx_inputs(model, X)
    assert list(inputs) == ["photo.embedding"]
    onnx_proba = open_onnx_session(tmp_path / "m.onnx").run(["probabilities"], inputs)[0]
    np.testing.assert_allclose(onnx_proba, proba, atol=1e-5)
    image_cells = model.schema_.encode_rows(as_rows(X)).objects[0]
    assert (image_cells.make_thumbnail(0), image_cells.make_thumbnail(1)[:4]) == (None, b"\x89PNG")


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("gone.png", "is not a file"),
        ("cut.png", "is damaged"),
        ("animation.gif", "not a PNG, JPEG, TIFF or WebP"),
        ("wide.png", "more than 1,000 pixels"),
        ("heavy.png", "is larger than"),
        ("../outside.png", "outside the image directory"),
        ("link.png", "outside the image directory"),
        ("{outside}", "outside the image directory"),
        ("file://{outside}", "is a URL"),
        ("null\0.png", "cannot be read"),
    ],
)
def test_invalid_image_error_names_row(
    make_photos, fit_model, tmp_path, monkeypatch, cell, message
):
    directory, outside_path = tmp_path / "photos", tmp_path / "outside.png"
    directory.mkdir()
    X, y = make_photos(60, directory)
    content = (directory / X.photo[0]).read_bytes()
    outside_path.write_bytes(content)
    (directory / "link.png").symlink_to(outside_path)
    (directory / "cut.png").write_bytes(content[:200])
    (directory / "heavy.png").write_bytes(content + bytes(5000))
    Image.new("L", (4, 4)).save(directory / "animation.gif")
    Image.new("L", (1001, 1)).save(directory / "wide.png")
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    monkeypatch.setattr(images, "MAX_IMAGE_BYTES", 5000)
    model = fit_model(X, y, image_folder=directory)
    X.loc[41, "photo"] = cell.format(outside=outside_path)
    for operation in (lambda: fit_model(X, y, image_folder=directory), lambda: model.predict(X)):
        with pytest.raises(ValueError, match=f"position 41: .* column 'photo' .*{message}"):
            operation()


def test_undeclared_image_paths_are_excluded_with_warning():
    X = pd.DataFrame({"photo": [f"my old photos/day {i}.JPG" for i in range(100)]})
    X["size"] = np.random.default_rng(0).normal(size=100)
    with pytest.warns(UserWarning, match="types={'photo': 'image'}"):
        model = fdus.BoundaryClassifier(n_jobs=1).fit(X, X["size"] > 1)
    assert "images" in model.schema_.left_out["photo"]


def test_encoder_alone_declares_image_column(make_photos, fit_model, tmp_path):
    for X, y in (make_photos(60), make_photos(60, tmp_path)):
        assert fit_model(X, y, types=None, image_folder=tmp_path).schema_.columns[0].kind == "image"


def test_embedding_cache_is_keyed_by_content(
    make_photos, fit_model, tmp_path, encoder_input_counts
):
    X, y = make_photos(100, tmp_path)
    model = fit_model(X, y, image_folder=tmp_path)
    original_proba, n_encoded = model.predict_proba(X), sum(encoder_input_counts)
    (tmp_path / X.photo[1]).write_bytes((tmp_path / X.photo[0]).read_bytes())
    np.testing.assert_array_equal(model.predict_proba(X)[1], original_proba[0])
    assert sum(encoder_input_counts) == n_encoded == 101
