"""Algorithm 1 as a sampler that streams its input in blocks."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from fdus.columns.schema import Schema
from fdus.data.inputs import open_input, open_source
from fdus.data.rows import Rows
from fdus.data.sampling import ClassCounts, WeightedSample, count_classes
from fdus.data.sources import Block, Source
from fdus.features.base import FeatureSet
from fdus.model.estimator import make_fit_atomic
from fdus.model.preparation import UniformSampling, prepare_training_set
from fdus.model.resampling import Sampler
from fdus.paper.geometry import (
    DEFAULT_ALPHA,
    DEFAULT_N_CLUSTERS,
    Geometry,
    GeometryOptions,
    compute_class_sample_sizes,
    fit_geometry,
    impute_and_quantise,
)
from fdus.paper.noise import fit_noise_filter
from fdus.paper.sampling import (
    Bands,
    DistanceRanges,
    estimate_key_lower_bounds,
    generate_sampling_keys,
    make_bands,
    select_top_keys,
)
from fdus.paper.sampling_strategy import resolve_sampling_strategy
from fdus.utils.parallel import limit_native_threads
from fdus.utils.seeds import generate_seed, make_rng


@dataclass(frozen=True)
class _RowLocator:
    """The per-block operations that undersample the class `class_index`, excluding its noise."""

    class_index: int
    schema: Schema
    features: FeatureSet
    geometry: Geometry
    class_counts: ClassCounts
    noise_indices: np.ndarray

    def transform_rows(self, rows: Rows) -> np.ndarray:
        """Return `rows` in the feature space of the geometry."""
        return impute_and_quantise(self.features.transform(self.schema.encode_rows(rows)))

    def locate_block(self, block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the source indices, distances and cluster labels of the class's rows."""
        block_indices, source_indices = _find_non_noise_rows(
            self.class_counts, self.noise_indices, [self.class_index], block
        )
        points = self.transform_rows(block.X.take(block_indices))
        return source_indices, *self.geometry.locate_points(points)

    def compute_distance_ranges(self, block: Block) -> DistanceRanges:
        _, distances, cluster_labels = self.locate_block(block)
        return DistanceRanges.from_distances(distances, cluster_labels, len(self.geometry.clusters))

    def select_top_rows(
        self, bands: Bands, min_keys: np.ndarray, seed: int, block: Block
    ) -> tuple[np.ndarray, ...]:
        """Return `_keep_top_keys` of the rows whose keys reach their cluster's `min_keys`."""
        source_indices, distances, cluster_labels = self.locate_block(block)
        keys = generate_sampling_keys(distances, cluster_labels, bands, block.make_rng(seed))[0]
        mask = keys >= min_keys[cluster_labels]
        return _keep_top_keys(bands, keys[mask], cluster_labels[mask], source_indices[mask])


