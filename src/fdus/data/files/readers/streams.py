"""Decompressing and decoding files as byte streams."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO

from fdus.data.files.locating import COMPRESSION_EXTENSIONS
from fdus.utils.messages import Message, Parameter

TEXT_SAMPLE_BYTES = 1 << 16
ReadFunction = Callable[[int], bytes]
_CODEC_MODULES = {
    ".gz": "compression.gzip",
    ".bz2": "compression.bz2",
    ".xz": "compression.lzma",
    ".zst": "compression.zstd",
}
_ENCODING_BY_BOM = {  # The UTF-16 mark is a prefix of the UTF-32 mark, so the order matters.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Transcoding keeps invalid input invalid, as a surrogate, to be reported with its row number.
codecs.register_error("fdus.surrogate", lambda error: ("\ud800", error.end))  # type: ignore[attr-defined]


def open_compressed(stream: IO[bytes], suffix: str, mode: str) -> IO[bytes]:
    """Wrap `stream` in the codec for `suffix`: ".gz", ".bz2", ".xz" or ".zst".

    `mode` is "rb" or "wb". Closing the returned stream leaves `stream` open.
    """
    # Imported on demand, because a Python build may lack any of these modules.
    return import_module(_CODEC_MODULES[suffix]).open(stream, mode)


@contextmanager
def open_bytes(path: Path) -> Iterator[ReadFunction]:
    """Yield a function that reads the bytes of `path`, decompressed according to its suffix."""
    suffix = path.suffix.lower()
    with ExitStack() as stack:
        stream = stack.enter_context(path.open("rb"))
        if suffix not in COMPRESSION_EXTENSIONS:
            yield stream.read
            return
        decompressed_stream = stack.enter_context(
            _open_single_zip_entry(stream, path)
            if suffix == ".zip"
            else open_compressed(stream, suffix, "rb")
        )

        def read_bytes(size: int) -> bytes:
            with _wrap_decompression_errors(path):
                return decompressed_stream.read(size)

        yield read_bytes


@contextmanager
def _wrap_decompression_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each codec has its own exception types.
        raise ValueError(f"{path} is corrupt or truncated: {error}") from error


def _open_single_zip_entry(stream: IO[bytes], path: Path) -> IO[bytes]:
    import zipfile

    with _wrap_decompression_errors(path):
        archive = zipfile.ZipFile(stream)
    # Skip directories, whose names end in a slash, and the hidden files that macOS adds.
    entries = [
        entry
        for entry in archive.infolist()
        if entry.filename.rpartition("/")[2][:1] not in ("", ".")
    ]
    if len(entries) != 1:
        raise ValueError(
            f"{path} must contain exactly one file, but contains {len(entries)}. Extract it first."
        )
    if entries[0].flag_bits & 1:
        raise ValueError(f"{path} is encrypted. Extract it first.")
    with _wrap_decompression_errors(path):
        return archive.open(entries[0])


def _is_single_byte_ascii_superset(encoding: str) -> bool:
    decode = codecs.getincrementaldecoder(encoding)("replace").decode
    characters = (decode(bytes([byte])) for byte in range(256))
    return all(text == chr(byte) if byte < 128 else text for byte, text in enumerate(characters))


class TextFile:
    """A text file as a byte stream in which every byte below 128 is that ASCII character.

    Attributes
    ----------
    encoding : str
        The argument `encoding`, or else that of the byte-order mark, or else UTF-8.
    stream_encoding : str
        The encoding of `open_stream`. Multibyte and stateful encodings are transcoded to UTF-8.
    is_seekable : bool
        Whether offsets in the stream are offsets in the file: it is neither compressed nor
        transcoded.
    """

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        with open_bytes(path) as read:
            first_bytes = read(4)
        declared = (name for bom, name in _ENCODING_BY_BOM.items() if first_bytes.startswith(bom))
        self.encoding = codecs.lookup(encoding or next(declared, "utf-8")).name.removesuffix("-sig")
        is_single_byte = _is_single_byte_ascii_superset(self.encoding)
        self.stream_encoding = self.encoding if is_single_byte else "utf-8"
        self.is_seekable = (
            self.encoding == self.stream_encoding
            and path.suffix.lower() not in COMPRESSION_EXTENSIONS
        )
        with self.open_stream() as read:
            if b"\0" in read(TEXT_SAMPLE_BYTES).partition(b"\n")[0]:
                raise ValueError(
                    Message(
                        t"{path} is neither text nor in a supported binary format. Save it as CSV "
                        t"or Parquet. For UTF-16 without a byte-order mark, use "
                        t"{Parameter('encoding', 'utf-16-le', 'open_table')}."
                    )
                )

    @contextmanager
    def open_stream(self) -> Iterator[ReadFunction]:
        """Yield a function that reads about the requested number of bytes, and b"" at the end."""
        decoder = codecs.getincrementaldecoder(self.encoding)("fdus.surrogate")

        def read_transcoded(size: int) -> bytes:
            try:
                while not (text := decoder.decode(data := read(max(size, 16)), not data)) and data:
                    pass  # `data` ended within its first character, or was an escape sequence.
            except UnicodeError as error:  # "utf-16" and "utf-32" require a byte-order mark.
                raise self.build_decode_error(1) from error
            return text.encode(errors="surrogatepass")

        with open_bytes(self.path) as read:
            yield read if self.encoding == self.stream_encoding else read_transcoded

    def build_decode_error(self, row_number: int) -> ValueError:
        """Return the error for a row that has bytes that are invalid in `encoding`."""
        return ValueError(
            Message(
                t"{self.path}, row {row_number} is not valid {self.encoding} text. Pass the file's "
                t"encoding, such as {Parameter('encoding', 'cp1252', 'open_table')} for Excel's "
                t"Western CSV, or cp1250, cp1251, gbk, cp932 or utf-16-le. If only this row is "
                t"corrupt, correct it."
            )
        )
