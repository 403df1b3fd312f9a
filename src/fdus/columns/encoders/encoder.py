"""A model's reference to a pretrained encoder, and batched, cached inference with it."""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from fdus.columns.encoders import cache
from fdus.columns.encoders.files import (
    CONFIG_FILE_NAMES,
    IMAGE_FILE_NAMES,
    POOLING_FILE_NAME,
    TEXT_FILE_NAMES,
    EncoderFiles,
    find_files,
)
from fdus.columns.encoders.images import UNBOUNDED_MODES, ValueRanges
from fdus.columns.encoders.networks import Network, load_network
from fdus.columns.encoders.text_settings import TextSettings
from fdus.columns.encoders.texts import encode_texts
from fdus.utils.messages import Message, Parameter
from fdus.utils.parallel import count_threads, map_in_threads
from fdus.utils.progress import report_stage
from fdus.utils.storage.records import Record

DEFAULT_IMAGE_ENCODER = "timm/resnet18.a1_in1k"
MIN_IMAGE_SIZE = 64  # A ResNet's last stage then still has a 2 × 2 feature map.
MAX_IMAGE_SIZE = 1024
MAX_EMBEDDING_SIZE = 16_384
_PIXELS_PER_BATCH = 8 * 224 * 224
_TEXTS_PER_CHUNK = 2048  # Each chunk is sorted by length, and cached in one transaction.
_IMAGES_PER_CHUNK = 64
_IMAGENET_STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class _InferenceState:
    """Process-wide state. A network uses all the threads it is given, so `lock` serialises runs."""

    lock = threading.Lock()
    has_inherited_network = False

    @classmethod
    def reset_after_fork(cls) -> None:
        """Replace `lock` in a forked child, and record whether the parent had loaded a network.

        If so the child must use one thread, or a library would deadlock on the parent's threads.
        """
        cls.lock = threading.Lock()
        cls.has_inherited_network = bool(_load_cached_network.cache_info().misses)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_InferenceState.reset_after_fork)


