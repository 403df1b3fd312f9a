"""`TrainingSet`: the sampled and encoded training rows, their inner folds and their features."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np

from fdus.columns.base import Column, IgnoredColumn
from fdus.columns.category import CategoryColumn
from fdus.columns.digests import SALT_BYTES
from fdus.columns.schema import Schema
from fdus.data.labels import as_numeric_times
from fdus.data.sampling import WeightedSample
from fdus.data.sources import MemorySource, Source
from fdus.data.splits.copies import CopyFinder
from fdus.data.splits.inner import InnerSplits
from fdus.features.arithmetic import ArithmeticFeatures, Formula
from fdus.features.base import EncodedRows, FeatureGroup, FeatureSet
from fdus.features.lookup import LookupFeatures
from fdus.features.scaled import ScaledFeatures
from fdus.features.sparse_score import SparseScore
from fdus.features.target_encoder import TargetEncoder
from fdus.features.target_encoding import CrossTerm, FeatureCross
from fdus.features.trends import has_trend
from fdus.members.task import BinaryTask
from fdus.model.level_signal import LevelTests
from fdus.utils.parallel import map_in_threads

MAX_ONE_HOT_LEVELS = 12  # A category with more levels is target-encoded, to limit feature count.

_SECONDS_PER_WEEK = 7 * 86_400


@dataclass(frozen=True)
class InteractionFeatures:
    """Features that combine columns: arithmetic formulas, and target-encoded feature crosses."""

    formulas: Sequence[Formula] = ()
    crosses: Sequence[FeatureCross] = ()


@dataclass(frozen=True)
class TrainingSet:
    """A weighted sample of the training rows, encoded by `schema` and assigned to inner folds.

    If the `source` of the sample is given, target encodings count all of its rows. `monotone`
    maps the index of a constrained column to 1 or -1. Features follow `column_order`, by default
    the input's. Unless they are temporal, folds keep the copies that `copy_finder` finds together.
    """

    schema: Schema
    sample: WeightedSample
    encoded: EncodedRows
    splits: InnerSplits
    source: Source | None = None
    n_jobs: int | None = 1
    monotone: Mapping[int, int] = field(default_factory=dict)
    column_order: list[int] | None = None
    copy_finder: CopyFinder = field(default_factory=CopyFinder)
    salt: bytes = bytes(SALT_BYTES)  # For the digests of values that may identify a person.

    @property
    def y(self) -> np.ndarray:
        """Each sampled row's class index."""
        return self.sample.block.y

    def with_label_delay(self, delay: float) -> TrainingSet:
        """Return the set whose splits train only on labels known before their validation rows."""
        times = as_numeric_times(self.sample.block.time)
        return replace(self, splits=self.splits.with_label_delay(times, delay))

    @cached_property
    def columns(self) -> list[Column]:
        """The schema's column for each column of `encoded.values`."""
        return [self.schema.columns[j] for j in self.schema.input_indices]

    @cached_property
    def ordered_columns(self) -> dict[int, Column]:
        """`columns` by index, in `column_order`."""
        return {j: self.columns[j] for j in self.column_order or range(len(self.columns))}

    @cached_property
    def column_ranks(self) -> np.ndarray:
        """Each column's position in `column_order`."""
        return np.argsort(list(self.ordered_columns))

    @cached_property
    def unsupervised_features(self) -> tuple[FeatureSet, np.ndarray]:
        """The scaled and one-hot features, and their values for the sampled rows."""
        groups = list[FeatureGroup]()
        if index_period_pairs := [
            (column_index, period)
            for column_index, column in self.ordered_columns.items()
            for period in column.periods
            if not (period and column_index in self.monotone)
        ]:
            column_indices, periods = map(np.array, zip(*index_period_pairs, strict=True))
            # A monotonic constraint needs the order of all values of its column preserved.
            is_unconstrained = ~np.isin(column_indices, list(self.monotone))
            groups.append(
                ScaledFeatures.fit(self.encoded, column_indices, periods, is_unconstrained)
            )
        if level_counts := {
            column_index: column.n_levels
            for column_index, column in self.ordered_columns.items()
            if 0 < column.n_levels <= MAX_ONE_HOT_LEVELS
        }:
            groups.append(
                LookupFeatures.fit_one_hot(self.encoded, level_counts, self.sample.weight)
            )
        return FeatureSet(groups), FeatureSet(groups).transform(self.encoded)

    @cached_property
    def high_cardinality_crosses(self) -> list[FeatureCross]:
        """A one-term cross for each category that has too many levels for one-hot encoding."""
        has_other_columns = len(self.fold_id_indices) < len(self.schema.used_indices)
        excluded_indices = self.fold_id_indices if has_other_columns else []
        return [
            (CrossTerm(column_index),)
            for column_index, column in self.ordered_columns.items()
            if column.n_levels > MAX_ONE_HOT_LEVELS and column_index not in excluded_indices
        ]

    @property
    def fold_id_indices(self) -> list[int]:
        """The id columns each of whose values is in one fold, so that no split can learn them."""
        return (
            []
            if self.splits.is_temporal
            else [j for j, *others in self.copy_finder.ids if not others]
        )

    @property
    def is_streamed(self) -> bool:
        """Whether counting levels takes a pass over a source that is not in memory."""
        is_subsampled = bool((self.sample.inclusion_probability < 1).any())
        return is_subsampled and not isinstance(self.source, MemorySource | None)

    @property
    def has_tabular_columns(self) -> bool:
        """Whether any column is a number, a date or a category."""
        return any(column.periods or column.n_levels for column in self.columns)

    def fit_features(
        self,
        y: np.ndarray,
        interactions: Mapping[int, InteractionFeatures] | None = None,
        plan: Sequence[int] = (),
        skip_costly: bool = False,
    ) -> tuple[FeatureSet, BinaryTask]:
        """Return the features for the boolean target `y`, and the sampled rows in them as a task.

        `interactions` has the interaction features that each split selected. For each split index
        in `plan`, the task has a matrix that is independent of the split's validation labels: its
        target encodings exclude them, and features that it did not select are zero. A split selects
        a large category only if the levels have signal in its training rows. `skip_costly` omits
        the expensive features of object columns.
        """
        interactions = interactions or {}
        formulas = _concatenate_unique(selected.formulas for selected in interactions.values())
        crosses = _concatenate_unique(selected.crosses for selected in interactions.values())
        tests = {k: self.make_level_tests(y, self.splits.train(k)) for k in interactions}
        split_crosses = {
            k: [*selected.crosses, *filter(tests[k].supports_cross, self.high_cardinality_crosses)]
            for k, selected in interactions.items()
        }
        all_crosses = crosses + [
            cross
            for cross in self.high_cardinality_crosses
            if not interactions or any(cross in selected for selected in split_crosses.values())
        ]
        # If a category's levels have no signal, its missing values still may.
        category_indices = [cross[0].column_index for cross in self.high_cardinality_crosses]
        split_indicators = {
            k: [
                j
                for j in category_indices
                if (CrossTerm(j),) not in split_crosses[k] and tests[k].has_missing_signal(j)
            ]
            for k in interactions
        }
        indicators = _concatenate_unique(split_indicators.values())
        supervised = self._fit_object_features(y, skip_costly)
        if not (indicators or all_crosses or supervised or self.unsupervised_features[0].groups):
            indicators = category_indices[:1]  # Members need a feature, even a masked one.
        if indicators:
            lookup = self._build_missing_indicators(indicators)
            supervised.append((lookup, FeatureSet([lookup]).transform(self.encoded)))
        if formulas:
            arithmetic = ArithmeticFeatures.fit(self.encoded, formulas)
            supervised.append((arithmetic, FeatureSet([arithmetic]).transform(self.encoded)))
        encoder = None
        if all_crosses:
            encoder = self._make_target_encoder(all_crosses, y)
            supervised.append((encoder.build_feature_group(), encoder.encode_out_of_fold()))
        unsupervised, X, trendless_indices = self._drop_trendless_date_features(
            y, list(interactions)
        )
        if supervised:
            X = np.concatenate([X, *(values for _, values in supervised)], axis=1, dtype=np.float32)
        features = FeatureSet(unsupervised.groups + [group for group, _ in supervised])

        # The matrix ends with one feature per indicator and per formula, and then two per cross.
        formula_offset = features.feature_count - 2 * len(all_crosses) - len(formulas)
        masked_indices = {}
        for k, selected in interactions.items():
            is_selected = [j in split_indicators[k] for j in indicators]
            is_selected += [formula in selected.formulas for formula in formulas]
            is_selected += [cross in split_crosses[k] for cross in all_crosses for _ in range(2)]
            unselected_indices = np.flatnonzero(np.logical_not(is_selected))
            unselected_indices += formula_offset - len(indicators)
            masked_indices[k] = np.append(trendless_indices[k], unselected_indices)
        X = np.ascontiguousarray(X)

        def build_split_matrix(k: int) -> np.ndarray:
            matrix = X.copy()
            if encoder is not None:
                matrix[:, -encoder.feature_count :] = encoder.encode_out_of_fold(k)
            matrix[:, masked_indices.get(k, [])] = 0
            return matrix

        split_matrices = {}
        if encoder is not None or any(map(len, masked_indices.values())):
            matrices = map_in_threads(build_split_matrix, list(plan), self.n_jobs)
            split_matrices = dict(zip(plan, matrices, strict=True))
        return features, BinaryTask(
            X,
            y,
            self.sample.weight,
            self.splits,
            n_jobs=self.n_jobs,
            split_matrices=split_matrices,
            monotone=self.get_monotonic_constraints(features),
            formula_feature_indices=range(formula_offset, formula_offset + len(formulas)),
        )

    def make_level_tests(self, y: np.ndarray, is_train: np.ndarray | None = None) -> LevelTests:
        """Return the tests of the boolean target `y` on the `is_train` rows, by default on all."""
        rows = np.arange(len(y)) if is_train is None else np.flatnonzero(is_train)
        class_count = len(self.sample.class_counts.classes)
        return LevelTests(
            self.columns,
            self.encoded.values,
            rows,
            y[rows],
            self.sample.weight[rows],
            self.splits.fold[rows].astype(np.int64),
            head_count=class_count if class_count > 2 else 1,
        )

    def _build_missing_indicators(self, column_indices: list[int]) -> LookupFeatures:
        """Return one feature per category, which is 1 for a missing value and otherwise 0."""
        tables = [(j, np.zeros(self.columns[j].n_levels + 1)) for j in column_indices]
        for j, table in tables:
            table[1] = self.columns[j].missing_code
        return LookupFeatures.from_tables(tables)

    def drop_unused_levels(self, feature_sets: Iterable[FeatureSet]) -> TrainingSet:
        """Return the set whose schema has no levels that `feature_sets` do not tell apart.

        A category without features is left out. One with only a missing-value indicator keeps only
        the missing level.
        """
        kinds_by_column = defaultdict[int, set[str]](set)
        for group in (group for features in feature_sets for group in features.groups):
            for j in set().union(*group.source_columns):
                kinds_by_column[j].add(group.kind)
        columns, values = list(self.schema.columns), self.encoded.values
        for j, column in enumerate(self.columns):
            if column.n_levels <= MAX_ONE_HOT_LEVELS:
                continue
            kinds, reason = kinds_by_column[j], f"{column.note} without signal"
            if not kinds:
                columns[j] = IgnoredColumn(column.name, reason)
            elif kinds == {LookupFeatures.kind}:
                assert isinstance(column, CategoryColumn)
                note = f"{reason}: only whether it is missing is used"
                columns[j] = CategoryColumn(column.name, note, [""], key_rule=column.key_rule)
                values = values.copy(order="K")
                values[:, j] = values[:, j] == (column.missing_code or -1)
        schema = replace(self.schema, columns=columns)
        return replace(self, schema=schema, encoded=replace(self.encoded, values=values))

    def _make_target_encoder(self, crosses: list[FeatureCross], y: np.ndarray) -> TargetEncoder:
        level_counts = np.array([column.n_levels for column in self.columns])
        used_count = sum(bool(column.periods or column.n_levels) for column in self.columns)
        has_fold_ids = self.copy_finder.ids and not self.splits.is_temporal
        return TargetEncoder(
            crosses,
            self.encoded,
            y,
            self.sample,
            self.splits,
            level_counts,
            used_count,
            None if has_fold_ids else self.source,  # Unsampled copies have no fold.
            self.schema.encode_rows,
            self.n_jobs,
            self.salt,
        )

    def get_monotonic_constraints(self, features: FeatureSet) -> np.ndarray:
        """Return each feature's constraint: 1 (non-decreasing), -1 (non-increasing) or 0 (none)."""
        signs = [
            sum(self.monotone.get(column_index, 0) for column_index in column_indices)
            for column_indices in features.source_columns
        ]
        return np.array(signs, np.int8)

    def take(self, rows: np.ndarray) -> TrainingSet:
        """Return a subset of the encoded values, weights and folds, without object or sparse data.

        The other arrays of `sample`, and so `y`, are not subset.
        """
        sample = replace(self.sample, weight=self.sample.weight[rows])
        encoded = replace(self.encoded, objects={}, sparse=None).take(rows)
        return replace(
            self, sample=sample, encoded=encoded, splits=self.splits.take(rows), source=None
        )

    def _drop_trendless_date_features(
        self, y: np.ndarray, plan: list[int]
    ) -> tuple[FeatureSet, np.ndarray, dict[int, np.ndarray]]:
        """Return `unsupervised_features` without the date features that no split finds a trend in.

        The third item has, by split, the indices of the remaining features without a trend there.
        """
        features, X = self.unsupervised_features
        trendless = {k: self._find_trendless_date_features(y, self.splits.train(k)) for k in plan}
        dropped = reduce(np.intersect1d, trendless.values()) if trendless else np.arange(0)
        if not 0 < len(dropped) < features.feature_count:
            return features, X, trendless
        scaled, *other_groups = features.groups
        assert isinstance(scaled, ScaledFeatures)
        kept = np.delete(np.arange(features.feature_count), dropped)
        trendless = {k: np.flatnonzero(np.isin(kept, indices)) for k, indices in trendless.items()}
        groups = [
            group
            for group in (scaled.drop_features(dropped), *other_groups)
            if group.source_columns
        ]
        return FeatureSet(groups), X.take(kept, axis=1), trendless

    def _find_trendless_date_features(self, y: np.ndarray, is_train: np.ndarray) -> np.ndarray:
        """Return the indices of the long-term date features with no trend in the `is_train` rows.

        A long-term feature is the date itself, or has a period of more than a week.
        """
        features, X = self.unsupervised_features
        weight, trendless = self.sample.weight, []
        for scaled in (group for group in features.groups[:1] if isinstance(group, ScaledFeatures)):
            index_period_pairs = zip(scaled.column_indices, scaled.period, strict=True)
            for i, (column_index, period) in enumerate(index_period_pairs):
                is_date = any(self.columns[column_index].periods)
                is_long_term = is_date and not 0 < period <= _SECONDS_PER_WEEK
                if is_long_term and not has_trend(X[is_train, i], y[is_train], weight[is_train]):
                    trendless.append(i)
        return np.array(trendless, np.int64)

    def _fit_object_features(
        self, y: np.ndarray, skip_costly: bool
    ) -> list[tuple[FeatureGroup, np.ndarray]]:
        """Return the feature groups of text, image and sparse columns, with out-of-fold values."""
        groups, weight = [], self.sample.weight
        for column_index, column in self.ordered_columns.items():
            if (objects := self.encoded.objects.get(column_index)) is not None:
                groups += column.learn(column_index, objects, y, weight, self.splits, skip_costly)
        if self.encoded.sparse is not None:
            groups.append(SparseScore.fit(self.encoded.sparse, y, weight, self.splits))
        return groups


def _concatenate_unique[T](lists: Iterable[Sequence[T]]) -> list[T]:
    return list(dict.fromkeys(item for items in lists for item in items))
