"""Feature hashing of a text's n-grams of 1, 3 and 5 characters, and of 1 and 2 words.

Texts are case-folded, consecutive white space becomes one space, and one space is added at each
end. The hash is multiply-shift (Dietzfelbinger et al., 1997), with few enough bits that it never
overflows ONNX's integers. The constants that define the hash are part of the model format.

A packed character is its case-folded code point times 4, plus its character class.
"""

import unicodedata
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from fdus.data.cells import from_strings
from fdus.utils.jit import compile_kernel
from fdus.utils.storage.graph import Graph

N_BUCKETS = 1 << 20  # A quarter as many lose 0.002 of average precision.
_HASH_SHIFT = 18
_HASH_MASK = (N_BUCKETS << _HASH_SHIFT) - 1
_CHARACTER_NGRAM_LENGTHS = (1, 3, 5)
# N-gram kinds 0 to 2 are the character n-grams.
_WORD_UNIGRAM, _WORD_BIGRAM, _NGRAM_KIND_COUNT = 3, 4, 5
# Multipliers 0 to 4 are for the characters of an n-gram, and 5 is for the first word of a bigram.
# The rest are for the letters of a word, and the last is reused for all further letters.
_HASH_MULTIPLIERS = np.array(
    [pow(0x9E3779B97F, i + 2, 2**61 - 1) & _HASH_MASK | 1 for i in range(30)]
)
_PREVIOUS_WORD_MULTIPLIER_INDEX, _FIRST_LETTER_MULTIPLIER_INDEX = 5, 6

# The character classes. In a script that is written without spaces, each character is one word.
_SYMBOL, _LETTER, _SINGLE_CHARACTER_WORD, _SPACE = range(4)
# Higher code points, such as Chinese, Japanese, Korean and emoji, are single-character words.
_CHARACTER_TABLE_SIZE = 0x3001
_UNSPACED_SCRIPT_RANGES = ((0x0E00, 0x10A0), (0x1780, 0x1800), (0x2600, 0x27C0), (0x2E80, 0x3000))
_SYMBOL_RANGES = ((0x80, 0xC0), (0x2000, 0x2600))
_CHUNK_BYTES = 1 << 20
# ONNX texts are packed if padding would take this many cells, and this multiple of the packed size.
_MAX_PADDED_CELLS, _MAX_PADDING_RATIO = 1 << 24, 8
_ROW_MARKER = 0x110000  # The first integer that is not a code point.


@cache
def _build_character_table() -> np.ndarray:
    """Return the packed character for each code point below `_CHARACTER_TABLE_SIZE`."""
    characters = [chr(code_point) for code_point in range(_CHARACTER_TABLE_SIZE)]
    folded = np.array([ord(character.lower()[0]) for character in characters])
    folded[[ord("ς"), 0x2018, 0x2019, 0x201C, 0x201D]] = [
        ord(replacement) for replacement in "σ''\"\""
    ]
    classes = np.full(_CHARACTER_TABLE_SIZE, _LETTER)
    classes[:128] = [character.isalnum() for character in characters[:128]]
    for ranges, character_class in (
        (_SYMBOL_RANGES, _SYMBOL),
        (_UNSPACED_SCRIPT_RANGES, _SINGLE_CHARACTER_WORD),
    ):
        for start, stop in ranges:
            classes[start:stop] = character_class
    is_space = np.array([character.isspace() or character == "\0" for character in characters])
    return np.where(is_space, 32 * 4 + _SPACE, folded * 4 + classes)


