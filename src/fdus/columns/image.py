"""Image columns, which hold bytes or paths within one directory, and need a pretrained encoder."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from fdus.columns.base import Column, IgnoredColumn, OnnxObjectCells
from fdus.columns.embedded import (
    EmbeddableColumn,
    ObjectCells,
    compute_non_missing_mask,
    get_column_option,
    has_few_levels,
    has_image_paths,
    sample_texts,
)
from fdus.columns.encoders import images
from fdus.columns.encoders.encoder import DEFAULT_IMAGE_ENCODER, MAX_IMAGE_SIZE, Encoder
from fdus.columns.encoders.images import InvalidImageError
from fdus.columns.options import ColumnOptions
from fdus.columns.summary import Summary
from fdus.data.rows import Rows
from fdus.utils.messages import Message, Parameter
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record
from fdus.utils.warning import emit_warning

_URL_PATTERN = re.compile(r"[a-z][a-z0-9+.-]+://|data:", re.IGNORECASE)
_MAX_MEASURED_IMAGES = 40  # Enough to estimate the median image size and value range.


@dataclass(frozen=True, eq=False)
class ImageColumn(EmbeddableColumn):
    """A column of images.

    `directory` is the estimator's `image_folder`. If it is empty, paths are relative to the table's
    directory or, for a frame, to the working directory.
    """

    directory: str = ""

    kind = "image"
    inference_order = 10

    @classmethod
    def recognise(cls, summary: Summary) -> bool:
        return not has_few_levels(summary) and has_image_paths(summary)

    @classmethod
    def fit(cls, summary: Summary, options: ColumnOptions) -> Column:
        name, encoder_name = summary.name, get_column_option(summary.name, options.encoders)
        if summary.declared_kind is None and encoder_name is None:
            owner = "open_table" if summary.read_options.path else ""
            emit_warning(
                Message(
                    t"Column {name!r} appears to hold image paths, and is excluded. To train on "
                    t"the images, pass {Parameter('types', {name: 'image'}, owner)}."
                )
            )
            return IgnoredColumn(name, "paths of images, not declared")
        if "collection" in summary.storage_types:
            raise ValueError(
                f"Column {name!r} holds collections, but each cell must be one path or the bytes "
                "of one file."
            )
        column = cls(name).apply_options(options)
        if column.directory and not Path(column.directory).expanduser().is_dir():
            image_folder = Parameter("image_folder", column.directory)
            raise ValueError(Message(t"{image_folder} does not exist, or is not a directory."))
        root, image_sizes, image_ranges = column.resolve_root(summary.directory), [], []
        sample = summary.blobs or sample_texts(summary)
        for cell in sample[:: len(sample) // _MAX_MEASURED_IMAGES + 1]:
            with suppress(InvalidImageError):  # It is reported later, when its row is known.
                content = _read_image_bytes(cell, root)
                image_sizes.append(images.read_max_dimension(content))
                image_ranges.append(images.read_value_range(content))
        median_size = int(np.median(image_sizes)) if image_sizes else MAX_IMAGE_SIZE
        encoder_name = DEFAULT_IMAGE_ENCODER if encoder_name is None else encoder_name
        value_ranges = images.estimate_value_ranges(image_ranges)
        encoder = Encoder.from_name(encoder_name, median_size, value_ranges)
        note = f"images, encoded by {encoder.name} at {encoder.image_size} pixels"
        return replace(column, note=note, encoder=encoder)

    def apply_options(self, options: ColumnOptions) -> Self:
        return replace(super().apply_options(options), directory=options.image_folder)

    def resolve_root(self, table_directory: Path | None) -> Path:
        """Return the absolute directory that image paths are relative to, and must stay within."""
        return Path(self.directory or table_directory or ".").expanduser().resolve()

    @property
    def periods(self) -> tuple[float, ...]:
        """The value is a feature, since only missingness is known of an image before encoding."""
        return (0.0,)

    def wrap_cells(self, cells: pa.Array, rows: Rows) -> ImageCells:
        return ImageCells(self, cells, rows, np.arange(len(cells)))

    def store(self) -> dict[str, Any]:
        return super().store() | {"folder": self.directory}

    @classmethod
    def load(cls, name: str, note: str, record: Record) -> Self:
        column = super().load(name, note, record)
        has_image_encoder = column.encoder and column.encoder.image_size
        record.check_field(has_image_encoder, "encoder", "be an image encoder")
        return replace(column, directory=record.get_value("folder", str))

    def export(self, graph: Graph) -> tuple[str, OnnxObjectCells]:
        embedding = self.export_embedding(graph)
        is_missing = graph("IsNaN", graph("Gather", embedding, 0, axis=1))
        return graph("Where", is_missing, np.nan, 0.0), OnnxObjectCells(embedding)


class ImageCells(ObjectCells):
    """The cells at `row_indices` of an image column. `rows` locates them in error messages."""

    def __init__(
        self, column: ImageColumn, cells: pa.Array, rows: Rows, row_indices: np.ndarray
    ) -> None:
        super().__init__(column)
        self._image_column, self._cells = column, cells
        self._rows, self._row_indices = rows, row_indices

    def take(self, rows: np.ndarray) -> ImageCells:
        return ImageCells(self._image_column, self._cells, self._rows, self._row_indices[rows])

    def compute_digests(self) -> np.ndarray:
        """Return a uint64 hash of each path or bytes cell, of shape (n_rows,). It opens no file."""
        cells = (self._get_cell(row) or b"" for row in range(len(self._row_indices)))
        blobs = (cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)
        return np.array([zlib.crc32(blob) << 32 | zlib.adler32(blob) for blob in blobs], np.uint64)

    def make_thumbnail(self, row: int, max_size: int = 96) -> bytes | None:
        """Return a PNG of at most `max_size` pixels per side, or None if the cell is missing."""
        if not self._get_non_missing_mask()[row]:
            return None
        assert self.column.encoder is not None
        value_ranges = self.column.encoder.value_ranges
        with self._locate_errors(row):
            return images.make_thumbnail(self._read_content(row), max_size, value_ranges)

    def _get_cell(self, row: int) -> Any:
        return self._cells[int(self._row_indices[row])].as_py()

    def _get_non_missing_mask(self) -> np.ndarray:
        return self._non_missing_mask

    @cached_property
    def _non_missing_mask(self) -> np.ndarray:
        return compute_non_missing_mask(self._cells)[self._row_indices]

    @cached_property
    def _root_directory(self) -> Path:
        return self._image_column.resolve_root(self._rows.directory)

    def _read_content(self, row: int) -> bytes:
        with self._locate_errors(row):
            return _read_image_bytes(self._get_cell(row), self._root_directory)

    def _prepare_encoder_input(self, row: int, content: bytes) -> np.ndarray:
        encoder = self.column.encoder
        assert encoder is not None
        with self._locate_errors(row):
            return images.decode_pixels(content, encoder.image_size, encoder.value_ranges)

    @contextmanager
    def _locate_errors(self, row: int) -> Iterator[None]:
        """Convert an `InvalidImageError` to a ValueError that names `row` and the column."""
        try:
            yield
        except InvalidImageError as error:
            cell = self._get_cell(row)
            location = self._rows.describe_row_location(int(self._row_indices[row]))
            subject = "the image" if isinstance(cell, bytes) else f"the image {str(cell)[:200]!r}"
            raise ValueError(
                Message(
                    t"In {location}: {subject} in column {self.column.name!r} {error}. Correct "
                    t"that cell or leave it empty."
                )
            ) from error


def _read_image_bytes(cell: Any, root: Path) -> bytes:
    """Return `cell` if it is bytes, otherwise the content of the file that it names in `root`."""
    content = cell if isinstance(cell, bytes) else _read_file(str(cell).strip(), root)
    if len(content) > images.MAX_IMAGE_BYTES:
        raise InvalidImageError(f"is larger than {images.MAX_IMAGE_BYTES >> 20} MiB")
    return content


def _read_file(name: str, root: Path) -> bytes:
    """Return at most `MAX_IMAGE_BYTES + 1` bytes of the file `name`, which must be in `root`."""
    if _URL_PATTERN.match(name):
        raise InvalidImageError("is a URL, and only local files are opened")
    try:
        # Symbolic links are resolved first, so that none escapes `root`. Windows paths use "\".
        path = (root / name.replace("\\", "/")).resolve()
        if not path.is_relative_to(root):
            image_folder = Parameter("image_folder")
            raise InvalidImageError(
                Message(t"is outside the image directory {root} (set by {image_folder})")
            )
        if not path.is_file():
            raise InvalidImageError(f"is not a file in the image directory {root}")
        with path.open("rb") as stream:
            return stream.read(min(path.stat().st_size, images.MAX_IMAGE_BYTES + 1))
    except InvalidImageError:
        raise
    except (OSError, ValueError, RuntimeError) as error:  # RuntimeError is a symbolic link loop.
        raise InvalidImageError(f"cannot be read ({error})") from error
