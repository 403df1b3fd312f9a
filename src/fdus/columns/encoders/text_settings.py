"""The prefix, token limit and pooling of a text encoder, as sentence-transformers declares them."""

import re
from dataclasses import asdict, dataclass
from typing import Any

from fdus.columns.encoders.files import POOLING_FILE_NAME, EncoderFiles
from fdus.utils.storage.records import Record

DEFAULT_MAX_TOKENS = 256  # The training length of most sentence encoders.
MAX_TOKENS = 2048  # Attention then takes about 200 MB per layer. N-grams cover the whole text.
# Each mode with the flag that sentence-transformers wrote before `pooling_mode`, in output order.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
# E5 models declare their prefix in no configuration file, only in the FAQ of the model card.
_E5_PREFIX = "query: "
_E5_CARD_TEXT = b'Use "query: " prefix if you want to use embeddings as features'
_E5_NAME_PATTERN = re.compile(r"(?<![a-z0-9])e5[-_](small|base|large)(?!.*instruct)", re.IGNORECASE)
# The values of `model_type` whose positions start after `pad_token_id`.
_OFFSET_POSITION_PATTERN = re.compile(
    r"roberta|camembert|mpnet|longformer|luke|xmod|ibert|data2vec-text|^esm$"
)


@dataclass(frozen=True)
class TextSettings:
    """How a text becomes tokens, and their hidden states one vector. A model file stores them."""

    pooling_modes: tuple[str, ...]
    max_tokens: int
    prefix: str = ""
    is_prefix_pooled: bool = True
    is_lowercased: bool = False

    @staticmethod
    def from_files(files: EncoderFiles) -> TextSettings:
        pooling_config = files.read_config(POOLING_FILE_NAME)
        flagged_modes = [mode for mode, flag in _POOLING_FLAGS.items() if pooling_config.get(flag)]
        modes = pooling_config.get("pooling_mode") or flagged_modes or "mean"
        modes = (modes,) if isinstance(modes, str) else tuple(modes)
        if not set(modes) <= set(_POOLING_FLAGS):
            raise ValueError(
                f"pooling_mode in {POOLING_FILE_NAME} must be among {', '.join(_POOLING_FLAGS)}, "
                f"got {', '.join(modes)}"
            )
        return TextSettings(
            modes,
            _read_token_limit(files),
            _read_prefix(files),
            bool(pooling_config.get("include_prompt", True)),
            bool(files.read_config("sentence_bert_config.json").get("do_lower_case")),
        )

    @staticmethod
    def from_format2_files(files: EncoderFiles, digest: str) -> TextSettings:
        """Return the settings that format 2 implies for a model that stores `digest`."""
        had_pooling_file = digest != files.digest
        pooling_config = files.read_config(POOLING_FILE_NAME) if had_pooling_file else {}
        mode = "cls" if pooling_config.get(_POOLING_FLAGS["cls"]) else "mean"
        return TextSettings((mode,), _compute_default_token_limit(files))

    def store(self) -> dict[str, Any]:
        return asdict(self) | {"pooling_modes": list(self.pooling_modes)}

    @staticmethod
    def load(record: Record) -> TextSettings:
        modes = record.get_list("pooling_modes", str)
        is_valid = 0 < len(modes) <= len(_POOLING_FLAGS) and set(modes) <= set(_POOLING_FLAGS)
        record.check_field(is_valid, "pooling_modes", f"be among {', '.join(_POOLING_FLAGS)}")
        max_tokens = record.get_count("max_tokens", MAX_TOKENS)
        record.check_field(max_tokens, "max_tokens", "be positive")
        return TextSettings(
            tuple(modes),
            max_tokens,
            record.get_value("prefix", str),
            record.get_value("is_prefix_pooled", bool),
            record.get_value("is_lowercased", bool),
        )


def get_first_position(config: dict[str, Any]) -> int:
    """Return the position id of the first token, given the content of config.json."""
    has_offset = _OFFSET_POSITION_PATTERN.search(config.get("model_type", ""))
    return config.get("pad_token_id", 1) + 1 if has_offset else 0


def _compute_default_token_limit(files: EncoderFiles) -> int:
    n_positions = files.read_config("config.json").get("max_position_embeddings", MAX_TOKENS)
    return min(n_positions - 2, DEFAULT_MAX_TOKENS)  # RoBERTa's positions start at 2.


def _read_token_limit(files: EncoderFiles) -> int:
    """Return the length that a sentence encoder declares, within the positions of its network.

    Recent versions of sentence-transformers save it as the tokenizer's `model_max_length`. In any
    other model, that is only an upper bound.
    """
    config = files.read_config("config.json")
    sentence_config = files.read_config("sentence_bert_config.json")
    limit = files.read_config("tokenizer_config.json").get("model_max_length")
    if sentence_config or files.read_config(POOLING_FILE_NAME):
        limit = sentence_config.get("max_seq_length") or limit or DEFAULT_MAX_TOKENS
    else:
        limit = min(limit or DEFAULT_MAX_TOKENS, DEFAULT_MAX_TOKENS)
    n_positions = config.get("max_position_embeddings") or config.get("n_positions") or -1
    if n_positions > 0:  # XLNet has -1 for no limit.
        limit = min(limit, n_positions - get_first_position(config))
    if limit < 1:
        raise ValueError(f"its token limit must be positive, got {limit}")
    return int(min(limit, MAX_TOKENS))


def _read_prefix(files: EncoderFiles) -> str:
    """Return the model's prompt for classification, or else its default prompt, or "".

    A prompt for queries is specific to retrieval, so it applies only to a model that never takes a
    text without a prompt: one that also has a prompt for documents, or an E5 model.
    """
    config = files.read_config("config_sentence_transformers.json")
    prompts = {
        name.lower(): str(text or "") for name, text in (config.get("prompts") or {}).items()
    }
    prompt_names = ["classification", (config.get("default_prompt_name") or "").lower()]
    if prompts.get("document") or prompts.get("passage") or prompts.get("query") == _E5_PREFIX:
        prompt_names.append("query")
    if prefix := next(filter(None, map(prompts.get, prompt_names)), ""):
        return prefix
    directory = files.directory.absolute()
    repository = directory.parents[1] if directory.parent.name == "snapshots" else directory
    card_path = directory / "README.md"
    is_e5 = _E5_NAME_PATTERN.search(repository.name) or (
        card_path.is_file() and _E5_CARD_TEXT in card_path.read_bytes()
    )
    return _E5_PREFIX if is_e5 else ""
