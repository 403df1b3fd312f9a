"""The estimator parameters that control how columns are read."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ColumnOptions:
    """Validated column parameters. `option_parsing.parse_column_options` builds them.

    `types` maps a column's name to its kind, and `encoders` to an encoder's name or directory.
    """

    types: Mapping[str, str] = field(default_factory=dict)
    encoders: Mapping[str, str] = field(default_factory=dict)
    image_folder: str = ""
    entities: tuple[str, ...] = ()
    n_jobs: int | None = 1
    event_id: str | None = None
    ordinal_columns: tuple[str, ...] = ()  # Ordered categories among these are read as ranks.

    @property
    def declared_kinds(self) -> dict[str, str]:
        """`types`, with the kind "text" for each column that only `encoders` names."""
        return {**dict.fromkeys(self.encoders, "text"), **self.types}