def _keep_top_keys(
    bands: Bands, keys: np.ndarray, cluster_labels: np.ndarray, source_indices: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the three arrays, restricted to each cluster's quota of largest keys."""
    selected = select_top_keys(keys[None], cluster_labels, bands.quotas)[0]
    return keys[selected], cluster_labels[selected], source_indices[selected]


def _find_non_noise_rows(
    class_counts: ClassCounts, noise_indices: np.ndarray, class_indices: list[int], block: Block
) -> tuple[np.ndarray, np.ndarray]:
    """Return the block indices and source indices of the non-noise rows of `class_indices`."""
    y = block.with_classes(class_counts.classes).y
    block_indices = np.flatnonzero(np.isin(y, class_indices))
    source_indices = block_indices + class_counts.block_starts[block.key]
    is_clean = ~np.isin(source_indices, noise_indices)
    return block_indices[is_clean], source_indices[is_clean]


class WUCSampler(Sampler):
    """Undersample each cluster near the class boundary (Zhou et al., 2024, Algorithm 1).

    Parameters
    ----------
    sampling_strategy : "auto", str, float, dict or callable
        "auto" keeps 1.5 rows of each other class per row of the rarest, as the paper does. The
        other forms are those of imbalanced-learn's undersamplers. A float is the size of the
        rarest class divided by that of each other class, also for more than two classes.
    alpha : float in (0, 1]
        The fraction of each cluster's diameter, nearest the hyperplane, that is sampled from.
    n_clusters : int
        The number of k-means clusters in each undersampled class.
    clusterer : "dbscan", "svc" or a scikit-learn clusterer, optional
        The clusterer to use instead of k-means.
    hyperplane : "auto", "svm", "linear" or "logistic"
        The linear boundary's model. "auto" selects the one with the lowest misclassification rate.
    n_neighbors : int
        A row is removed as noise if none of this many nearest neighbours has its class. 0 disables
        the filter.
    types, encoders, image_folder
        As in `BoundaryClassifier`.
    random_state : int or RandomState, optional
        Seeds every random choice.
    n_jobs : int
        The number of threads; -1 uses all cores. The sample does not depend on it.

    Attributes
    ----------
    sample_indices_, noise_indices_ : ndarray
        The indices of the selected rows, and of the rows removed as noise, in ascending order.
    sampling_strategy_ : dict
        The requested number of rows of each undersampled class.
    hyperplane_, clusters_, bands_
        For the largest undersampled class: the `Hyperplane` with each candidate's error, the
        `Clusters`, and the `Bands` with their quotas. `locate` applies them to rows.
    """

    def __init__(
        self,
        sampling_strategy: Any = "auto",
        *,
        alpha: float = DEFAULT_ALPHA,
        n_clusters: int = DEFAULT_N_CLUSTERS,
        clusterer: Any = None,
        hyperplane: str = "auto",
        n_neighbors: int = 15,
        types: Mapping[Any, str] | None = None,
        encoders: Mapping[Any, Any] | None = None,
        image_folder: Any = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.alpha = alpha
        self.n_clusters = n_clusters
        self.clusterer = clusterer
        self.hyperplane = hyperplane
        self.n_neighbors = n_neighbors
        self.types = types
        self.encoders = encoders
        self.image_folder = image_folder
        self.random_state = random_state
        self.n_jobs = n_jobs

    @make_fit_atomic
    def fit(self, X: Any, y: Any = None) -> WUCSampler:
        """Select rows and set `sample_indices_`. `X` may also be a path or a Dask frame."""
        geometry_options = GeometryOptions(
            self.alpha, self.n_clusters, self.clusterer, self.hyperplane, self.n_neighbors
        )
        rng, source = make_rng(self.random_state), open_source(X, y)
        class_counts, options = count_classes(source, self.n_jobs), self._parse_column_options()
        sampling = UniformSampling(compute_class_sample_sizes(class_counts))
        training_set = prepare_training_set(source, class_counts, options, sampling, rng)
        self.schema_, sample, labels = training_set.schema, training_set.sample, training_set.y

        @cache
        def fit_features(class_index: int) -> tuple[FeatureSet, np.ndarray]:
            """Return one-vs-rest features for a class, and the sample transformed by them."""
            features, task = training_set.fit_features(labels != class_index)
            return features, impute_and_quantise(task.X)

        with limit_native_threads():
            points = fit_features(int(class_counts.counts.argmax()))[1]
            noise_filter = fit_noise_filter(points, labels, self.n_neighbors, self.n_jobs)
            target_counts, is_noise = self._compute_target_counts(
                source, sample, noise_filter.get_noise_mask()
            )
            self.noise_indices_ = sample.source_indices[is_noise]

            intact_classes = [k for k in range(len(class_counts.classes)) if k not in target_counts]
            find_rows = partial(
                _find_non_noise_rows, class_counts, self.noise_indices_, intact_classes
            )
            selected = [
                indices
                for _, indices in source.map_blocks(find_rows, self.n_jobs, needs_features=False)
            ]
            # The largest class comes last, so the fitted attributes describe it.
            for k in sorted(target_counts, key=class_counts.counts.__getitem__):
                features, points = fit_features(k)
                points, is_other = points[~is_noise], labels[~is_noise] != k
                geometry = fit_geometry(
                    points, is_other, sample.weight[~is_noise], geometry_options, rng
                )
                self.hyperplane_, self.clusters_ = geometry.hyperplane, geometry.clusters
                self._locator = _RowLocator(
                    k, self.schema_, features, geometry, class_counts, self.noise_indices_
                )
                selected.append(
                    self._undersample_class(source, target_counts[k], points[~is_other], rng)
                )
        self.sampling_strategy_ = {
            class_counts.classes.tolist()[k]: count for k, count in target_counts.items()
        }
        self.sample_indices_ = np.sort(np.concatenate(selected))
        return self

    def locate(self, X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `X` in the features of `hyperplane_`, each row's distance, and its cluster."""
        blocks = open_input(X, self.schema_).iter_feature_blocks(self.schema_)
        points = np.concatenate([self._locator.transform_rows(rows) for rows in blocks])
        return points, *self._locator.geometry.locate_points(points)

    def _compute_target_counts(
        self, source: Source, sample: WeightedSample, is_noise: np.ndarray
    ) -> tuple[dict[int, int], np.ndarray]:
        """Return the rows to keep per undersampled class index, and the mask of noise to remove.

        If a dict requests more rows of a class than remain without noise, its noise is kept.
        """
        strategy, class_counts, labels = self.sampling_strategy, sample.class_counts, sample.block.y
        if callable(strategy):
            label_blocks = source.map_blocks(
                lambda block: block.classes[block.y], needs_features=False
            )
            strategy = strategy(np.concatenate(list(label_blocks)))
        classes, counts = class_counts.classes, class_counts.counts
        clean_counts = counts - np.bincount(labels[is_noise], minlength=len(counts))
        target_counts = resolve_sampling_strategy(strategy, classes, counts, clean_counts)
        if isinstance(strategy, Mapping):
            unfiltered = [k for k, count in target_counts.items() if count > clean_counts[k]]
            is_noise = is_noise & ~np.isin(labels, unfiltered)
        return target_counts, is_noise

    def _undersample_class(
        self, source: Source, target_count: int, points: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the source indices of up to `target_count` rows of the class of `self._locator`.

        One pass computes the clusters' distance ranges, and a second keeps each cluster's largest
        keys. Blocks return only the keys above a lower bound, which is estimated from `points`, a
        sample of the class. If too few keys reach it, the pass is repeated without a bound.
        """
        ranges = DistanceRanges.from_parts(
            source.map_blocks(self._locator.compute_distance_ranges, self.n_jobs)
        )
        bands = self.bands_ = make_bands(ranges, target_count, self.alpha)
        seed = generate_seed(rng)
        distances, cluster_labels = self._locator.geometry.locate_points(points)
        lower_bounds = estimate_key_lower_bounds(distances, cluster_labels, bands, rng)
        for min_keys in (lower_bounds, np.full(len(lower_bounds), -np.inf)):
            parts = source.map_blocks(
                partial(self._locator.select_top_rows, bands, min_keys, seed), self.n_jobs
            )
            indices = _keep_top_keys(bands, *map(np.concatenate, zip(*parts, strict=True)))[2]
            if len(indices) == bands.quotas.sum():
                break
        return indices
