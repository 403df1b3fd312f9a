"""The base class of all column kinds, and the errors for cells that cannot be parsed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fdus.columns.options import ColumnOptions
from fdus.columns.summary import Summary
from fdus.data.cells import as_text, factorise_cells, from_strings, to_numpy
from fdus.data.rows import Rows
from fdus.data.splits.inner import InnerSplits
from fdus.features.base import FeatureGroup, ObjectCellsLike
from fdus.utils.messages import Message
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

# Exclusion reasons. Model files store them as the `note` of an `IgnoredColumn`.
EMPTY_REASON = "empty"
CONSTANT_REASON = "constant"
IDENTIFIER_REASON = "a row identifier"
_ENTITY_NOTE = "an entity: its history is used"  # Model files identify an entity by this note.


@dataclass(frozen=True)
class CellLocation:
    """The row of a cell, for an error message."""

    description: str  # From `Rows.describe_row_location`.
    has_origin: bool  # Whether `description` starts with a file or a partition.


class CellError(ValueError):
    """A cell that cannot be parsed. `with_location` converts it to the error that the user sees.

    `column_description` follows the column's name in that error, as in "holds dates". `problem`
    follows the cell's `text`, and may be a `Message`.
    """

    def __init__(self, name: str, text: str | None, column_description: str, problem: str) -> None:
        super().__init__(name, text, column_description, problem)
        self.name, self.text = name, text
        self.column_description, self.problem = column_description, problem

    def with_location(self, location: CellLocation | None) -> ValueError:
        """Return an error that names the column, the cell and, if it is known, the row."""
        detail = t"has {(self.text or '').strip()[:100]!r}, {self.problem}"
        if location and location.has_origin:
            return ValueError(Message(t"{location.description}: column {self.name!r} {detail}"))
        row = location.description if location else "a row"
        return ValueError(
            Message(t"Column {self.name!r} {self.column_description}, but {row} {detail}")
        )


class AmbiguityError(CellError):
    """A cell that two formats parse differently, when nothing determines which one applies."""


@dataclass(frozen=True)
class OnnxObjectCells:
    """A text or image column in an ONNX graph. The fields hold names of graph values."""

    embedding: str | None
    ngrams: tuple[str, str, str] | None = None  # Each n-gram's row and bucket, and the row count.


@dataclass(frozen=True, eq=False)
class Column:
    """One fitted input column. A subclass that sets `kind` is registered for inference and `types`.

    Attributes
    ----------
    name, kind : str
    note : str
        How the column is parsed, or why it is excluded.
    """

    name: str
    note: str = ""

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type[Column]]] = {}
    tag: ClassVar[str]  # The name of the class in a model file, by default `kind`.
    tags: ClassVar[dict[str, type[Column]]] = {}
    inference_order: ClassVar[int] = 50  # Inference calls `recognise` in ascending order of this.
    has_objects: ClassVar[bool] = False  # Whether the kind implements `wrap_cells`.

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Column.kinds[cls.kind], cls.tag = cls, cls.kind
        if "tag" in vars(cls):
            Column.tags[cls.tag] = cls

    @classmethod
    def has_uniform_format(cls, texts: pa.Array) -> bool:
        """Return whether all `texts` share a format of this kind, so that a subsample suffices."""
        return False

    @classmethod
    def recognise(cls, summary: Summary) -> bool:
        """Return whether a column with no declared kind is of this kind."""
        return False

    @classmethod
    def is_text_pass_required(cls, summary: Summary) -> bool:
        """Return whether `fit` needs another pass over the data, to count every cell as text."""
        return not summary.has_all_texts and not summary.storage_types & {"bytes", "collection"}

    @classmethod
    def infer_hints(cls, summary: Summary) -> dict[str, str]:
        """Return the format `hints` that the cells determine, which may resolve other columns."""
        return {}

    @classmethod
    def fit(cls, summary: Summary, options: ColumnOptions) -> Column:
        """Return the column fitted to `summary`. It may be of another kind."""
        return cls(summary.name)

    def apply_options(self, options: ColumnOptions) -> Self:
        """Return the column with those `options` applied that may change after training."""
        return self

    def get_exclusion_reason(self, summary: Summary) -> str:
        """Return the reason to exclude the column from training, or "" if there is none."""
        return ""

    @property
    def hints(self) -> dict[str, str]:
        """The format settings that resolve the same column of another table, if it is ambiguous."""
        return {}

    def value(self, cell: Any) -> float:
        """Return the number for one `cell`, which may be any Python value. None is missing."""
        return 0.0

    def parse_cells(self, cells: pa.Array) -> np.ndarray:
        """Return the `value` of each of `cells`, of shape (n_rows,)."""
        distinct_cells, indices = factorise_cells(cells)
        values = [*map(self.value, distinct_cells.to_pylist()), self.value(None)]
        return np.array(values, float)[indices]

    @property
    def has_utc_offsets(self) -> bool:
        """Whether `periods` apply to local time, for which the kind implements the next methods."""
        return False

    def find_utc_offsets(self, values: np.ndarray, get_cells: Callable[[], pa.Array]) -> np.ndarray:
        """Return the seconds to add to `values` for local time. They are `get_cells()` parsed."""
        raise NotImplementedError

    def export_utc_offsets(self, graph: Graph, values: str) -> str:
        """Add nodes that compute `find_utc_offsets`, and return their output's name."""
        raise NotImplementedError

    def wrap_cells(self, cells: pa.Array, rows: Rows) -> ObjectCellsLike:
        """Return `cells`, a column of `rows`, as objects. It is only called if `has_objects`."""
        raise NotImplementedError

    def make_cell_error(self, text: str | None) -> CellError:
        """Return the error for a cell of new rows that the fitted column cannot parse."""
        problem = f"which is not a {self.kind}. Correct that cell or leave it empty."
        return CellError(self.name, text, f"held {self.kind}s in training", problem)

    @property
    def periods(self) -> tuple[float, ...]:
        """The periods modulo which the value is a feature. A period of 0 gives the value itself."""
        return ()

    @property
    def n_levels(self) -> int:
        """The number of levels. If not 0, values are codes up to this, and 0 is an unseen level."""
        return 0

    @property
    def missing_code(self) -> int | None:
        """The code of a missing cell, or None if values are not codes."""
        return None

    @property
    def is_integer_valued(self) -> bool:
        """Whether all training values were integers, which may be codes."""
        return False

    @property
    def is_kind_ambiguous(self) -> bool:
        """Whether inference on a subset of the training rows might give another kind, or raise."""
        return False

    def learn(
        self,
        column_index: int,
        objects: ObjectCellsLike,
        y: np.ndarray,
        weight: np.ndarray,
        splits: InnerSplits,
        skip_costly_features: bool,
    ) -> list[tuple[FeatureGroup, np.ndarray]]:
        """Return the feature groups fitted to `objects`, each with its out-of-fold values.

        `objects` comes from `wrap_cells`. The binary labels `y` and `weight` have shape (n_rows,),
        and a group's values have shape (n_rows, n_group_features).
        """
        return []

    def store(self) -> dict[str, Any]:
        """Return the fitted state for a model file, without `name` and `note`."""
        return {}

    @classmethod
    def load(cls, name: str, note: str, record: Record) -> Self:
        """Return the column from the `record` that `store` wrote."""
        return cls(name, note)

    def export(self, graph: Graph) -> tuple[str | None, OnnxObjectCells | None]:
        """Add the column's inputs to `graph`. Return its values and objects, or None for either."""
        return graph.add_input(self.name, float), None


class IgnoredColumn(Column):
    """A column that is excluded from training, for the reason in its `note`."""

    kind = "ignored"

    @classmethod
    def load(cls, name: str, note: str, record: Record) -> IgnoredColumn:  # type: ignore[override]
        return EntityColumn(name) if note == _ENTITY_NOTE else IgnoredColumn(name, note)


@dataclass(frozen=True, eq=False)
class EntityColumn(IgnoredColumn):
    """A column that is not a feature itself, but from whose history features are computed."""

    note: str = _ENTITY_NOTE


def locate_cell(error: CellError, cells: pa.Array, rows: Rows) -> CellLocation | None:
    """Return the first location of `error.text` in `cells`, a column of `rows`, or None."""
    is_match = to_numpy(pc.is_in(as_text(cells), from_strings([error.text])))
    if not is_match.any():
        return None
    return CellLocation(rows.describe_row_location(int(is_match.argmax())), bool(rows.origin))
