"""Readers split a file into rows, columns and cells. They do not infer column types."""

from fdus.data.files.readers.base import Chunk, LayoutOptions, Reader
from fdus.data.files.readers.formats import open_readers

__all__ = ["Chunk", "LayoutOptions", "Reader", "open_readers"]
