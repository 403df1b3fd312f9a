"""Ordered categorical columns under a monotonic constraint, which are read as ranks."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from fdus.columns.base import Column
from fdus.columns.category import CategoryColumn
from fdus.columns.keys import infer_entity_rule
from fdus.columns.options import ColumnOptions
from fdus.columns.summary import Summary
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record


@dataclass(frozen=True, eq=False)
class OrdinalColumn(Column):
    """A category whose value is its level's rank, from 0. A missing or unknown level is NaN.

    `category` has every declared level, even one without training rows, and `ranks` their ranks.
    """

    category: CategoryColumn = field(default=CategoryColumn(""), repr=False)
    ranks: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64), repr=False)

    tag = "ordinal"

    @classmethod
    def fit(cls, summary: Summary, options: ColumnOptions) -> Column:
        texts = summary.read_options.ordered_levels[summary.name]
        # Declared levels are distinct, even if they differ only in case, as Aa and AA do.
        key_rule = infer_entity_rule(texts, np.ones(len(texts), np.int64))
        rank_by_level = {
            key_rule.normalise_text(text): rank for rank, text in enumerate(texts.to_pylist())
        }
        levels = sorted(rank_by_level.keys() - {""}) or [""]
        spellings = sorted({text.strip(" ") for text in texts.to_pylist()} - {*levels, ""})
        category = CategoryColumn(
            summary.name, levels=levels, spellings=spellings, key_rule=key_rule
        )
        ranks = np.array([rank_by_level[level] for level in levels], np.int64)
        return cls(summary.name, f"{len(levels):,} ordered categories", category, ranks)

    @property
    def periods(self) -> tuple[float, ...]:
        return (0.0,)

    @cached_property
    def _rank_by_code(self) -> np.ndarray:
        return np.append(np.nan, self.ranks)

    def value(self, cell: Any) -> float:
        return self._rank_by_code[int(self.category.value(cell))]

    def parse_cells(self, cells: pa.Array) -> np.ndarray:
        return self._rank_by_code[self.category.parse_cells(cells).astype(np.int64)]

    def format_ranks(self, values: np.ndarray) -> np.ndarray:
        """Return the level with each rank in `values`, or "" for NaN, as an object array."""
        level_by_rank = dict(zip(self.ranks.tolist(), self.category.levels, strict=True))
        return np.array([level_by_rank.get(rank, "") for rank in values.tolist()], object)

    def store(self) -> dict[str, Any]:
        return {"category": self.category.store(), "ranks": self.ranks}

    @classmethod
    def load(cls, name: str, note: str, record: Record) -> Self:
        category = CategoryColumn.load(name, "", record.get_child("category"))
        return cls(name, note, category, record.array("ranks", "int64", (category.n_levels,), 0))

    def export(self, graph: Graph) -> tuple[str, None]:
        codes = graph.add_cast(self.category.export(graph)[0], np.int64)
        return graph("Gather", self._rank_by_code, codes), None


# Set afterwards, as a class that names a `kind` replaces the one that inference uses for it.
OrdinalColumn.kind = CategoryColumn.kind
