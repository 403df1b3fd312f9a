"""Tokenising texts, running a network on batches of them, and pooling its hidden states."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from fdus.columns.encoders.dependencies import import_optional_module
from fdus.columns.encoders.files import EncoderFiles
from fdus.columns.encoders.networks import Network
from fdus.columns.encoders.text_settings import (
    DEFAULT_MAX_TOKENS,
    MAX_TOKENS,
    TextSettings,
    get_first_position,
)

_TOKENS_PER_BATCH = MAX_TOKENS  # The longest text fills one batch.
_MAX_CHARACTERS_PER_TOKEN = 20  # Bounds the time to tokenise a text that is truncated anyway.


def encode_texts(
    network: Network,
    files: EncoderFiles,
    settings: TextSettings,
    texts: list[str],
    n_threads: int,
    is_format2: bool,
) -> list[np.ndarray]:
    """Return one part: the unit-norm embeddings of `texts`, of shape (n_texts, embedding_size).

    With `is_format2`, every input of the network except the tokens and their mask is zero.
    """
    tokenizer = _load_tokenizer(files, settings.max_tokens)
    max_length = _MAX_CHARACTERS_PER_TOKEN * max(settings.max_tokens, DEFAULT_MAX_TOKENS)

    def tokenise_text(text: str) -> Any:
        text = settings.prefix + text[:max_length]
        return tokenizer.encode(text.lower() if settings.is_lowercased else text)

    token_ids = [tokenise_text(text).ids or [0] for text in texts]
    n_unpooled = 0
    if settings.prefix and not settings.is_prefix_pooled:
        is_special = tokenise_text("").special_tokens_mask
        n_unpooled = len(is_special) - sum(is_special[-1:])  # A final [SEP] follows the text.
    first_position = get_first_position(files.read_config("config.json"))
    vectors: dict[int, np.ndarray] = {}
    can_pad = is_format2 or "attention_mask" in network.input_names
    for batch in _iter_batches([len(ids) for ids in token_ids], can_pad):
        input_ids = np.zeros((len(batch), len(token_ids[batch[0]])), np.int64)
        mask, zeros = np.zeros_like(input_ids), np.zeros_like(input_ids)
        for index, row in enumerate(batch):
            length = len(token_ids[row])
            input_ids[index, :length], mask[index, :length] = token_ids[row], 1
        inputs = {"input_ids": input_ids, "attention_mask": mask}
        if is_format2:
            inputs = dict.fromkeys(network.input_names, zeros) | inputs
        else:
            positions = zeros + np.arange(zeros.shape[1]) + first_position
            inputs |= {"token_type_ids": zeros, "position_ids": positions}
        (state,) = network(inputs, n_threads)
        if state.ndim == 3:
            # The last token is always pooled, in case the prefix fills the token limit.
            first_pooled = np.minimum(n_unpooled, mask.sum(axis=1, keepdims=True) - 1)
            pooling_mask = mask * (np.arange(mask.shape[1]) >= first_pooled)
            state = np.hstack(
                [_pool_tokens(state, pooling_mask, mode) for mode in settings.pooling_modes]
            )
        state = state / np.maximum(np.linalg.norm(state, axis=1, keepdims=True), 1e-12)
        vectors.update(zip(batch, state, strict=True))
    return [np.array([vectors[row] for row in range(len(texts))], np.float32)]


def _pool_tokens(state: np.ndarray, mask: np.ndarray, mode: str) -> np.ndarray:
    """Return `state`, of shape (n_texts, n_tokens, size), pooled over the tokens in `mask`."""
    token_numbers = mask * np.arange(1, mask.shape[1] + 1)
    if mode in ("cls", "lasttoken"):
        indices = (mask if mode == "cls" else token_numbers).argmax(axis=1)
        return state[np.arange(len(state)), indices]
    if mode == "max":
        return state.max(axis=1, where=mask[:, :, None] > 0, initial=-np.inf)
    weights = token_numbers if mode == "weightedmean" else mask
    totals = weights.sum(axis=1, keepdims=True)
    weights = weights / (np.sqrt(totals) if mode == "mean_sqrt_len_tokens" else totals)
    return np.einsum("ntd,nt->nd", state, weights.astype(np.float32))


@lru_cache(2)
def _load_tokenizer(files: EncoderFiles, max_tokens: int) -> Any:
    path = files.directory / "tokenizer.json"
    if not path.is_file():
        raise ValueError("it has no tokenizer.json")
    tokenizer = import_optional_module("tokenizers").Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)
    return tokenizer


def _iter_batches(lengths: list[int], can_pad: bool) -> Iterator[list[int]]:
    """Yield batches of indices into `lengths`, longest first, which minimises padding."""
    order, start = np.argsort(lengths, kind="stable")[::-1].tolist(), 0
    while start < len(order):
        batch_size = _TOKENS_PER_BATCH // lengths[order[start]]
        batch = order[start : start + batch_size]
        batch = [index for index in batch if can_pad or lengths[index] == lengths[batch[0]]]
        yield batch
        start += len(batch)
