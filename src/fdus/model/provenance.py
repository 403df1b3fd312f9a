"""Training metadata of a fitted model, which affects no prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdus.data.sources import Source
from fdus.utils.storage.records import Record
from fdus.utils.version import __version__

_ROLES = ("target", "weight", "groups", "time")


@dataclass(frozen=True)
class Provenance:
    """The release that trained a model, its row count per class, and the column of each role.

    An unknown field is None. For a file of format 1, only `release` is known.
    """

    release: str
    class_counts: np.ndarray | None = None
    target: str | None = None
    weight: str | None = None
    groups: str | None = None
    time: str | None = None

    @staticmethod
    def from_fit_arguments(
        source: Source, class_counts: np.ndarray, y: Any, weight: Any, groups: Any, time: Any
    ) -> Provenance:
        """Return the provenance for the arguments of `fit`, each a column name or its values."""
        target = getattr(source, "roles", {}).get("y", y)  # A file may declare its target.
        # Weights are often computed from another column, whose name pandas leaves on them.
        weight = weight if isinstance(weight, str) else None
        names = map(_get_column_name, (target, weight, groups, time))
        return Provenance(__version__, np.array(class_counts, np.int64), *names)

    @property
    def roles(self) -> dict[str, str]:
        """The column name of each role that has one."""
        names = zip(_ROLES, (self.target, self.weight, self.groups, self.time), strict=True)
        return {role: name for role, name in names if name is not None}

    def store(self) -> dict[str, Any]:
        counts = {} if self.class_counts is None else {"class_counts": self.class_counts}
        return {"release": self.release, **counts, **self.roles}

    @staticmethod
    def load(record: Record, n_classes: int) -> Provenance:
        names = {role: record.get_value(role, str) for role in _ROLES if record.has_value(role)}
        counts = None
        if record.has_value("class_counts"):
            counts = record.array("class_counts", "int64", (n_classes,), 0)
        return Provenance(record.get_value("release", str), counts, **names)


def _get_column_name(argument: Any) -> str | None:
    name = argument if isinstance(argument, str) else getattr(argument, "name", None)
    is_named = isinstance(name, str) and name and getattr(argument, "chunks", None) is None
    return name if is_named else None  # A Dask array's name is that of a task.
