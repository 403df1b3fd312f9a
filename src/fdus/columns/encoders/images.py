"""Decoding images of any mode to RGB, with EXIF orientation applied and a white background."""

import io
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import Any

import numpy as np

from fdus.columns.encoders.dependencies import import_optional_module
from fdus.utils.warning import emit_warning

IMAGE_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP")
MAX_IMAGE_BYTES = 256 * 2**20
MAX_PIXELS = 80_000_000  # Below the threshold of Pillow's decompression bomb warning.
# Pillow's modes for signed or 32-bit integers and for floats. They have no standard white level.
UNBOUNDED_MODES = ("I", "F")
_DEFAULT_VALUE_RANGES = {"I": (0, 65535), "F": (0, 1)}
_FORMAT2_WHITE_LEVELS = (1, 255, 65535)
# A range is estimated from a sample, so values up to this many times its width remain distinct.
_MAX_RELATIVE_VALUE = 16

type ValueRanges = Mapping[str, tuple[float, float]]  # The black and white levels, by mode.
_NO_VALUE_RANGES: ValueRanges = MappingProxyType({})


class InvalidImageError(ValueError):
    """An image that cannot be read. The message continues "the image", as in "is damaged"."""


def read_max_dimension(content: bytes) -> int:
    """Return the longer side of an image file in pixels."""
    return max(_open_image(content).size)


def read_value_range(content: bytes) -> ValueRanges:
    """Return the minimum and maximum of an image in one of `UNBOUNDED_MODES`, otherwise {}."""
    image = _open_image(content)
    if image.mode not in UNBOUNDED_MODES:
        return {}
    return {image.mode: _find_data_range(_get_finite_pixels(_load_upright_image(image)))}


def _find_data_range(pixels: np.ndarray) -> tuple[float, float]:
    """Return the extremes of `pixels`, except for a distant no-data value such as -9999."""
    low, high = float(pixels.min()), float(pixels.max())
    others = pixels[(pixels > low) & (pixels < high)]
    if not len(others) or others.min() == others.max():
        return low, high
    next_low, next_high = float(others.min()), float(others.max())
    limit = _MAX_RELATIVE_VALUE * max(abs(next_low), abs(next_high))
    return next_low if low < -limit else low, next_high if high > limit else high


def estimate_value_ranges(image_ranges: Iterable[ValueRanges]) -> ValueRanges:
    """Return one range per mode for a column, from the `read_value_range` of a sample of it.

    It spans the fewest bits that hold 0 and the median image. Unlike the extremes, the median is
    unaffected by a few images with hot pixels or a no-data value. Blank images have no scale.
    """
    image_ranges, value_ranges = list(image_ranges), {}
    for mode in UNBOUNDED_MODES:
        if extremes := [ranges[mode] for ranges in image_ranges if any(ranges.get(mode, ()))]:
            minimum, maximum = np.median(extremes, axis=0).tolist()
            if mode == "F" and 0 < (magnitude := max(-minimum, maximum)) < 1 / _MAX_RELATIVE_VALUE:
                white = 2.0 ** math.ceil(math.log2(magnitude))  # Physical units may be tiny.
                value_ranges[mode] = -white if minimum < 0 else 0.0, white
                continue
            black = float(min(math.floor(minimum), 0))
            bit_count = max(math.ceil(max(maximum, 0) - black), 1).bit_length()
            value_ranges[mode] = black, black + (2**bit_count - 1)
    return value_ranges


def decode_pixels(
    content: bytes, size: int, value_ranges: ValueRanges | None = _NO_VALUE_RANGES
) -> np.ndarray:
    """Return the image resized without cropping, as float32 of shape (size, size, 3).

    Black is 0 and white is 1. Only an image that exceeds its mode's entry in `value_ranges` has
    values beyond them. With None, as in format 2, each image is scaled by its own range.
    """
    image = _decode_image(content, size, value_ranges)
    low, high = image.getextrema() if image.mode == "F" and value_ranges is not None else (0, 255)
    image = image.resize((size, size), import_optional_module("PIL.Image").Resampling.BICUBIC)
    pixels = np.clip(np.atleast_3d(np.asarray(image, np.float32)), min(low, 0), max(high, 255))
    return np.broadcast_to(pixels / 255, (size, size, 3))


