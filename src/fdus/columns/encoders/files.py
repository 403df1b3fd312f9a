"""Finding an encoder's files in a directory or on Hugging Face, and computing their digest."""

import hashlib
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from fdus.columns.encoders.dependencies import import_optional_module

# In order of preference.
WEIGHT_FILE_NAMES = ("model.safetensors", "model.onnx", "onnx/model.onnx")
POOLING_FILE_NAME = "1_Pooling/config.json"
# Scoring reads these, so the digest covers them.
CONFIG_FILE_NAMES = ("config.json", "preprocessor_config.json", "tokenizer.json")
# Only training reads these, and the model file stores the result.
_SETTING_FILE_NAMES = (
    POOLING_FILE_NAME,
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "tokenizer_config.json",
    "README.md",
)
# No other file is downloaded or read, so a model cannot bring code or a pickle.
TEXT_FILE_NAMES = (*CONFIG_FILE_NAMES, *_SETTING_FILE_NAMES)
IMAGE_FILE_NAMES = ("config.json", "preprocessor_config.json")
_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class EncoderFiles:
    """The local files of an encoder."""

    directory: Path
    weight_file_name: str
    revision: str  # The commit on Hugging Face, or "" for a local directory.
    digest: str  # SHA-256 over the weight file and `CONFIG_FILE_NAMES`.
    format2_digest: str  # The same, followed by `POOLING_FILE_NAME`.

    def read_config(self, name: str) -> dict[str, Any]:
        """Return the content of the JSON file `name`, or {} if it does not exist."""
        path = self.directory / name
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def matches_digest(self, digest: str) -> bool:
        return digest in (self.digest, self.format2_digest)


def find_files(
    name: str, revision: str = "", digest: str = "", required_names: Sequence[str] = ()
) -> EncoderFiles:
    """Return the files of the directory or Hugging Face repository `name`, downloaded if needed.

    Cached files that match `digest` need no connection. If the download fails, other cached files
    are returned only if each of `required_names` is cached or known not to exist. Other libraries
    share the cache, and download only the files that they read.
    """
    if Path(name).expanduser().is_dir():
        return _find_files_in_directory(Path(name).expanduser(), name, "")
    hub = import_optional_module("huggingface_hub")
    cached_files = None
    try:
        cached_files = _find_cached_files(hub, name, revision or None)
        if cached_files is not None and cached_files.matches_digest(digest):
            return cached_files
        directory = _download_files(hub, name, revision or None, required_names)
    except (OSError, hub.errors.HFValidationError, hub.errors.HTTPError) as error:
        reason = str(error).strip().partition("\n")[0]
        if cached_files is None:
            raise ValueError(
                f"The encoder {name!r} is not a directory, and could not be downloaded from "
                f"Hugging Face ({reason}). Check the name and the connection, or pass its "
                "directory."
            ) from error
        is_timm_model = "pretrained_cfg" in cached_files.read_config("config.json")
        missing_names = _list_missing_files(hub, name, cached_files.revision, required_names)
        if missing_names and not is_timm_model:  # timm has no other configuration file.
            raise ValueError(
                f"The cached copy of the encoder {name!r} may be incomplete: it lacks "
                f"{', '.join(missing_names)}, and Hugging Face cannot be reached ({reason}). Run "
                "once with a connection, or pass the directory of a complete copy."
            ) from error
        return cached_files
    return _find_files_in_directory(directory, name, directory.name)


def _find_files_in_directory(directory: Path, encoder_name: str, revision: str) -> EncoderFiles:
    weight_file_name = _choose_weight_file(
        [name for name in WEIGHT_FILE_NAMES if (directory / name).is_file()], encoder_name
    )
    file_names = weight_file_name, *CONFIG_FILE_NAMES
    digest = _compute_digest(directory, file_names)
    format2_digest = _compute_digest(directory, (*file_names, POOLING_FILE_NAME))
    return EncoderFiles(directory, weight_file_name, revision, digest, format2_digest)


def _choose_weight_file(file_names: list[str], encoder_name: str) -> str:
    for weight_file_name in WEIGHT_FILE_NAMES:
        if weight_file_name in file_names:
            return weight_file_name
    raise ValueError(
        f"The encoder {encoder_name!r} has none of {', '.join(WEIGHT_FILE_NAMES)}. Other formats "
        "can run code when they are loaded, so save it as one safetensors or ONNX file."
    )


def _compute_digest(directory: Path, file_names: Sequence[str]) -> str:
    """Return the SHA-256 over the SHA-256 of each of `file_names` that exists in `directory`."""
    digest = hashlib.sha256()
    for name in file_names:
        if (path := directory / name).is_file():
            stat = path.stat()
            digest.update(_hash_file(path, stat.st_size, stat.st_ctime_ns))
    return digest.hexdigest()


@lru_cache(128)
def _hash_file(path: Path, size: int, change_time: int) -> bytes:
    """Return the SHA-256 of `path`. `size` and `change_time` only invalidate the cache."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _list_missing_files(hub: Any, name: str, commit: str, file_names: Sequence[str]) -> list[str]:
    """Return those `file_names` that are neither cached nor known to be absent from `name`."""
    with suppress(hub.errors.CachedRepoTreeNotFoundError):
        remote_names = {file.path for file in hub.get_cached_repo_tree(name, revision=commit)}
        file_names = [file_name for file_name in file_names if file_name in remote_names]
    return [
        file_name
        for file_name in file_names
        if hub.try_to_load_from_cache(name, file_name, revision=commit) is None
    ]


def _find_cached_files(hub: Any, name: str, revision: str | None) -> EncoderFiles | None:
    for weight_file_name in WEIGHT_FILE_NAMES:
        path = hub.try_to_load_from_cache(name, weight_file_name, revision=revision)
        if isinstance(path, str):
            directory = Path(path).parents[weight_file_name.count("/")]
            return _find_files_in_directory(directory, name, directory.name)
    return None


def _download_files(
    hub: Any, name: str, revision: str | None, required_names: Sequence[str]
) -> Path:
    """Download the files that are not cached, and return their directory.

    `snapshot_download` also caches the repository's listing, which shows which files do not exist.
    """
    model_info = hub.model_info(name, revision=revision, timeout=_TIMEOUT_SECONDS)
    remote_names = [sibling.rfilename for sibling in model_info.siblings]
    weight_file_name = _choose_weight_file(remote_names, name)
    cached_path = hub.try_to_load_from_cache(name, weight_file_name, revision=model_info.sha)
    if not isinstance(cached_path, str):
        logging.getLogger("fdus").warning(
            "fdus: downloading the encoder %s from Hugging Face. This happens once.", name
        )
    config_names = [*CONFIG_FILE_NAMES, POOLING_FILE_NAME, *required_names]
    if _list_missing_files(hub, name, model_info.sha, config_names):
        # The files are small, so one worker that reuses the open connection suffices.
        hub.snapshot_download(
            name, revision=model_info.sha, allow_patterns=config_names, max_workers=1
        )
    path = hub.hf_hub_download(name, weight_file_name, revision=revision)
    return Path(path).parents[weight_file_name.count("/")]
