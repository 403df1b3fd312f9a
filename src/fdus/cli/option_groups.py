"""The values of the shared option groups, and their conversion to library arguments."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fdus
from fdus.utils.messages import Message, Parameter

if TYPE_CHECKING:
    from fdus.data.files import Table
    from fdus.model.classifier import RareEventClassifier
    from fdus.model.estimator import TableEstimator

_MAX_LISTED_COLUMNS = 40


@dataclass(frozen=True)
class ColumnRoles:
    """The names of the columns of row weights, groups and times."""

    sample_weight: str | None
    groups: str | None
    time: str | None

    def resolve_columns(self, table: Table) -> dict[str, str]:
        """Return the roles that are set as keyword arguments of `fit`, with names as in `table`."""
        return {
            role: table.resolve_column_name(name)
            for role, name in asdict(self).items()
            if name is not None
        }


@dataclass(frozen=True)
class FileOptions:
    """The options that control how DATA is read. `types` holds COLUMN=KIND pairs."""

    drop: tuple[str, ...]
    types: tuple[str, ...]
    missing: tuple[str, ...]
    decimal: str | None
    dates: str | None
    separator: str | None
    encoding: str | None
    header_row: int | None
    sheet: str | None

    def parse_types(self) -> dict[str, str]:
        """Return the kind of each column that `types` names."""
        return _parse_pairs("types", self.types, "a kind, as in zip=category")

    def open_table(
        self, path: str, target: str | None = None, reading: Mapping[str, Any] | None = None
    ) -> Table:
        """Return the table at `path`. `target` and `reading` are passed to `open_table`."""
        from fdus.data.files import open_table

        return open_table(
            path,
            target=target,
            types=self.parse_types(),
            drop=self.drop,
            missing=self.missing,
            decimal=self.decimal,
            dates=self.dates,
            separator="\t" if self.separator in ("tab", r"\t") else self.separator,
            encoding=self.encoding,
            header_row=self.header_row,
            sheet=self.sheet,
            reading=reading,
        )

    def open_labelled_table(self, path: str, target: str | None) -> Table:
        """Return the table at `path`. Raise ValueError if it has no target column."""
        from fdus.utils.names import format_name_list

        table = self.open_table(path, target)
        if table.target is None:
            raise ValueError(
                f"Name the column to predict, as in --target {table.columns[-1]!r}. "
                f"{path} has {format_name_list(table.columns, _MAX_LISTED_COLUMNS)}."
            )
        return table

    def open_history_table(self, path: str | None) -> Table | None:
        """Return the table at `path`, if any, without the options that apply only to DATA."""
        if path is None:
            return None
        return replace(self, drop=(), types=(), sheet=None).open_table(path)


@dataclass(frozen=True)
class ModelOptions:
    """The options that control training. `monotone` and `encoders` hold COLUMN=VALUE pairs."""

    effort: float | None
    decision: str | None
    positive: str | None
    monotone: tuple[str, ...]
    encoders: tuple[str, ...]
    image_folder: Path | None
    entities: tuple[str, ...]
    label_delay: str | None
    event_id: str | None

    def build_parameters(
        self, table: Table, file_options: FileOptions, role_columns: Mapping[str, str]
    ) -> dict[str, object]:
        """Return an estimator's parameters, with column names as in `table`, and None if unset."""
        from fdus.model.monotone import parse_direction

        encoders = _parse_pairs("encoders", self.encoders, "an encoder, as in review=default")
        directions = _parse_pairs("monotone", self.monotone, "a direction, as in debt=up")
        feature_names = set(table.columns) - {table.target, *role_columns.values()}
        kinds = {
            table.resolve_column_name(name): kind
            for name, kind in file_options.parse_types().items()
        }
        signs = {
            table.resolve_column_name(name): parse_direction(name, direction)
            for name, direction in directions.items()
        }
        return {
            "effort": self.effort,
            "decision": self.decision,
            "positive": self.positive,
            "types": {name: kind for name, kind in kinds.items() if name in feature_names} or None,
            "monotone": signs or None,
            "encoders": {
                table.resolve_column_name(name): encoder for name, encoder in encoders.items()
            }
            or None,
            "image_folder": self.image_folder,
            "entities": list(map(table.resolve_column_name, self.entities)) or None,
            "label_delay": self.label_delay,
            "event_id": self.event_id and table.resolve_column_name(self.event_id),
        }