def make_thumbnail(
    content: bytes, max_size: int, value_ranges: ValueRanges | None = _NO_VALUE_RANGES
) -> bytes:
    """Return a PNG file of at most `max_size` pixels per side, without the original's metadata."""
    image, stream = _decode_image(content, max_size, value_ranges).convert("RGB"), io.BytesIO()
    image.thumbnail((max_size, max_size))
    image.info.clear()
    image.save(stream, "PNG")
    return stream.getvalue()


def _open_image(content: bytes) -> Any:
    """Return a Pillow image of which only the header has been read."""
    pillow = import_optional_module("PIL.Image")
    try:
        image = pillow.open(io.BytesIO(content), formats=IMAGE_FORMATS)
    except pillow.DecompressionBombError, pillow.DecompressionBombWarning:
        image = None
    except (OSError, ValueError) as error:
        if content.startswith((b"II*\0", b"MM\0*")):
            raise InvalidImageError(
                "is damaged, or is a TIFF file of an unsupported sample format, such as 64-bit or "
                "colour floats"
            ) from error
        raise InvalidImageError("is damaged, or is not a PNG, JPEG, TIFF or WebP file") from error
    if image is None or image.width * image.height > MAX_PIXELS:
        raise InvalidImageError(f"has more than {MAX_PIXELS:,} pixels")
    return image


def _load_upright_image(image: Any) -> Any:
    """Decode the pixels of `image` in place, apply its EXIF orientation, and return it."""
    image_operations = import_optional_module("PIL.ImageOps")
    try:
        image.load()
    except Exception as error:  # Each format's decoder raises different types.
        raise InvalidImageError(f"is damaged ({error})") from error
    # Invalid metadata leaves the pixels intact. Pillow transposes them before it serialises the
    # remaining tags, which fails for a tag of the wrong type.
    with suppress(Exception):
        image_operations.exif_transpose(image, in_place=True)
    return image


def _decode_image(content: bytes, size: int, value_ranges: ValueRanges | None) -> Any:
    """Return the first frame with white at 255, in mode F if it has over 8 bits, otherwise RGB."""
    pillow, image = import_optional_module("PIL.Image"), _open_image(content)
    image.draft(None, (2 * size, 2 * size))  # A large JPEG file decodes faster at a smaller scale.
    image = _load_upright_image(image)
    if image.mode.startswith("I;16"):
        return pillow.fromarray(np.asarray(image, np.float32) / 257)
    if image.mode in UNBOUNDED_MODES:
        return pillow.fromarray(_rescale_pixels(image, value_ranges))
    if image.has_transparency_data:
        background = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")


def _get_finite_pixels(image: Any) -> np.ndarray:
    return np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)


def _rescale_pixels(image: Any, value_ranges: ValueRanges | None) -> np.ndarray:
    """Return the pixels of an `image` in one of `UNBOUNDED_MODES`, with black 0 and white 255."""
    pixels = _get_finite_pixels(image)
    if value_ranges is not None:
        black, white = value_ranges.get(image.mode, _DEFAULT_VALUE_RANGES[image.mode])
        low, high = _find_data_range(pixels)
        if max(high - black, black - low) <= _MAX_RELATIVE_VALUE * (white - black):
            values = (pixels.astype(np.float64) - black) / (white - black)
            return (255 * values.clip(-_MAX_RELATIVE_VALUE, _MAX_RELATIVE_VALUE)).astype(np.float32)
        emit_warning(
            f"Some images have values far outside the range of {black:g} to {white:g} that was "
            "estimated in training, and are each scaled by their own range. Convert all images to "
            "one bit depth."
        )
    pixels -= min(pixels.min(), 0)
    maximum = pixels.max()
    white = next((level for level in _FORMAT2_WHITE_LEVELS if maximum <= level), maximum)
    return pixels * np.float32(255 / white)
