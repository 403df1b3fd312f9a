"""A minimal builder of ONNX graphs. Tensors are referred to by name."""

from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

OPSETS = {"": 21, "ai.onnx.ml": 5}
_IR_VERSION = 10  # The oldest version that supports `OPSETS`, so that most runtimes load it.
_ML_OPERATORS = ("TreeEnsemble", "LabelEncoder")


def _import_onnx() -> ModuleType:
    """Return the optional `onnx` module. It is imported late, as many modules import this one."""
    try:
        import onnx
    except ImportError as error:
        raise ImportError("Exporting to ONNX needs an extra: pip install 'fdus[onnx]'") from error
    return onnx


def _get_element_type(dtype: Any) -> int:
    dtype = np.dtype(dtype)
    return _import_onnx().helper.np_dtype_to_tensor_dtype(
        np.dtype(object) if dtype.kind == "U" else dtype
    )


def make_tensor(values: Any, name: str | None = None) -> Any:
    """Return `values` as an ONNX TensorProto."""
    array = np.asarray(values)
    return _import_onnx().numpy_helper.from_array(
        array.astype(object) if array.dtype.kind == "U" else array, name
    )


class Graph:
    """An ONNX graph under construction. Generated names avoid `reserved_names`, the columns."""

    def __init__(self, reserved_names: Iterable[str]) -> None:
        self._used_names = {"", *reserved_names}
        self._helper, self._graph = _import_onnx().helper, _import_onnx().GraphProto(name="fdus")

    def reserve_name(self, name: str) -> str:
        """Return `name`, with underscores appended until it is unused, and mark it as used."""
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        return name

    def add_input(
        self,
        name: str,
        dtype: Any,
        shape: Sequence[int | str] = (),
        default: np.ndarray | None = None,
    ) -> str:
        """Add an input of shape (n_rows, *shape), optional with a `default`. Return its name."""
        name = name or self.reserve_name(name)  # In ONNX, an empty name means an omitted input.
        info = self._helper.make_tensor_value_info(name, _get_element_type(dtype), ["rows", *shape])
        self._graph.input.append(info)
        if default is not None:
            self._graph.initializer.append(make_tensor(default, name))
        return name

    def add_output(
        self, preferred_name: str, value: str, dtype: Any, shape: Sequence[int | str] = ()
    ) -> None:
        """Expose the tensor named `value` as an output of shape (n_rows, *shape)."""
        name = self.reserve_name(preferred_name)
        self._graph.node.append(self._helper.make_node("Identity", [value], [name]))
        info = self._helper.make_tensor_value_info(name, _get_element_type(dtype), ["rows", *shape])
        self._graph.output.append(info)

    def __call__(self, operator: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> str:
        """Add a node and return its first output's name. Inputs other than names are constants."""
        input_names = [
            value if isinstance(value, str) else self._add_constant(value) for value in inputs
        ]
        output_names = [
            self.reserve_name(f"{operator}:{len(self._used_names)}") for _ in range(n_outputs)
        ]
        domain = "ai.onnx.ml" if operator in _ML_OPERATORS else ""
        node = self._helper.make_node(
            operator, input_names, output_names, domain=domain, **attributes
        )
        self._graph.node.append(node)
        return output_names[0]

    def add_cast(self, value: str, dtype: Any) -> str:
        return self("Cast", value, to=_get_element_type(dtype))

    def fill_missing(self, values: str) -> str:
        """Return the name of a copy of the float64 tensor `values` with NaN replaced by 0."""
        return self("Where", self("IsNaN", values), 0.0, values)

    def clip(self, values: str, limit: float) -> str:
        """Return the name of a copy of the tensor `values` clipped to [-limit, limit].

        NaN is preserved, which ONNX's Clip operator does not guarantee.
        """
        values = self("Where", self("Greater", values, limit), limit, values)
        return self("Where", self("Less", values, -limit), -limit, values)

    def _add_constant(self, values: Any) -> str:
        name = self.reserve_name(f"constant:{len(self._used_names)}")
        self._graph.initializer.append(make_tensor(values, name))
        return name

    def serialise_model(self, version: str, properties: dict[str, str]) -> bytes:
        """Return the graph as a serialised ONNX model, with `properties` as its metadata."""
        model = self._helper.make_model(
            self._graph,
            opset_imports=[self._helper.make_opsetid(*opset) for opset in OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="fdus",
            producer_version=version,
        )
        self._helper.set_model_props(model, properties)
        return model.SerializeToString()
