"""Key matching: which spellings of a category's level or of an entity's id are one value.

A `KeyRule` is inferred from a column's training values, never from its labels.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fdus.data import cells as arrow
from fdus.data.formats import (
    BOOLEAN_VALUES,
    MAX_PYTHON_LOOP_VALUES,
    MISSING_TOKENS,
    MISSING_WORDS,
    clean_text,
    match_pattern,
)
from fdus.utils.storage.records import Record

# The differences between two spellings that a rule ignores, unless it lists them as significant.
DIFFERENCES = ("form", "case", "leading_zeros", "trailing_zeros", "full_stop", "boolean")
SYNONYMS = {word: f"{value:.0f}" for word, value in BOOLEAN_VALUES.items()}
SYNONYMS["none"] = ""  # pandas reads "None" as missing.
_AMBIGUOUS_WORDS = MISSING_WORDS | {"none"}  # Each is either a missing value or a key.

# Codes such as "a7" and "A7" are distinct if this many pairs have both spellings in this fraction
# of their rows. Typing errors are rarer, and flags such as "y" and "Y" are fewer.
_MIN_BALANCED_PAIR_COUNT, _MIN_BALANCED_FRACTION = 10, 0.25
# A word such as "NA" that has over this multiple of the rows of any entity is a missing value.
_MAX_LITERAL_WORD_RATIO = 2

_NUMERAL_PATTERN = re.compile(r"(\+?)(-?)(0*)(\d+)(?:\.(\d*))?", re.ASCII)
# The normalised form of a text that matches differs from it only in case, unless it is a token.
_REGULAR_TEXT_PATTERN = r"^[!-~]+( [!-~]+)*$"
_NON_CANONICAL_PATTERN = r"\.$|^(\+-?\d+|-?0\d+|\+?-?\d+\.\d*)$"
_TIMESTAMP_PATTERN = r"^\d{4}-\d\d-\d\d($|[tT ]\d\d:)"
_TOKENS = sorted(MISSING_TOKENS | SYNONYMS.keys())


@dataclass(frozen=True)
class KeyRule:
    """The mapping of a column's texts to keys. Two texts are one value if their keys are equal.

    The default rule ignores all `DIFFERENCES`, as model files of format 2 do.
    """

    significant: frozenset[str] = frozenset()  # A subset of `DIFFERENCES`.
    literal_words: frozenset[str] = frozenset()  # In lower case: those that do not mean missing.
    has_timestamps: bool = False  # Whether ISO 8601 texts for one instant have one key.

    @property
    def is_case_sensitive(self) -> bool:
        return "case" in self.significant

    def make_key(self, text: str | None) -> str:
        """Return the key of `text`, which is "" for a missing value."""
        return self.canonicalise_text(self.normalise_text(text))

    def normalise_text(self, text: str | None) -> str:
        """Return `text` with its whitespace, Unicode form and case normalised, or "" if missing."""
        if not text:
            return ""
        if "form" in self.significant:
            text = clean_text(text)
        else:
            if not text.isascii():
                text = unicodedata.normalize("NFKC", clean_text(text))
            text = " ".join(text.strip("\0").split())
        lowercase = text.lower()
        if lowercase in MISSING_TOKENS and lowercase not in self.literal_words:
            return ""
        return text if "case" in self.significant else lowercase

    def canonicalise_text(self, text: str) -> str:
        """Return the key of a normalised `text`: one for 7, 7.0 and 007, or for true, yes and 1."""
        significant = self.significant
        if self.has_timestamps and re.match(_TIMESTAMP_PATTERN, text):
            with suppress(ValueError, OverflowError):
                return arrow.format_cell(datetime.fromisoformat(text.upper())) or text
        if match := _NUMERAL_PATTERN.fullmatch(text):
            plus, minus, zeros, digits, fraction = match.groups()
            key = (
                plus + minus + zeros + digits if "leading_zeros" in significant else minus + digits
            )
            if fraction == "":
                return key + "." * ("full_stop" in significant)
            if fraction in (None, "0"):  # A float column writes 7 as 7.0.
                return key
            fraction = fraction if "trailing_zeros" in significant else fraction.rstrip("0")
            return f"{key}.{fraction}" if fraction else key
        key = text if "full_stop" in significant else text.removesuffix(".") or text
        synonym = SYNONYMS.get(key.lower())
        is_literal = "boolean" in significant if synonym else "none" in self.literal_words
        return key if synonym is None or is_literal else synonym

    def normalise_texts(self, texts: pa.Array) -> pa.Array:
        """Return `normalise_text` of each of `texts`."""
        return self._map_texts(texts, is_canonical=False)

    def make_keys(self, texts: pa.Array) -> pa.Array:
        """Return `make_key` of each of `texts`."""
        return self._map_texts(texts, is_canonical=True)

    def _map_texts(self, texts: pa.Array, is_canonical: bool) -> pa.Array:
        """Map the regular `texts` in Arrow, which only changes their case, and others in Python."""
        function = self.make_key if is_canonical else self.normalise_text
        if len(texts) <= MAX_PYTHON_LOOP_VALUES:
            return arrow.from_strings(list(map(function, texts.to_pylist())))
        lowercase = pc.ascii_lower(texts)
        is_irregular = ~match_pattern(texts, _REGULAR_TEXT_PATTERN) | _match_texts(
            lowercase, _TOKENS
        )
        if is_canonical:
            is_irregular |= match_pattern(texts, _NON_CANONICAL_PATTERN) | self.has_timestamps
        results = texts if self.is_case_sensitive else lowercase
        if not is_irregular.any():
            return results
        others = list(map(function, arrow.filter_cells(texts, is_irregular).to_pylist()))
        indices = np.arange(len(texts))
        indices[is_irregular] = len(texts) + np.arange(len(others))
        return arrow.take_cells(pa.concat_arrays([results, arrow.from_strings(others)]), indices)

    def store(self) -> dict[str, Any]:
        """Return the rule for a model file."""
        state = {"significant": sorted(self.significant), "literal": sorted(self.literal_words)}
        return {**state, "timestamps": True} if self.has_timestamps else state

    @staticmethod
    def load(record: Record) -> KeyRule:
        """Return the rule that `store` wrote to `record`, after validating it."""
        fields = []
        for key, choices in (("significant", DIFFERENCES), ("literal", sorted(_AMBIGUOUS_WORDS))):
            fields.append(frozenset(record.get_list(key, str)))
            record.check_field(fields[-1] <= set(choices), key, f"list only {', '.join(choices)}")
        has_timestamps = record.has_value("timestamps") and record.get_value("timestamps", bool)
        return KeyRule(fields[0], fields[1], has_timestamps)


DEFAULT_KEY_RULE = KeyRule()


def infer_entity_rule(texts: pa.Array, counts: np.ndarray) -> KeyRule:
    """Return the rule under which the distinct `texts` stay distinct, except for their padding.

    `counts` has the number of rows with each text.
    """
    rule = KeyRule(literal_words=_find_literal_words(texts, counts))
    return _separate_spellings(rule, _find_collisions(rule, texts, counts), DIFFERENCES)


def infer_category_rule(texts: pa.Array, counts: np.ndarray, has_nulls: bool) -> KeyRule:
    """Return `infer_entity_rule`, except that the typed variants of a word are one level."""
    rule = DEFAULT_KEY_RULE
    # Among upper-case codes, and beside empty cells, "NA" is a code such as Namibia's.
    if _match_texts(texts, ["NA"]).any() and (has_nulls or _match_texts(texts, [""]).any()):
        code_count = match_pattern(texts, r"^[A-Z]{2,}$").sum()
        if code_count > max(len(texts) / 2, 2):
            rule = KeyRule(literal_words=frozenset(["na"]))
    collisions = _find_collisions(rule, texts, counts)
    ignored = {"form"} if _is_case_significant(collisions) else {"form", "case"}
    rule = _separate_spellings(rule, collisions, [d for d in DIFFERENCES if d not in ignored])
    has_timestamps = 2 * match_pattern(texts, _TIMESTAMP_PATTERN).sum() > len(texts)
    return replace(rule, has_timestamps=bool(has_timestamps))


def _match_texts(texts: pa.Array, values: list[str]) -> np.ndarray:
    return arrow.to_numpy(pc.is_in(texts, arrow.from_strings(values)))


def _find_literal_words(texts: pa.Array, counts: np.ndarray) -> frozenset[str]:
    """Return the words such as "NA" that are ids: not among numbers, nor unusually frequent."""
    lowercase = pc.ascii_lower(pc.utf8_trim_whitespace(texts))
    is_word = _match_texts(lowercase, sorted(_AMBIGUOUS_WORDS))
    is_id = ~(is_word | _match_texts(lowercase, sorted(MISSING_TOKENS)))
    if not is_word.any() or not match_pattern(arrow.filter_cells(texts, is_id), r"\pL").any():
        return frozenset()
    is_literal = is_word & (counts <= _MAX_LITERAL_WORD_RATIO * counts[is_id].max())
    return frozenset(arrow.filter_cells(lowercase, is_literal).to_pylist())


def _find_collisions(rule: KeyRule, texts: pa.Array, counts: np.ndarray) -> list[Counter[str]]:
    """Return the row count by spelling, for each non-empty key that several `texts` have."""
    keys, key_indices = arrow.factorise_cells(rule.make_keys(texts))
    is_shared = (np.bincount(key_indices, minlength=len(keys)) > 1) & ~_match_texts(keys, [""])
    indices = np.flatnonzero(is_shared[key_indices])
    collisions = defaultdict[int, Counter[str]](Counter)
    for index, text in zip(indices, arrow.take_cells(texts, indices).to_pylist(), strict=True):
        collisions[key_indices[index]][clean_text(text)] += int(counts[index])
    return [spellings for spellings in collisions.values() if len(spellings) > 1]


def _separate_spellings(
    rule: KeyRule, collisions: list[Counter[str]], differences: list[str] | tuple[str, ...]
) -> KeyRule:
    """Return `rule` with those `differences` significant that distinguish colliding spellings."""
    spellings = [text for collision in collisions for text in collision]

    def count_keys(candidate: KeyRule) -> int:
        return len(set(map(candidate.make_key, spellings)))

    rule = replace(rule, significant=frozenset(differences))
    key_count = count_keys(rule)
    for difference in differences:
        candidate = replace(rule, significant=rule.significant - {difference})
        rule = candidate if count_keys(candidate) == key_count else rule
    return rule


def _is_case_significant(collisions: list[Counter[str]]) -> bool:
    """Return whether most spellings that differ only in case are ids, not typed variants."""
    variants = defaultdict[str, Counter[str]](Counter)
    for collision in collisions:
        for text, count in collision.items():
            variants[text.lower()][text] += count
    groups = {text: group for text, group in variants.items() if len(group) > 1}
    id_count = balanced_count = 0
    for text, group in groups.items():
        title = re.sub(r"\b\w", lambda match: match[0].upper(), text)
        mixed_case_count = len(group.keys() - {text, text.upper(), text.capitalize(), title})
        has_digit = any(map(str.isdigit, text))
        # A word may have one mixed-case spelling of its own, as McDonald has.
        if mixed_case_count > (0 if has_digit or len(text) <= 3 else 1):
            id_count += 1
        elif (has_digit or len(text) == 1) and len(group) == 2:
            balanced_count += min(group.values()) >= _MIN_BALANCED_FRACTION * group.total()
    id_count += balanced_count if balanced_count >= _MIN_BALANCED_PAIR_COUNT else 0
    return id_count > len(groups) / 2
