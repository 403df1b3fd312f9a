"""Approximate matching of user-supplied names, and their formatting in messages."""

import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


def normalise_name(name: str) -> str:
    """Return `name` in NFKC form, case-folded, with whitespace stripped and collapsed."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def format_suggestion(name: str, choices: Iterable[str], prefix: str = "") -> str:
    """Return " Did you mean ...?" with the choice closest to `name`, or "" if none is close.

    The comparison ignores a leading `prefix`.
    """
    choice_by_key = {normalise_name(choice.removeprefix(prefix)): choice for choice in choices}
    matches = get_close_matches(normalise_name(name.removeprefix(prefix)), choice_by_key, n=1)
    return f" Did you mean {choice_by_key[matches[0]]!r}?" if matches else ""


def format_name_list(names: Sequence[str], max_count: int = 12) -> str:
    """Return the first `max_count` names, quoted, followed by the count of the others."""
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(map(repr, names[:max_count])) + suffix


def match_column_name(name: str, columns: Sequence[str]) -> str | None:
    """Return the column equal to `name`, else its only match after normalisation, else None."""
    if name in columns:
        return name
    normalised_name = normalise_name(name)
    matches = [column for column in columns if normalise_name(column) == normalised_name]
    return matches[0] if len(matches) == 1 else None
