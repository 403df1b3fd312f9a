"""Preparing a `TrainingSet`: sampling rows, expanding aggregated ones, and assigning folds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any, ClassVar

import numpy as np

from fdus.columns.base import Column
from fdus.columns.category import CategoryColumn
from fdus.columns.digests import SALT_BYTES
from fdus.columns.inference import infer_schema
from fdus.columns.options import ColumnOptions
from fdus.columns.schema import Schema
from fdus.data.sampling import ClassCounts, WeightedSample
from fdus.data.sources import Source
from fdus.data.splits.inner import make_inner_splits
from fdus.data.splits.units import mix_bits
from fdus.features.base import EncodedRows
from fdus.model.copies import find_copies, warn_if_id_fixes_label
from fdus.model.monotone import parse_monotonic_constraints
from fdus.model.training import TrainingSet
from fdus.model.weights import expand_cases, infer_case_counts
from fdus.utils.seeds import generate_seed

_COLUMN_ORDER_ROWS = 1000  # Enough to distinguish all but nearly constant columns.


class RowSampling(ABC):
    """How an estimator samples its training rows from a source, and into how many folds."""

    expands_frequency_weights: ClassVar[bool] = False  # Whether counts become repeated rows.
    warns_of_ids: ClassVar[bool] = False  # Whether to name the ids that fix the label.
    sorts_columns: ClassVar[bool] = False  # Whether features follow `sort_columns_by_content`.
    monotone: Any = None  # The estimator's parameter, which the features must respect.

    @abstractmethod
    def sample_rows(
        self,
        source: Source,
        class_counts: ClassCounts,
        options: ColumnOptions,
        rng: np.random.Generator,
    ) -> tuple[Schema, WeightedSample]:
        """Return the schema of all rows of `source`, and a weighted sample of them."""

    @abstractmethod
    def count_folds(self, sample: WeightedSample) -> int:
        """Return the number of inner folds."""


@dataclass
class UniformSampling(RowSampling):
    """Stratified sampling of about `class_sample_sizes` rows per class.

    If `seed` is None, the generator of the fit supplies one.
    """

    class_sample_sizes: np.ndarray | int
    fold_count: int = 5
    seed: int | None = None

    def sample_rows(
        self,
        source: Source,
        class_counts: ClassCounts,
        options: ColumnOptions,
        rng: np.random.Generator,
    ) -> tuple[Schema, WeightedSample]:
        seed = generate_seed(rng) if self.seed is None else self.seed
        return infer_schema(source, class_counts, self.class_sample_sizes, seed, options)

    def count_folds(self, sample: WeightedSample) -> int:
        return self.fold_count


def prepare_training_set(
    source: Source,
    class_counts: ClassCounts,
    options: ColumnOptions,
    sampling: RowSampling,
    rng: np.random.Generator,
) -> TrainingSet:
    """Infer the schema, sample the rows, encode them and assign them to inner folds."""
    schema, sample = sampling.sample_rows(source, class_counts, options, rng)
    salt = _derive_salt(sample, rng)
    schema = replace(schema, columns=[_apply_salt(column, salt) for column in schema.columns])
    monotone = parse_monotonic_constraints(sampling.monotone, schema, len(class_counts.classes))
    encoded = schema.encode_used_columns(sample.block.X)
    case_counts, has_time = infer_case_counts(encoded, sample), sample.block.time is not None
    copy_finder = find_copies(schema, encoded, sample, options.entities)
    if case_counts is not None:
        is_expanded = sampling.expands_frequency_weights and case_counts.max() > 1
        # Unless they are divided into cases, the classes of a pattern must stay together.
        copy_finder = replace(copy_finder, compares_rows=not is_expanded)
        if is_expanded:
            sample, rows = expand_cases(sample, case_counts)
            encoded = encoded.take(rows)
    if sampling.warns_of_ids:
        warn_if_id_fixes_label(schema, copy_finder, has_time)
    copy_ids = None
    if not has_time and copy_finder.needs_keys:
        copy_ids = copy_finder.assign_copy_ids(copy_finder.compute_keys(encoded))
    if copy_ids is not None:
        class_copy_ids = copy_ids * len(class_counts.classes) + sample.block.y
        sample = replace(sample, copy_counts=np.bincount(class_copy_ids)[class_copy_ids])
    return TrainingSet(
        schema,
        sample,
        encoded,
        make_inner_splits(sample.block, copy_ids, sampling.count_folds(sample), rng),
        source,
        options.n_jobs,
        monotone,
        sort_columns_by_content(schema, encoded) if sampling.sorts_columns else None,
        copy_finder,
        salt,
    )


def _derive_salt(sample: WeightedSample, rng: np.random.Generator) -> bytes:
    """Return the salt of a model's digests, which a seeded fit repeats. `rng` does not advance.

    It depends on the labels, so that the seed alone does not determine it.
    """
    content = repr(rng.bit_generator.state).encode() + sample.block.y.tobytes()
    return blake2b(content, digest_size=SALT_BYTES).digest()


def _apply_salt(column: Column, salt: bytes) -> Column:
    is_digested = isinstance(column, CategoryColumn) and len(column.rare_codes)
    return replace(column, salt=salt) if is_digested else column  # type: ignore[call-arg]


def sort_columns_by_content(schema: Schema, encoded: EncodedRows) -> list[int]:
    """Return the column indices in an order that depends on neither their positions nor units.

    Seeded random choices are made by feature index, so this makes a fit independent of both.
    """
    values = encoded.values[:: len(encoded) // _COLUMN_ORDER_ROWS + 1]
    directions = (values[1:] > values[:-1]) + np.uint8(2) * (values[1:] == values[:-1])
    keys = mix_bits(np.arange(len(directions), dtype=np.uint64)) @ directions
    for column_index, cells in encoded.objects.items():
        keys[column_index] = cells.compute_digests().sum()
    names = [schema.names[j] if schema.has_names else "" for j in schema.input_indices]
    return np.lexsort((names, keys)).tolist()  # Names order the columns that rise and fall alike.
