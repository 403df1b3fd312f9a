"""The base of all undersamplers, which select row indices and return the user's original rows."""

from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from fdus.data.cells import import_polars
from fdus.data.cluster import is_dask
from fdus.data.inputs import as_table, open_source
from fdus.data.rows import take_rows
from fdus.model.estimator import TableEstimator

if TYPE_CHECKING:
    from fdus.data.dask_source import DaskSource


class Sampler(OneToOneFeatureMixin, TableEstimator):
    """An undersampler in imbalanced-learn's style. A subclass's `fit` sets `sample_indices_`."""

    _sampling_type = "under-sampling"  # imbalanced-learn's ensembles read this.
    sample_indices_: np.ndarray

    def fit(self, X: Any, y: Any = None) -> Self:
        raise NotImplementedError

    def fit_resample(self, X: Any, y: Any = None, sample_weight: Any = None) -> tuple[Any, ...]:
        """Return the selected rows of `X` and `y`, with their types, index and order.

        If `sample_weight` is given, its selected rows are returned third; it does not affect the
        selection. If `y` names a column, that column stays in the returned `X` too. A path gives
        a Polars frame, and Dask collections give lazy ones with the same partitions.
        """
        if is_dask(X):
            source = cast("DaskSource", open_source(X, y))
            rows = self.fit(source, None).sample_indices_
            arguments = X, y, sample_weight
            return tuple(
                source.take_rows(values, rows) for values in arguments if values is not None
            )
        table = as_table(X, y)
        y = y if table is None or table is X else table.target
        rows = self.fit(X if table is None else table, _decode_one_hot_labels(y)).sample_indices_
        if table is not None:
            X, y = import_polars().concat(table.take(rows)), y or table.target
        else:
            X = take_rows(X, rows)
        columns = [y] if sample_weight is None else [y, sample_weight]
        return X, *(
            X[column] if isinstance(column, str) else take_rows(column, rows) for column in columns
        )


def _decode_one_hot_labels(y: Any) -> Any:
    """Return class indices if `y` is one-hot encoded, as imbalanced-learn allows, or else `y`."""
    if getattr(y, "ndim", 1) != 2 or y.shape[1] < 2:
        return y
    one_hot = np.asarray(y)
    if not (np.isin(one_hot, (0, 1)).all() and (one_hot.sum(axis=1) == 1).all()):
        raise ValueError(
            "Multilabel and multioutput targets are not supported. Give each row one class."
        )
    return one_hot.argmax(axis=1)