@dataclass(frozen=True)
class Encoder:
    """A pretrained encoder, identified by its name or directory and the digest of its files.

    `image_size` is the side in pixels to which images are resized, or 0 for text. An embedding
    concatenates parts of `part_lengths`, such as the pooled outputs of each stage of the network.
    Training sets `text_settings` or, for images, `value_ranges`. Format 2 stores neither.
    """

    name: str
    revision: str
    digest: str
    image_size: int
    part_lengths: list[int]
    text_settings: TextSettings | None = None
    value_ranges: ValueRanges | None = None

    @property
    def _is_format2(self) -> bool:
        return self.text_settings is None and self.value_ranges is None

    @property
    def embedding_size(self) -> int:
        return sum(self.part_lengths)

    @staticmethod
    def from_name(
        name: str, median_image_size: int = 0, value_ranges: ValueRanges | None = None
    ) -> Encoder:
        """Return the encoder in the directory or Hugging Face repository `name`.

        `median_image_size` is the median longer side of the images in pixels, or 0 for text.
        """
        required_names = IMAGE_FILE_NAMES if median_image_size else TEXT_FILE_NAMES
        files = find_files(name, required_names=required_names)
        with _name_encoder_in_errors(name):
            image_size = _choose_image_size(files, median_image_size) if median_image_size else 0
            settings = (
                (None, value_ranges or {}) if image_size else (TextSettings.from_files(files), None)
            )
        encoder = Encoder(name, files.revision, files.digest, image_size, [], *settings)
        # Encoding a dummy input gives the part lengths, and verifies that the network runs.
        dummy_input = np.zeros((image_size, image_size, 3), np.float32) if image_size else "a"
        key = encoder._make_cache_key(b"parts")
        if not (entries := cache.read_embeddings([key])):
            parts = encoder._run_network(files, [dummy_input], 1)
            entries[key] = np.array([part.shape[1] for part in parts])
            cache.write_embeddings(entries)
        return replace(encoder, part_lengths=entries[key].astype(int).tolist())

    def embed_rows(
        self,
        rows: Sequence[int],
        read_content: Callable[[int], bytes],
        prepare_input: Callable[[int, bytes], str | np.ndarray],
        n_jobs: int | None,
    ) -> np.ndarray:
        """Return the float32 embeddings of `rows`, of shape (len(rows), embedding_size).

        `read_content(row)` gives the bytes by which an embedding is cached. On a cache miss,
        `prepare_input(row, content)` converts them to a text or to pixels.
        """
        files = self._find_verified_files()
        embeddings = np.empty((len(rows), self.embedding_size), np.float32)
        chunk_size = _IMAGES_PER_CHUNK if self.image_size else _TEXTS_PER_CHUNK

        def compute_key(row: int) -> bytes:
            return self._make_cache_key(hashlib.sha256(read_content(row)).digest())

        def load_input(row: int) -> str | np.ndarray:
            return prepare_input(row, read_content(row))

        stage_title = "Encoding images" if self.image_size else "Encoding texts"
        with report_stage(stage_title, len(rows)) as report_progress:
            for start in range(0, len(rows), chunk_size):
                chunk = rows[start : start + chunk_size]
                keys = [compute_key(row) for row in chunk]
                vectors = cache.read_embeddings(keys)
                uncached_rows = {
                    key: row for key, row in zip(keys, chunk, strict=True) if key not in vectors
                }
                if uncached_rows:
                    n_load_jobs = n_jobs if self.image_size else 1
                    inputs = list(
                        map_in_threads(load_input, list(uncached_rows.values()), n_load_jobs)
                    )
                    outputs = np.hstack(self._run_network(files, inputs, n_jobs))
                    new_vectors = dict(zip(uncached_rows, outputs, strict=True))
                    cache.write_embeddings(new_vectors)
                    vectors |= new_vectors
                embeddings[start : start + chunk_size] = [vectors[key] for key in keys]
                report_progress(start + len(chunk))
        return embeddings

    def _make_cache_key(self, content: bytes) -> bytes:
        return hashlib.sha256(self._cache_key_prefix + content).digest()

    @cached_property
    def _cache_key_prefix(self) -> bytes:
        # The leading number is a version. Increment it if a change alters any embedding.
        if self._is_format2:
            return f"1 {self.digest} {self.image_size} ".encode()
        settings = json.dumps(self._store_settings(), sort_keys=True)
        return f"2 {self.digest} {self.image_size} {settings} ".encode()

    def _find_verified_files(self) -> EncoderFiles:
        required_names = (*CONFIG_FILE_NAMES, *[POOLING_FILE_NAME] * self._is_format2)
        files = find_files(self.name, self.revision, self.digest, required_names)
        if not files.matches_digest(self.digest):
            raise ValueError(
                Message(
                    t"The encoder {self.name!r} has different weights or configuration than in "
                    t"training (digest {files.digest[:12]}, expected {self.digest[:12]}). Pass the "
                    t"directory of the original with {Parameter('encoders')}, or train again."
                )
            )
        return files

    def _run_network(
        self, files: EncoderFiles, inputs: list[Any], n_jobs: int | None
    ) -> list[np.ndarray]:
        """Return each embedding part for texts or pixel arrays, of shape (len(inputs), length)."""
        n_threads = 1 if _InferenceState.has_inherited_network else count_threads(n_jobs)
        with _InferenceState.lock, _name_encoder_in_errors(self.name):
            parts = self._encode_inputs(files, inputs, n_threads)
            if not self.part_lengths:  # `from_name` is verifying the network.
                repeated_parts = self._encode_inputs(files, inputs, n_threads)
                if not np.allclose(np.hstack(parts), np.hstack(repeated_parts), atol=1e-4):
                    raise ValueError(
                        "its output differs between runs or is NaN. Export it without dropout and "
                        "random masking"
                    )
            return parts

    def _encode_inputs(
        self, files: EncoderFiles, inputs: list[Any], n_threads: int
    ) -> list[np.ndarray]:
        network = _load_cached_network(files)
        if network.is_image_model != bool(self.image_size):
            raise ValueError(f"it is not for {'images' if self.image_size else 'text'}")
        if self.image_size:
            return _encode_images(network, files, inputs, n_threads, self._is_format2)
        settings = self.text_settings or TextSettings.from_format2_files(files, self.digest)
        return encode_texts(network, files, settings, inputs, n_threads, self._is_format2)

    def _store_settings(self) -> dict[str, Any]:
        if self.text_settings is not None:
            return {"text_settings": self.text_settings.store()}
        if self.value_ranges is None:
            return {}
        ranges = self.value_ranges.items()
        return {
            "value_ranges": {mode: {"black": low, "white": high} for mode, (low, high) in ranges}
        }

    def store(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "revision": self.revision,
            "digest": self.digest,
            "side": self.image_size,
            "parts": self.part_lengths,
        } | self._store_settings()

    @staticmethod
    def load(record: Record) -> Encoder:
        name, revision, digest = (
            record.get_value(key, str) for key in ("name", "revision", "digest")
        )
        record.check_field(revision.isalnum() or not revision, "revision", "be a commit hash")
        part_lengths = record.get_list("parts", int)
        is_valid = (
            part_lengths and min(part_lengths) > 0 and sum(part_lengths) <= MAX_EMBEDDING_SIZE
        )
        rule = f"be lengths that sum to at most {MAX_EMBEDDING_SIZE}"
        record.check_field(is_valid, "parts", rule)
        image_size = record.get_count("side", MAX_IMAGE_SIZE)
        text_settings, value_ranges = None, None
        if record.has_value("text_settings"):
            record.check_field(not image_size, "text_settings", "be absent for images")
            text_settings = TextSettings.load(record.get_child("text_settings"))
        if record.has_value("value_ranges"):
            record.check_field(image_size, "value_ranges", "be absent for text")
            value_ranges = _load_value_ranges(record.get_child("value_ranges"))
        return Encoder(
            name, revision, digest, image_size, part_lengths, text_settings, value_ranges
        )


