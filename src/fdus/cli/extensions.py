"""Checking that an output file's extension matches the only format that a command writes."""

from pathlib import Path


def require_extension(path: Path, format_name: str, extensions: tuple[str, ...]) -> None:
    """Raise ValueError if `path` has an extension that is not one of `extensions`."""
    if path.suffix.lower() not in ("", *extensions):
        raise ValueError(
            f"{path} would hold {format_name}, not the format that {path.suffix} suggests. Name "
            f"the file {path.with_suffix(extensions[0])}."
        )