@dataclass(frozen=True)
class Ngrams:
    """A binary matrix of rows by hash buckets, in CSR form.

    Row `i` has the distinct buckets `buckets[row_offsets[i] : row_offsets[i + 1]]`. Bucket 0
    means "no n-gram", so `hash_ngrams` never returns it.
    """

    buckets: np.ndarray
    row_offsets: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        """Return each row's number of buckets. An empty text has one, for its single space."""
        return np.diff(self.row_offsets)

    def drop_singletons(self) -> tuple[np.ndarray, Ngrams]:
        """Return the buckets that occur in several rows, and the rows as indices into those.

        An n-gram of only one row adds little signal, and its coefficient could reveal that text.
        """
        indices, row_offsets = np.empty_like(self.buckets), np.zeros_like(self.row_offsets)
        bucket_states, vocabulary = np.zeros(N_BUCKETS, np.int32), np.empty(N_BUCKETS, np.uint32)
        vocabulary_size = _drop_singletons_kernel(
            self.buckets, self.row_offsets, bucket_states, vocabulary, indices, row_offsets
        )
        return vocabulary[:vocabulary_size].copy(), Ngrams(indices[: row_offsets[-1]], row_offsets)


def normalise_unicode(texts: pa.Array) -> pa.Array:
    """Return `texts` as a `large_string` array in Unicode normal form NFC."""
    texts = texts if texts.type == pa.large_string() else texts.cast(pa.large_string())
    data, offsets = _get_utf8_buffers(texts)
    if data[offsets[0] : offsets[-1]].max(initial=0) < 0xCC:  # All code points are below U+0300.
        return texts
    strings = [unicodedata.normalize("NFC", text or "") for text in texts.to_pylist()]
    return from_strings(strings).cast(pa.large_string())


def _get_utf8_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the UTF-8 bytes of a `large_string` array, and its byte offsets (n_rows + 1,)."""
    _, offsets, data = texts.buffers()
    data = np.frombuffer(data or b"", np.uint8)
    data.flags.writeable = False
    if not len(texts):
        return data, np.zeros(1, np.int64)
    return data, np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset).copy()


def hash_ngrams(texts: pa.Array) -> tuple[Ngrams, np.ndarray]:
    """Return the n-grams of `texts`, and a uint64 digest of each text.

    `texts` must come from `normalise_unicode`, and have no nulls.
    """
    data, offsets = _get_utf8_buffers(texts)
    # Buffers are allocated for the worst case, so rows are hashed one chunk at a time.
    chunk_starts = np.flatnonzero(np.diff(offsets[:-1] // _CHUNK_BYTES)) + 1
    bounds = zip([0, *chunk_starts], [*chunk_starts, len(texts)], strict=True)
    chunks = [_hash_chunk(data, offsets[start : stop + 1])[:3] for start, stop in bounds]
    buckets, counts, digests = (np.concatenate(arrays) for arrays in zip(*chunks, strict=True))
    return Ngrams(buckets, np.append(0, counts.cumsum())), digests.view(np.uint64)


def _hash_chunk(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the kernel's `buckets`, `counts`, `digests`, `characters` and `position_buckets`."""
    max_lengths = np.diff(offsets) + 2
    characters = np.zeros(max_lengths.max(initial=0), np.int64)
    position_buckets = np.zeros((len(characters), _NGRAM_KIND_COUNT), np.uint32)
    buckets = np.empty(max_lengths.sum() * _NGRAM_KIND_COUNT + 1, np.uint32)
    counts, digests = np.empty_like(max_lengths), np.empty_like(max_lengths)
    is_seen = np.zeros(N_BUCKETS, np.bool_)
    _hash_ngrams_kernel(
        data,
        offsets,
        _build_character_table(),
        _HASH_MULTIPLIERS,
        characters,
        position_buckets,
        is_seen,
        buckets,
        counts,
        digests,
    )
    return buckets[: counts.sum()], counts, digests, characters, position_buckets


def count_words(text: str) -> float:
    """Return the approximate number of words in `text` that contain a letter, in any script."""
    code_points = np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
    classes = _build_character_table()[np.minimum(code_points, _CHARACTER_TABLE_SIZE - 1)] % 4
    is_unspaced = (classes == _SINGLE_CHARACTER_WORD) | (code_points >= _CHARACTER_TABLE_SIZE)
    spaced_word_count = sum(any(map(str.isalpha, word)) for word in text.split())
    return max(spaced_word_count, is_unspaced.sum() / 2.5)


