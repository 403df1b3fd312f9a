"""The pooling, prefix, token limit and inputs of text encoders, on tiny ONNX models."""

import json
from dataclasses import replace

import numpy as np
import pytest
from libraries import import_library
from numpy.testing import assert_allclose, assert_array_equal

import fdus
from fdus.columns.encoders.encoder import Encoder
from fdus.columns.encoders.files import find_files
from fdus.utils.storage.graph import Graph
from fdus.utils.storage.records import Record

TOKENS = ["?", "[CLS]", "[SEP]", "query", ":", "a", "b", "c", "broken"]
TOKEN_VECTORS, POSITION_VECTORS = (
    np.random.default_rng(size).normal(size=(size, 6)).astype(np.float32) for size in (9, 20)
)
POOLING, SENTENCE = "1_Pooling/config.json", "sentence_bert_config.json"
PROMPTS, TOKENIZER = "config_sentence_transformers.json", "tokenizer_config.json"
E5_CARD = '- Use "query: " prefix if you want to use embeddings as features, such as clustering.'


def write_configs(directory, configs):
    for name, content in configs.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def make_encoder(tmp_path):
    """A function that writes an encoder whose hidden states are `TOKEN_VECTORS`."""
    import_library("onnxruntime")
    tokenizers = import_library("tokenizers")

    def write_encoder(configs, name="encoder", extra_inputs=(), dtype=np.int64, is_random=False):
        directory, graph = tmp_path / name, Graph([])
        directory.mkdir()
        vocabulary = {token: index for index, token in enumerate(TOKENS)}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
        tokenizer.save(str(directory / "tokenizer.json"))
        state = graph("Gather", TOKEN_VECTORS, graph.add_input("input_ids", dtype, ["length"]))
        for input_name in extra_inputs:
            indices = graph.add_input(input_name, dtype, ["length"])
            state = graph("Add", state, graph("Gather", POSITION_VECTORS, indices))
        if is_random:
            state = graph("RandomNormalLike", state)
        graph.add_output("state", state, np.float32, ["length", 6])
        (directory / "model.onnx").write_bytes(graph.serialise_model("0", {}))
        write_configs(directory, configs)
        return directory

    return write_encoder


def embed_text(encoder, text):
    """Return the embedding of `text`, in a batch with a longer text so that it is padded."""
    encoder = encoder if isinstance(encoder, Encoder) else Encoder.from_name(str(encoder))
    contents = [text.encode(), f"{text} c c".encode()]
    return encoder.embed_rows([0, 1], contents.__getitem__, lambda _, data: data.decode(), 1)[0]


def get_states(text):
    return TOKEN_VECTORS[[TOKENS.index(token) for token in f"[CLS] {text} [SEP]".split()]]


def assert_direction(embedding, expected, tolerance=1e-5):
    assert_allclose(embedding, expected / np.linalg.norm(expected), atol=tolerance)


def load_encoder(fields):
    return Encoder.load(Record(json.loads(json.dumps(fields)), None))


STATES = get_states("a b")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, STATES.mean(axis=0)),
        ({"pooling_mode": "cls"}, STATES[0]),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, STATES[0]),
        ({"pooling_mode": "lasttoken"}, STATES[-1]),
        ({"pooling_mode_lasttoken": True}, STATES[-1]),
        ({"pooling_mode": "max", "pooling_mode_cls_token": True}, STATES.max(axis=0)),
        ({"pooling_mode_weightedmean_tokens": True}, [1, 2, 3, 4] @ STATES),
        ({"pooling_mode": ["mean_sqrt_len_tokens", "cls"]}, [*STATES.sum(axis=0) / 2, *STATES[0]]),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
            [*STATES.max(axis=0), *STATES.mean(axis=0)],
        ),
    ],
)
def test_declared_pooling_is_applied(make_encoder, config, expected):
    assert_direction(embed_text(make_encoder({POOLING: config}), "a b"), np.array(expected))


@pytest.mark.parametrize(
    ("name", "configs", "prefix"),
    [
        ("e5-small-v2", {}, "query :"),
        ("multilingual-e5-base", {}, "query :"),
        ("renamed", {"README.md": E5_CARD}, "query :"),
        ("multilingual-e5-large-instruct", {}, ""),
        ("model", {PROMPTS: {"prompts": {"query": "query: "}}}, "query :"),
        ("model", {PROMPTS: {"prompts": {"query": "b ", "document": "c "}}}, "b"),
        ("model", {PROMPTS: {"prompts": {"query": "b ", "document": ""}}}, ""),
        ("model", {PROMPTS: {"prompts": {"x": "c "}, "default_prompt_name": "x"}}, "c"),
        ("model", {PROMPTS: {"prompts": {"query": "query: ", "Classification": "c "}}}, "c"),
    ],
)
def test_required_prefix_is_prepended(make_encoder, name, configs, prefix):
    expected = get_states(f"{prefix} a").mean(axis=0)
    assert_direction(embed_text(make_encoder(configs, name), "a"), expected)


def test_prefix_is_excluded_from_pooling_if_declared(make_encoder):
    directory = make_encoder({POOLING: {"include_prompt": False}}, "e5-base")
    assert_direction(embed_text(directory, "a b"), STATES[1:].mean(axis=0))


def test_text_is_lowercased_if_declared(make_encoder):
    directory = make_encoder({SENTENCE: {"do_lower_case": True}})
    assert_direction(embed_text(directory, "A B"), STATES.mean(axis=0))


