"""Running an encoder's network with ONNX Runtime or PyTorch, on a GPU if there is one."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from fdus.columns.encoders.dependencies import import_optional_module
from fdus.columns.encoders.files import EncoderFiles

_GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "DmlExecutionProvider")
_ONNX_DTYPES = {"tensor(int32)": np.int32, "tensor(bool)": np.bool_, "tensor(float)": np.float32}
# With these, a configuration could make transformers download code or other files.
_UNSAFE_CONFIG_KEYS = ("auto_map", "quantization_config")
_TIMM_RESNETS = {
    "resnet18": ("basic", [2, 2, 2, 2]),
    "resnet34": ("basic", [3, 4, 6, 3]),
    "resnet50": ("bottleneck", [3, 4, 6, 3]),
    "resnet101": ("bottleneck", [3, 4, 23, 3]),
    "resnet152": ("bottleneck", [3, 8, 36, 3]),
}
_TIMM_WEIGHT_RENAMES: list[tuple[str, Any]] = [
    (r"^layer(\d)", lambda match: f"encoder.stages.{int(match[1]) - 1}.layers"),
    (r"^conv1", "embedder.embedder.convolution"),
    (r"^bn1", "embedder.embedder.normalization"),
    (r"conv(\d)", lambda match: f"layer.{int(match[1]) - 1}.convolution"),
    (r"bn(\d)", lambda match: f"layer.{int(match[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
]


class Network(Protocol):
    """A loaded network, which maps named input arrays to hidden states."""

    is_image_model: bool
    input_names: list[str]

    def __call__(self, inputs: dict[str, np.ndarray], n_threads: int) -> list[np.ndarray]:
        """Return the last hidden state or, for a convolutional PyTorch model, every stage's."""


def load_network(files: EncoderFiles) -> Network:
    return _OnnxNetwork(files) if files.weight_file_name.endswith(".onnx") else _TorchNetwork(files)


class _OnnxNetwork:
    def __init__(self, files: EncoderFiles) -> None:
        # A graph loaded from bytes cannot use external weight files, which the digest omits.
        self._graph = (files.directory / files.weight_file_name).read_bytes()
        self._sessions: dict[int, Any] = {}
        self._input_types = {node.name: node.type for node in self._get_session(1).get_inputs()}
        self.input_names = list(self._input_types)
        self.is_image_model = "input_ids" not in self.input_names

    def _get_session(self, n_threads: int) -> Any:
        if n_threads not in self._sessions:
            runtime = import_optional_module("onnxruntime")
            options = runtime.SessionOptions()
            options.intra_op_num_threads = n_threads
            gpu_providers = [
                name for name in _GPU_PROVIDERS if name in runtime.get_available_providers()
            ]
            providers = [*gpu_providers, "CPUExecutionProvider"]
            self._sessions[n_threads] = runtime.InferenceSession(self._graph, options, providers)
        return self._sessions[n_threads]

    def __call__(self, inputs: dict[str, np.ndarray], n_threads: int) -> list[np.ndarray]:
        if self.is_image_model and "pixel_values" not in self.input_names:
            inputs = {self.input_names[0]: inputs["pixel_values"]}
        if unknown_names := [name for name in self.input_names if name not in inputs]:
            raise ValueError(
                f"its graph has the input {unknown_names[0]}, but only {', '.join(inputs)} can be "
                "supplied. Export it for feature extraction"
            )
        inputs = {
            name: inputs[name].astype(_ONNX_DTYPES.get(onnx_type, inputs[name].dtype), copy=False)
            for name, onnx_type in self._input_types.items()
        }
        return self._get_session(n_threads).run(None, inputs)[:1]


class _TorchNetwork:
    def __init__(self, files: EncoderFiles) -> None:
        torch = import_optional_module("torch")
        transformers = import_optional_module("transformers")
        config_fields = files.read_config("config.json")
        weights = import_optional_module("safetensors.torch").load_file(
            files.directory / files.weight_file_name
        )
        if config_fields.get("architecture") in _TIMM_RESNETS:
            config_fields, weights = _convert_timm_model(config_fields["architecture"], weights)
        is_supported = config_fields.get("model_type") in transformers.CONFIG_MAPPING
        if not is_supported or any(config_fields.get(key) for key in _UNSAFE_CONFIG_KEYS):
            raise ValueError(
                "it is neither a ResNet from timm nor a model that transformers runs without "
                "custom code. Use an ONNX export of it"
            )
        config = transformers.AutoConfig.for_model(**config_fields)
        if config.model_type == "vit_mae":  # It drops random patches even in evaluation mode.
            config.mask_ratio = 0.0
        with _suppress_logging(transformers):
            model, loading_info = transformers.MODEL_MAPPING[type(config)].from_pretrained(
                None,
                config=config,
                state_dict=weights,
                dtype=torch.float32,
                attn_implementation="eager",
                output_loading_info=True,
            )
        missing_keys = [
            key for key in loading_info["missing_keys"] if not key.startswith("pooler.")
        ]
        if missing_keys:
            raise ValueError(f"its file lacks the weights {min(missing_keys)}")
        model = model.get_encoder() if getattr(config, "is_encoder_decoder", False) else model
        self.is_image_model = model.main_input_name == "pixel_values"
        # transformers derives the other inputs, such as `position_ids`.
        self.input_names = (
            ["pixel_values"] if self.is_image_model else ["input_ids", "attention_mask"]
        )
        self._device = _choose_device(torch)
        self._model = model.eval().to(self._device)

    def __call__(self, inputs: dict[str, np.ndarray], n_threads: int) -> list[np.ndarray]:
        torch = import_optional_module("torch")
        inputs = {name: inputs[name] for name in self.input_names}
        if self._model.config.model_type == "vit_mae":  # It sorts the patches by `noise`.
            patch_indices = np.arange(self._model.embeddings.patch_embeddings.num_patches)
            inputs["noise"] = np.tile(patch_indices, (len(inputs["pixel_values"]), 1))
        tensors = {name: torch.from_numpy(array).to(self._device) for name, array in inputs.items()}
        previous_thread_count = torch.get_num_threads()
        torch.set_num_threads(n_threads)
        try:
            with torch.inference_mode():
                output = self._model(**tensors, output_hidden_states=self.is_image_model)
        finally:
            torch.set_num_threads(previous_thread_count)
        last_state = output.last_hidden_state
        states = output.hidden_states if last_state.ndim == 4 else [last_state]
        return [state.cpu().numpy() for state in states]


def _choose_device(torch: Any) -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


@contextmanager
def _suppress_logging(transformers: Any) -> Iterator[None]:
    """Hide the progress bar of loading, and the warning about the unused weights of the head."""
    logging = transformers.utils.logging
    verbosity, has_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bar:
            logging.enable_progress_bar()


def _convert_timm_model(
    architecture: str, weights: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the config and weights as transformers names them, to avoid timm and torchvision."""
    layer_type, depths = _TIMM_RESNETS[architecture]
    hidden_sizes = [size * (1 if layer_type == "basic" else 4) for size in (64, 128, 256, 512)]
    renamed_weights = {}
    for name, tensor in weights.items():
        for pattern, replacement in _TIMM_WEIGHT_RENAMES:
            name = re.sub(pattern, replacement, name)
        renamed_weights[name] = tensor
    config_fields = {"layer_type": layer_type, "depths": depths, "hidden_sizes": hidden_sizes}
    return {"model_type": "resnet", **config_fields}, renamed_weights