def attribute_to_words(text: str, weights: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the words and symbols of `text`, and the contribution of each.

    `weights` has shape (N_BUCKETS,). The contributions sum to the weights of the text's buckets.
    A bucket's weight is divided equally among its occurrences, and then their characters or words.
    """
    words = unicodedata.normalize("NFC", text).replace("\0", " ").split()
    if not words:
        return [], np.zeros(0)
    text = f" {' '.join(words)} "
    utf8_buffers = _get_utf8_buffers(normalise_unicode(from_strings([text])))
    *_, characters, buckets = _hash_chunk(*utf8_buffers)
    classes, buckets = characters[: len(text)] % 4, buckets[: len(text)]
    _, inverse, occurrence_counts = np.unique(buckets, return_inverse=True, return_counts=True)
    ngram_weights = np.where(buckets, weights[buckets] / occurrence_counts[inverse], 0)

    character_weights = ngram_weights[:, _WORD_UNIGRAM].copy()
    for kind, length in enumerate(_CHARACTER_NGRAM_LENGTHS):
        window = np.full(length, 1 / length)
        character_weights += np.convolve(ngram_weights[:, kind], window)[length - 1 :]
    word_ends = np.flatnonzero(buckets[:, _WORD_UNIGRAM])
    half_bigram_weights = ngram_weights[word_ends, _WORD_BIGRAM] / 2
    character_weights[word_ends] += half_bigram_weights
    np.add.at(character_weights, np.append(word_ends[:1], word_ends[:-1]), half_bigram_weights)

    # An apostrophe between letters, as in "isn't", belongs to the word.
    is_between_letters = (np.roll(classes, 1) == _LETTER) & (np.roll(classes, -1) == _LETTER)
    classes[is_between_letters & (characters[: len(text)] // 4 == ord("'"))] = _LETTER
    is_continuation = (classes == _LETTER) & (np.roll(classes, 1) == _LETTER)
    token_starts = np.flatnonzero((classes != _SPACE) & ~is_continuation)
    token_bounds = zip(token_starts, [*token_starts[1:], len(text)], strict=True)
    contributions = np.add.reduceat(character_weights, np.append(0, token_starts[1:]))
    return [text[start:stop].rstrip() for start, stop in token_bounds], contributions


def build_code_point_matrix(texts: list[str]) -> np.ndarray:
    """Return the int32 input of `export_ngrams`, which has one zero-padded row per text.

    If a few long texts would make that too large, the matrix instead holds all texts end to end,
    each between `_ROW_MARKER` and 0. The first marker has the row count added. All cells are then
    bitwise inverted, so that the graph recognises and rejects any subset of the rows.
    """
    lengths = np.array([len(text) for text in texts], np.int64) + 2
    padded_size, packed_size = len(texts) * int(lengths.max(initial=0)), int(lengths.sum())
    if padded_size <= max(_MAX_PADDED_CELLS, _MAX_PADDING_RATIO * packed_size):
        padded = np.array(texts, str)
        return padded.view(np.int32).reshape(len(padded), padded.itemsize // 4)
    content = "".join(f"\0{text}\0" for text in texts).encode("utf-32-le")
    packed = np.pad(np.frombuffer(content, "<i4"), (0, -packed_size % len(texts)))
    packed[lengths.cumsum() - lengths] = _ROW_MARKER
    packed[0] += len(texts)
    return ~packed.reshape(len(texts), -1)


def export_ngrams(graph: Graph, code_points: str) -> tuple[str, str]:
    """Add ONNX nodes for `hash_ngrams`, and return the names of the n-grams' rows and buckets.

    `code_points` names a result of `build_code_point_matrix`. Any row may also get bucket 0.
    """
    rows, codes, classes = _export_characters(graph, code_points)

    def shift_right(values: str, lag: int, fill_value: int = 0) -> str:
        padded = graph("Concat", np.full(lag, fill_value), values, axis=0)
        return graph("Slice", padded, [0], [-lag])

    def compute_buckets(hashes: str) -> str:
        return graph("Div", graph("Mod", hashes, _HASH_MASK + 1), 1 << _HASH_SHIFT)

    def mask_across_rows(values: str, row_indices: str, lag: int) -> str:
        """Return `values` with 0 where the element `lag` positions earlier is in another row."""
        lagged_rows = shift_right(row_indices, lag, -1) if lag else row_indices
        return graph("Where", graph("Equal", lagged_rows, row_indices), values, 0)

    ngram_hashes, character_buckets = graph("Mul", codes, _HASH_MULTIPLIERS[0]), []
    for lag in range(max(_CHARACTER_NGRAM_LENGTHS)):
        if lag:
            lagged_terms = graph("Mul", shift_right(codes, lag), _HASH_MULTIPLIERS[lag])
            ngram_hashes = graph("Add", ngram_hashes, lagged_terms)
        if lag + 1 in _CHARACTER_NGRAM_LENGTHS:
            character_buckets.append(mask_across_rows(compute_buckets(ngram_hashes), rows, lag))

    # A token is a word, or any other single character. Its hash is the sum of one term per letter.
    is_letter = graph("Equal", classes, _LETTER)
    is_continuation = graph("And", is_letter, graph("Equal", shift_right(classes, 1), _LETTER))
    is_start = graph("Not", is_continuation)
    token_indices = graph("Sub", graph("CumSum", graph.add_cast(is_start, np.int64), 0), 1)
    positions = graph("Range", 0, graph("Size", classes), 1)
    token_starts = graph("Gather", graph("Compress", positions, is_start), token_indices)
    letter_indices = graph("Sub", positions, token_starts)
    letter_multipliers = _HASH_MULTIPLIERS[_FIRST_LETTER_MULTIPLIER_INDEX:]
    multiplier_indices = graph("Min", letter_indices, len(letter_multipliers) - 1)
    multipliers = graph("Gather", letter_multipliers, multiplier_indices)
    terms = graph("Mod", graph("Mul", codes, multipliers), _HASH_MASK + 1)
    zeros = graph("Mul", graph("Compress", codes, is_start), 0)
    token_hashes = graph("ScatterElements", zeros, token_indices, terms, reduction="add")
    is_word = graph("Or", is_letter, graph("Equal", classes, _SINGLE_CHARACTER_WORD))
    word_hashes = graph("Compress", token_hashes, graph("Compress", is_word, is_start))
    word_rows = graph("Compress", rows, graph("And", is_word, is_start))
    word_buckets = compute_buckets(word_hashes)
    previous_words = graph("Add", mask_across_rows(shift_right(word_buckets, 1), word_rows, 1), 1)
    bigram_terms = graph("Mul", previous_words, _HASH_MULTIPLIERS[_PREVIOUS_WORD_MULTIPLIER_INDEX])
    bigram_buckets = compute_buckets(graph("Add", word_hashes, bigram_terms))

    ngram_rows = graph("Concat", *[rows] * len(character_buckets), word_rows, word_rows, axis=0)
    row_keys = graph("Mul", ngram_rows, N_BUCKETS)
    buckets = graph("Concat", *character_buckets, word_buckets, bigram_buckets, axis=0)
    keys = graph("Unique", graph("Add", row_keys, buckets))
    return graph("Div", keys, N_BUCKETS), graph("Mod", keys, N_BUCKETS)


def _export_packed_texts(graph: Graph, matrix: str) -> str:
    """Return the name of a vector with each text of `matrix` between a row marker and a 0."""
    first_cell = graph(
        "Slice", graph("Concat", graph("Reshape", matrix, [-1]), [0], axis=0), [0], [1]
    )
    is_packed = graph("Less", first_cell, 0)
    # Gather fails on a subset of a packed matrix, whose first cell does not match its row count.
    row_count = graph("Sub", graph("Sub", -1, first_cell), _ROW_MARKER)
    mismatch = graph("Abs", graph("Sub", row_count, graph("Shape", matrix, end=1)))
    zero = graph("Gather", [0], graph("Where", is_packed, mismatch, 0))
    pad_size = graph("Where", is_packed, zero, 1)
    matrix = graph("Where", is_packed, graph("Sub", -1, matrix), matrix)
    matrix = graph("Pad", matrix, graph("Mul", pad_size, [0, 1, 0, 0]), _ROW_MARKER)
    return graph("Reshape", graph("Pad", matrix, graph("Mul", pad_size, [0, 0, 0, 1])), [-1])


def _export_characters(graph: Graph, code_points: str) -> tuple[str, str, str]:
    """Return the names of three vectors: each character's row, folded code point and class."""
    codes = _export_packed_texts(graph, graph.add_cast(code_points, np.int64))
    is_row_start = graph("GreaterOrEqual", codes, _ROW_MARKER)
    codes = graph("Where", is_row_start, 0, codes)
    table_indices = graph("Min", codes, _CHARACTER_TABLE_SIZE - 1)
    from_table = graph("Gather", _build_character_table(), table_indices)
    beyond_table = graph("Add", graph("Mul", codes, 4), _SINGLE_CHARACTER_WORD)
    is_in_table = graph("Less", codes, _CHARACTER_TABLE_SIZE)
    characters = graph("Where", is_in_table, from_table, beyond_table)
    is_space = graph("Equal", graph("Mod", characters, 4), _SPACE)
    is_after_space = graph("Slice", graph("Concat", [True], is_space, axis=0), [0], [-1])
    is_kept = graph("Or", is_row_start, graph("Not", graph("And", is_space, is_after_space)))
    row_starts = graph.add_cast(graph("Compress", is_row_start, is_kept), np.int64)
    rows = graph("Sub", graph("CumSum", row_starts, 0), 1)
    characters = graph("Compress", characters, is_kept)
    return rows, graph("Div", characters, 4), graph("Mod", characters, 4)


@compile_kernel
def _hash_ngrams_kernel(
    data: np.ndarray,
    offsets: np.ndarray,
    character_table: np.ndarray,
    multipliers: np.ndarray,
    characters: np.ndarray,
    position_buckets: np.ndarray,
    is_seen: np.ndarray,
    buckets: np.ndarray,
    counts: np.ndarray,
    digests: np.ndarray,
) -> None:
    """Write each row's distinct buckets to `buckets`, and fill `counts` and `digests` (n_rows,).

    Row `i` is the UTF-8 text `data[offsets[i] : offsets[i + 1]]`. `characters` (max_length,) and
    `position_buckets` (max_length, n_kinds) are scratch arrays, where `max_length` is the longest
    row's byte count plus 2. On return they hold the last row's packed characters, and the buckets
    of the n-grams that end at each one, or 0. `is_seen` (N_BUCKETS,) must be all false, and
    `buckets` must have one element more than all n-grams need.
    """
    bucket_count, space = 0, character_table[32]
    for row in range(len(counts)):
        # Decode UTF-8, fold case and collapse white space.
        characters[0], length, code, remaining_bytes = space, 1, 0, 0
        for i in range(offsets[row], offsets[row + 1]):
            byte = int(data[np.uint64(i)])
            if byte < 0x80:
                code, remaining_bytes = byte, 0
            elif byte < 0xC0:
                code, remaining_bytes = (code << 6 | byte & 0x3F) & 0x1FFFFF, remaining_bytes - 1
            else:
                remaining_bytes = 1 + (byte >= 0xE0) + (byte >= 0xF0)
                code = byte & (0x3F >> remaining_bytes)
            if not remaining_bytes:
                character = (
                    character_table[np.uint64(code)]
                    if code < _CHARACTER_TABLE_SIZE
                    else code * 4 + _SINGLE_CHARACTER_WORD
                )
                characters[np.uint64(length)] = character
                length += (character != space) | (characters[np.uint64(length - 1)] != space)
        characters[length] = space
        length += characters[length - 1] != space

        # Hash the n-grams that end at each character.
        lag1 = lag2 = lag3 = lag4 = word_hash = previous_bucket = digest = 0
        multiplier_index = _FIRST_LETTER_MULTIPLIER_INDEX
        for i in range(length):
            position = np.uint64(i)
            code, character_class = characters[position] >> 2, characters[position] & 3
            hash1 = code * multipliers[0]
            hash3 = hash1 + lag1 * multipliers[1] + lag2 * multipliers[2]
            hash5 = hash3 + lag3 * multipliers[3] + lag4 * multipliers[4]
            lag1, lag2, lag3, lag4 = code, lag1, lag2, lag3
            digest = digest * multipliers[0] + code
            position_buckets[position, 0] = (hash1 & _HASH_MASK) >> _HASH_SHIFT
            position_buckets[position, 1] = (hash3 & _HASH_MASK) >> _HASH_SHIFT if i >= 2 else 0
            position_buckets[position, 2] = (hash5 & _HASH_MASK) >> _HASH_SHIFT if i >= 4 else 0
            position_buckets[position, _WORD_UNIGRAM] = position_buckets[position, _WORD_BIGRAM] = 0
            if character_class == _LETTER or character_class == _SINGLE_CHARACTER_WORD:  # noqa: SIM109
                multiplier = multipliers[np.uint64(multiplier_index)]
                word_hash = (word_hash + code * multiplier) & _HASH_MASK
                multiplier_index = min(multiplier_index + 1, len(multipliers) - 1)
                if (
                    character_class == _SINGLE_CHARACTER_WORD
                    or characters[np.uint64(i + 1)] & 3 != _LETTER
                ):
                    bigram_multiplier = multipliers[_PREVIOUS_WORD_MULTIPLIER_INDEX]
                    bigram_hash = word_hash + (previous_bucket + 1) * bigram_multiplier
                    bigram_bucket = (bigram_hash & _HASH_MASK) >> _HASH_SHIFT
                    position_buckets[position, _WORD_UNIGRAM] = word_hash >> _HASH_SHIFT
                    position_buckets[position, _WORD_BIGRAM] = bigram_bucket
                    previous_bucket, word_hash = word_hash >> _HASH_SHIFT, 0
                    multiplier_index = _FIRST_LETTER_MULTIPLIER_INDEX

        # Append the distinct non-zero buckets.
        row_start, is_seen[0] = bucket_count, True
        for i in range(length):
            for kind in range(_NGRAM_KIND_COUNT):
                bucket = position_buckets[np.uint64(i), kind]
                buckets[np.uint64(bucket_count)] = bucket
                bucket_count += not is_seen[bucket]
                is_seen[bucket] = True
        for i in range(row_start, bucket_count):
            is_seen[buckets[np.uint64(i)]] = False
        counts[row], digests[row] = bucket_count - row_start, digest


@compile_kernel
def _drop_singletons_kernel(
    buckets: np.ndarray,
    row_offsets: np.ndarray,
    bucket_states: np.ndarray,
    vocabulary: np.ndarray,
    new_indices: np.ndarray,
    new_row_offsets: np.ndarray,
) -> int:
    """Fill `vocabulary`, `new_indices` and `new_row_offsets`, and return the vocabulary's size.

    The two `new_` arrays have the shapes of `buckets` and `row_offsets`. `bucket_states`
    (N_BUCKETS,) must be zeros. A state becomes -1 at the bucket's first occurrence, and its
    vocabulary index plus 1 at the second.
    """
    vocabulary_size = index_count = 0
    for bucket in buckets:
        if bucket_states[bucket] == 0:
            bucket_states[bucket] = -1
        elif bucket_states[bucket] < 0:
            vocabulary[vocabulary_size] = bucket
            vocabulary_size += 1
            bucket_states[bucket] = vocabulary_size
    for row in range(len(row_offsets) - 1):
        for i in range(row_offsets[row], row_offsets[row + 1]):
            state = bucket_states[buckets[np.uint64(i)]]
            new_indices[np.uint64(index_count)] = state - 1
            index_count += state > 0
        new_row_offsets[row + 1] = index_count
    return vocabulary_size