@dataclass(frozen=True)
class ScoringOptions:
    """The options for scoring with a saved model. `encoders` holds COLUMN=DIRECTORY pairs."""

    decision: str | None
    history: str | None
    image_folder: Path | None
    encoders: tuple[str, ...]

    def load_estimator(self, path: Path, n_jobs: int) -> RareEventClassifier:
        """Return the classifier saved at `path`, with these options applied."""
        estimator = fdus.load(path).set_params(n_jobs=n_jobs)
        if self.decision is not None:
            estimator.set_decision(self.decision)
        if self.image_folder is not None:
            estimator.set_params(image_folder=self.image_folder)
        if encoders := _parse_pairs("encoders", self.encoders, "a directory, as in photo=resnet18"):
            columns = estimator.schema_.columns
            encoded_names = {column.name for column in columns if getattr(column, "encoder", None)}
            if unknown_names := encoders.keys() - encoded_names:
                name = min(unknown_names)
                encoder = Parameter("encoders", {name: encoders[name]})
                raise ValueError(Message(t"The model has no encoder for {name!r}. Omit {encoder}."))
            estimator.set_params(encoders={**(estimator.encoders or {}), **encoders})
        return estimator


def make_estimators(
    names: Sequence[str], random_state: int, n_jobs: int, parameters: Mapping[str, object]
) -> dict[str, TableEstimator]:
    """Return an estimator for each method in `names`, with those `parameters` that it accepts.

    A parameter that is None is skipped. Raise ValueError if no method accepts another.
    """
    from fdus.evaluation.methods import make_method

    estimators = {name: make_method(name, random_state, n_jobs) for name in names}
    for key, value in parameters.items():
        if value is None:
            continue
        accepting = [
            estimator for estimator in estimators.values() if key in estimator.get_params()
        ]
        if not accepting and key != "types":  # The file reader applies `types` too.
            methods = " or ".join(names)
            raise ValueError(Message(t"{Parameter(key)} is not a setting of {methods}. Omit it."))
        for estimator in accepting:
            estimator.set_params(**{key: value})
    return estimators


@contextmanager
def reject_ambiguous_positive() -> Iterator[None]:
    """Raise ValueError in place of a `TossUpWarning`, as a refit might choose the other class."""
    from fdus.data.positive import TossUpWarning

    with warnings.catch_warnings(action="error", category=TossUpWarning):
        try:
            yield
        except TossUpWarning as warning:
            first, second = warning.classes
            raise ValueError(
                f"The classes {first!r} and {second!r} are nearly balanced. Say which one to "
                "find, with --positive CLASS."
            ) from warning


def connect_cluster(scheduler: str | None) -> AbstractContextManager[object]:
    """Return a context that uses the Dask cluster at `scheduler`, or does nothing if it is None."""
    if scheduler is None:
        return nullcontext()
    from fdus.data.cluster import connect

    return connect(scheduler)


def split_commas(values: Iterable[str]) -> list[str]:
    """Return the items of a repeated option, each of whose `values` may be a list such as `a,b`."""
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _parse_pairs(parameter_name: str, pairs: Iterable[str], expected: str) -> dict[str, str]:
    """Return a dict from COLUMN=VALUE `pairs`, in which COLUMN may contain an equals sign.

    `expected` describes VALUE in the error for a pair that has none.
    """
    values: dict[str, str] = {}
    for pair in pairs:
        column, equals_sign, value = (part.strip() for part in pair.rpartition("="))
        if not equals_sign:
            parameter = Parameter(parameter_name, pair)
            raise ValueError(Message(t"{parameter} needs a column and {expected}."))
        if values.setdefault(column, value) != value:
            parameter = Parameter(parameter_name)
            raise ValueError(
                Message(t"{parameter} gives {column} both {values[column]} and {value}. Keep one.")
            )
    return values
