"""N-gram hashing, against a reference implementation in plain Python."""

import unicodedata
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from libraries import open_onnx_session

from fdus.features import ngrams
from fdus.features.ngrams import attribute_to_words, export_ngrams, hash_ngrams, normalise_unicode
from fdus.utils.storage.graph import Graph

ALPHABET = list("aAbB1 \t\n,!éÉжЖςΣİß中文ก😀\u00a0\u3000\u2019")


def make_random_texts(count):
    """Return `count` random texts, followed by four edge cases."""
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(ALPHABET, rng.integers(30))) for _ in range(count)]
    return [*texts, "", " ", "x" * 70 + " y", "a"]


def hash_texts(texts):
    rows = hash_ngrams(normalise_unicode(pa.array(texts, pa.string())))[0]
    return [buckets.tolist() for buckets in np.split(rows.buckets, rows.row_offsets[1:-1])]


def compute_reference_buckets(text):
    table, multipliers = ngrams._build_character_table().tolist(), ngrams._HASH_MULTIPLIERS.tolist()
    text = f" {' '.join(text.split())} " if text.strip() else " "
    # Each is a folded code point and a class: 1 for a letter, 2 for a single-character word.
    characters = [
        divmod(table[code], 4) if code < len(table) else (code, 2) for code in map(ord, text)
    ]
    codes = [code for code, _ in characters]

    def compute_bucket(hash_value):
        return hash_value % 2**38 // 2**18

    buckets = set()
    for length in (1, 3, 5):
        for start in range(len(codes) - length + 1):
            terms = map(int.__mul__, codes[start : start + length][::-1], multipliers, strict=False)
            buckets.add(compute_bucket(sum(terms)))
    words = []
    for (_, previous_class), (code, character_class) in pairwise(characters):
        if character_class == previous_class == 1:
            words[-1].append(code)
        elif character_class in (1, 2):
            words.append([code])
    previous_bucket = 0
    for word in words:
        word_hash = sum(code * multipliers[min(6 + i, 29)] for i, code in enumerate(word))
        bigram_hash = word_hash + (previous_bucket + 1) * multipliers[5]
        buckets |= {compute_bucket(word_hash), compute_bucket(bigram_hash)}
        previous_bucket = compute_bucket(word_hash)
    return sorted(buckets - {0})


def test_hashing_matches_reference_for_any_chunk_size(monkeypatch):
    texts = make_random_texts(200)
    assert list(map(sorted, hash_texts(texts))) == list(map(compute_reference_buckets, texts))
    monkeypatch.setattr(ngrams, "_CHUNK_BYTES", 50)
    assert list(map(sorted, hash_texts(texts))) == list(map(compute_reference_buckets, texts))


def test_hash_is_stable_for_saved_models():
    assert sum(hash_texts(["Größe 42: passt, 很好 👍"])[0]) == 35755533


def test_hashing_ignores_case_white_space_and_unicode_normal_form():
    text = "Très bien, ОЧЕНЬ 좋아요 it's"
    variants = [text.upper(), f"  {text}\r\n".replace(" ", " \u00a0"), text.replace("'", "\u2019")]
    variants.append(unicodedata.normalize("NFD", text))
    assert hash_texts(variants) == hash_texts([text]) * 4


@pytest.mark.parametrize("texts", [make_random_texts(100), [""], ["!"], []], ids=len)
def test_onnx_hashing_matches_reference(texts):
    graph = Graph([])
    rows, buckets = export_ngrams(graph, graph.add_input("text", np.int32, ["length"]))
    graph.add_output("rows", rows, np.int64)
    graph.add_output("buckets", buckets, np.int64)
    padded = np.array(texts, "U80").view(np.int32).reshape(-1, 80)
    session = open_onnx_session(graph.serialise_model("0", {}))
    rows, buckets = session.run(None, {"text": padded})
    actual = [buckets[(rows == i) & (buckets > 0)].tolist() for i in range(len(texts))]
    assert actual == list(map(compute_reference_buckets, texts))


def test_word_contributions_sum_to_score():
    weights = np.random.default_rng(0).normal(size=ngrams.N_BUCKETS)
    for text in filter(str.strip, make_random_texts(30)):
        contributions = attribute_to_words(text, weights)[1]
        assert contributions.sum() == pytest.approx(weights[compute_reference_buckets(text)].sum())
    assert attribute_to_words("Ça l'est, 很好", weights)[0] == ["Ça", "l'est", ",", "很", "好"]


def test_drop_singletons_removes_ngrams_that_occur_in_one_row():
    texts = make_random_texts(50)
    vocabulary, rows = hash_ngrams(normalise_unicode(pa.array(texts)))[0].drop_singletons()
    buckets, counts = np.unique(np.concatenate(hash_texts(texts)), return_counts=True)
    shared_buckets = set(buckets[counts > 1])
    actual = [
        set(vocabulary[indices]) for indices in np.split(rows.buckets, rows.row_offsets[1:-1])
    ]
    assert actual == [set(row) & shared_buckets for row in hash_texts(texts)]