def _load_value_ranges(record: Record) -> ValueRanges:
    value_ranges = {}
    for mode in filter(record.has_value, UNBOUNDED_MODES):
        black, white = (record.get_child(mode).get_number(key) for key in ("black", "white"))
        record.check_field(white - black >= 1, mode, "have white at least 1 above black")
        value_ranges[mode] = black, white
    return value_ranges


@contextmanager
def _name_encoder_in_errors(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError, MemoryError:
        raise
    except Exception as error:  # Each library raises different types for an invalid file.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise ValueError(f"The encoder {name!r} cannot be used: {reason}.") from error


_load_cached_network = lru_cache(2)(load_network)  # One for texts, and one for images.


def _choose_image_size(files: EncoderFiles, median_size: int) -> int:
    """Return the side in pixels at which the network was trained, or less for small images.

    A ResNet that is not in ONNX accepts any size, so it gets at most `median_size` rounded up to a
    multiple of 32. Upscaling further would add time and no detail.
    """
    config = files.read_config("config.json")
    processor = files.read_config("preprocessor_config.json")
    size = processor.get("crop_size") or processor.get("size") or config.get("image_size") or 224
    size = config.get("pretrained_cfg", {}).get("input_size", [size])[-1]
    size = min(min(filter(None, size.values())) if isinstance(size, dict) else size, MAX_IMAGE_SIZE)
    is_resnet = (config.get("model_type") or config.get("architecture", "")).startswith("resnet")
    if is_resnet and not files.weight_file_name.endswith(".onnx"):
        return min(size, max(-(-median_size // 32) * 32, MIN_IMAGE_SIZE))
    return size


def _encode_images(
    network: Network,
    files: EncoderFiles,
    images: list[np.ndarray],
    n_threads: int,
    is_format2: bool,
) -> list[np.ndarray]:
    """Return each embedding part of `images`, of shape (n_images, part_length)."""
    timm_config = files.read_config("config.json").get("pretrained_cfg", {})
    processor = files.read_config("preprocessor_config.json")
    mean, std = (
        np.array(processor.get(f"image_{key}", timm_config.get(key, default)), np.float32)
        for key, default in _IMAGENET_STATISTICS.items()
    )
    if not is_format2:  # Format 2 ignores the processor's switches.
        if not processor.get("do_normalize", True):
            mean, std = np.zeros_like(mean), np.ones_like(std)
        factor = (
            processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
        )
        mean /= 255 * factor  # `images` are already divided by 255.
        std /= 255 * factor
    batch_size, parts_by_batch = max(_PIXELS_PER_BATCH // len(images[0]) ** 2, 1), []
    for start in range(0, len(images), batch_size):
        batch = (np.stack(images[start : start + batch_size]) - mean) / std
        states = network({"pixel_values": batch.transpose(0, 3, 1, 2)}, n_threads)
        parts_by_batch.append([part for state in states for part in _pool_image(state)])
    return [np.concatenate(batches) for batches in zip(*parts_by_batch, strict=True)]


def _pool_image(state: np.ndarray) -> list[np.ndarray]:
    """Return a hidden `state` pooled to arrays of shape (batch_size, n_channels).

    They are a feature map's spatial mean and standard deviation, or a transformer's first token
    and mean token.
    """
    if state.ndim == 4:
        feature_map = state.transpose(0, 2, 3, 1).reshape(len(state), -1, state.shape[1])
        return [feature_map.mean(axis=1), feature_map.std(axis=1)]
    return [state[:, 0], state.mean(axis=1)] if state.ndim == 3 else [state]
