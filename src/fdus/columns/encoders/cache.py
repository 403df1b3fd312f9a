"""An on-disk cache of embeddings, keyed by content and shared by all processes."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fdus.utils.warning import emit_warning

if TYPE_CHECKING:
    import sqlite3

MAX_ENTRIES = 500_000  # At most about 2 GB. The oldest entries are evicted first.


def get_cache_directory() -> Path | None:
    """Return `FDUS_CACHE`, by default "fdus" in the user's cache directory. None if it is empty."""
    configured_path = os.environ.get("FDUS_CACHE")
    if configured_path is not None:
        return Path(configured_path).expanduser() if configured_path else None
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "fdus"


def _run_transaction(operation: Callable[[sqlite3.Connection], None]) -> None:
    """Run `operation` on the cache if it is enabled. A failure only costs time, so it warns."""
    import sqlite3  # Late, since most models have no encoder.

    directory = get_cache_directory()
    if directory is None:
        return
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # Embeddings are private data.
        with (
            closing(sqlite3.connect(directory / "embeddings.sqlite", timeout=60)) as database,
            database,
        ):
            database.execute("CREATE TABLE IF NOT EXISTS embedding (key BLOB UNIQUE, vector BLOB)")
            operation(database)
    except (OSError, sqlite3.Error) as error:
        emit_warning(
            f"Embeddings cannot be cached in {directory} ({error}). Set FDUS_CACHE to another "
            "directory."
        )


def read_embeddings(keys: Iterable[bytes]) -> dict[bytes, np.ndarray]:
    """Return the float32 vectors of those `keys` that are cached."""
    vectors = {}

    def select_vectors(database: sqlite3.Connection) -> None:
        for key in keys:
            for (vector,) in database.execute("SELECT vector FROM embedding WHERE key = ?", (key,)):
                vectors[key] = np.frombuffer(vector, "<f4")

    _run_transaction(select_vectors)
    return vectors


def write_embeddings(vectors: dict[bytes, np.ndarray]) -> None:
    """Cache `vectors` as float32, and evict the oldest entries beyond `MAX_ENTRIES`."""

    def insert_vectors(database: sqlite3.Connection) -> None:
        entries = ((key, vector.astype("<f4").tobytes()) for key, vector in vectors.items())
        database.executemany("INSERT OR IGNORE INTO embedding VALUES (?, ?)", entries)
        last_row_id = "SELECT max(rowid) FROM embedding"
        database.execute(
            f"DELETE FROM embedding WHERE rowid <= ({last_row_id}) - ?", (MAX_ENTRIES,)
        )

    _run_transaction(insert_vectors)
