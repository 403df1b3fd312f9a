"""Access to the JSON document of a model file, with a type and range check on every value."""

import os
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fdus.utils.storage.container import MAX_ARRAY_BYTES, ArraySection, unpack_document

MAX_FLOAT = sys.float_info.max
_TYPE_DESCRIPTIONS = {str: "a string", bool: "a boolean", int: "an integer", list: "a list"}


@dataclass(frozen=True)
class Record:
    """A JSON object in a model file. Its getters raise ValueError for a missing or invalid field.

    `json_path` is the object's location in the document, for error messages.
    """

    fields: Any
    arrays: ArraySection
    json_path: str = "model"

    def check_field(self, is_valid: object, key: str, requirement: str) -> None:
        """Raise ValueError unless `is_valid`. `requirement` completes "`key` must ..."."""
        if not is_valid:
            raise ValueError(f"it is not a valid model: {self.json_path}.{key} must {requirement}")

    def has_value(self, key: str) -> bool:
        """Return whether `key` is present and not null."""
        return isinstance(self.fields, dict) and self.fields.get(key) is not None

    def _get_raw_value(self, key: str) -> Any:
        self.check_field(isinstance(self.fields, dict) and key in self.fields, key, "be present")
        return self.fields[key]

    def get_value(self, key: str, value_type: type) -> Any:
        """Return a value whose type is exactly `value_type`."""
        value = self._get_raw_value(key)
        description = _TYPE_DESCRIPTIONS.get(value_type, "an object")
        self.check_field(type(value) is value_type, key, f"be {description}")
        return value

    def get_choice(self, key: str, choices: Collection[str]) -> str:
        """Return a string that is one of `choices`."""
        self.check_field(
            self.get_value(key, str) in choices, key, f"be one of {', '.join(choices)}"
        )
        return self.fields[key]

    def get_count(self, key: str, high: int) -> int:
        """Return an integer from 0 to `high` inclusive."""
        self.check_field(0 <= self.get_value(key, int) <= high, key, f"be from 0 to {high}")
        return self.fields[key]

    def get_number(self, key: str) -> float:
        """Return a finite number as a float."""
        value = self._get_raw_value(key)
        self.check_field(
            type(value) in (int, float) and abs(value) <= MAX_FLOAT, key, "be a finite number"
        )
        return float(value)

    def get_list(self, key: str, item_type: type, length: int | None = None) -> list[Any]:
        """Return a list of `length` items of type `item_type`. None accepts any length."""
        values = self.get_value(key, list)
        has_valid_items = all(type(value) is item_type for value in values)
        description = _TYPE_DESCRIPTIONS.get(item_type, "an object")
        self.check_field(has_valid_items, key, f"have {description} as each item")
        self.check_field(length in (None, len(values)), key, f"have {length} items")
        return values

    def get_child(self, key: str) -> Record:
        return Record(self.get_value(key, dict), self.arrays, f"{self.json_path}.{key}")

    def get_children(self, key: str, length: int | None = None) -> list[Record]:
        return [
            Record(fields, self.arrays, f"{self.json_path}.{key}[{index}]")
            for index, fields in enumerate(self.get_list(key, dict, length))
        ]

    def array(
        self,
        key: str,
        dtype: str,
        shape: tuple[int | None, ...] = (None,),
        low: float = -MAX_FLOAT,
        high: float = MAX_FLOAT,
    ) -> np.ndarray:
        """Return the array that `key` points to, with values from `low` to `high` inclusive.

        None in `shape` accepts any length on that axis. NaN is always rejected.
        """
        pointer = self.get_child(key)
        pointer.get_choice("dtype", [dtype])
        stored_shape = pointer.get_list("shape", int, len(shape))
        is_shape_valid = all(
            0 <= size <= MAX_ARRAY_BYTES and expected_size in (None, size)
            for size, expected_size in zip(stored_shape, shape, strict=True)
        )
        self.check_field(is_shape_valid, key, f"have the shape {str(shape).replace('None', 'any')}")
        offset = pointer.get_count("offset", MAX_ARRAY_BYTES)
        values = self.arrays.read_array(dtype, stored_shape, offset)
        self.check_field(values is not None, key, "have bytes of its own in the file")
        assert values is not None
        is_in_range = not values.size or (
            low <= values.min().item() and values.max().item() <= high
        )
        self.check_field(is_in_range, key, f"have values from {low:.6g} to {high:.6g}")
        return values


def read_model_file[T](path: str | os.PathLike[str], parse_record: Callable[[Record], T]) -> T:
    """Return `parse_record` of the file's root record. A ValueError is re-raised with `path`."""
    if Path(path).exists() and not Path(path).is_file():
        raise ValueError(f"{path} is a directory, a pipe or a device. Pass a model file.")
    with Path(path).open("rb") as stream:
        try:
            return parse_record(Record(*unpack_document(stream)))
        except ValueError as error:
            raise ValueError(f"{path} cannot be loaded: {str(error).rstrip('.')}.") from error