@pytest.mark.parametrize(
    ("configs", "limit"),
    [
        ({}, 256),
        ({TOKENIZER: {"model_max_length": 512}}, 256),
        ({TOKENIZER: {"model_max_length": 77}}, 77),
        ({SENTENCE: {"max_seq_length": 128}, TOKENIZER: {"model_max_length": 512}}, 128),
        ({SENTENCE: {"max_seq_length": 512}, "config.json": {"max_position_embeddings": 512}}, 512),
        ({POOLING: {"pooling_mode": "mean"}, TOKENIZER: {"model_max_length": 384}}, 384),
        ({POOLING: {"pooling_mode": "mean"}, TOKENIZER: {"model_max_length": 10**30}}, 2048),
        ({"config.json": {"model_type": "xlm-roberta", "max_position_embeddings": 66}}, 64),
        ({"config.json": {"model_type": "gpt2", "n_positions": 32}}, 32),
    ],
)
def test_text_is_truncated_at_declared_limit(make_encoder, configs, limit):
    text = "a " * (limit - 3) + "b"
    embedding = embed_text(make_encoder(configs), f"{text} c c c")
    tolerance = 0.1 / limit  # Above float32 rounding, and a tenth of one token's weight.
    assert_direction(embedding, get_states(text).mean(axis=0, dtype=np.float64), tolerance)


@pytest.mark.parametrize(
    ("model_type", "first_position", "dtype"), [("bert", 0, np.int64), ("roberta", 2, np.int32)]
)
def test_position_ids_increase(make_encoder, model_type, first_position, dtype):
    configs = {"config.json": {"model_type": model_type}}
    directory = make_encoder(configs, extra_inputs=["position_ids", "token_type_ids"], dtype=dtype)
    states = STATES + POSITION_VECTORS[first_position:][:4] + POSITION_VECTORS[0]
    assert_direction(embed_text(directory, "a b"), states.mean(axis=0))


@pytest.mark.parametrize(
    ("configs", "options", "message"),
    [
        ({POOLING: {"pooling_mode": "attention"}}, {}, "pooling_mode .* got attention"),
        ({SENTENCE: {"max_seq_length": -4}}, {}, "token limit must be positive"),
        ({SENTENCE: "{"}, {}, "cannot be used"),
        ({}, {"extra_inputs": ["task_ids"]}, "has the input task_ids"),
        ({}, {"is_random": True}, "differs between runs"),
    ],
)
def test_unsupported_encoder_is_rejected(make_encoder, configs, options, message):
    with pytest.raises(ValueError, match=message):
        Encoder.from_name(str(make_encoder(configs, **options)))


@pytest.mark.parametrize(
    ("configs", "expected"),
    [
        ({POOLING: {"pooling_mode": ["cls", "max"]}}, np.append(STATES[0], STATES.max(axis=0))),
        ({SENTENCE: {"max_seq_length": 3}}, get_states("a").mean(axis=0)),
        ({"README.md": E5_CARD}, get_states("query : a b").mean(axis=0)),
    ],
)
def test_cache_separates_settings(make_encoder, configs, expected):
    directory = make_encoder({})
    original = Encoder.from_name(str(directory))
    assert_direction(embed_text(original, "a b"), STATES.mean(axis=0))
    write_configs(directory, configs)
    assert_direction(embed_text(directory, "a b"), expected)
    assert_direction(embed_text(original, "a b"), STATES.mean(axis=0))


def test_saved_model_keeps_its_settings(make_encoder, make_reviews, tmp_path, monkeypatch):
    monkeypatch.setenv("FDUS_CACHE", "")
    X, y = make_reviews(300, words=["a", "b", "c"])
    configs = {POOLING: {"pooling_mode": "max"}, SENTENCE: {"max_seq_length": 12}}
    encoders = {"review": make_encoder(configs, "e5-small")}
    model = fdus.BoundaryClassifier(encoders=encoders, n_jobs=1, random_state=0).fit(X, y)
    fdus.save(model, tmp_path / "model.fdus")
    loaded = fdus.load(tmp_path / "model.fdus").set_params(encoders={"review": make_encoder({})})
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    embedding = embed_text(loaded.schema_.columns[0].encoder, "a " * 8 + "b")
    assert_direction(embedding, get_states("query : a").max(axis=0))


@pytest.mark.parametrize(
    ("pooling_config", "is_in_digest", "expected"),
    [
        ({"pooling_mode": "cls"}, True, STATES.mean(axis=0)),
        ({"pooling_mode_cls_token": True}, True, STATES[0]),
        ({"pooling_mode_cls_token": True}, False, STATES.mean(axis=0)),
    ],
)
def test_format2_encoder_keeps_its_settings(make_encoder, pooling_config, is_in_digest, expected):
    configs = {POOLING: pooling_config, SENTENCE: {"max_seq_length": 3}}
    directory = make_encoder(configs, "e5-small", ["position_ids"])
    embed_text(directory, "a b")  # Caches the embedding for the declared settings.
    files = find_files(str(directory))
    digest = files.format2_digest if is_in_digest else files.digest
    fields = {"name": str(directory), "revision": "", "digest": digest, "side": 0, "parts": [6]}
    encoder = load_encoder(fields)
    assert encoder.store() == fields
    assert_direction(embed_text(encoder, "a b"), expected + POSITION_VECTORS[0])


@pytest.mark.parametrize(
    "changes",
    [
        {"pooling_modes": ()},
        {"pooling_modes": ("sum",)},
        {"max_tokens": 0},
        {"max_tokens": 10**6},
        {"prefix": 1},
        {"is_prefix_pooled": None},
        {"is_lowercased": 1},
    ],
)
def test_invalid_stored_setting_is_rejected(make_encoder, changes):
    encoder = Encoder.from_name(str(make_encoder({})))
    assert load_encoder(encoder.store()) == encoder
    invalid = replace(encoder, text_settings=replace(encoder.text_settings, **changes))
    with pytest.raises(ValueError, match=f"text_settings.{next(iter(changes))} must"):
        load_encoder(invalid.store())
